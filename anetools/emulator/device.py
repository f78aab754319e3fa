"""The emulator as a driver sees it: byte buffers, a BAR table, a first descriptor and a count."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from numbers import Integral
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError, Fault, Refused
from anetools.base.limits import enforce
from anetools.emulator.address_space import AddressedMemory, AddressSpace, DeviceBuffer, Writable
from anetools.emulator.context import POLICY, Context
from anetools.emulator.executor import Constants, Executor
from anetools.emulator.memory import Memory
from anetools.emulator.messages import refusal
from anetools.emulator.replay.records import UNSURE
from anetools.emulator.task_manager import Fetched, fetch_tasks
from anetools.isa.decode import further_faults
from anetools.isa.operation import CHAIN, L2, Kernel, Operation
from anetools.isa.targets import target
from anetools.numerics.precision import EXACT
from anetools.program.buffers import Buffer
from anetools.program.model import Program
from anetools.specs.coefficients import TABLE_SIZE
from anetools.specs.generations import CONSTANTS_BAR, L2_SIZE, SCRATCH_BAR, TEXT_BAR, Generation
from anetools.verify import addressing
from anetools.verify.access import Access
from anetools.verify.checker import Finding
from anetools.verify.dataflow import DEFINED, Dataflow
from anetools.verify.grades import Grade, rules_of, weakest
from anetools.verify.links import chain_faults
from anetools.verify.placement import HANGS, hazards, is_reported_hang
from anetools.verify.validity import read_coefficients
from anetools.verify.workload import numpy_seconds, work_of, working_memory

_MAX_SEEN = 64  # programs


class Submission(NamedTuple):
    """What a device cannot tell its driver."""

    findings: list[Finding]
    hung: bool  # a task is known to hang a device, so none has run
    grade: str  # empty if none has run
    rules: frozenset[str]


class _Seen:
    """A program that has been submitted, with what need not be worked out again while its bytes stay the same."""

    def __init__(self, chip: Generation, fetched: Fetched, dram: AddressSpace) -> None:
        self.program, self.count_fault = Program(chip, "raw", (), fetched.tasks, {}), fetched.count_fault
        self.text = [(address, dram.read(address, size)) for address, size in fetched.spans]
        self.home = dram.holding(fetched.spans[-1][0])  # with which it is forgotten
        self.dangers = list(hazards(self.program))
        self.operations = [each for each in self.program.decoded if isinstance(each, Operation)]
        self.sizes: dict[int, int] | None = None  # of the BARs, for which it has these faults
        self.faults: list[Fault] = []
        self.defined_in: object = None  # the scratch in which it last read nothing undefined
        self._aliased: frozenset[int] | None = None
        self._constants: dict[int, Array] = {}

    def executor(
        self, bars: Mapping[int, int], dram: AddressSpace, aliased: frozenset[int], is_sound: bool
    ) -> Executor:
        if not is_sound:
            self._aliased = None
            self._plan({}, aliased)
        elif aliased != self._aliased or not all(dram.holds(bars[bar], x) for bar, x in self._constants.items()):
            self._aliased = None  # until it is planned
            self._plan(
                {bar: dram.read(bars[bar], size) for bar, size in self._constant_sizes(aliased).items()}, aliased
            )
            self._aliased = aliased
        return self._executor

    def _constant_sizes(self, aliased: frozenset[int]) -> dict[int, int]:
        """How much of each BAR holds coefficients that no task can change. A matrix in a tensor is no constant."""
        written, sizes = {each.result.space for each in self.operations}, dict[int, int]()
        written |= aliased if written & aliased else set()
        for kernel in filter(None, (each.kernel for each in self.operations)):
            ends = [(kernel.table_at[0], kernel.table_at[1] + TABLE_SIZE)] if kernel.table_at else []
            if not kernel.layout.is_matrix:
                ends += [(kernel.space, offset + size) for _, offset, size in kernel.streams]
            elif kernel.space < SCRATCH_BAR:
                ends.append((kernel.space, _end_of_matrix(kernel)))
            else:
                written.add(kernel.space)
            sizes |= {bar: max(end for own, end in [*ends, (bar, sizes.get(bar, 0))] if own == bar) for bar, _ in ends}
        return {bar: size for bar, size in sizes.items() if bar not in written}

    def _plan(self, spaces: dict[int, Array], aliased: frozenset[int]) -> None:
        chip, constants = self.program.chip, Constants({bar: data.data for bar, data in spaces.items()})
        self._constants, self.rules = spaces, set[str]()
        for operation in self.operations:
            kernel, found = operation.kernel, None
            with suppress(Refused):  # it is refused again when its task is reached
                if kernel and kernel.packed_space in spaces:
                    constants.keep(operation, found := read_coefficients(kernel, dict(constants.spaces)))
            if found is not None or not kernel or (kernel.layout.is_matrix and not kernel.layout.table):
                self.rules |= rules_of(chip, operation, found)
        self._executor = Executor(chip, self.operations, constants, aliased)


def _end_of_matrix(kernel: Kernel) -> int:
    if kernel.layout.aligned:
        return addressing.weight_span(kernel)[1]
    return max(offset + size for _, offset, size in kernel.streams)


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
        self._spoilt = 0  # how often any have stopped being defined
        self._seen: dict[tuple[int | None, ...], _Seen] = {}  # by the arguments of a submission, the latest last

    def allocate(self, size: int, memory: Writable | None = None) -> DeviceBuffer:
        """Whole pages of zeros, right after the buffer before. `memory`, such as an mmap, is used in their place."""
        return self._dram.allocate(_integer("size", size, least=1), memory)

    def free(self, buffer: DeviceBuffer) -> None:
        self._dram.free(buffer)
        self._seen = {key: seen for key, seen in self._seen.items() if buffer is not seen.home}

    def read(self, address: int, size: int) -> bytes:
        """As a DMA would: across neighbouring buffers, with 0 wherever there is none."""
        return self._dram.read(_integer("address", address), _integer("size", size)).tobytes()

    def fetch(self, bars: Mapping[int, int], first: int, count: int, size: int | None = None) -> Program:
        """The tasks that `submit` would run, as a raw program without constants."""
        return self._fetch(bars, first, count, size).program

    def submit(self, bars: Mapping[int, int], first: int, count: int, size: int | None = None) -> Submission:
        """Run `count` tasks, from the descriptor of `size` bytes at the address `first`.

        `bars` gives the address behind each BAR, and links count from BAR 0. As on the chip, a DMA may leave its
        buffer, which is a finding. A task that cannot be modelled raises an AneError.
        """
        seen = self._fetch(bars, first, count, size)
        program, dangers, faults = seen.program, seen.dangers, [seen.count_fault] if seen.count_fault else []
        if any(fault.rule in HANGS for fault in dangers):
            return _hung(faults + dangers)
        spaces = {bar: held.data[at - held.address :] for bar, at in bars.items() if (held := self._dram.holding(at))}
        sizes = {bar: len(data) for bar, data in spaces.items()}
        if sizes != seen.sizes:
            seen.faults, seen.sizes = list(self._faults(program, sizes)), sizes
        faults += seen.faults
        if fatal := [fault for fault in faults if not self._goes_on_after(fault)]:
            if any(is_reported_hang(self._chip, program.descriptors[each.task or 0], each) for each in fatal):
                return _hung(faults + dangers)
            raise refusal(fatal, program.descriptors)
        stays_inside = all(fault.is_unknown_bit for fault in seen.faults)
        faults += self._undefined_reads(seen, bars, is_sound=not faults)
        rules = self._run(seen, bars, spaces if stays_inside else None)
        grade = Grade.GUESSED if any(fault.is_unknown_bit for fault in faults) else weakest(self._chip, rules)
        return Submission([_finding(fault) for fault in faults + dangers], hung=False, grade=str(grade), rules=rules)

    def _fetch(self, bars: Mapping[int, int], first: int, count: int, size: int | None) -> _Seen:
        if not isinstance(bars, Mapping):
            raise AneError(f"bars: found a {type(bars).__name__}, expected a mapping from BARs to addresses")
        for bar, address in bars.items():
            _integer(f"bars[{_integer('a BAR', bar)}]", address)
        if not self._dram.holding(_integer("first", first)):
            raise AneError(f"first: found {first:#x}, expected an address inside a buffer")
        count, size = _integer("count", count, least=1), None if size is None else _integer("size", size, least=4)
        key = bars.get(TEXT_BAR), first, count, size
        seen = self._seen.pop(key, None)
        if not (seen and all(self._dram.holds(*span) for span in seen.text)):
            seen = _Seen(self._chip, fetch_tasks(self._chip, self._dram, *key), self._dram)
        if not seen.count_fault:  # which depends on bytes beyond the tasks
            self._seen = dict([*self._seen.items(), (key, seen)][-_MAX_SEEN:])
        return seen

    def _faults(self, program: Program, sizes: Mapping[int, int]) -> Iterator[Fault]:
        buffers = {L2: Buffer("L2", L2_SIZE, "l2")}
        for bar, size in sizes.items():
            buffers[bar] = Buffer(f"BAR {bar}'s buffer", size, "constants" if bar == CONSTANTS_BAR else "scratch")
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

    def _undefined_reads(self, seen: _Seen, bars: Mapping[int, int], is_sound: bool) -> list[Fault]:
        """Reads of L2 or scratch that nothing wrote, where they reach another buffer. The host defines all others."""
        if (tasks_buffer := self._dram.holding(bars.get(TEXT_BAR, 0))) is not self._tasks_buffer:
            self._tasks_buffer, self._l2_states[:] = tasks_buffer, 0  # what another program left is of no use
        if not is_sound:  # what such tasks leave behind is not followed
            self._l2_states[:] = DEFINED
            self._scratch_states.clear()
            self._spoilt += 1
            return []
        # Bytes only become undefined through an undefined read, so what was safe stays safe until there is one.
        operations, at = seen.operations, bars.get(SCRATCH_BAR, 0)
        scratch = self._dram.holding(at), at, self._spoilt
        if seen.defined_in == scratch:
            return []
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
        self._spoilt, seen.defined_in = self._spoilt + bool(flow.reads), scratch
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

    def _run(self, seen: _Seen, bars: Mapping[int, int], spaces: dict[int, Array] | None) -> frozenset[str]:
        """Returns the rules that the tasks used. `spaces` are the BARs' bytes, if no task leaves them."""
        operations = seen.operations
        enforce("work", sum(map(work_of, operations)), "work")
        holders = Counter(map(self._dram.holding, bars.values()))
        aliased = frozenset(bar for bar, at in bars.items() if holders[self._dram.holding(at)] > 1)
        executor = seen.executor(bars, self._dram, aliased, is_sound=spaces is not None)
        on_chip = {L2: self._l2, CHAIN: np.empty(executor.chain_bytes, np.uint8)}
        memory = AddressedMemory(self._dram, bars, on_chip) if spaces is None else Memory(spaces | on_chip)
        context, rules = Context(EXACT, POLICY.uses_kernels(sum(map(numpy_seconds, operations)))), set(seen.rules)
        is_replayed = context.compiled and spaces is not None
        for index in (
            executor.replay(0, memory, np.full(len(operations), UNSURE)) if is_replayed else range(len(operations))
        ):
            try:
                executed = executor.step(index, memory, context)
            except Refused as error:
                raise refusal([error.fault._replace(task=index)], seen.program.descriptors) from None
            if executor.plans[index].coefficients is None:
                rules |= rules_of(self._chip, operations[index], executed.coefficients)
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
