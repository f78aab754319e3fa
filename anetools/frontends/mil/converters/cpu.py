"""Ops that the engine has no tasks for, in NumPy."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.frontends.mil.call import DATA_DEPENDENT, Call, converts
from anetools.graph.composites.movement import as_slices
from anetools.graph.node import Node, constant, current_origin
from anetools.graph.ops.attributes import normalise_axis
from anetools.graph.ops.boundary import Random
from anetools.graph.values import broadcast, choice, with_extent

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "acos": np.arccos,
    "asin": np.arcsin,
    "atanh": np.arctanh,
    "cosh": np.cosh,
    "sinh": np.sinh,
    "tan": np.tan,
}
_SCATTERS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
}


@converts(*_FUNCTIONS)
def _function(call: Call) -> Node:
    return call.on_cpu(_FUNCTIONS[call.op], call.node(), shape=call.node().shape)


@converts("non_zero")
def _non_zero(call: Call) -> Node:
    if (x := call.node().constant) is None:
        raise AneError(f"{DATA_DEPENDENT}: non_zero gives a row for each element that is not 0")
    return constant(np.argwhere(x).astype(np.int32))


@converts("mod")
def _mod(call: Call) -> Node:
    x, y = call.node("x"), call.node("y")
    return call.on_cpu(np.mod, x, y, shape=broadcast(x.shape, y.shape))


def _validated(indices: Array) -> Array:
    if indices.min() < 0:
        raise AneError(f"indices: found {indices.min()}, expected none below 0, since validate_indices is set")
    return indices


def _indices(call: Call) -> Node:
    """An index beyond the end is always refused."""
    indices = call.node("indices")
    if call.flag("validate_indices"):
        return call.on_cpu(_validated, indices, shape=indices.shape, dtype=indices.dtype)
    return indices


def _batched(function: Callable[..., Array], batch_axes: int, x: Array, indices: Array) -> Array:
    """A function of each pair of items along the leading axes that the two share."""
    if not batch_axes:
        return function(x, indices)
    return np.stack([_batched(function, batch_axes - 1, *each) for each in zip(x, indices, strict=True)])


def _at_coordinates(x: Array, indices: Array) -> Array:
    return np.asarray(x[tuple(np.moveaxis(indices, -1, 0))])


@converts("gather", "gather_nd", "gather_along_axis")
def _gather(call: Call) -> Node:
    x, batch_axes = call.node(), call.integer("batch_dims", 0)
    axis = normalise_axis(x, call.integer("axis", 0)) - batch_axes
    indices = call.node("indices").constant
    if call.op == "gather" and not batch_axes and x.constant is None and indices is not None and indices.size:
        is_within = -x.shape[axis] <= indices.min() <= indices.max() < x.shape[axis]
        if is_within and (slices := as_slices(x, axis, indices)):
            return slices
    functions: dict[str, Callable[..., Array]] = {
        "gather": partial(np.take, axis=axis),
        "gather_along_axis": partial(np.take_along_axis, axis=axis),
        "gather_nd": _at_coordinates,
    }
    given, at = call.node("indices").shape, axis + batch_axes
    if call.op == "gather":
        shape = (*x.shape[:at], *given[batch_axes:], *x.shape[at + 1 :])
    elif call.op == "gather_nd":
        shape = (*given[:-1], *x.shape[batch_axes + given[-1] :])
    else:
        shape = broadcast(with_extent(x.shape, at, 1), given)
    return call.on_cpu(partial(_batched, functions[call.op], batch_axes), x, _indices(call), shape=shape)


def _scattered(data: Array, indices: Array, updates: Array, op: str, axis: int, mode: str) -> Array:
    if op == "scatter_nd":
        index: list[Any] = list(np.moveaxis(indices, -1, 0))
    else:
        index = [slice(None)] * data.ndim if op == "scatter" else list(np.indices(indices.shape, sparse=True))
        index[axis] = indices
    result = data.astype(np.result_type(data, updates))
    if mode == "update":
        result[tuple(index)] = updates
    else:
        _SCATTERS[mode].at(result, tuple(index), updates)
    return result


@converts("scatter", "scatter_nd", "scatter_along_axis")
def _scatter(call: Call) -> Node:
    mode = choice("mode", call.word("mode", "add"), ["update", *_SCATTERS])
    function = partial(_scattered, op=call.op, axis=call.integer("axis", 0), mode=mode)
    return call.on_cpu(function, call.node("data"), _indices(call), call.node("updates"))


@converts("reduce_argmax", "reduce_argmin")
def _argument(call: Call) -> Node:
    function = np.argmax if call.op == "reduce_argmax" else np.argmin
    return call.on_cpu(partial(function, axis=call.integer("axis", -1), keepdims=call.flag("keep_dims")), call.node())


def _order(x: Array, axis: int, ascending: bool, count: int) -> Array:
    keys = x.astype(np.float64)
    return np.argsort(keys if ascending else -keys, axis, kind="stable").take(range(count), axis)


def _ordered(x: Array, axis: int, ascending: bool, count: int) -> Array:
    return np.take_along_axis(x, _order(x, axis, ascending, count), axis)


@converts("topk", "argsort")
def _sort(call: Call) -> list[Node]:
    x, axis = call.node(), call.integer("axis", -1)
    count = min(call.integer("k", 1), x.shape[axis]) if call.op == "topk" else x.shape[axis]
    functions = (_ordered, _order)[: len(call.results)] if call.op == "topk" else (_order,)
    return [
        call.on_cpu(partial(function, axis=axis, ascending=call.flag("ascending"), count=count), x, result=at)
        for at, function in enumerate(functions)
    ]


def _running_sum(x: Array, axis: int, exclusive: bool, reverse: bool) -> Array:
    if reverse:
        return np.flip(_running_sum(np.flip(x, axis), axis, exclusive, False), axis)
    return np.insert(x, 0, 0, axis).cumsum(axis).take(np.arange(x.shape[axis]) + (not exclusive), axis)


@converts("cumsum")
def _cumsum(call: Call) -> Node:
    axis, exclusive, reverse = call.integer("axis", 0), call.flag("exclusive"), call.flag("reverse")
    return call.on_cpu(partial(_running_sum, axis=axis, exclusive=exclusive, reverse=reverse), call.node())


def _drawn(distribution: str, first: float, second: float, generator: np.random.Generator, shape: Array) -> Array:
    return np.asarray(getattr(generator, distribution)(first, second, shape.tolist()))


def _categories(generator: np.random.Generator, x: Array, are_logits: bool, size: int) -> Array:
    """The largest of the logits plus Gumbel noise is a draw from their softmax."""
    logits = x if are_logits else np.log(x)
    return np.asarray((logits[..., None, :] + generator.gumbel(size=(*x.shape[:-1], size, x.shape[-1]))).argmax(-1))


@converts("random_bernoulli", "random_normal", "random_uniform", "random_categorical")
def _random(call: Call) -> Node:
    draw: Callable[..., Array]
    x = call.node("x" if call.op == "random_categorical" else "shape")
    shape = call.integers("shape") if call.has("shape") else (*x.shape[:-1], call.integer("size", 1))
    if call.op == "random_categorical":
        mode = choice("mode", call.word("mode", "logits"), ("logits", "probs"))
        draw = partial(_categories, are_logits=mode == "logits", size=shape[-1])
    elif call.op == "random_normal":
        draw = partial(_drawn, "normal", call.number("mean", 0.0), call.number("stddev", 1.0))
    elif call.op == "random_uniform":
        draw = partial(_drawn, "uniform", call.number("low", 0.0), call.number("high", 1.0))
    else:
        draw = partial(_drawn, "binomial", 1, call.number("prob", 0.5))
    seed = call.integer("seed", -1)
    op = Random("mil", call.op, {}, shape, call.dtype, draw, 0, seed if seed >= 0 else None, current_origin().layer)
    return op(x)


def _reversed_sequences(x: Array, lengths: Array, axes: tuple[int, int]) -> Array:
    y = x.copy()
    for sequence, length in zip(np.moveaxis(y, axes, (0, 1)), lengths, strict=True):
        sequence[:length] = sequence[:length][::-1]
    return y


@converts("reverse_sequence")
def _reverse_sequence(call: Call) -> Node:
    axes = call.integer("batch_axis", 0), call.integer("seq_axis", 0)
    return call.on_cpu(partial(_reversed_sequences, axes=axes), call.node(), call.node("lengths"))


def _band(x: Array, lower: int, upper: int) -> Array:
    x = x if lower < 0 else np.triu(x, -lower)
    return x if upper < 0 else np.tril(x, upper)


@converts("band_part")
def _band_part(call: Call) -> Node:
    return call.on_cpu(partial(_band, lower=call.integer("lower", -1), upper=call.integer("upper", -1)), call.node())


def _hot(indices: Array, on: Array, off: Array, size: int, axis: int) -> Array:
    return np.moveaxis(np.where(indices[..., None] == np.arange(size), on, off), -1, axis)


@converts("one_hot")
def _one_hot(call: Call) -> Node:
    indices, size, axis = call.node("indices"), call.integer("one_hot_vector_size"), call.integer("axis", -1)
    function = partial(_hot, on=call.array("on_value", 1), off=call.array("off_value", 0), size=size, axis=axis)
    shape = list(indices.shape)
    shape.insert(axis % (indices.rank + 1), size)
    return call.on_cpu(function, indices, shape=tuple(shape))
