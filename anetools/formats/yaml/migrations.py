"""All that is known of older versions of the YAML format. The rest of the reader knows only the newest."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

from anetools.formats.yaml.schema.second_source import code_name, second_source_bar
from anetools.isa.coefficients.layout import Layout
from anetools.isa.neural import FAT_TILE, STACK
from anetools.isa.task import Task
from anetools.program.declared import Declared
from anetools.program.model import Program
from anetools.program.stream_fields import with_values
from anetools.program.task_places import place_tasks, stated_offsets
from anetools.specs.fields import FILES, SINGLE, UNRULED, Field, Register
from anetools.specs.generations import Generation
from anetools.specs.kinds import BOOL, UINT
from anetools.specs.ports import FIRST

FORMAT_VERSION = 3
UNSTATED_VERSION = 1  # of a file without the key `ane`

_DUAL_SOURCE = Field("dual_source", 24, 1, BOOL, FILES)  # the upper bit of src2_type
_COMPRESSION = Field("compression", 25, 2, UINT, SINGLE, UNRULED)  # a misreading of src2_dependent
_RELU_TYPE = Field("relu_type", 24, 4, UINT, SINGLE, UNRULED)  # relu_mode and winograd as one

# By generation and register, the fields that only version 1 has.
_RETIRED = {
    ("h13", "l2.src_cfg"): (_DUAL_SOURCE,),
    ("h14", "l2.src_cfg"): (_DUAL_SOURCE._replace(evidence=SINGLE), _COMPRESSION),
    ("h17", "common.cfg"): (_RELU_TYPE,),
    ("h18", "common.cfg"): (_RELU_TYPE,),
}

# By register, the fields that version 1 lacks: it has their bits under a retired name or under `unknown_bits`.
_ADDED = {
    "l2.src_cfg": ("src2_type", "src2_dependent"),
    "common.cfg": ("unknown_23", "relu_mode", "winograd"),
    "tile_dma_dst.dma_cfg": ("unknown_19", "unknown_24", "unknown_26", "unknown_30"),
}
_WITHOUT_ZERO_POINTS = ("h14", "h15")


@cache
def former_register(chip: Generation, register: Register) -> Register:
    """A register with the fields of version 1, and so with the `unclaimed` bits of version 1."""
    added = _ADDED.get(register.path, ())
    if register.path == "ne.kernel_cfg" and chip.name in _WITHOUT_ZERO_POINTS:
        added = ("asym_quant_en",)
    if not any(name in register.fields for name in added):
        return register
    kept = [field for field in register.fields.values() if field.name not in added]
    fields = sorted([*kept, *_RETIRED.get((chip.name, register.path), ())], key=lambda field: field.lsb)
    former = Register(register.name, register.address, *fields)
    former.block = register.block
    return former


def migrated_layout(version: int, layout: Layout, arrays: Collection[str]) -> Layout:
    """Version 1 had the flag for zero points, but packed no such array."""
    return layout._replace(zero_point=False) if version == 1 and "zero_point" not in arrays else layout


def migrated_program(version: int, program: Program) -> Program:
    """Version 1 lays tasks across page boundaries, so those that the rule would move state their offsets."""
    if version > 1:
        return program
    chip = program.chip
    places, _ = place_tasks(chip, program.descriptors, across_pages=True)
    tasks = stated_offsets(chip, program.descriptors, places)
    if not program.digest:
        return replace(program, descriptors=tasks)
    pairs = zip(program.digest.entries, tasks, strict=True)
    entries = tuple(entry._replace(task=entry.task._replace(offset=task.offset)) for entry, task in pairs)
    return replace(program, descriptors=tasks, digest=program.digest._replace(entries=entries))


def second_source_follows(version: int | None, tensors: Sequence[Declared], chip: Generation, task: Task) -> bool:
    """Whether it takes the format of the first, as from version 3 on.

    No release wrote a file without a version. There the rule holds if the source's tensor bears it out.
    """
    if version is not None:
        return version >= 3
    bar, dtype = second_source_bar(chip, task), code_name(chip, task, FIRST.dtype)
    return bar is not None and any((each.bar, each.dtype or "float16") == (bar, dtype) for each in tensors)


def layout_task(version: int | None, chip: Generation, task: Task) -> Task:
    """The task whose registers give the layout. Up to version 2, a spread task's streams went to the first cores."""
    paths = [path for path in (STACK, FAT_TILE) if path in chip.fields and task.get(chip, path)]
    return with_values(chip, task, dict.fromkeys(paths, 0)) if paths and version in (1, 2) else task
