"""Matrix products, recurrent layers and attention."""

from collections import Counter
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.frontends.onnx.call import Call, NoGraphOp, converts
from anetools.frontends.onnx.cpu import by_onnxruntime, einsum_labels, foreign
from anetools.frontends.onnx.elementwise import GuardedSoftmax
from anetools.frontends.onnx.movement import expanded
from anetools.graph.activations import NAMED
from anetools.graph.composites.arithmetic import attention_scores, product, reduced, without_axes
from anetools.graph.composites.movement import joined, moved, transposed
from anetools.graph.folding import fold_constants
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate, Add, Mul
from anetools.graph.ops.movement import Reshape, Transpose, reshaped
from anetools.graph.ops.reductions import Softmax
from anetools.graph.values import Shape, broadcast, with_extent


@converts("MatMul")
def _matmul(call: Call) -> Node:
    return product(call.real(0), call.real(1))


@converts("Gemm")
def _gemm(call: Call) -> Node:
    given, offset = call.attributes, call.optional(2)
    a = Transpose()(call.real(0)) if given["transA"] and call.x.rank > 1 else call.real(0)
    b = Transpose()(call.real(1)) if given["transB"] else call.real(1)
    y = _times(product(a, b), given["alpha"])
    return y if offset is None or not given["beta"] else Add()(y, _times(offset, given["beta"]))


def _times(x: Node, factor: float) -> Node:
    return x if factor == 1 else Mul()(x, factor)


def _summed(x: Node, labels: list[str], kept: set[str]) -> tuple[Node, list[str]]:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
    return without_axes(reduced("sum", x, axes), axes), [label for label in labels if label in kept]


def _contracted(a: Node, of_a: list[str], b: Node, of_b: list[str], kept: set[str]) -> tuple[Node, list[str]]:
    """The product of two operands, summed over the labels that are not kept."""
    (a, of_a), (b, of_b) = _summed(a, of_a, kept | set(of_b)), _summed(b, of_b, kept | set(of_a))
    batch = [label for label in of_a if label in of_b and label in kept]
    terms = [label for label in of_a if label not in kept]
    rows, columns = [label for label in of_a if label not in of_b], [label for label in of_b if label not in of_a]
    in_a, in_b = dict(zip(of_a, a.shape, strict=True)), dict(zip(of_b, b.shape, strict=True))
    if any(in_a[label] != in_b[label] for label in terms):
        raise NoGraphOp

    def matrices(x: Node, extents: dict[str, int], down: list[str], across: list[str]) -> Node:
        x = transposed(x, [list(extents).index(label) for label in (*batch, *down, *across)])
        return Reshape((*x.shape[: len(batch)], prod(extents[label] for label in down), -1))(x)

    left, right = matrices(a, in_a, rows, terms), matrices(b, in_b, terms, columns)
    y = product(left, right) if terms else Mul()(left, right)
    shape = (*y.shape[:-2], *(in_a[label] for label in rows), *(in_b[label] for label in columns))
    return reshaped(y, shape), [*batch, *rows, *columns]


@converts("Einsum")
def _einsum(call: Call) -> Node:
    left, arrow, right = call.attributes["equation"].replace(" ", "").partition("->")
    operands = [call.real(position) for position in range(len(call.inputs))]
    terms = [einsum_labels(term, x.rank) for term, x in zip(left.split(","), operands, strict=True)]
    if any(len(set(term)) < len(term) for term in terms):
        raise NoGraphOp
    counts = Counter(label for term in terms for label in term)
    hidden = sum(label.startswith(".") for label in counts)
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    wanted = einsum_labels(right, len(right) - 3 + hidden if "..." in right else len(right))
    y, labels = operands[0], terms[0]
    for at in range(1, len(operands)):
        y, labels = _contracted(y, labels, operands[at], terms[at], set(wanted).union(*terms[at + 1 :]))
    y, labels = _summed(y, labels, set(wanted))
    return transposed(y, [labels.index(label) for label in wanted])


@converts("RNN", "GRU", "LSTM")
def _recurrent(call: Call) -> list[Node | None]:
    """onnxruntime has only the layout with the batch second."""
    if not call.attributes.get("layout"):
        raise NoGraphOp
    inputs = [moved(x, 0, 1) if x and at in (0, 5, 6) else x for at, x in enumerate(call.inputs)]  # x and the state
    inputs = [x and fold_constants(x) for x in inputs]
    results = by_onnxruntime(replace(call, inputs=inputs, attributes={**call.attributes, "layout": 0}))
    return [y and moved(y, y.rank - 2, 0) for y in results]


