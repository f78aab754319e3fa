"""The tensors that ops take and give, and the rules for their shapes and axes."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from operator import index
from typing import Any

import numpy as np

from anetools.errors import AneError, one_of

Axis = int | str
Ints = int | Sequence[int]
_LETTERS = ("n", "c", "h", "w")


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a program that is being built. It has up to four axes: the last ones of N, C, H, W."""

    shape: tuple[int, ...]
    dtype: str


def whole(name: str, value: Any) -> int:
    try:
        return index(value)
    except TypeError:
        raise AneError(f"{name}: found {value!r}, expected a whole number") from None


def wholes(name: str, values: Any) -> tuple[int, ...]:
    """One whole number, or several."""
    is_several = np.iterable(values) and not isinstance(values, str)
    return tuple(whole(name, each) for each in (values if is_several else [values]))


def choice(name: str, found: Any, allowed: Sequence[str]) -> str:
    if not isinstance(found, str) or found not in allowed:
        raise AneError(f"{name}: {one_of(str(found), allowed)}")
    return found


def checked_shape(shape: Ints) -> tuple[int, ...]:
    shape = wholes("shape", shape)
    if not 1 <= len(shape) <= 4 or min(shape) < 1 or prod(shape) >> 32:
        raise AneError(f"shape: found {list(shape)}, expected 1 to 4 axes, none empty, of under 2^32 elements")
    return shape


def axis_of(x: Value, axis: Axis) -> int:
    """A letter, or a number among the value's own axes, as one of the four."""
    if isinstance(axis, str):
        return _LETTERS.index(choice("axis", axis.lower(), _LETTERS))
    rank = len(x.shape)
    if not -rank <= whole("axis", axis) < rank:
        raise AneError(f"axis: found {axis}, expected {-rank} to {rank - 1} for shape {list(x.shape)}")
    return 4 - rank + axis % rank


def axes_of(x: Value, axes: Axis | Sequence[Axis]) -> list[int]:
    found = [axis_of(x, axis) for axis in (axes if isinstance(axes, Sequence | np.ndarray) else [axes])]
    if not found or len(set(found)) < len(found):
        raise AneError(f"axes: found {axes}, expected one or more, each at most once")
    return found


def permutation(x: Value, axes: Sequence[Axis]) -> list[int]:
    """The new order of the four axes, from that of the value's own or from two to swap."""
    named = axes_of(x, axes)
    order = [*range(4 - len(named)), *named]
    keeps_a_matrix = len(x.shape) == len(named) == 2 and list(axes) == [0, 1]
    if len(named) == 2 and not keeps_a_matrix:
        order = list(range(4))
        order[named[0]], order[named[1]] = named[1], named[0]
    if sorted(order) != [0, 1, 2, 3]:
        raise AneError(f"axes: found {axes}, expected all {len(x.shape)} in their new order, or two to swap")
    return order


def like(x: Value, shape: Sequence[int]) -> Sequence[int]:
    """Four axes, less the leading ones of extent 1 that `x` does not have either."""
    while len(shape) > len(x.shape) and shape[0] == 1:
        shape = shape[1:]
    return shape


def broadcast(a: Sequence[int], b: Sequence[int]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(tuple(a), tuple(b))
    except ValueError:
        raise AneError(f"found the shapes {list(a)} and {list(b)}, expected ones that broadcast") from None
