"""A submission, and all that can be told of it which a device would not tell."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from anetools.base.errors import AneError
from anetools.base.faults import Fault
from anetools.base.limits import limit
from anetools.emulator.address_space import DeviceBuffer
from anetools.emulator.device import Device, Submission
from anetools.program.model import Program
from anetools.specs import driver
from anetools.specs.generations import CONSTANTS_BAR, TEXT_BAR, by_name
from anetools.verify.grades import INFERRED, grade_of

_NETWORK_ID_BYTE = 2


class Job(NamedTuple):
    buffers: dict[int, DeviceBuffer]  # by BAR, without BAR 1
    constants_at: int  # where BAR 1 points, in the buffer of BAR 0
    bootstrap: DeviceBuffer
    task_count: int
    first_size: int

    @property
    def bars(self) -> dict[int, int]:
        addresses = {bar: buffer.address for bar, buffer in self.buffers.items()}
        return addresses | {CONSTANTS_BAR: addresses[TEXT_BAR] + self.constants_at}

    def fetch(self, device: Device) -> Program:
        return device.fetch(self.bars, self.bootstrap.address, self._bounded_count, self.first_size)

    def run(self, device: Device) -> Submission:
        return device.submit(self.bars, self.bootstrap.address, self._bounded_count, self.first_size)

    @property
    def _bounded_count(self) -> int:
        """A wild count is the client's fault, which the links show, and no reason to raise a limit."""
        return min(self.task_count, limit("tasks"))


class Notice(NamedTuple):
    submission: int  # counted from 1
    text: str
    is_finding: bool  # a fault of the client's, as against a doubt of ours


Watcher = Callable[[int, Device, Job], AbstractContextManager[object]]
"""Is entered before a numbered submission runs, and left after it."""


class Submitter:
    def __init__(self, tell: Callable[[Notice], None], watcher: Watcher | None = None) -> None:
        self._tell, self._watcher = tell, watcher
        self.count = 0

    def submit(self, device: Device, job: Job) -> bool:
        """Whether the tasks finish. One that cannot be modelled raises an AneError."""
        self.count += 1
        if (network := job.bootstrap.data[_NETWORK_ID_BYTE]) != driver.NETWORK_ID:
            expected = f"{driver.NETWORK_ID:#x}, as every client writes; the effect of another is unknown"
            self._tell(Notice(self.count, f"tasks[0].header.id.nid: found {network:#x}, expected {expected}", False))
        with self._watcher(self.count, device, job) if self._watcher else nullcontext():
            try:
                result = job.run(device)
            except MemoryError:
                raise AneError("out of memory") from None
        for each in result.findings:
            text = Fault(each.rule, each.path, each.found, each.expected).describe()
            self._tell(Notice(self.count, text, each.severity == "error"))
        if inferred := sorted(rule for rule in result.rules if grade_of(by_name("h13"), rule) is INFERRED):
            doubt = "the result rests on inferred rules, which no device or compiler output confirms"
            self._tell(Notice(self.count, f"{doubt}: {', '.join(inferred)}", False))
        return not result.hung