def _heads(call: Call, x: Node, attribute: str) -> Node:
    """As [batch, head, token, feature]."""
    if x.rank == 4:
        return x
    return moved(reshaped(x, (*x.shape[:2], call.attributes[attribute], -1)), 2, 1)


def _shared(x: Node, heads: int) -> Node:
    """Each head serves a run of neighbouring query heads."""
    if x.shape[1] == heads:
        return x
    copies = expanded(reshaped(x, (*x.shape[:2], 1, -1)), (*x.shape[:2], heads // x.shape[1], prod(x.shape[2:])))
    return reshaped(copies, with_extent(x.shape, 1, heads))


def _bias(*operands: Array, shape: Shape, past: int, left: int, right: int, has_lengths: bool) -> Array:
    """What is added to the scores of `shape` queries and keys. The operands are the lengths, then the mask."""
    keys, queries = np.arange(shape[1]), np.arange(shape[0])[:, None] + past
    is_seen = np.ones(shape, bool)
    if has_lengths:
        lengths = operands[0].reshape(-1, 1, 1, 1)
        queries, is_seen = queries + lengths - shape[0], is_seen & (keys < lengths)
    is_seen = is_seen & ((left < 0) | (keys >= queries - left)) & ((right < 0) | (keys <= queries + right))
    bias = np.where(is_seen, np.float32(0), -np.inf)
    for mask in operands[has_lengths:]:
        mask = np.where(mask, np.float32(0), -np.inf) if mask.dtype == bool else mask
        bias = bias + np.pad(
            mask, [(0, 0)] * (mask.ndim - 1) + [(0, shape[1] - mask.shape[-1])], constant_values=-np.inf
        )
    return bias


def _sees_a_key(bias: Array) -> Array:
    return np.asarray((bias > -np.inf).any(-1, keepdims=True), np.float32)


@converts("Attention")
def _attention(call: Call) -> list[Node]:
    """Not by the onnx package's definition, which in 1.19 pairs the wrong heads and misplaces the causal mask."""
    given, real = call.attributes, np.dtype(np.float32)
    query = _heads(call, call.real(0), "q_num_heads")
    key, value = (_heads(call, call.real(at), "kv_num_heads") for at in (1, 2))
    past = call.input(4).shape[2] if call.optional(4) else 0
    if past:
        key, value = joined([call.input(4), key], 2), joined([call.input(5), value], 2)
    scores = attention_scores(query, _shared(key, query.shape[1]), given.get("scale"))
    cap = given["softcap"]
    logits = capped = Mul()(Activate(NAMED["tanh"])(Mul()(scores, 1 / cap)), cap) if cap else scores

    bias, lengths = call.optional(3), call.optional(6)
    left, right = given.get("left_window_size", -1), 0 if given["is_causal"] else given.get("right_window_size", -1)
    if lengths or max(left, right) >= 0 or (bias and (not bias.is_real or bias.shape[-1] != scores.shape[-1])):
        shape = broadcast(
            scores.shape[2:], (lengths.size, 1, 1, 1) if lengths else (), (*bias.shape[:-1], 1) if bias else ()
        )
        function = partial(_bias, shape=scores.shape[2:], past=past, left=left, right=right, has_lengths=bool(lengths))
        bias = foreign(call, function, list(filter(None, (lengths, bias))), shape, real)
    weights = Softmax(3)(logits)
    if bias:  # a query that sees no key gives zeros
        logits = Add()(logits, bias)
        weights = replace(Softmax(3)(logits), op=GuardedSoftmax(3))
        rows = foreign(call, _sees_a_key, [bias], (*bias.shape[:-1], 1), real)
        weights = weights if rows.constant is not None and rows.constant.all() else Mul()(weights, rows)
    y = product(weights, _shared(value, query.shape[1]))
    y = y if call.x.rank == 4 else reshaped(moved(y, 1, 2), (*call.x.shape[:2], -1))
    return [y, key, value, (scores, capped, logits, weights)[given["qk_matmul_output_mode"]]]
