"""What a program states and its own form cannot hold, so that `disasm` would not give it back."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from anetools import formats as containers
from anetools.base.errors import AneError, DamagedFile, warn
from anetools.base.tensors import Tensor, tensor_path
from anetools.formats.driver import port_table
from anetools.isa.kernel_dma import core_streams
from anetools.program.container import Container
from anetools.program.model import Program

_ONLY_IN_HWX = ("ident", "procedure", "sections", "commands", "symbols", "relocations", "order", "omitted")
_FRAMING = ("header.next_pointer.offset", "header.size.next_size", "header.id.task_size")


class _Lost(NamedTuple):
    path: str
    reason: str
    value: object = None  # tells an edit from what was there before it


def require_edits_kept(before: Program, after: Program) -> None:
    """Refuse an edit that would vanish when the program is written."""
    losses = list(_losses(after))
    old = {loss.path: loss for loss in _losses(replace(before, form=after.form))} if losses else {}
    for loss in losses:
        if loss != old.get(loss.path):
            raise AneError(f"{loss.path}: the edit would be lost, since {loss.reason}")


def warn_of_losses(program: Program) -> None:
    """Before a program is written in its own form. One warning for each reason, with the first path that has it."""
    paths: dict[str, list[str]] = {}
    for loss in _losses(program) if program.graph is None else ():  # the compiler states more than the user asked for
        paths.setdefault(loss.reason, []).append(loss.path)
    for index, task in enumerate(program.descriptors):
        if task.offset is not None and task.offset != program.places[index].offset:
            paths.setdefault("the task cannot lie there", []).append(f"tasks[{index}].offset")
    for reason, (first, *others) in paths.items():
        warn(f"{first}{f' and {len(others)} more' if others else ''}: left out, since {reason}")
    if _states_its_framing(program):
        try:
            containers.read(containers.write(program).tobytes())
        except DamagedFile as error:
            warn(f"a stated link or size is kept, and makes a file that cannot be read back: {error}")


def _states_its_framing(program: Program) -> bool:
    fields = [program.chip.fields[path] for path in _FRAMING if path in program.chip.fields]
    return any(
        task.pinned.get(register.address, 0) & field.mask for task in program.descriptors for register, field in fields
    )


def _losses(program: Program) -> Iterator[_Lost]:
    if program.form == "hwx":
        for index, task in enumerate(program.descriptors):
            if task.symbol is not None and not core_streams(program.chip, task)[1]:
                yield _Lost(f"tasks[{index}].symbol", "the task has no coefficient stream to name", task.symbol)
        for tensor in program.tensors:
            if not tensor.size:
                yield _Lost(f"{tensor_path(tensor)}.bar", "an .hwx gives a tensor of 0 bytes no address of its own")
        return
    only_hwx = f"only an .hwx holds it and this is in {program.form} form"
    for index, task in enumerate(program.descriptors):
        for key in ("layer", "module", "symbol"):
            if getattr(task, key):
                yield _Lost(f"tasks[{index}].{key}", only_hwx, getattr(task, key))
    for key in _ONLY_IN_HWX:
        if (value := getattr(program.container, key)) != getattr(Container(), key):
            yield _Lost(f"container.{key}", only_hwx, value)
    if program.form == "raw":
        if program.scratch:
            yield _Lost("scratch", "a raw stream has no header", program.scratch)
        yield from (_Lost(tensor_path(each), "a raw stream has no header", each) for each in program.tensors)
        return
    stored = {tensor.bar: tensor for tensor in _stored_tensors(program)}
    for tensor in program.tensors:
        path, kept = tensor_path(tensor), stored.get(tensor.bar)
        if not kept or kept.is_output != tensor.is_output:
            reason = "a .ane file states no BARs: they count up from 4, and the tasks say which are outputs"
            yield _Lost(f"{path}.bar", reason, tensor.bar)
            continue
        for key in ("dtype", "interleave", "shape"):
            if getattr(tensor, key) != getattr(kept, key):
                reason = f"a .ane file takes it from the tasks, which give {getattr(kept, key)}"
                yield _Lost(f"{path}.{key}", reason, getattr(tensor, key))
        if tensor.dtype == kept.dtype and tensor.strides[3] != kept.strides[3]:
            yield _Lost(f"{path}.strides", "a .ane file states no stride for the columns", tensor.strides[3])


def _stored_tensors(program: Program) -> tuple[Tensor, ...]:
    """The tensors that a .ane file comes back with. Its constants have no say in them, and may be large."""
    bare = replace(program, constants={}, container=Container(overrides=program.container.overrides))
    data = containers.write(bare).tobytes()
    try:
        return containers.read(data, lambda: port_table(program)).tensors
    except DamagedFile:  # made so on purpose, through stated fields
        return program.tensors
