"""DRAM behind the BARs, and L2: bytes that DMA reads and writes through strided views."""

from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.base.tensors import ELEMENT_SIZES, Tensor
from anetools.isa.operation import CHAIN, Kernel, View
from anetools.numerics.precision import IDEAL
from anetools.program.buffers import is_packed, tensor_view
from anetools.verify import addressing


def laid_out(view: View) -> View:
    """A chained result has no address on the chip. Here it passes through a buffer, in order."""
    if view.space != CHAIN:
        return view
    strides = tuple(ELEMENT_SIZES[view.dtype] * prod(view.shape[axis:]) for axis in range(1, len(view.shape)))
    return View(CHAIN, 0, view.shape, strides, view.dtype)


class Memory:
    """Each space is a buffer. Whoever makes one has made sure that every view fits: the kernels check no address."""

    def __init__(self, spaces: dict[int, Array]) -> None:
        self.spaces = spaces

    def bind(self, tensor: Tensor, elements: Array) -> None:
        """Fill an input's buffer. No task writes to one, so the caller's array can be the buffer itself."""
        if is_packed(tensor):
            self.spaces[tensor.bar] = np.ascontiguousarray(elements).reshape(-1).view(np.uint8)
        else:
            self.store(tensor_view(tensor), elements[:, None])

    def alias(self, space: int, within: int, offset: int) -> None:
        """Point a BAR into the buffer of another."""
        self.spaces[space] = self.spaces[within][offset:]

    def collect(self, tensor: Tensor) -> Array:
        return np.ascontiguousarray(self.load(tensor_view(tensor))[:, 0])

    def in_place(self, view: View) -> Array | None:
        """The elements themselves, where an engine can write them there."""
        return None if view.interleave > 1 or view.wraps else self.load(view)

    def load(self, view: View) -> Array:
        view, buffer = laid_out(view), self.spaces[view.space]
        if view.interleave > 1 or view.wraps:
            return addressing.load(buffer, view, view.dtype)
        return np.ndarray(view.shape, view.dtype, buffer, view.base, (*view.strides, ELEMENT_SIZES[view.dtype]))

    def store(self, view: View, elements: Array) -> None:
        addressing.store(self.spaces[view.space], laid_out(view), elements)

    def load_weights(self, kernel: Kernel) -> Array:
        return addressing.load_weights(self.spaces[kernel.space], kernel, "float16")

    def packed_bytes(self, kernel: Kernel) -> Array:
        """The buffer that holds a kernel's streams, or in the aligned layout its table."""
        return self.spaces[kernel.packed_space]

    def dtype(self, view: View) -> str:
        return view.dtype


class IdealMemory(Memory):
    """Beside the bytes, a float64 for each halfword, so that fp16 tensors pass between tasks unrounded."""

    _SCALE = 4

    def __init__(self, spaces: dict[int, Array]) -> None:
        super().__init__(spaces)
        self.numbers: dict[int, Array] = {}

    def _numbers(self, space: int) -> Array:
        if space not in self.numbers:
            data = self.spaces[space]
            self.numbers[space] = IDEAL.widen(data[: len(data) & -2].view(np.float16)).view(np.uint8)
        return self.numbers[space]

    def alias(self, space: int, within: int, offset: int) -> None:
        super().alias(space, within, offset)
        self.numbers[space] = self._numbers(within)[offset * self._SCALE :]

    def in_place(self, view: View) -> None:
        return None

    def load(self, view: View) -> Array:
        if view.dtype != "float16":
            return super().load(view)
        return addressing.load(self._numbers(view.space), laid_out(view), "float64", self._SCALE)

    def store(self, view: View, elements: Array) -> None:
        if view.dtype == "float16":
            addressing.store(self._numbers(view.space), laid_out(view), IDEAL.widen(elements), self._SCALE)
            with np.errstate(over="ignore"):
                elements = elements.astype(np.float16)
        super().store(view, elements)

    def load_weights(self, kernel: Kernel) -> Array:
        return addressing.load_weights(self._numbers(kernel.space), kernel, "float64")

    def dtype(self, view: View) -> str:
        return "float64" if view.dtype == "float16" else view.dtype
