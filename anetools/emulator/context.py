"""What an engine needs to know of the run that it is part of."""

from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.numerics.precision import Precision

TILE = 1 << 16
"""Elements that a NumPy stage handles at once: few enough for their temporaries to stay in cache."""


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
    kernels: ModuleType | None = None  # the compiled ones, where they are loaded
    probe: Probe | None = None


class KernelPolicy:
    """Loads numba only once NumPy would have spent about as long on this process's runs as that takes."""

    def __init__(self, load_seconds: float = 0.4) -> None:
        self.seconds_left = load_seconds

    def kernels_for(self, numpy_seconds: float) -> ModuleType | None:
        self.seconds_left -= numpy_seconds
        if self.seconds_left > 0:
            return None
        kernels = import_module("anetools.emulator.kernels")
        return kernels if kernels.CAN_COMPILE else None


POLICY = KernelPolicy()


def rectified(elements: Array) -> Array:
    """ReLU on stored elements. A NaN stays, and is read as +infinity later."""
    return np.where(elements < 0, np.zeros((), elements.dtype), elements)


def fill_value(fill: str) -> float | None:
    """What a window reads outside its input; None where the edge repeats."""
    return {"zero": 0.0, "negative": -np.inf, "positive": np.inf}.get(fill)
