"""Matrix products."""

from collections import Counter
from math import prod

from anetools.base.errors import AneError
from anetools.frontends.onnx.call import Call, NoGraphOp, converts
from anetools.graph.composites.arithmetic import product
from anetools.graph.composites.movement import transposed
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Add, Mul
from anetools.graph.ops.movement import Reshape, Transpose, reshaped
from anetools.graph.ops.reductions import Reduce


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


def _labels(term: str, rank: int) -> list[str]:
    """The axes under an ellipsis are numbered from the last, so that they broadcast."""
    before, ellipsis, after = term.partition("...")
    hidden = rank - len(before) - len(after)
    if hidden < 0 or (hidden and not ellipsis):
        raise AneError(f"equation: found {term[:40]!r}, expected labels for {rank} axes")
    return [*before, *(f".{at:02}" for at in range(hidden, 0, -1)), *after]


def _summed(x: Node, labels: list[str], kept: set[str]) -> tuple[Node, list[str]]:
    axes = tuple(axis for axis, label in enumerate(labels) if label not in kept)
    shape = tuple(extent for axis, extent in enumerate(x.shape) if axis not in axes)
    return reshaped(Reduce("sum", axes)(x), shape) if axes else x, [label for label in labels if label in kept]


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

    y = product(matrices(a, in_a, rows, terms), matrices(b, in_b, terms, columns))
    shape = (*y.shape[:-2], *(in_a[label] for label in rows), *(in_b[label] for label in columns))
    return reshaped(y, shape), [*batch, *rows, *columns]


@converts("Einsum")
def _einsum(call: Call) -> Node:
    left, arrow, right = call.attributes["equation"].replace(" ", "").partition("->")
    operands = [call.real(position) for position in range(len(call.inputs))]
    terms = [_labels(term, x.rank) for term, x in zip(left.split(","), operands, strict=True)]
    if any(len(set(term)) < len(term) for term in terms):
        raise NoGraphOp
    counts = Counter(label for term in terms for label in term)
    hidden = sum(label.startswith(".") for label in counts)
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    wanted = _labels(right, len(right) - 3 + hidden if "..." in right else len(right))
    y, labels = operands[0], terms[0]
    for at in range(1, len(operands)):
        y, labels = _contracted(y, labels, operands[at], terms[at], set(wanted).union(*terms[at + 1 :]))
    y, labels = _summed(y, labels, set(wanted))
    return transposed(y, [labels.index(label) for label in wanted])
