"""A program's inputs and outputs, and how their elements lie in bytes."""

from collections.abc import Iterable
from math import prod
from typing import NamedTuple

Bytes = bytes | memoryview

ELEMENT_SIZES = {"float16": 2, "int8": 1, "uint8": 1}

ROW_ALIGNMENT = 64

STATE_MARK = "@state"
"""In the name of a tensor that a program updates in place, and of each window on it. Files have no flag for it."""


def align(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def default_strides(shape: tuple[int, ...], dtype: str, interleave: int = 1) -> tuple[int, ...]:
    """The compiler's byte strides for N, C, H and W: rows are padded to 64 bytes."""
    _, channels, height, width = shape
    element = ELEMENT_SIZES.get(dtype, 1)
    row = align(width * interleave * element, ROW_ALIGNMENT)
    return (-(-channels // interleave) * height * row, height * row, row, element)


class Tensor(NamedTuple):
    """An input or output. Shape and byte strides are in the order N, C, H, W."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...]
    bar: int
    is_output: bool
    interleave: int = 1

    @property
    def size(self) -> int:
        """The bytes of its buffer."""
        return self.shape[0] * self.strides[0]

    @property
    def is_state(self) -> bool:
        return STATE_MARK in self.name

    @property
    def elements(self) -> int:
        return prod(self.shape)


def in_order(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    """As a Program holds them: the inputs and then the outputs, each by BAR."""
    return tuple(sorted(tensors, key=lambda tensor: (tensor.is_output, tensor.bar)))


def tensor_path(tensor: Tensor) -> str:
    return f"{'outputs' if tensor.is_output else 'inputs'}.{tensor.name}"
