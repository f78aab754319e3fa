"""What a program states and its own form cannot hold, so that `disasm` would not give it back."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from anetools import containers
from anetools.errors import AneError, DamagedFile
from anetools.program.model import Container, Program
from anetools.tensors import Tensor, tensor_path

_ONLY_IN_HWX = ("ident", "procedure", "sections", "commands", "symbols", "relocations", "order", "omitted")


class Loss(NamedTuple):
    path: str
    reason: str
    value: object = None  # tells an edit from what was there before it


def require_edits_kept(before: Program, after: Program) -> None:
    """Refuse an edit that would vanish when the program is written."""
    old = list(_losses(before))
    for loss in _losses(after):
        if loss not in old:
            raise AneError(f"{loss.path}: the edit would be lost, since {loss.reason}")


def _losses(program: Program) -> Iterator[Loss]:
    if program.form == "hwx":
        return
    only_hwx = f"only an .hwx holds it and this is in {program.form} form"
    for index, task in enumerate(program.descriptors):
        for key in ("layer", "module", "symbol"):
            if getattr(task, key):
                yield Loss(f"tasks[{index}].{key}", only_hwx, getattr(task, key))
    for key in _ONLY_IN_HWX:
        if (value := getattr(program.container, key)) != getattr(Container(), key):
            yield Loss(f"container.{key}", only_hwx, value)
    if program.form == "raw":
        if program.scratch:
            yield Loss("scratch", "a raw stream has no header", program.scratch)
        yield from (Loss(tensor_path(each), "a raw stream has no header", each) for each in program.tensors)
        return
    stored = {tensor.bar: tensor for tensor in _stored_tensors(program)}
    for tensor in program.tensors:
        path, kept = tensor_path(tensor), stored.get(tensor.bar)
        if not kept or kept.is_output != tensor.is_output:
            reason = "a .ane file states no BARs: they count up from 4, and the tasks say which are outputs"
            yield Loss(f"{path}.bar", reason, tensor.bar)
            continue
        for key in ("dtype", "interleave", "shape"):
            if getattr(tensor, key) != getattr(kept, key):
                reason = f"a .ane file takes it from the tasks, which give {getattr(kept, key)}"
                yield Loss(f"{path}.{key}", reason, getattr(tensor, key))


def _stored_tensors(program: Program) -> tuple[Tensor, ...]:
    """The tensors that a .ane file comes back with. Its constants have no say in them, and may be large."""
    bare = replace(program, constants={}, container=Container(overrides=program.container.overrides))
    data = containers.write(bare).tobytes()
    try:
        return containers.read(data).tensors
    except DamagedFile:  # made so on purpose, through stated fields
        return program.tensors
