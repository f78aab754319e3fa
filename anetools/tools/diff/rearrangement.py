"""Coefficients that are all still there, but in other places: channels in another order, or bytes that lie late."""

from collections import defaultdict
from collections.abc import Sequence
from hashlib import sha256

import numpy as np

from anetools.base.arrays import Array
from anetools.isa.coefficients.packing import bits_of
from anetools.program.container import Patch

_OUTPUTS, _INPUTS = 0, -3  # the axes of the weights' channels


def reordering(old: Array, new: Array, has_inputs: bool) -> str | None:
    """How `new` is `old` with its channels in another order, if it is."""
    a, b = bits_of(old), bits_of(new)
    if a.sum(dtype=np.uint64) != b.sum(dtype=np.uint64):  # which settles most cases quickly
        return None
    if order := _order(a, b, _OUTPUTS):
        return f"the same {'output ' if has_inputs else ''}channels in another order: {_moves(order)}"
    if not has_inputs:
        return None
    if order := _order(a, b, _INPUTS):
        return f"the same input channels in another order: {_moves(order)}"
    # An output's sorted weights do not depend on the order of its inputs.
    order = _order(np.sort(a.reshape(len(a), -1)), np.sort(b.reshape(len(b), -1)), _OUTPUTS)
    if order and _order(a[order], b, _INPUTS):
        return f"the same output and input channels in another order: of the outputs, {_moves(order)}"
    return None


def _order(old: Array, new: Array, axis: int) -> list[int] | None:
    """For each new channel, the old one that equals it. None if any has no partner."""
    before, after = ([sha256(each.tobytes()).digest() for each in np.moveaxis(side, axis, 0)] for side in (old, new))
    if sorted(before) != sorted(after):
        return None
    order = list(range(len(after)))
    moved = [at for at in order if before[at] != after[at]]
    spare = defaultdict[bytes, list[int]](list)
    for at in reversed(moved):
        spare[before[at]].append(at)
    for at in moved:
        order[at] = spare[after[at]].pop()
    return order


def _moves(order: list[int]) -> str:
    moved = [at for at, source in enumerate(order) if at != source]
    if not moved:
        return "none moved"
    return f"{len(moved)} of {len(order)} moved, such as {order[moved[0]]} to {moved[0]}"


def displacement(old: Sequence[Patch], new: Sequence[Patch]) -> str | None:
    """By how much the bytes have slid along, if that is all that happened, and alike in each stream that changed."""
    if len(old) != len(new):
        return None
    lags = {_lag(bytes(a.data), bytes(b.data)) for a, b in zip(old, new, strict=True)} - {0}
    lag = lags.pop() if len(lags) == 1 else None
    if lag is None:
        return None
    return f"the same coefficients lie {abs(lag)} bytes {'later' if lag > 0 else 'earlier'} in their streams"


def _lag(old: bytes, new: bytes) -> int | None:
    """0 for equal streams. What they start with in common, such as a table, may have stayed in place."""
    if old == new:
        return 0
    shortest = min(len(old), len(new))
    differs = np.frombuffer(old, np.uint8, shortest) != np.frombuffer(new, np.uint8, shortest)
    start = int(differs.argmax())
    a, b = old[start:].lstrip(b"\0"), new[start:].lstrip(b"\0")
    if not a or a.rstrip(b"\0") != b.rstrip(b"\0"):
        return None
    return (len(new) - len(b)) - (len(old) - len(a))
