"""A graph's inputs and outputs as the tensors of a program."""

from collections.abc import Collection

from anetools.base.errors import AneError
from anetools.base.tensors import ROW_ALIGNMENT
from anetools.compiler.windows import StateInput
from anetools.graph.node import Node
from anetools.graph.ops.boundary import Input, Output
from anetools.graph.values import in_four_axes, known_dtype
from anetools.program.buffers import is_addressable
from anetools.program.declared import Declared, complete
from anetools.specs import driver
from anetools.specs.generations import SCRATCH_BAR

_MAX_INTERLEAVE = 15
_BARS = range(SCRATCH_BAR + 1, driver.BARS)


def as_tensor(node: Node) -> Declared:
    """What an input or an output is in the program."""
    assert isinstance(node.op, Input | Output)
    if isinstance(node.op, StateInput):
        return node.op.tensor
    return node.op.tensor._replace(shape=in_four_axes(node.shape), dtype=node.dtype)


def require_valid(node: Node, taken_names: Collection[str]) -> None:
    """Of an input or an output that a user declares."""
    tensor = as_tensor(node)
    if not isinstance(tensor.name, str) or not tensor.name:
        raise AneError(f"name: found {tensor.name!r}, expected some text")
    if tensor.name in taken_names:
        raise AneError(f"found a second tensor named {tensor.name!r}, expected each to have its own name")
    if not node.shape:
        raise AneError("shape: found [], expected at least one axis")
    if not 1 <= tensor.interleave <= _MAX_INTERLEAVE:
        raise AneError(f"interleave: found {tensor.interleave}, expected 1 to {_MAX_INTERLEAVE}")
    if tensor.bar is not None and tensor.bar not in _BARS:
        raise AneError(f"bar: found {tensor.bar}, expected {_BARS[0]} to {_BARS[-1]}")
    known_dtype("dtype", node.dtype)
    (laid_out,) = complete([tensor], 4, False)
    strides = laid_out.strides
    if len(strides) != 4 or any(each % ROW_ALIGNMENT for each in strides[:3]) or not is_addressable(laid_out):
        raise AneError(
            f"strides: found {list(strides)}, expected three multiples of 64 that hold the tensor,"
            " then the element's size"
        )
