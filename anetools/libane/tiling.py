"""libane's conversion between dense fp16 and a buffer, with its mistakes. Bytes past the buffer are left alone."""

from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.base.limits import enforce

Nchw = tuple[int, ...]
"""A slot's six numbers: N, C, H, W, and the plane and row strides in bytes."""


def _layout(nchw: Nchw) -> tuple[tuple[int, ...], int]:
    """The byte strides that libane uses, and how far they reach. It counts whole rows and whole elements."""
    *shape, plane, row = nchw
    row_step = row // 2 * 2
    plane_step = plane // row * row_step if row else 0
    steps = (shape[1] * plane_step, plane_step, row_step, 2)
    strides = tuple(step if extent > 1 else 0 for extent, step in zip(shape, steps, strict=True))
    reach = sum((extent - 1) * step for extent, step in zip(shape, strides, strict=True)) + 2 if prod(shape) else 0
    enforce("memory", max(reach, 2 * prod(shape)), "bytes of a tiled tensor")
    return strides, reach


def _elements(buffer: Array, nchw: Nchw) -> tuple[Array, Array]:
    """A copy of the buffer as far as the tensor reaches, and the tensor's elements in that copy."""
    strides, reach = _layout(nchw)
    copy = np.zeros(reach, np.uint8)
    copy[: len(buffer)] = buffer[:reach]
    return copy, np.ndarray(nchw[:4], np.float16, copy.data, 0, strides)


def tile(dense: Array, buffer: Array, nchw: Nchw) -> None:
    batch, channels, _, _, plane, _ = nchw
    buffer[: batch * channels * plane] = 0
    copy, elements = _elements(buffer, nchw)
    elements[...] = dense
    buffer[: len(copy)] = copy[: len(buffer)]


def untile(buffer: Array, nchw: Nchw) -> Array:
    return _elements(buffer, nchw)[1]
