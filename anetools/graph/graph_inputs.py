"""A user's arrays as the inputs of a graph."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array, as_array, squeezed
from anetools.base.errors import AneError, one_of
from anetools.graph.graph import Graph
from anetools.graph.node import Node
from anetools.graph.ops.boundary import Input
from anetools.graph.values import in_four_axes


def bound_inputs(graph: Graph, arrays: Mapping[str, ArrayLike]) -> dict[Node, Array]:
    """Real numbers keep their precision. Axes of extent 1 may be missing or added."""
    nodes = graph.inputs
    if not isinstance(arrays, Mapping):
        raise AneError(f"inputs: found a {type(arrays).__name__}, expected a mapping from names to arrays")
    for name in arrays:
        if name not in nodes:
            raise AneError(f"input: {one_of(str(name), nodes)}")
    for name, node in nodes.items():
        if name not in arrays and graph.users[node]:
            raise AneError(f"input {name!r}: found no array, expected {node.dtype} {list(node.shape)}")
    return {node: _array(name, node, arrays[name]) for name, node in nodes.items() if name in arrays}


def _array(name: str, node: Node, given: ArrayLike) -> Array:
    array = as_array(f"input {name!r}", given)
    if array.dtype.kind not in "biuf":
        raise AneError(f"input {name!r}: found dtype {array.dtype}, expected real numbers")
    assert isinstance(node.op, Input)
    if node.op.colours and array.shape[-3:] == (*node.shape[-2:], 3) != node.shape[-3:]:  # a picture, as RGB pixels
        array = np.moveaxis(array, -1, -3).take(["rgb".index(colour) for colour in node.op.colours], -3)
    is_flat = array.ndim == 1 and array.size == node.size
    if squeezed(array.shape) not in (squeezed(node.shape), squeezed(in_four_axes(node.shape))) and not is_flat:
        raise AneError(f"input {name!r}: found shape {list(array.shape)}, expected {list(node.shape)}")
    array = array.reshape(node.shape)
    if node.is_real:
        return array if array.dtype.kind == "f" else array.astype(np.float32)
    with np.errstate(invalid="ignore"):
        converted = array.astype(node.dtype)
    if (converted != array).any():
        raise AneError(f"input {name!r}: found {array[converted != array][0]}, expected values of type {node.dtype}")
    return converted
