"""The emulated H13 driver, and the mistakes of its clients that a submission gives away."""

import errno
from collections.abc import Iterator, Mapping
from contextlib import suppress

from anetools.base.errors import DamagedFile, Fault
from anetools.base.tensors import align
from anetools.driver.driver import FileWithHandles, Handler, UserMemory, refuse, require_within, require_zero
from anetools.driver.submissions import Job
from anetools.emulator.address_space import DeviceBuffer
from anetools.formats.driver import constants_alignment
from anetools.formats.rules import Fields
from anetools.formats.stream import walk
from anetools.specs import driver
from anetools.specs.driver import abi1
from anetools.specs.generations import CONSTANTS_BAR, TEXT_BAR, Generation
from anetools.specs.hwx import PAGE


class Abi1File(FileWithHandles):
    def _handlers(self) -> Mapping[driver.Call, Handler]:
        return {**super()._handlers(), abi1.SUBMIT: self._submit}

    def release(self) -> None:
        super().release()
        self._driver.is_wedged = False

    def _require_sound(self, number: int) -> None:
        if self._driver.is_wedged:
            refuse("the device hangs until a file is closed", number)

    def _create(self, fields: Fields, user: UserMemory) -> None:
        self._require_sound(errno.ENODEV)
        super()._create(fields, user)

    def _free(self, fields: Fields, user: UserMemory) -> None:
        self._require_sound(errno.ENODEV)
        super()._free(fields, user)

    def _submit(self, fields: Fields, _: UserMemory) -> None:
        job = self._job(fields)
        self._require_sound(errno.ECANCELED)
        submitter, first_task = self._driver.submitter, job.first.data[: job.first_size].tobytes()
        if not any(first_task[4:]):
            expected = "a task; is the file's payload at another offset than the client reads, 0x800 or 0x1000?"
            submitter.reject(Fault("driver-payload", "btsp_handle", "a bootstrap task of zeros", expected))
            self._hang()
        for fault in _size_faults(self._driver.chip, job.first, len(first_task)):
            refuse(fault.describe(), errno.EOPNOTSUPP)
        if not self._driver.run(job._replace(doubts=tuple(_network_doubts(first_task)))):
            self._hang()

    def _hang(self) -> None:
        self._driver.is_wedged = self._driver.wedges
        refuse("a task is known to hang the device", errno.ETIMEDOUT)

    def _job(self, fields: Fields) -> Job:
        require_zero(fields, "pad")
        handles, text_size, first_size = fields["handles"], fields["tsk_size"], fields["td_size"]
        if not text_size:
            refuse("tsk_size: found 0, expected at least 1")
        require_within("td_count", fields["td_count"], range(1, abi1.MAX_TASKS + 1))
        require_within("td_size", first_size, range(4, abi1.MAX_FIRST_TASK + 1, 4))
        if handles[CONSTANTS_BAR]:
            refuse(f"handles[1]: found {handles[CONSTANTS_BAR]}, expected 0, since the driver sets BAR 1")
        tasks = self._object("handles[0]", handles[TEXT_BAR]).buffer
        bootstrap = self._object("btsp_handle", fields["btsp_handle"]).buffer
        buffers = {bar: self._object(f"handles[{bar}]", each).buffer for bar, each in enumerate(handles) if each}
        if text_size >= tasks.size:
            refuse(f"tsk_size: found {text_size:#x}, expected less than the {tasks.size:#x} of handles[0]")
        if first_size > bootstrap.size:
            refuse(f"td_size: found {first_size:#x}, expected at most the {bootstrap.size:#x} of btsp_handle")
        offsets = {CONSTANTS_BAR: align(text_size, constants_alignment(self._driver.chip))}
        return Job(buffers | {CONSTANTS_BAR: tasks}, offsets, bootstrap, fields["td_count"], first_size)


def _size_faults(chip: Generation, bootstrap: DeviceBuffer, stated: int) -> Iterator[Fault]:
    """A task ends with the record of its destination, unless whole records for known registers follow that."""
    data = bootstrap.data[: max(stated, PAGE)].tobytes()
    try:
        place, _ = next(walk(chip, data))
    except DamagedFile:
        return
    is_sound = stated == place.size
    if stated > place.size:
        with suppress(DamagedFile):
            _, task = next(walk(chip, data, 0, stated))
            is_sound = not task.overwritten and task.words.keys() <= chip.registers.keys()
    if not is_sound:
        found = f"{stated:#x}, which is too {'long' if stated > place.size else 'short'}"
        yield Fault("broken-link", "td_size", found, f"{place.size:#x}, the size of the first task")


def _network_doubts(first_task: bytes) -> Iterator[str]:
    if (network := abi1.NETWORK_FIELD.get(int.from_bytes(first_task[:4], "little"))) != abi1.NETWORK_ID:
        expected = f"{abi1.NETWORK_ID:#x}, as every client writes; the effect of another is unknown"
        yield f"tasks[0].header.id.nid: found {network:#x}, expected {expected}"
