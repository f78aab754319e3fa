"""The emulator as a driver sees it: byte buffers, a BAR table, a first descriptor and a count."""

from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.faults import Fault, Refused
from anetools.base.limits import enforce
from anetools.emulator.address_space import AddressedMemory, AddressSpace, DeviceBuffer, Writable
from anetools.emulator.context import POLICY, Context
from anetools.emulator.executor import execute
from anetools.emulator.messages import refusal
from anetools.emulator.plan import plan_task
from anetools.emulator.task_manager import fetch_tasks
from anetools.isa.causes import further_faults
from anetools.isa.operation import L2, Operation
from anetools.isa.targets import target
from anetools.numerics.precision import EXACT
from anetools.program.buffers import Buffer
from anetools.program.model import Program
from anetools.specs.generations import CONSTANTS_BAR, L2_SIZE, SCRATCH_BAR, TEXT_BAR
from anetools.verify.access import Access
from anetools.verify.chains import chain_faults
from anetools.verify.checker import Finding
from anetools.verify.dataflow import DEFINED, Dataflow
from anetools.verify.grades import Grade, weakest
from anetools.verify.hangs import is_reported_hang
from anetools.verify.hazards import HANGS, hazards
from anetools.verify.used_rules import rules_of
from anetools.verify.workload import numpy_seconds, work_of, working_memory


class Submission(NamedTuple):
    """What a device cannot tell its driver."""

    findings: list[Finding]
    hung: bool  # a task is known to hang a device, so none has run
    grade: str  # empty if none has run
    rules: frozenset[str]


