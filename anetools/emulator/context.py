"""What an engine needs to know of the run that it is part of."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.replay import library
from anetools.numerics.precision import Precision

TILE = 1 << 16
"""Elements that a NumPy stage handles at once: few enough for their temporaries to stay in cache."""

_BUILD_SECONDS, _LOAD_SECONDS = 0.4, 0.04  # of NumPy's work, if the kernels must be compiled and if they are cached


class Infinity(NamedTuple):
    """Where a task first makes one."""

    stage: str  # input, accumulator, scale, table or pe
    element: tuple[int, ...]  # group, depth, channel, row, column
    why: str


@dataclass
class Probe:
    """What a traced task counts."""

    overflows: int = 0
    dropped: int = 0
    clamps: int = 0
    infinities: list[Infinity] = field(default_factory=list)

    def note(self, stage: str, where: Array, why: str) -> None:
        if not self.infinities and where.any():
            element = tuple(int(at) for at in np.unravel_index(where.argmax(), where.shape))
            self.infinities.append(Infinity(stage, element, why))


class Context(NamedTuple):
    precision: Precision
    compiled: bool = False  # whether the kernels are loaded
    probe: Probe | None = None


class KernelPolicy:
    """Turns to the kernels once NumPy would have spent long enough on this process's runs to repay them."""

    def __init__(self) -> None:
        self.seconds_left = _BUILD_SECONDS

    def uses_kernels(self, numpy_seconds: float) -> bool:
        before, self.seconds_left = self.seconds_left, self.seconds_left - numpy_seconds
        if before > _BUILD_SECONDS - _LOAD_SECONDS >= self.seconds_left and library.is_cached():
            self.seconds_left = 0
        return self.seconds_left <= 0 and library.is_available()


POLICY = KernelPolicy()


def rectified(elements: Array) -> Array:
    """ReLU on stored elements. A NaN stays, and is read as +infinity later."""
    return np.where(elements < 0, np.zeros((), elements.dtype), elements)


def fill_value(fill: str) -> float | None:
    """What a window reads outside its input; None where the edge repeats."""
    return {"zero": 0.0, "negative": -np.inf, "positive": np.inf}.get(fill)
