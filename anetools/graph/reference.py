"""The reference interpreter: a graph in float64, without tasks, LUTs or rounding."""

from collections import Counter
from collections.abc import Iterator, Mapping, MutableMapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array, as_array, squeezed
from anetools.base.errors import AneError, one_of
from anetools.base.tensors import ELEMENT_SIZES
from anetools.graph.graph import Graph
from anetools.graph.images import Picture, as_pixels, is_picture, planes
from anetools.graph.node import Node, NodeError
from anetools.graph.ops.boundary import Foreign, Input, Output, RegisterTask
from anetools.graph.ops.movement import Movement
from anetools.graph.values import in_four_axes
from anetools.graph.workload import enforce_limits, peak_bytes
from anetools.numerics.precision import IDEAL

_MAX_WIDENED = 1 << 16  # elements: an embedding table is not converted for the few rows that are read


@np.errstate(all="ignore")
def value_of(node: Node, operands: Sequence[Array], real: type[np.floating] = np.float64) -> Array:
    """One node's result, with real numbers in the precision `real`."""
    if node.constant is not None:
        return node.constant
    arrays = [_operand(node, each, array, real) for each, array in zip(node.inputs, operands, strict=True)]
    try:
        result = np.asarray(node.op.evaluate(*arrays)).reshape(node.shape)
    except NodeError:  # from inside a block
        raise
    except (AneError, ValueError, IndexError) as error:
        raise NodeError(node.source, str(error)) from None
    if node.is_real:
        return result.astype(real, copy=False)
    if node.dtype in ("int8", "uint8") and result.dtype.kind == "f":
        return IDEAL.store(result, node.dtype).astype(node.dtype)
    return result.astype(node.dtype, copy=False)


def _operand(node: Node, operand: Node, array: Array, real: type[np.floating]) -> Array:
    if isinstance(node.op, Foreign | Movement) and operand.constant is not None and operand.size > _MAX_WIDENED:
        return array
    keeps_integers = isinstance(node.op, Foreign | Output) or not (node.is_real or node.dtype in ELEMENT_SIZES)
    return array if keeps_integers and array.dtype.kind != "f" else array.astype(real, copy=False)


def walk(
    nodes: Sequence[Node], values: MutableMapping[Node, Array], real: type[np.floating] = np.float64
) -> Iterator[Node]:
    """Put each node's result into `values`, which has what they read from elsewhere, and yield it.

    The caller may change a value when its node is yielded. It is dropped once its last reader has run.
    """
    readers = Counter(each for node in nodes for each in node.inputs)
    for node in nodes:
        if not isinstance(node.op, Input) and node not in values:
            values[node] = value_of(node, [values[each] for each in node.inputs], real)
        yield node
        readers.subtract(node.inputs)
        for each in node.inputs:
            if not readers[each]:
                values.pop(each, None)


def evaluate(graph: Graph, inputs: Mapping[str, ArrayLike], state: dict[str, Array] | None = None) -> dict[str, Array]:
    """The outputs, each in the graph's own shape. `state` is brought up to date."""
    for node in graph.nodes:
        if isinstance(node.op, RegisterTask) or (isinstance(node.op, Input) and node.op.tensor.is_output):
            raise AneError("found a task at register level, expected only ops for the reference; try ideal arithmetic")
    enforce_limits(graph.nodes, peak_bytes(graph.nodes, 8))
    values = bound_inputs(graph, inputs, state)
    for _ in walk(graph.nodes, values):
        pass
    if state is not None:
        state |= {name: values[node].copy() for name, node in graph.new_states.items()}
    return {name: values[node] for name, node in graph.outputs.items()}


def bound_inputs(
    graph: Graph, arrays: Mapping[str, ArrayLike], state: Mapping[str, Array] | None = None
) -> dict[Node, Array]:
    """Real numbers keep their precision. Axes of extent 1 may be missing or added. A state that is not given is 0."""
    nodes, values = graph.inputs, {}
    if not isinstance(arrays, Mapping):
        raise AneError(f"inputs: found a {type(arrays).__name__}, expected a mapping from names to arrays")
    for name in arrays:
        if name not in nodes:
            raise AneError(f"input: {one_of(str(name), nodes)}")
    for name, node in nodes.items():
        assert isinstance(node.op, Input)
        if name in arrays:
            values[node] = _array(name, node, arrays[name])
        elif node.op.fill is not None:
            values[node] = np.full(node.shape, node.op.fill, node.dtype)
        elif graph.users[node]:
            raise AneError(f"input {name!r}: found no array, expected {node.dtype} {list(node.shape)}")
    for name, node in graph.states.items():
        values[node] = state[name] if state and name in state else np.zeros(node.shape, node.dtype)
        if values[node].shape != node.shape:
            raise AneError(f"state {name!r}: found shape {list(values[node].shape)}, expected {list(node.shape)}")
    return values


def _array(name: str, node: Node, given: ArrayLike) -> Array:
    given = as_pixels(given)
    array = as_array(f"input {name!r}", given)
    if array.dtype.kind not in "biuf":
        raise AneError(f"input {name!r}: found dtype {array.dtype}, expected real numbers")
    assert isinstance(node.op, Input)
    if isinstance(given, Picture) and not node.op.colours:
        raise AneError(f"input {name!r}: found an image, expected an array, scaled as the model needs it")
    if isinstance(given, Picture) and array.shape[:2] != node.shape[-2:]:
        found, expected = (f"{columns}x{rows}" for rows, columns in (array.shape[:2], node.shape[-2:]))
        raise AneError(f"input {name!r}: found an image of {found} pixels, expected {expected}")
    if node.op.colours and is_picture(array.shape, node.shape):
        array = planes(array, node.op.colours)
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
