"""One run of a program or a model, task by task. Task numbers count through all of a model's programs."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol
from weakref import WeakKeyDictionary

from anetools.base.arrays import Array
from anetools.base.errors import AneError, AneWarning, one_of
from anetools.emulator import messages
from anetools.emulator.overflow import Overflow
from anetools.emulator.session import Progress, Run, Session
from anetools.emulator.task_manager import task_count
from anetools.isa.operation import DEPTH
from anetools.numerics.precision import BY_NAME
from anetools.program.model import Program
from anetools.runtime.executable import Executable, Inputs, Outputs, StateArrays
from anetools.verify.grades import Grade, grade_of

REFERENCE = "reference"
ARITHMETICS = (*BY_NAME, REFERENCE)
_sessions: WeakKeyDictionary[Program, dict[int | None, Session]] = WeakKeyDictionary()


def session_for(program: Program, assume_idle: bool = False, last: int | None = None) -> Session:
    """A program is checked and planned once, however many inputs it runs. With `last`, of the tasks up to that one."""
    by_last = _sessions.setdefault(program, {})
    if last not in by_last:
        by_last[last] = Session(program, assume_idle, last)
    session = by_last[last]
    if session.idle_bits and not assume_idle:
        raise session.refusal(*session.idle_bits)
    return session


class Hardware(Protocol):
    """A real Neural Engine, in the emulator's place."""

    path: str

    def require_sound(self, program: Program, first_task: int) -> None: ...

    def run(self, program: Program, inputs: Inputs) -> Outputs: ...


class Options(NamedTuple):
    arithmetic: str = "exact"
    strict: bool = False
    assume_idle: bool = False
    until: int | str | None = None  # the last task to run, or its layer; its result is then the only output
    hardware: Hardware | None = None  # shows no steps, and no grade


class Position(NamedTuple):
    """A task that has just run. Until the next one does, `run.read` and `run.write` reach any view of its program."""

    task: int
    run: Run
    progress: Progress  # which counts tasks within that program


@dataclass
class Basis:
    """What the results of one or more runs rest on."""

    rules: dict[str, tuple[Grade, int]] = field(default_factory=dict)  # each with the first task that uses it
    idle_bits: dict[str, None] = field(default_factory=dict)
    hazards: dict[str, None] = field(default_factory=dict)

    def add(self, run: Run, first_task: int) -> None:
        session = run.session
        for rule, task in run.rules.items():
            self.rules.setdefault(rule, (grade_of(session.program.chip, rule), first_task + task))
        self.idle_bits |= dict.fromkeys(messages.idle_bits(session.idle_bits))
        self.hazards |= dict.fromkeys(session.hazards)

    @property
    def grade(self) -> Grade:
        return Grade.GUESSED if self.idle_bits else max((each for each, _ in self.rules.values()), default=Grade.EXACT)

    @property
    def weakest(self) -> tuple[str, ...]:
        """The unknown bits or the rules that give the grade."""
        rules = (rule for rule, (grade, _) in self.rules.items() if grade and grade is self.grade)
        return tuple(self.idle_bits or rules)

    def warnings(self, shows_grade: bool = False) -> Iterator[str]:
        """Where the grade is shown, that names the inferred rules."""
        inferred = {rule: task for rule, (grade, task) in self.rules.items() if grade >= Grade.INFERRED}
        if inferred and not shows_grade:
            yield messages.inferred(inferred)
        if self.idle_bits:
            yield f"the result is guessed: it takes these unknown bits to have no effect: {'; '.join(self.idle_bits)}"
        if self.hazards:
            yield f"a device would hang or corrupt the result: {'; '.join(self.hazards)}"


class Execution:
    """Iterate over `steps()`, or call `finish()` for the outputs alone. Several may share one `basis`."""

    def __init__(
        self,
        source: Executable,
        inputs: Inputs,
        options: Options,
        basis: Basis | None = None,
        state: StateArrays | None = None,
    ) -> None:
        if options.arithmetic not in ARITHMETICS:
            raise AneError(f"arithmetic: {one_of(str(options.arithmetic), ARITHMETICS)}")
        self.source, self.inputs, self.options = source, inputs, options
        self._last = None if options.until is None else last_task(source.programs, options.until)
        self.basis, self.state = basis or Basis(), {} if state is None else state
        self.overflow: Overflow | None = None  # the first
        self._outputs: Outputs = {}
        self._is_stepped = self._is_probed = False
        self._positions = self._walk()

    def steps(self, probed: bool = False) -> Iterator[Position]:
        """With `probed`, each task counts what it loses."""
        if self.options.arithmetic == REFERENCE:
            raise AneError("arithmetic: found reference, which runs no tasks, expected exact or ideal to follow them")
        self._is_stepped, self._is_probed = True, probed
        return self._positions

    def finish(self) -> Outputs:
        if self.options.arithmetic == REFERENCE and self.options.until is None:
            return self.source.reference(self.inputs, self.state)
        for _ in self.steps(self._is_probed) if self._last is not None else self._positions:
            pass
        return self._outputs

    def warnings(self, shows_grade: bool = False) -> Iterator[str]:
        yield from self.basis.warnings(shows_grade)
        if self.overflow:
            yield self.overflow.describe()

    def issue_warnings(self) -> None:
        """At the line that called the caller."""
        for message in self.warnings():
            warnings.warn(message, AneWarning, stacklevel=3)

    def _walk(self) -> Iterator[Position]:
        remaining, last = self.source.calls(self.inputs, self.options.arithmetic == "exact", self.state), self._last
        outputs: Outputs | None = None
        if hardware := self.options.hardware:
            for segment in self.source.segments:  # all, before the first is submitted
                hardware.require_sound(segment.program, segment.first_task)
        while True:
            try:
                segment, inputs = next(remaining) if outputs is None else remaining.send(outputs)
            except StopIteration as finished:
                self._outputs = finished.value
                return
            program, first = segment.program, segment.first_task
            if hardware:
                outputs = hardware.run(program, inputs)
                continue
            ends_at = last - first if last is not None and last < first + len(program.descriptors) else None
            session = session_for(program, self.options.assume_idle, ends_at)
            run = Run(session, inputs, self.options.arithmetic, self.options.strict)
            self.basis.add(run, first)  # now, since the caller may stop at any task
            for progress in run.steps(self._is_probed) if self._is_stepped else ():
                yield Position(first + progress.task, run, progress)
            outputs = run.finish() if ends_at is None else None
            self.basis.add(run, first)  # for the rules that the values themselves brought in
            if run.overflow and not self.overflow:
                self.overflow = run.overflow._replace(task=first + run.overflow.task)
            if ends_at is not None:
                self._outputs = {task_name(first + progress.task): as_dumped(progress.result).copy()}
                return


def task_name(task: int) -> str:
    return f"task_{task:04}"


def as_dumped(result: Array) -> Array:
    """[group, channel, row, column], with depth second if above 1."""
    return result[:, 0] if result.shape[DEPTH] == 1 else result


def last_task(programs: Sequence[Program], until: int | str) -> int:
    """A task by its number, which may count from the end, or the last task of a layer."""
    layers = [task.layer for program in programs for task in program.descriptors[: task_count(program)]]
    if isinstance(until, str):
        numbers = {layer: number for number, layer in enumerate(layers) if layer}
        if until not in numbers:
            raise AneError(f"--until: no such layer: {one_of(until, numbers)}")
        return numbers[until]
    if not -len(layers) <= until < len(layers):
        raise AneError(f"--until: found {until}, expected a task from 0 to {len(layers) - 1}")
    return until % len(layers)
