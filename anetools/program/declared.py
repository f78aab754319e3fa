"""Tensors as a user declares them, completed with the compiler's strides and BARs."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from anetools.base.errors import AneError
from anetools.base.tensors import Tensor, default_strides, in_order
from anetools.specs import driver


class Declared(NamedTuple):
    """A tensor as declared. The compiler fills in the fields that are None."""

    name: str
    is_output: bool
    shape: tuple[int, ...] | None = None  # leading axes of 1 may be left off
    dtype: str | None = None
    strides: tuple[int, ...] | None = None
    interleave: int = 1
    bar: int | None = None


def four_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1,) * (4 - len(shape)) + shape


def complete(
    declared: Sequence[Declared], first_bar: int, by_name: bool, taken: Collection[int] = (), bars: int = driver.BARS
) -> tuple[Tensor, ...]:
    """Free BARs go to the outputs and then the inputs, or by name, as the compiler's version has it.

    `bars` is how many a task can name.
    """
    for field in ("name", "bar"):
        values = [getattr(each, field) for each in declared if getattr(each, field) is not None]
        if len(set(values)) < len(values):
            twice = next(value for value in values if values.count(value) > 1)
            raise AneError(f"found two tensors with the {field} {twice!r}, expected each to have its own")
    used = {*taken, *(each.bar for each in declared)}
    free = [bar for bar in range(first_bar, bars) if bar not in used]
    if (room := len(free) + sum(each.bar is not None for each in declared)) < len(declared):
        raise AneError(f"found {len(declared)} inputs and outputs, expected at most {room}: there are BARs for {room}")
    tensors = []
    for each in sorted(declared, key=lambda each: each.name.encode() if by_name else not each.is_output):
        if each.shape is None:
            raise AneError(f"found no shape for {each.name!r}, expected one, or an op that writes it")
        shape, dtype = four_axes(each.shape), each.dtype or "float16"
        strides = each.strides or default_strides(shape, dtype, max(each.interleave, 1))
        tensors.append(
            Tensor(each.name, shape, dtype, strides, each.bar or free.pop(0), each.is_output, each.interleave)
        )
    return in_order(tensors)
