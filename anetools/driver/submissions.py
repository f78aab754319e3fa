"""A submission, and all that can be told of it which a device would not tell."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple
from weakref import WeakSet

from anetools.base.errors import AneError, Fault
from anetools.base.limits import limit
from anetools.emulator.address_space import DeviceBuffer
from anetools.emulator.device import Device, Submission
from anetools.formats.bars import dma_bars
from anetools.program.model import Program
from anetools.specs.driver import FIRST_SLOT
from anetools.verify.grades import INFERRED, grade_of


class Job(NamedTuple):
    buffers: Mapping[int, DeviceBuffer]  # by BAR
    offsets: Mapping[int, int]  # of the BARs that point inside their buffer
    first: DeviceBuffer  # holds the first task
    task_count: int
    first_size: int | None  # where tasks do not state their own
    first_offset: int = 0
    roles: Mapping[int, str] = {}  # input, output, scratch or constants, where the ABI says so
    faults: tuple[Fault, ...] = ()  # that the call itself showed
    doubts: tuple[str, ...] = ()

    @property
    def bars(self) -> dict[int, int]:
        return {bar: buffer.address + self.offsets.get(bar, 0) for bar, buffer in self.buffers.items()}

    def fetch(self, device: Device) -> Program:
        return device.fetch(*self._arguments)

    def run(self, device: Device) -> Submission:
        return device.submit(*self._arguments)

    @property
    def _arguments(self) -> tuple[dict[int, int], int, int, int | None]:
        """A wild count is the client's fault, which the links show, and no reason to raise a limit."""
        return self.bars, self.first.address + self.first_offset, min(self.task_count, limit("tasks")), self.first_size


class Notice(NamedTuple):
    submission: int  # counted from 1
    text: str
    is_finding: bool  # a fault of the client's, as against a doubt of ours


Watcher = Callable[[int, Device, Job], AbstractContextManager[object]]
"""Is entered before a numbered submission runs, and left after it."""


class Submitter:
    def __init__(self, tell: Callable[[Notice], None], watcher: Watcher | None = None) -> None:
        self._tell, self._watcher = tell, watcher
        self._written = WeakSet[DeviceBuffer]()  # by earlier tasks
        self.count = 0

    def reject(self, fault: Fault) -> None:
        """A submission that holds no task to run."""
        self.count += 1
        self._tell(Notice(self.count, fault.describe(), True))

    def submit(self, device: Device, job: Job) -> bool:
        """Whether the tasks finish. One that cannot be modelled raises an AneError."""
        self.count += 1
        for doubt in job.doubts:
            self._tell(Notice(self.count, doubt, False))
        with self._watcher(self.count, device, job) if self._watcher else nullcontext():
            try:
                program = job.fetch(device)
                faults = [*job.faults, *self._binding_faults(program, job)]
                result = job.run(device)
            except MemoryError:
                raise AneError("out of memory") from None
        for each in result.findings:
            text = Fault(each.rule, each.path, each.found, each.expected).describe()
            self._tell(Notice(self.count, text, each.severity == "error"))
        for fault in faults:
            self._tell(Notice(self.count, fault.describe(), True))
        if inferred := sorted(rule for rule in result.rules if grade_of(program.chip, rule) is INFERRED):
            doubt = "the result rests on inferred rules, which no device or compiler output confirms"
            self._tell(Notice(self.count, f"{doubt}: {', '.join(inferred)}", False))
        return not result.hung

    def _binding_faults(self, program: Program, job: Job) -> Iterator[Fault]:
        """Before the tasks run: whether they write the buffers that the client takes for the outputs."""
        read, written = dma_bars(program.chip, program.descriptors)
        for bar, role in job.roles.items():
            if role == "input" and bar in written:
                yield Fault("read-only-write", f"BAR {bar}", "a task that writes this input", "an output or scratch")
            elif role == "output" and bar not in written and not job.faults:
                yield Fault("unwritten-output", f"BAR {bar}", "no task that writes this output", "one")
        targets = {bar: job.buffers[bar] for bar in sorted(written & job.buffers.keys()) if bar >= FIRST_SLOT}
        # ABI 1 names no output. But libane leaves the buffer of its first one empty, and fills those of the inputs.
        slot = job.buffers.get(FIRST_SLOT) if not job.roles and FIRST_SLOT in read - written else None
        if slot and slot not in self._written and not slot.data.any():
            for bar in (bar for bar, buffer in targets.items() if buffer not in self._written and buffer.data.any()):
                found = f"tasks that read the empty BAR {FIRST_SLOT} and overwrite the client's data on BAR {bar}"
                expected = f"the output on BAR {FIRST_SLOT}, where libane takes it from; convert the .hwx again"
                yield Fault("driver-output-bar", "handles", found, expected)
        self._written.update(targets.values())
