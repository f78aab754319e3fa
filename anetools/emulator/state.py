"""Buffers that a program updates in place, such as a language model's cache.

The program reads the buffer through one BAR. Each of its windows is another BAR, which the runtime points into the same
buffer before the call, so a task writes at a run-time position with a constant address. No task words for state are
published: this scheme is ours.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.tensors import Tensor
from anetools.emulator.memory import Memory
from anetools.program.buffers import tensor_view
from anetools.program.model import Program


class StateBuffer(NamedTuple):
    """The argument for a state's tensor."""

    members: Sequence[Array]  # its elements, in equal parts along the first axis
    is_donated: bool  # whether the run may change them
    offsets: Mapping[str, int]  # of each of its windows, in bytes


def refuse_unbound(names: Collection[str]) -> None:
    if names:
        raise AneError(f"{min(names)}: found a state, whose addresses only its model can set; run the model instead")


def bind_state(program: Program, memory: Memory, inputs: Mapping[str, Any]) -> list[Tensor]:
    """Returns the tensors of the states, without their windows."""
    tensors = {tensor.name: tensor for tensor in program.tensors if tensor.is_state}
    given = {name: inputs[name] for name in tensors if isinstance(inputs.get(name), StateBuffer)}
    refuse_unbound(set(tensors).difference(given, *(each.offsets for each in given.values())))
    for name, (members, is_donated, offsets) in given.items():
        tensor = tensors[name]
        if is_donated and (buffer := _buffer_of(members, tensor)) is not None:
            memory.spaces[tensor.bar] = buffer
        else:
            memory.spaces[tensor.bar] = np.zeros(tensor.size, np.uint8)
            with np.errstate(over="ignore"):
                converted = np.stack(members, dtype=memory.dtype(tensor_view(tensor)), casting="unsafe")
            memory.store(tensor_view(tensor), converted.reshape(tensor.shape)[:, None])
        for window, offset in offsets.items():
            memory.alias(tensors[window].bar, tensor.bar, offset)
    return [tensors[name] for name in given]


def state_after(tensor: Tensor, memory: Memory) -> Array:
    """In the chip's arithmetic a view of the buffer, which the next run takes over without a copy."""
    is_stored = memory.dtype(tensor_view(tensor)) == tensor.dtype
    return _elements(tensor, memory.spaces[tensor.bar]) if is_stored else memory.collect(tensor)


def _elements(tensor: Tensor, buffer: Array) -> Array:
    return np.ndarray(tensor.shape, tensor.dtype, buffer, 0, tensor.strides)


def _buffer_of(members: Sequence[Array], tensor: Tensor) -> Array | None:
    """The bytes that they are views of, if an earlier run has laid them out as this tensor."""
    buffer = members[0].base
    if not isinstance(buffer, np.ndarray) or buffer.dtype != np.uint8 or buffer.size != tensor.size:
        return None
    parts = _elements(tensor, buffer).reshape(len(members), *members[0].shape)
    return buffer if all(map(_same_view, members, parts)) else None


def _same_view(a: Array, b: Array) -> bool:
    return a.squeeze().__array_interface__ == b.squeeze().__array_interface__
