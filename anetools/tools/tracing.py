"""A run, whole or task by task: what each made, what it lost, and how far it is from float64."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.base.files.reading import StrPath
from anetools.emulator.context import Infinity
from anetools.emulator.overflow import Overflow
from anetools.isa.operation import DEPTH
from anetools.isa.summary import summarise
from anetools.program.buffers import names_of
from anetools.runtime.executable import Executable, Inputs, Outputs
from anetools.runtime.execution import Execution, Options, Position, as_dumped
from anetools.runtime.state import State, arrays_of
from anetools.runtime.storage import executable_for
from anetools.tools.comparison import distance, statistics


class Drift(NamedTuple):
    """Between the chip's arithmetic and float64, each run from the inputs on."""

    max_abs: float
    relative_l2: float


class Step(NamedTuple):
    """One task of a traced run. The range and the mean are over the finite elements, and None where there is none."""

    task: int
    layer: str
    module: str
    summary: str
    origin: str
    result: Array  # [group, channel, row, column], with depth second if above 1
    min: float | None
    max: float | None
    mean: float | None
    inf: int  # elements of the result
    overflows: int  # outputs whose accumulator left its range
    dropped: int  # products that were too small to reach the accumulator
    clamps: int  # table inputs at or beyond a bound
    first_inf: Infinity | None  # whether the task read it or made it
    overflow: Overflow | None  # the finite values that became infinite here, apart from masks
    drift: Drift | None


def run(
    program: Executable | StrPath,
    inputs: Inputs,
    *,
    arithmetic: str = "exact",
    strict: bool = False,
    assume_idle: bool = False,
    state: State | None = None,
) -> Outputs:
    """Execute a program, and return each output as an [N, C, H, W] array; or a model, in its own shapes.

    `arithmetic="ideal"` runs the tasks in float64, and "reference" the graph of a model or of ops. An inferred rule
    gives an AneWarning, or with `strict` an AneError. So does an unknown bit, with `assume_idle`; without, it is
    refused. Finite values that become infinite on the way give an AneWarning. `state` is one of `make_state`, which the
    run brings up to date; without one, a model's states are 0.
    """
    execution = Execution(
        executable_for(program, inputs), inputs, Options(arithmetic, strict, assume_idle), state=arrays_of(state)
    )
    outputs = execution.finish()
    execution.issue_warnings()
    return outputs


def trace(
    program: Executable | StrPath,
    inputs: Inputs,
    *,
    arithmetic: str = "exact",
    strict: bool = False,
    assume_idle: bool = False,
    drift: bool = False,
    state: State | None = None,
) -> Iterator[Step]:
    """Run a program or a model as `run` does, and give a step for each task. Its `result` stays valid.

    With `drift`, each step has its distance from the same task in the other arithmetic.
    """
    execution = Execution(
        executable_for(program, inputs), inputs, Options(arithmetic, strict, assume_idle), state=arrays_of(state)
    )
    return _then_warn(follow(execution, drift), execution)


def _then_warn(steps: Iterator[Step], execution: Execution) -> Iterator[Step]:
    yield from steps
    execution.issue_warnings()


def follow(execution: Execution, drift: bool = False) -> Iterator[Step]:
    positions, others = execution.steps(probed=True), None
    if drift:
        options = execution.options
        other = options._replace(arithmetic="ideal" if options.arithmetic == "exact" else "exact")
        state = {name: array.copy() for name, array in execution.state.items()}
        others = Execution(execution.source, execution.inputs, other, state=state).steps()
    return (step_at(position, next(others).progress.result if others else None) for position in positions)


def step_at(position: Position, other_result: Array | None = None) -> Step:
    program, (index, operation, result, probe, overflow) = position.run.session.program, position.progress
    assert probe
    task, found = program.descriptors[index], statistics(result)
    return Step(
        task=position.task,
        layer=task.layer,
        module=task.module,
        summary=summarise(operation, names_of(program)),
        origin=task.origin,
        result=as_dumped(result).copy(),
        min=found.min,
        max=found.max,
        mean=found.mean,
        inf=found.inf,
        overflows=probe.overflows,
        dropped=probe.dropped,
        clamps=probe.clamps,
        first_inf=_first_infinity(probe.infinities[0], result, overflow) if probe.infinities else None,
        overflow=overflow._replace(task=position.task) if overflow else None,
        drift=None if other_result is None else _drift(result, other_result),
    )


def _first_infinity(noted: Infinity, result: Array, overflow: Overflow | None) -> Infinity:
    """An overflow knows the true value. The accumulator's own note has that too, with the term that did it."""
    if overflow and overflow.stage == noted.stage != "accumulator":
        return Infinity(overflow.stage, overflow.element, overflow.why)
    if result.shape[DEPTH] == 1:
        return noted._replace(element=noted.element[:DEPTH] + noted.element[DEPTH + 1 :])
    return noted


@np.errstate(invalid="ignore", over="ignore", divide="ignore")
def _drift(a: Array, b: Array) -> Drift:
    ideal = (a if a.dtype == np.float64 else b).astype(np.float64)
    error = distance(a, b)
    size = np.linalg.norm(error)
    return Drift(float(error.max()), float(size and size / np.linalg.norm(ideal[np.isfinite(ideal)])))
