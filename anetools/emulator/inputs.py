"""A caller's arrays as a program's tensors, and those as the padded bytes of a device's buffers."""

import warnings
from collections.abc import Mapping
from itertools import accumulate
from math import prod
from operator import mul

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array, convert, squeezed
from anetools.base.errors import AneError, AneWarning, one_of
from anetools.base.tensors import ELEMENT_SIZES, ROW_ALIGNMENT, Tensor
from anetools.emulator.replay.moves import narrowed
from anetools.isa import strided
from anetools.program.buffers import tensor_view
from anetools.program.model import Program


def fits(shape: tuple[int, ...], tensor: Tensor, is_inferred: bool) -> bool:
    """Leading axes of 1 may be left off, and all before the last three fold into N.

    For a raw stream any axis of 1 may be left off, and neighbouring axes may be joined or split.
    """
    if not is_inferred:
        padded = (1, 1, 1, *shape)
        return (prod(padded[:-3]), *padded[-3:]) == tensor.shape
    found, expected = ({1, *accumulate(each, mul)} for each in (shape, tensor.shape))
    is_regrouped = prod(shape) == tensor.elements and (found <= expected or expected <= found)
    # Rows are padded, so another row length is the same bytes only where neither length leaves a gap.
    row, given_row = tensor.shape[-1], (1, *squeezed(shape))[-1]
    is_gapless = not any(n * ELEMENT_SIZES[tensor.dtype] % ROW_ALIGNMENT for n in (row, given_row))
    return is_regrouped and (row in (1, given_row) or is_gapless)


def _shape_hint(shape: tuple[int, ...], tensor: Tensor, is_inferred: bool) -> str:
    if len(shape) > 1 and fits(shape[1:], tensor, is_inferred):
        return "; if it is a stack of inputs, run them with --stack"
    return f"; if the tasks see only part of it, state it with --layout {tensor.name}=N,C,H,W" if is_inferred else ""


def shaped_inputs(program: Program, arrays: Mapping[str, ArrayLike]) -> dict[Tensor, Array]:
    """Each in its tensor's shape, and still in its own type."""
    tensors = {tensor.name: tensor for tensor in program.inputs if not tensor.is_state}
    if not isinstance(arrays, Mapping):
        raise AneError(f"inputs: found a {type(arrays).__name__}, expected a mapping with: {', '.join(tensors)}")
    for name in arrays.keys() - {tensor.name for tensor in program.inputs}:
        raise AneError(f"inputs: {one_of(str(name), tensors)}")
    if missing := [f"{name} {list(tensor.shape)}" for name, tensor in tensors.items() if name not in arrays]:
        raise AneError(f"inputs: found no array for {', '.join(missing)}")
    shaped = {}
    for name, tensor in tensors.items():
        try:
            array = np.asarray(arrays[name])
        except ValueError:
            raise AneError(f"input {name}: found rows of different lengths, expected shape {tensor.shape}") from None
        if not fits(array.shape, tensor, program.form == "raw"):
            hint = _shape_hint(array.shape, tensor, program.form == "raw")
            raise AneError(f"input {name}: found shape {array.shape}, expected {tensor.shape}{hint}")
        if array.dtype.kind not in "biuf":
            raise AneError(f"input {name}: found dtype {array.dtype}, expected real numbers")
        shaped[tensor] = array.reshape(tensor.shape)
    return shaped


def bind_inputs(program: Program, arrays: Mapping[str, ArrayLike], compiled: bool = False) -> dict[Tensor, Array]:
    """Each in its tensor's shape and type."""
    bound = {}
    for tensor, array in shaped_inputs(program, arrays).items():
        name = tensor.name
        fast = narrowed(array) if compiled and array.dtype == np.float32 and tensor.dtype == "float16" else None
        bound[tensor], overflowed = convert(array if fast is None else fast, tensor.dtype, f"input {name}")
        if overflowed:
            became = "infinite" if tensor.dtype == "float16" else "its nearest limit"
            warnings.warn(
                f"input {name}: {overflowed} values overflow {tensor.dtype} and become {became}",
                AneWarning,
                stacklevel=2,
            )
    return bound


def from_buffer(tensor: Tensor, data: bytes) -> Array:
    """From the bytes of a device's buffer. Padding may hold anything, and more may follow."""
    view = tensor_view(tensor)
    if len(data) < view.end:
        layout = f"{tensor.dtype} {list(tensor.shape)} with strides {list(tensor.strides)}"
        raise AneError(f"found {len(data)} bytes, expected at least {view.end} for {tensor.name}, {layout}")
    return strided.load(np.frombuffer(data, np.uint8), view, tensor.dtype)[:, 0].copy()


def to_buffer(tensor: Tensor, elements: Array) -> Array:
    """The reverse. Padding is 0. The results of a run in float64 are rounded to the tensor's type."""
    data = np.zeros(tensor.size, np.uint8)
    strided.store(data, tensor_view(tensor), convert(elements, tensor.dtype, tensor.name)[0][:, None])
    return data
