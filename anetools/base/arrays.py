"""The array type that every part shares, and the conversion of a user's arrays to the chip's formats."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from anetools.base.errors import AneError, warn

Array = NDArray[Any]


def convert(array: Array, dtype: str, what: str) -> tuple[Array, int]:
    """Any real array in a format of the chip, rounded to nearest as on the CPU, and how many values did not fit."""
    if array.dtype == dtype:
        return array, 0
    if array.dtype.kind not in "biuf":
        raise AneError(f"{what}: found dtype {array.dtype}, expected real numbers")
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype == "float16":
            result = array.astype(np.float16)
            infinite = np.isinf(result)
            return result, int(np.isfinite(array[infinite]).sum()) if infinite.any() else 0
        limits, rounded = np.iinfo(dtype), np.rint(array.astype(np.float64))
        result = np.clip(np.nan_to_num(rounded), limits.min, limits.max).astype(dtype)
    return result, int(np.count_nonzero(result != rounded))


def as_array(name: str, values: ArrayLike) -> Array:
    """A caller's values, which may be nested lists."""
    try:
        return np.asarray(values)
    except (ValueError, TypeError, RuntimeError, OverflowError) as error:
        found = "rows of different lengths" if "inhomogeneous" in str(error) else f"no array ({error})"
        raise AneError(f"{name}: found {found}, expected a rectangular array of numbers") from None


def chip_array(name: str, values: ArrayLike, dtype: str = "float16") -> Array:
    """Coefficients in a format of the chip. Integers must fit exactly, and an overflow of fp16 is noted."""
    given = as_array(name, values)
    array, misfits = convert(given, dtype, name)
    if not array.size:
        raise AneError(f"{name}: found shape {list(array.shape)}, expected no empty axis")
    if dtype != "float16" and (array != given).any():
        raise AneError(f"{name}: found {given[array != given][0]}, expected whole numbers that fit {dtype}")
    if misfits:
        warn(f"{name}: {misfits} values overflow float16 and become infinite")
    if array.size == 1:
        note_underflow(name, given.item(), array.item())
    return array


def note_underflow(name: str, given: float, rounded: float) -> None:
    """For a single number. Among many weights, a few that vanish are usual."""
    if given and not rounded:
        warn(f"{name}: {given:g} is too small for float16 and becomes 0")


def squeezed(shape: Sequence[int]) -> list[int]:
    return [extent for extent in shape if extent != 1]
