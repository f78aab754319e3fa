"""A program with its tensors bound to buffers: checked and planned once, and then run on many inputs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array
from anetools.base.errors import AneError, Fault, Refused, one_of
from anetools.base.limits import enforce
from anetools.emulator import messages
from anetools.emulator.context import POLICY, Context, Probe
from anetools.emulator.executor import Constants, Executed, Executor
from anetools.emulator.inputs import bind_inputs
from anetools.emulator.memory import IdealMemory, Memory
from anetools.emulator.overflow import Overflow, OverflowWatch
from anetools.emulator.replay.records import UNSURE
from anetools.emulator.state import bind_state, state_after
from anetools.emulator.task_manager import broken_links, task_count
from anetools.isa.operation import CHAIN, Operation, View
from anetools.numerics.precision import BY_NAME, EXACT
from anetools.program.buffers import with_inferred_tensors
from anetools.program.model import Program
from anetools.specs.generations import SCRATCH_BAR
from anetools.verify.grades import RULES, Grade, grade_of, weakest
from anetools.verify.placement import hazards
from anetools.verify.validity import Validator
from anetools.verify.workload import numpy_seconds, work_of, working_memory

_LIKELY_RUNS = 10
_IDEAL_MEMORY = 5  # times that of an exact run


class Session:
    """With `last`, the tasks after that one are left out, whatever is wrong with them."""

    def __init__(self, program: Program, assume_idle: bool = False, last: int | None = None) -> None:
        count = task_count(program)
        decoded = program.decoded[: count if last is None else min(count, last + 1)]
        # A copy, since sessions are cached by program, and one that held its own key would live for ever.
        self.program = replace(with_inferred_tensors(program))
        constants = Constants(self.program.constants)
        examination = Validator(self.program, decoded, lambda _, *found: constants.keep(*found), is_whole=last is None)
        self.operations = [each for each in decoded if isinstance(each, Operation)]
        faults = [*broken_links(program), *examination.task_faults()]
        if examination.is_sound:
            self._memory_needed = examination.buffer_bytes + max(map(working_memory, self.operations), default=0)
            enforce("memory", self._memory_needed, "bytes of buffers and working memory")
            enforce("work", sum(map(work_of, self.operations)), "work")
            faults += examination.flow_faults()
        if fatal := [fault for fault in faults if not (assume_idle and fault.is_unknown_bit)]:
            raise self.refusal(*fatal)
        self.idle_bits = faults
        self.hazard_faults = [fault for fault in hazards(program) if (fault.task or 0) < len(decoded)]
        found = messages.distinct(self.hazard_faults)
        self.hazards = [messages.describe(fault, count, program.descriptors) for fault, count in found]

        self.buffers, self._reads_undefined = examination.buffers, examination.reads_undefined
        self.rules: dict[str, int] = {}  # each with the first task that uses it
        for index, rules in examination.rules.items():
            self.rules |= dict.fromkeys(sorted(rules.difference(self.rules)), index)
        states = frozenset(tensor.bar for tensor in self.program.tensors if tensor.is_state)
        self.executor = Executor(program.chip, self.operations, constants, aliased=states)
        self.plans = self.executor.plans
        self.watch = OverflowWatch(self.plans, self.program.descriptors)
        self.has_bytes = any(view.dtype == "uint8" for each in self.operations for _, view in each.ports)
        self._numpy_seconds, self._has_run = sum(map(numpy_seconds, self.operations)), False

    def refusal(self, *faults: Fault) -> Refused:
        return messages.refusal(faults, self.program.descriptors)

    def expected_seconds(self) -> float:
        """What NumPy is likely to spend on this program, asked as a run starts. A second run foretells more."""
        runs, self._has_run = _LIKELY_RUNS if self._has_run else 1, True
        return runs * self._numpy_seconds

    def new_memory(self, is_exact: bool) -> Memory:
        """No output depends on what a fresh buffer holds, but a trace and a grade see all that is fetched."""
        needed = self._memory_needed * (1 if is_exact else _IDEAL_MEMORY)
        enforce("memory", needed, "bytes of buffers and working memory")
        fresh, constants = np.zeros if self._reads_undefined else np.empty, self.program.constants
        spaces = {
            space: np.frombuffer(constants[space], np.uint8) if space in constants else fresh(buffer.size, np.uint8)
            for space, buffer in self.buffers.items()
        }
        spaces[CHAIN] = np.empty(self.executor.chain_bytes, np.uint8)
        memory = Memory(spaces) if is_exact else IdealMemory(spaces)
        if SCRATCH_BAR in spaces and self.buffers[SCRATCH_BAR].kind == "scratch" and not self._reads_undefined:
            spaces[SCRATCH_BAR] = self.executor.borrow(SCRATCH_BAR, len(spaces[SCRATCH_BAR]), memory)
        return memory


class Progress(NamedTuple):
    """A task that has just run. Its result is valid until the next one runs."""

    task: int
    operation: Operation
    result: Array
    probe: Probe | None
    overflow: Overflow | None


class Run:
    """One execution. Iterate over `steps()`, or call `finish()` for the outputs alone."""

    def __init__(
        self, session: Session, inputs: Mapping[str, ArrayLike], arithmetic: str = "exact", strict: bool = False
    ) -> None:
        if arithmetic not in BY_NAME:
            raise AneError(f"arithmetic: {one_of(arithmetic, BY_NAME)}")
        self.session, self.strict, self.rules = session, strict, dict(session.rules)
        self._require_confirmed()
        precision = BY_NAME[arithmetic]
        self._is_exact = precision is EXACT
        self.memory = session.new_memory(self._is_exact)
        self._context = Context(precision, self._is_exact and POLICY.uses_kernels(session.expected_seconds()))
        for tensor, elements in bind_inputs(session.program, inputs, self._context.compiled).items():
            self.memory.bind(tensor, elements)
        self._states = bind_state(session.program, self.memory, inputs)
        self.overflow: Overflow | None = None  # the first, with the count of its whole layer
        self.executed: Executed | None = None  # the latest task that was stepped
        self._done = 0

    @property
    def grade(self) -> Grade:
        return Grade.GUESSED if self.session.idle_bits else weakest(self.session.program.chip, self.rules)

    def inferred_rules(self) -> dict[str, int]:
        chip = self.session.program.chip
        return {rule: task for rule, task in self.rules.items() if grade_of(chip, rule) >= Grade.INFERRED}

    def _require_confirmed(self) -> None:
        if not self.strict:
            return
        faults = [
            Fault(
                "inferred", "operation", f"the inferred rule {rule} ({RULES[rule].what})", "none in a strict run", task
            )
            for rule, task in self.inferred_rules().items()
        ]
        faults += [
            fault._replace(rule="inferred", expected="0 in a strict run, which assumes no bit idle")
            for fault in self.session.idle_bits
        ]
        if faults := [*self.session.hazard_faults, *faults]:
            raise self.session.refusal(*faults)

    def steps(self, probed: bool = False) -> Iterator[Progress]:
        """With `probed`, each task counts what it loses, and is watched for overflow even after the first."""
        while self._done < len(self.session.plans):
            yield self._step(self._done, probed)

    def _step(self, index: int, probed: bool = False) -> Progress:
        context = self._context._replace(probe=Probe()) if probed else self._context
        try:
            self.executed = executed = self.session.executor.step(index, self.memory, context)
        except Refused as error:
            raise self.session.refusal(error.fault._replace(task=index)) from None
        if self.session.has_bytes and executed.has_wide_bytes:
            self.rules.setdefault("integer-activations", index)
            self._require_confirmed()
        overflow = self._watch(index, executed, probed) if self._is_exact else None
        self._done = index + 1
        return Progress(index, self.session.operations[index], executed.result, context.probe, overflow)

    def _replay(self) -> None:
        session, is_watching = self.session, True
        watched = session.watch.flags.copy()
        for index in session.executor.replay(self._done, self.memory, watched):
            self._step(index)
            if self.overflow and is_watching:  # only the rest of its layer still counts
                layers, is_watching = (task.layer for task in session.program.descriptors[: len(watched)]), False
                watched[[not layer or layer != self.overflow.layer for layer in layers]] = UNSURE
        self._done = len(watched)

    def _watch(self, index: int, executed: Executed, probed: bool) -> Overflow | None:
        first = self.overflow
        is_first_layer = first and first.layer and first.layer == self.session.program.descriptors[index].layer
        if first and not is_first_layer and not probed:
            return None
        overflow = self.session.watch.check(index, executed, self._context)
        if first is None:
            self.overflow = overflow
        elif overflow and is_first_layer:
            self.overflow = first._replace(values=first.values + overflow.values)
        return overflow

    def finish(self) -> dict[str, Array]:
        """Run the remaining tasks, and return the outputs."""
        if self._context.compiled and self._done < len(self.session.plans):
            self._replay()
        for _ in self.steps():
            pass
        outputs = {each.name: self.memory.collect(each) for each in self.session.program.outputs if not each.is_state}
        return outputs | {tensor.name: state_after(tensor, self.memory) for tensor in self._states}

    def read(self, view: View) -> Array:
        """A copy of any view's elements, between two tasks."""
        return self.memory.load(view).copy()

    def write(self, view: View, elements: ArrayLike) -> None:
        """Replace a view's elements before the next task runs. They are rounded to its type as a host would."""
        buffer = self.session.buffers.get(view.space)
        if buffer and buffer.kind in ("input", "constants"):  # these bytes may be the caller's or the program's
            self.memory.spaces[view.space] = self.memory.spaces[view.space].copy()
        with np.errstate(over="ignore"):
            self.memory.store(view, np.broadcast_to(elements, view.shape).astype(self.memory.dtype(view)))
