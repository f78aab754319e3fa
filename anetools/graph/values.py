"""Checks of an op's arguments, and the rules for shapes that several ops share."""

from collections.abc import Sequence
from math import prod
from operator import index
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array, squeezed
from anetools.base.errors import AneError, one_of
from anetools.base.tensors import ELEMENT_SIZES
from anetools.isa.coefficients.layout import Pair
from anetools.isa.operation import Window
from anetools.program.declared import four_axes

Shape = tuple[int, ...]
Ints = int | Sequence[int]

FP16_MAX = 65504.0
FP16_OVERFLOW = 65520.0  # the least number that rounds to infinity


def integer(name: str, value: Any) -> int:
    try:
        return index(value)
    except TypeError:
        raise AneError(f"{name}: found {value!r}, expected a whole number") from None


def integers(name: str, values: Any) -> tuple[int, ...]:
    """One whole number, or several."""
    is_several = np.iterable(values) and not isinstance(values, str)
    return tuple(integer(name, each) for each in (values if is_several else [values]))


def pair(name: str, value: Ints, minimum: int = 1) -> tuple[int, int]:
    """For the rows and for the columns."""
    given = integers(name, value)
    if len(given) not in (1, 2) or min(given) < minimum:
        found = given[0] if len(given) == 1 else list(given)
        raise AneError(
            f"{name}: found {found}, expected a number of {minimum} or more, or one for rows and one for columns"
        )
    return given[0], given[-1]


def choice(name: str, found: Any, allowed: Sequence[str]) -> str:
    if not isinstance(found, str) or found not in allowed:
        raise AneError(f"{name}: {one_of(str(found), allowed)}")
    return found


def known_dtype(name: str, dtype: str) -> str:
    return choice(name, dtype, list(ELEMENT_SIZES))


def in_four_axes(shape: Shape) -> Shape:
    """Four axes. Any further ones are folded into N."""
    return four_axes(shape) if len(shape) <= 4 else (prod(shape[:-3]), *shape[-3:])


def image_shape(shape: Shape) -> Shape:
    """As N, C, H and W."""
    if len(shape) > 4:
        raise AneError(f"found shape {list(shape)}, expected at most the four axes N, C, H and W")
    return four_axes(shape)


def like(operand: Shape, shape: Shape) -> Shape:
    """A result's shape, less the leading axes of extent 1 that the operand does not have either."""
    while len(shape) > len(operand) and shape[0] == 1:
        shape = shape[1:]
    return shape


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        found = " and ".join(str(list(shape)) for shape in shapes)
        raise AneError(f"found the shapes {found}, expected ones that broadcast") from None


def shaped(name: str, array: Array, shape: Shape) -> Array:
    """One number for all, or an array of this shape but for axes of extent 1."""
    if array.size != 1 and squeezed(array.shape) != squeezed(shape):
        raise AneError(f"{name}: found shape {list(array.shape)}, expected {squeezed(shape) or [1]}")
    return np.broadcast_to(array.reshape(()), shape) if array.size == 1 else array.reshape(shape)


def sides(padding: Ints | str, extent: Pair, size: Pair, stride: Pair) -> tuple[Pair, Pair]:
    """The padding before and after, for rows and for columns. `same` puts an odd one after."""
    if not isinstance(padding, str):
        given = integers("padding", padding)
    elif padding == "same":
        rows, columns = (max((n - 1) // s * s + k - n, 0) for n, k, s in zip(extent, size, stride, strict=True))
        given = (rows // 2, rows - rows // 2, columns // 2, columns - columns // 2)
    else:
        given = (0,) if padding == "valid" else ()
    if len(given) not in (1, 2, 4) or min(given) < 0:
        raise AneError(
            f"padding: found {padding!r}, expected same, valid, a number, [rows, columns] or [top, bottom, left, right]"
        )
    top, bottom, left, right = (value for value in given for _ in range(4 // len(given)))
    return (top, bottom), (left, right)


def window_over(extent: Pair, size: Pair, stride: Pair, padding: Ints | str) -> Window:
    around = sides(padding, extent, size, stride)
    rows, columns = ((n + sum(p) - k) // s + 1 for n, p, k, s in zip(extent, around, size, stride, strict=True))
    if min(rows, columns) < 1:
        raise AneError(f"found a window of {list(size)}, expected one that fits the padded input of {list(extent)}")
    return Window((rows, columns), size, stride, (around[0][0], around[1][0]))


@np.errstate(over="ignore")
def to_fp16(numbers: ArrayLike) -> Array:
    """Without a warning: the front end has given it."""
    return np.asarray(numbers).astype(np.float16, copy=False)


def overflows_fp16(array: Array | None) -> bool:
    """Whether a finite number becomes infinite. The usual answer needs no array of the weights' size."""
    if array is None or array.dtype.kind != "f" or array.itemsize == 2 or not array.size:
        return False
    if -FP16_OVERFLOW < array.min() <= array.max() < FP16_OVERFLOW:
        return False
    return bool((np.isfinite(array) & (np.abs(array) >= FP16_OVERFLOW)).any())


def is_fp16_factor(array: Array) -> bool:
    """Whether none of these factors overflows, and the largest is not lost among the subnormal numbers."""
    largest = float(np.abs(array).max(initial=0))
    return not overflows_fp16(array) and not abs(float(to_fp16(largest)) - largest) > largest / 256
