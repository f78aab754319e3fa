"""Each submission as a folder: the tasks that ran as a program, and its inputs and outputs as arrays."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from anetools import formats as containers
from anetools.base.arrays import Array
from anetools.base.errors import AneError, warn
from anetools.base.files import ArchiveWriter, Outputs
from anetools.base.limits import enforce
from anetools.base.tensors import Bytes, Tensor, align
from anetools.driver.submissions import Job
from anetools.emulator.device import Device
from anetools.isa import strided
from anetools.isa.operation import Operation
from anetools.isa.task import Task
from anetools.program.buffers import dram_views, tensor_view, with_inferred_tensors
from anetools.program.model import Program
from anetools.specs import driver
from anetools.specs.coefficients import STREAM_ALIGNMENT
from anetools.specs.generations import CONSTANTS_BAR, TEXT_BAR, Generation
from anetools.specs.hwx import PAGE

_LINKS = ("header.next_pointer.offset", "header.size.next_size")


class Recorder:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        if earlier := [each.name for each in folder.iterdir() if each.name.isdigit()]:
            raise AneError(f"{folder}: found the recording {min(earlier)}, expected a folder without one")
        self._folder = folder
        self.lost = 0  # submissions that could not be written

    @contextmanager
    def watching(self, number: int, device: Device, job: Job) -> Iterator[None]:
        """The program and the inputs are written first, so that a submission that fails is on record too."""
        folder, program = self._folder / f"{number:04}", None
        with self._writing(number):
            folder.mkdir()
            program = _save_start(folder, device, job)
        yield
        if program:
            with self._writing(number):
                _save_arrays(folder / "outputs.npz", _arrays(device, job, program, program.outputs))

    @contextmanager
    def _writing(self, number: int) -> Iterator[None]:
        """The client is not to blame for a full disk, so its call goes on."""
        try:
            yield
        except (AneError, OSError) as error:
            self.lost += 1
            warn(f"submission {number} is not recorded in full: {error}")


def _save_start(folder: Path, device: Device, job: Job) -> Program | None:
    """Bytes that make no program, as after a broken link, are saved as they lie."""
    try:
        program = _program(device, job)
        chunks, inputs = containers.write(program).chunks(), list(_arrays(device, job, program, program.inputs))
    except AneError:
        buffers = {f"bar{bar}": buffer for bar, buffer in job.buffers.items()} | {"bootstrap": job.first}
        _save_arrays(folder / "buffers.npz", ((name, buffer.data) for name, buffer in buffers.items()))
        return None
    _save_arrays(folder / "inputs.npz", inputs)
    with Outputs() as outputs:
        outputs.open(folder / "program.hwx").writelines(chunks)
    return program


def _program(device: Device, job: Job) -> Program:
    """An .hwx, since that keeps the client's BARs. A submission states no tensors, so they come from the tasks."""
    fetched = job.fetch(device)
    tasks = tuple(_without_links(fetched.chip, task) for task in fetched.descriptors)
    program = replace(fetched, descriptors=tasks, constants=_constants(fetched, job))
    try:
        program = with_inferred_tensors(program)
    except AneError:
        return replace(program, form="hwx")
    return replace(program, form="hwx", tensors=tuple(each for each in program.tensors if each.bar in job.buffers))


def _without_links(chip: Generation, task: Task) -> Task:
    """The tasks are laid out afresh, and the last one that ran may link to one that did not."""
    words, pinned = dict(task.words), dict(task.pinned)
    for register, field in (chip.fields[path] for path in _LINKS if chip.traits.linked_tasks):
        words[register.address] &= ~field.mask
        pinned[register.address] = pinned.get(register.address, 0) & ~field.mask
    return task._replace(words=words, pinned={address: mask for address, mask in pinned.items() if mask})


def _constants(program: Program, job: Job) -> dict[int, Bytes]:
    """BAR 1 without the zeros that fill its last page, and any other buffer that holds packed coefficients."""
    if job.roles:
        bars = (bar for bar, role in job.roles.items() if role == "constants")
        return {CONSTANTS_BAR: bytes(PAGE), **{bar: job.buffers[bar].data.tobytes() for bar in bars}}
    sections: dict[int, Bytes] = {}
    used = 0
    for operation in program.decoded:
        if not isinstance(operation, Operation):
            continue
        used = max([used, *(view.end for view, _ in dram_views(operation) if view.space == CONSTANTS_BAR)])
        kernel = operation.kernel
        if kernel and kernel.space == CONSTANTS_BAR:
            used = max([used, *(stream.offset + stream.size for stream in kernel.streams)])
        elif kernel and not kernel.layout.is_matrix and driver.FIRST_SLOT <= kernel.space in job.buffers:
            sections[kernel.space] = job.buffers[kernel.space].data.tobytes()
    data = job.buffers[TEXT_BAR].data[job.offsets[CONSTANTS_BAR] :].tobytes()
    size = align(max(used, len(data.rstrip(b"\0"))), STREAM_ALIGNMENT)
    return {CONSTANTS_BAR: data[:size] or bytes(PAGE)} | sections


def _arrays(device: Device, job: Job, program: Program, tensors: Iterable[Tensor]) -> Iterator[tuple[str, Array]]:
    """Each tensor's elements. Where the tasks show no tensor, the bytes of every buffer stand for them."""
    if not program.tensors:
        yield from ((f"bar{bar}", each.data) for bar, each in job.buffers.items() if bar >= driver.FIRST_SLOT)
    for tensor in tensors:
        view = tensor_view(tensor)
        enforce("array_size", max(view.end, view.size), f"bytes of {tensor.name}")
        data = np.frombuffer(device.read(job.bars[tensor.bar], view.end), np.uint8)
        yield tensor.name, np.ascontiguousarray(strided.load(data, view, tensor.dtype)[:, 0])


def _save_arrays(path: Path, arrays: Iterable[tuple[str, Array]]) -> None:
    with Outputs() as outputs, ArchiveWriter(outputs.open(path)) as archive:
        for name, array in arrays:
            archive.add(name, array)
