"""A run, task by task: what each made, what it lost, and how far it is from float64."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from anetools.arrays import Array
from anetools.emulator.context import Infinity
from anetools.emulator.machine import Run
from anetools.isa.operation import DEPTH
from anetools.isa.summary import summarise
from anetools.program.buffers import names_of
from anetools.tools.comparison import Statistics, distance, statistics


class Drift(NamedTuple):
    """Between the M1's arithmetic and float64, each run from the inputs on."""

    max_abs: float
    relative_l2: float


class Traced(NamedTuple):
    task: int
    origin: str
    summary: str
    result: Array  # [group, channel, row, column], with depth second if above 1; valid until the next task
    statistics: Statistics
    overflows: int
    dropped: int
    clamps: int
    infinity: Infinity | None
    drift: Drift | None


@np.errstate(invalid="ignore", over="ignore", divide="ignore")
def _drift(a: Array, b: Array) -> Drift:
    ideal = (a if a.dtype == np.float64 else b).astype(np.float64)
    error = distance(a, b)
    size = np.linalg.norm(error)
    return Drift(float(error.max()), float(size and size / np.linalg.norm(ideal[np.isfinite(ideal)])))


def trace(run: Run, other: Run | None = None) -> Iterator[Traced]:
    """`other` is the same run in the other arithmetic, to measure the drift."""
    program = run.session.program
    names, others = names_of(program), other.steps() if other else None
    for task, operation, result, probe, _ in run.steps(probed=True):
        assert probe
        infinity = probe.infinities[0] if probe.infinities else None
        is_flat = result.shape[DEPTH] == 1
        if infinity and is_flat:
            infinity = infinity._replace(element=infinity.element[:DEPTH] + infinity.element[DEPTH + 1 :])
        yield Traced(
            task,
            program.descriptors[task].origin,
            summarise(operation, names),
            result[:, 0] if is_flat else result,
            statistics(result),
            probe.overflows,
            probe.dropped,
            probe.clamps,
            infinity,
            _drift(result, next(others).result) if others else None,
        )
