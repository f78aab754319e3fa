"""A caller's arrays as a program's input tensors."""

import warnings
from collections.abc import Mapping
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from anetools.arrays import Array, convert, squeezed
from anetools.errors import AneError, AneWarning, one_of
from anetools.program import Program, Tensor


def fits(shape: tuple[int, ...], tensor: Tensor, is_inferred: bool) -> bool:
    """Leading axes of 1 may be left off. A raw stream's tasks fix only the rows' length and their number."""
    if is_inferred:
        found, expected = squeezed(shape), squeezed(tensor.shape)
        regrouped = 1 in (len(found), len(expected)) if tensor.shape[-1] == 1 else 2 in (len(found), len(expected))
        same_rows = prod(shape) == tensor.elements and (tensor.shape[-1] == 1 or found[-1:] == expected[-1:])
        return found == expected or (regrouped and same_rows)
    return (1,) * (len(tensor.shape) - len(shape)) + shape == (1,) * (len(shape) - len(tensor.shape)) + tensor.shape


def bind_inputs(program: Program, arrays: Mapping[str, ArrayLike]) -> dict[Tensor, Array]:
    tensors = {tensor.name: tensor for tensor in program.inputs}
    for name in arrays.keys() - tensors.keys():
        raise AneError(f"inputs: {one_of(str(name), tensors)}")
    if missing := [f"{name} {list(tensor.shape)}" for name, tensor in tensors.items() if name not in arrays]:
        raise AneError(f"inputs: found no array for {', '.join(missing)}")
    bound = {}
    for name, tensor in tensors.items():
        array = np.asarray(arrays[name])
        if not fits(array.shape, tensor, program.form == "raw"):
            hint = f"; if the tasks see only part of it, state it with --layout {name}=N,C,H,W" * (
                program.form == "raw"
            )
            if array.ndim > 1 and fits(array.shape[1:], tensor, program.form == "raw"):
                hint = "; if it is a stack of inputs, run them with --stack"
            raise AneError(f"input {name}: found shape {array.shape}, expected {tensor.shape}{hint}")
        elements, overflowed = convert(array, tensor.dtype, f"input {name}")
        if overflowed:
            became = "infinite" if tensor.dtype == "float16" else "its nearest limit"
            warnings.warn(
                f"input {name}: {overflowed} values overflow {tensor.dtype} and become {became}",
                AneWarning,
                stacklevel=2,
            )
        bound[tensor] = elements.reshape(tensor.shape)
    return bound
