"""Lists of tensors, on the CPU. A list's node has the shape of one element; its length is a run's."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.limits import enforce
from anetools.frontends.mil.call import Call, converts
from anetools.graph.control_flow import OBJECT, Opaque, boxed
from anetools.graph.node import Node, constant
from anetools.graph.values import Shape


class TensorList(NamedTuple):
    written: Mapping[int, Array]  # the other elements are 0
    length: int
    can_grow: bool


def _made(length: Array, shape: Shape, can_grow: bool) -> Array:
    return boxed(TensorList({}, int(length.item()), can_grow), shape)


def _checked(indices: Array, length: int | None) -> list[int]:
    listed: list[int] = indices.astype(int).ravel().tolist()
    for index in listed:
        if index < 0 or (length is not None and index >= length):
            raise AneError(f"index: found {index}, expected one within the list" + f" of {length}" * (index >= 0))
    return listed


def _written(box: Array, indices: Array, values: Array, shape: Shape) -> Array:
    old: TensorList = box.flat[0]
    new = dict(zip(_checked(indices, None if old.can_grow else old.length), values.reshape(-1, *shape), strict=True))
    enforce("memory", (len(old.written) + len(new)) * values.nbytes // len(new), "bytes of a list")
    return boxed(TensorList({**old.written, **new}, max(old.length, max(new) + 1), old.can_grow), shape)


def _read(box: Array, indices: Array, shape: Shape) -> Array:
    held: TensorList = box.flat[0]
    return np.stack([held.written.get(index, np.zeros(shape)) for index in _checked(indices, held.length)])


def _length(box: Array) -> Array:
    return np.array(box.flat[0].length)


def _list(call: Call) -> Node:
    if call.node("ls").dtype != OBJECT:
        raise AneError("ls: found a tensor, expected a list")
    return call.node("ls")


def _giving_list(call: Call, function: Callable[..., Array], shape: Shape, *operands: Node) -> Node:
    return Opaque("mil", call.op, {}, shape, OBJECT, partial(function, shape=shape))(*operands)


@converts("make_list")
def _make_list(call: Call) -> Node:
    """An extent that is a name is left to the first write."""
    length = call.node("init_length") if call.has("init_length") else constant(np.array(1))
    shape = () if call.has_text("elem_shape") else call.integers("elem_shape", ())
    return _giving_list(call, partial(_made, can_grow=call.flag("dynamic_length", True)), shape, length)


@converts("list_write", "list_scatter")
def _write(call: Call) -> Node:
    is_one, value = call.op == "list_write", call.node("value")
    indices = call.node("index" if is_one else "indices")
    return _giving_list(call, _written, value.shape[not is_one :], _list(call), indices, value)


@converts("list_read", "list_gather")
def _list_read(call: Call) -> Node:
    held, is_one = _list(call), call.op == "list_read"
    indices, stated = call.node("index" if is_one else "indices"), call.results[0].shape[not is_one :]
    shape = held.shape if None in stated else tuple(extent or 0 for extent in stated)
    return call.on_cpu(partial(_read, shape=shape), held, indices, shape=shape if is_one else (indices.size, *shape))


@converts("list_length")
def _list_length(call: Call) -> Node:
    return call.on_cpu(_length, _list(call), shape=())
