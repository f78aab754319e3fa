"""DRAM behind the BARs, and L2: bytes that DMA reads and writes through strided views."""

from collections.abc import Mapping

import numpy as np

from anetools.arrays import Array
from anetools.emulator.precision import IDEAL
from anetools.isa import strided
from anetools.isa.operation import CHAIN, View
from anetools.program.buffers import Buffer, tensor_view
from anetools.tensors import Bytes, Tensor


def _is_packed(tensor: Tensor) -> bool:
    """Whether its buffer holds its elements in order and nothing else."""
    view, span = tensor_view(tensor), tensor_view(tensor).row_bytes
    for extent, stride in reversed(list(zip(view.rows, view.strides, strict=True))):
        if extent > 1 and stride != span:
            return False
        span *= extent
    return tensor.interleave == 1 and span == tensor.size


class Memory:
    """Validity is settled before a run, so no output depends on what a fresh buffer holds.

    A trace and a grade do see all that is fetched: `cleared` is for programs that fetch unwritten bytes.
    """

    def __init__(self, buffers: Mapping[int, Buffer], constants: Mapping[int, Bytes], cleared: bool) -> None:
        fresh = np.zeros if cleared else np.empty
        self.spaces = {
            space: np.frombuffer(constants[space], np.uint8) if space in constants else fresh(buffer.size, np.uint8)
            for space, buffer in buffers.items()
        }
        self.chained = np.empty(0)

    def bind(self, tensor: Tensor, elements: Array) -> None:
        """Make an input's buffer. No task writes to one, so the caller's array can be the buffer itself."""
        if _is_packed(tensor):
            self.spaces[tensor.bar] = np.ascontiguousarray(elements).reshape(-1).view(np.uint8)
        else:
            self.store(tensor_view(tensor), elements[:, None])

    def collect(self, tensor: Tensor) -> Array:
        return np.ascontiguousarray(self.load(tensor_view(tensor))[:, 0])

    def load(self, view: View) -> Array:
        return self.chained if view.space == CHAIN else strided.load(self.spaces[view.space], view, view.dtype)

    def store(self, view: View, elements: Array) -> None:
        if view.space == CHAIN:
            self.chained = elements
        else:
            strided.store(self.spaces[view.space], view, elements)

    def target(self, view: View) -> Array | None:
        """The elements themselves, where an engine can write them in place."""
        return self.load(view) if view.space != CHAIN and view.interleave == 1 else None

    def dtype(self, view: View) -> str:
        return view.dtype


class IdealMemory(Memory):
    """Beside the bytes, a float64 for each halfword, so that fp16 tensors pass between tasks unrounded."""

    _SCALE = 4

    def __init__(self, buffers: Mapping[int, Buffer], constants: Mapping[int, Bytes], cleared: bool) -> None:
        super().__init__(buffers, constants, cleared)
        self.numbers: dict[int, Array] = {}

    def _numbers(self, space: int) -> Array:
        if space not in self.numbers:
            data = self.spaces[space]
            self.numbers[space] = IDEAL.widen(data[: len(data) & -2].view(np.float16)).view(np.uint8)
        return self.numbers[space]

    def load(self, view: View) -> Array:
        if view.space == CHAIN or view.dtype != "float16":
            return super().load(view)
        return strided.load(self._numbers(view.space), view, "float64", self._SCALE)

    def store(self, view: View, elements: Array) -> None:
        if view.space != CHAIN and view.dtype == "float16":
            strided.store(self._numbers(view.space), view, IDEAL.widen(elements), self._SCALE)
            with np.errstate(over="ignore"):
                elements = elements.astype(np.float16)
        super().store(view, elements)

    def target(self, view: View) -> None:
        return None

    def dtype(self, view: View) -> str:
        return "float64" if view.dtype == "float16" else view.dtype
