"""Two programs or models compared by what they compute on the same inputs."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError, warn
from anetools.graph.ops.boundary import same_draws
from anetools.program.model import Program
from anetools.runtime.executable import Executable
from anetools.runtime.execution import Basis, Execution, Options, Position, as_dumped, session_for
from anetools.tools.comparison import ArrayComparison, compare
from anetools.tools.diff.alignment import matched_tensors
from anetools.tools.diff.side import Side, task_pairs
from anetools.verify.grades import Grade

Arrays = Mapping[str, Array]
_SIDES = ("old", "new")


class Divergence(NamedTuple):
    task: int  # of the new side
    old_task: int
    layer: str
    summary: str
    result: ArrayComparison  # the new against the old
    unmatched: int  # tasks before it, on either side, that have no partner with a result of their shape


class Runs(NamedTuple):
    """The result of the first input on which any output differs, or else of the last input."""

    outputs: dict[str, ArrayComparison]  # each of the new side's against the old side's
    tried: int  # inputs
    divergence: Divergence | None = None
    grade: Grade = Grade.EXACT  # of the weaker side
    rests_on: tuple[str, ...] = ()  # the rules that give it

    @property
    def are_equal(self) -> bool:
        return not any(each.mismatches for each in self.outputs.values())


class _Port(NamedTuple):
    own_name: str
    shape: tuple[int, ...]
    dtype: str


class _Runner(NamedTuple):
    """One side, with its tensors by the names that the two sides share."""

    side: str  # old or new
    executable: Executable
    inputs: dict[str, _Port]
    outputs: dict[str, _Port]

    def start(self, inputs: Arrays, state: Arrays, basis: Basis | None = None) -> Execution:
        own = {self.inputs[name].own_name: x for name, x in inputs.items()}
        return Execution(self.executable, own, Options(), basis, {name: x.copy() for name, x in state.items()})

    def finish(self, execution: Execution) -> Arrays:
        results = execution.finish()
        for problem in execution.warnings(shows_grade=True):
            warn(f"the {self.side} side: {problem}")
        return {name: results[port.own_name] for name, port in self.outputs.items()} | execution.state

    @property
    def _sides(self) -> list[dict[str, _Port]]:
        return [self.inputs, self.outputs, {port.name: _Port(*port) for port in self.executable.states}]

    def signature(self) -> list[dict[str, int]]:
        return [{name: int(np.prod(port.shape)) for name, port in side.items()} for side in self._sides]

    def __str__(self) -> str:
        return ", ".join(f"{name} {list(port.shape)}" for side in self._sides for name, port in side.items())


def _runners(old: Executable, new: Executable) -> list[_Runner]:
    """Two models run whole. Against a program, a model stands for what it runs on the engine."""
    runners = []
    if not isinstance(old, Program) and not isinstance(new, Program):
        for name, model in zip(_SIDES, (old, new), strict=True):
            inputs, outputs = ({port.name: _Port(*port) for port in side} for side in (model.inputs, model.outputs))
            runners.append(_Runner(name, model, inputs, outputs))
        return runners
    programs = [each if isinstance(each, Program) else each.program for each in (old, new)]
    for name, program, shared in zip(_SIDES, programs, matched_tensors(*programs), strict=True):
        runner = _Runner(name, program, {}, {})
        for tensor, own in zip(shared, session_for(program).program.tensors, strict=True):
            ports = runner.outputs if tensor.is_output else runner.inputs
            ports[tensor.name] = _Port(own.name, tensor.shape, tensor.dtype)
        runners.append(runner)
    return runners


class RunComparer:
    def __init__(self, old: Executable, new: Executable) -> None:
        self._old, self._new = _runners(old, new)
        if self._old.signature() != self._new.signature():
            raise AneError(f"--run: found the tensors {self._new}, expected the first program's: {self._old}")
        for program in (*old.programs, *new.programs):
            session_for(program)  # which refuses what is too large, before inputs are drawn

    @property
    def input_names(self) -> list[str]:
        return list(self._old.inputs)

    def seeded_inputs(self, seed: int) -> Arrays:
        """Uniform in -4 to 4, where the tables bend, and bytes over their whole range.

        A model's wider integers are indexes or masks, so they are 0 or 1.
        """
        generator, arrays = np.random.default_rng(seed), dict[str, Array]()
        for name, (_, shape, dtype) in sorted(self._old.inputs.items()):
            if dtype == "float16":
                arrays[name] = generator.uniform(-4, 4, shape).astype(np.float16)
            else:
                low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in ("int8", "uint8") else (0, 1)
                arrays[name] = generator.integers(low, high + 1, shape).astype(dtype)
        return arrays

    @same_draws()
    def compare(self, cases: Iterable[Arrays], seed: int | None = None) -> Runs:
        """It stops at the first input that tells the two apart, and runs that one again to find the task.

        A state is compared as an output, and carries on. It starts at 0, or with `seed` uniform in -1 to 1.
        """
        old, new, runs, bases = self._old, self._new, Runs({}, 0), (Basis(), Basis())
        generator, bound = np.random.default_rng(seed), seed is not None
        state = {x.name: generator.uniform(-bound, bound, x.shape).astype(x.dtype) for x in old.executable.states}
        for inputs in cases:
            before, after = (x.finish(x.start(inputs, state, y)) for x, y in zip((old, new), bases, strict=True))
            outputs = {name: compare(after[name].reshape(each.shape), each) for name, each in before.items()}
            weaker = max(bases, key=lambda basis: basis.grade)
            runs = Runs(outputs, runs.tried + 1, grade=weaker.grade, rests_on=weaker.weakest)
            if not runs.are_equal:
                return runs._replace(divergence=_first_divergence(old.start(inputs, state), new.start(inputs, state)))
            state = {name: before[name] for name in state}
        return runs


def _first_divergence(old: Execution, new: Execution) -> Divergence | None:
    """None where all the tasks that align agree."""
    old_steps, new_steps = old.steps(), new.steps()
    for compared, (i, j) in enumerate(_comparable_pairs(old.source, new.source)):
        before, after = _result_of(i, old_steps), _result_of(j, new_steps)
        if before is None or after is None:
            return None
        if not np.array_equal(before, after, equal_nan=True):
            task, unmatched = new.source.tasks[j], i + j - 2 * compared
            layer = task.layer or old.source.tasks[i].layer
            return Divergence(j, i, layer, task.summary, compare(after, before), unmatched)
    return None


def _result_of(task: int, steps: Iterator[Position]) -> Array | None:
    """Run on up to that task. A low task count stops short of it."""
    return next((as_dumped(each.progress.result) for each in steps if each.task == task), None)


def _comparable_pairs(old: Executable, new: Executable) -> Iterator[tuple[int, int]]:
    """The tasks that correspond and have results of one shape, by their global indices."""
    for first, second in zip(old.segments, new.segments, strict=False):
        a, b = first.program, second.program
        old_tensors, new_tensors = matched_tensors(a, b)
        before, after = Side(a, old_tensors), Side(b, new_tensors)
        for i, j in task_pairs(before, after):
            if i is not None and j is not None and _result_shape(before, i) == _result_shape(after, j):
                yield first.first_task + i, second.first_task + j


def _result_shape(side: Side, index: int) -> object:
    return (side.form(index) or {}).get("result.shape")