class Device:
    """A Neural Engine and its memory. It knows no tensors and no names, and keeps L2 between submissions.

    With `assume_idle`, unknown bits are findings instead of refusals, and the grade is `guessed`.
    """

    def __init__(self, generation: str = "h13", *, assume_idle: bool = False) -> None:
        self._chip, self._assume_idle = target(generation), assume_idle
        self._dram, self._l2 = AddressSpace(), np.zeros(L2_SIZE, np.uint8)
        # Which bytes are defined, as `Dataflow` keeps them. A client may spread its tasks over submissions.
        self._l2_states = np.zeros(L2_SIZE, np.uint8)
        self._tasks_buffer: DeviceBuffer | None = None
        self._scratch_states = WeakKeyDictionary[DeviceBuffer, Array]()

    def allocate(self, size: int, memory: Writable | None = None) -> DeviceBuffer:
        """Whole pages of zeros, right after the buffer before. `memory`, such as an mmap, is used in their place."""
        return self._dram.allocate(_integer("size", size, least=1), memory)

    def free(self, buffer: DeviceBuffer) -> None:
        self._dram.free(buffer)

    def read(self, address: int, size: int) -> bytes:
        """As a DMA would: across neighbouring buffers, with 0 wherever there is none."""
        return self._dram.read(_integer("address", address), _integer("size", size)).tobytes()

    def fetch(self, bars: Mapping[int, int], first: int, count: int, size: int | None = None) -> Program:
        """The tasks that `submit` would run, as a raw program without constants."""
        return self._fetch(bars, first, count, size)[0]

    def submit(self, bars: Mapping[int, int], first: int, count: int, size: int | None = None) -> Submission:
        """Run `count` tasks, from the descriptor of `size` bytes at the address `first`.

        `bars` gives the address behind each BAR, and links count from BAR 0. As on the chip, a DMA may leave its
        buffer, which is a finding. A task that cannot be modelled raises an AneError.
        """
        program, count_fault = self._fetch(bars, first, count, size)
        faults = [count_fault] if count_fault else []
        dangers = list(hazards(program))
        if any(fault.rule in HANGS for fault in dangers):
            return _hung(faults + dangers)
        faults += self._faults(program, bars)
        if fatal := [fault for fault in faults if not self._goes_on_after(fault)]:
            if any(is_reported_hang(self._chip, program.descriptors[each.task or 0], each) for each in fatal):
                return _hung(faults + dangers)
            raise refusal(fatal, program.descriptors)
        faults += self._undefined_reads(program, bars, is_sound=not faults)
        rules = self._run(program, bars)
        grade = Grade.GUESSED if any(fault.is_unknown_bit for fault in faults) else weakest(self._chip, rules)
        return Submission([_finding(fault) for fault in faults + dangers], hung=False, grade=str(grade), rules=rules)

    def _fetch(self, bars: Mapping[int, int], first: int, count: int, size: int | None) -> tuple[Program, Fault | None]:
        if not isinstance(bars, Mapping):
            raise AneError(f"bars: found a {type(bars).__name__}, expected a mapping from BARs to addresses")
        for bar, address in bars.items():
            _integer(f"bars[{_integer('a BAR', bar)}]", address)
        if not self._dram.holding(_integer("first", first)):
            raise AneError(f"first: found {first:#x}, expected an address inside a buffer")
        count, size = _integer("count", count, least=1), None if size is None else _integer("size", size, least=4)
        tasks, fault = fetch_tasks(self._chip, self._dram, bars.get(TEXT_BAR), first, count, size)
        return Program(self._chip, "raw", (), tasks, {}), fault

    def _faults(self, program: Program, bars: Mapping[int, int]) -> Iterator[Fault]:
        buffers = {L2: Buffer("L2", L2_SIZE, "l2")}
        for bar, address in bars.items():
            if holder := self._dram.holding(address):
                kind = "constants" if bar == CONSTANTS_BAR else "scratch"
                buffers[bar] = Buffer(f"BAR {bar}'s buffer", holder.end - address, kind)
        access = Access(self._chip, buffers)
        for index, operation in enumerate(program.decoded):
            if isinstance(operation, Fault):
                yield operation
                yield from further_faults(self._chip, program.descriptors[index], operation)
                continue
            spans = sum(view.end - view.base for _, view in operation.ports)
            enforce("memory", working_memory(operation) + spans, "bytes of working memory")
            faults = [*operation.faults, *chain_faults(self._chip, program.decoded, index)]
            faults += [*access.port_faults(operation), *access.overlap_faults(operation)]
            if operation.kernel:
                faults += access.kernel_faults(operation.kernel)
            yield from (fault._replace(task=index) for fault in dict.fromkeys(faults))

    def _undefined_reads(self, program: Program, bars: Mapping[int, int], is_sound: bool) -> list[Fault]:
        """Reads of L2 or scratch that nothing wrote, where they reach another buffer. The host defines all others."""
        if (tasks_buffer := self._dram.holding(bars.get(TEXT_BAR, 0))) is not self._tasks_buffer:
            self._tasks_buffer, self._l2_states[:] = tasks_buffer, 0  # what another program left is of no use
        if not is_sound:  # what such tasks leave behind is not followed
            self._l2_states[:] = DEFINED
            self._scratch_states.clear()
            return []
        operations = [each for each in program.decoded if isinstance(each, Operation)]
        results = dict.fromkeys(each.result for each in operations if each.result.in_dram)
        buffers, states = {L2: Buffer("L2", L2_SIZE, "l2")}, {L2: self._l2_states}
        for bar in {SCRATCH_BAR, *(view.space for view in results)} & bars.keys():
            if holder := self._dram.holding(bars[bar]):
                kept = self._scratch_states.get(holder) if bar == SCRATCH_BAR else None
                if kept is None:
                    is_fresh = bar == SCRATCH_BAR and not holder.data.any()
                    kept = np.full(holder.size, 0 if is_fresh else DEFINED, np.uint8)
                if bar == SCRATCH_BAR:
                    self._scratch_states[holder] = kept
                states[bar] = kept[bars[bar] - holder.address :]
                buffers[bar] = Buffer(f"BAR {bar}", len(states[bar]), "scratch")
        flow = Dataflow(self._chip, buffers, states)
        for index, operation in enumerate(operations):
            flow.step(index, operation)
        outputs = [view for view in results if view.space != SCRATCH_BAR] if flow.reads else []
        faults = [fault for view in outputs for fault in flow.result_faults(view)]
        for each in states.values() if flow.reads else ():
            each[each != DEFINED] = 0  # a mark means nothing to the next submission
        return list(dict.fromkeys(faults))

    def _goes_on_after(self, fault: Fault) -> bool:
        if fault.is_unknown_bit:
            return self._assume_idle
        if fault.rule == "out-of-bounds":
            return not fault.field.startswith("l2.")
        return fault.rule in ("unmapped-bar", "task-count", "read-only-write")

    def _run(self, program: Program, bars: Mapping[int, int]) -> frozenset[str]:
        """Returns the rules that the tasks used."""
        operations = [each for each in program.decoded if isinstance(each, Operation)]
        enforce("work", sum(map(work_of, operations)), "work")
        memory, rules = AddressedMemory(self._dram, bars, self._l2), set[str]()
        context = Context(EXACT, POLICY.kernels_for(sum(map(numpy_seconds, operations))))
        for index, operation in enumerate(operations):
            try:
                executed = execute(plan_task(self._chip, operation), memory, context)
            except Refused as error:
                raise refusal([error.fault._replace(task=index)], program.descriptors) from None
            rules |= rules_of(self._chip, operation, executed.coefficients)
            if executed.has_wide_bytes:
                rules.add("integer-activations")
        return frozenset(rules)


def _hung(faults: list[Fault]) -> Submission:
    return Submission([_finding(fault) for fault in faults], hung=True, grade="", rules=frozenset())


def _finding(fault: Fault) -> Finding:
    severity = "warning" if fault.is_unknown_bit else "error"
    return Finding(fault.rule, severity, fault.task, fault.path, fault.found, fault.expected)


def _integer(name: str, value: object, least: int = 0) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise AneError(f"{name}: found {value!r}, expected a whole number of at least {least}")
    return int(value)
