"""A task and a whole program as values, and back."""

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from anetools.base.errors import Refused
from anetools.formats.yaml.migrations import (
    FORMAT_VERSION,
    UNSTATED_VERSION,
    layout_task,
    migrated_program,
    second_source_follows,
)
from anetools.formats.yaml.schema.arrays import ArrayReader
from anetools.formats.yaml.schema.coefficients import ConstantReader, coefficient_values, constant_values
from anetools.formats.yaml.schema.container import container_values, read_container
from anetools.formats.yaml.schema.nodes import Hex, Lazy, Quoted, SourceError, ValueNode
from anetools.formats.yaml.schema.registers import FRAMING_KEYS, RegisterReader
from anetools.formats.yaml.schema.second_source import has_second_source, relies_on_defaults
from anetools.formats.yaml.schema.shown_registers import RegisterLister, framing_values
from anetools.formats.yaml.schema.tensors import read_tensors, tensor_values
from anetools.isa.neural import decode_layout
from anetools.isa.registers import Registers
from anetools.isa.targets import unknown_name
from anetools.isa.task import Task
from anetools.program.blocks import Entry, Relocatable
from anetools.program.container import Container, Patch, style_of
from anetools.program.declared import complete
from anetools.program.digest import as_digest
from anetools.program.model import FORMS, CpuSteps, Program
from anetools.program.stream_fields import home_bar
from anetools.specs import driver, framing, generations
from anetools.specs.generations import CONSTANTS_BAR, Generation

_IMPLIED = "implied_formats"
KEYS = (
    "ane",
    "digest",
    _IMPLIED,
    "generation",
    "format",
    "inputs",
    "outputs",
    "scratch",
    "tasks",
    "constants",
    "container",
)
CPU_KEY = "x-anetools-host"  # in the digest of a model; earlier releases ignore it
_USERS_OWN = ("x-", ".")  # how the keys start that only hold anchors
NAME_KEYS = ("layer", "module")


def task_values(registers: RegisterLister, entry: Entry) -> dict[str, Any]:
    """Its own coefficients stay lazy, and shared ones go by their name."""
    task, constant = entry.task, entry.coefficients
    values: dict[str, Any] = {key: getattr(task, key) for key in NAME_KEYS if getattr(task, key)}
    values |= registers.values(entry) | framing_values(task)
    if constant and constant.name:
        values["coefficients"] = constant.name
    elif constant:
        usual_bar = home_bar(registers.chip, task, entry.layout) if entry.layout else CONSTANTS_BAR
        values["coefficients"] = Lazy(entry, partial(coefficient_values, constant, usual_bar))
    return values


def is_op(task: ValueNode) -> bool:
    return isinstance(task.value, dict) and not task.value.keys().isdisjoint(("op", "Op", "OP"))


class TaskReader:
    """Tasks at register level."""

    def __init__(
        self,
        chip: Generation,
        constants: ConstantReader,
        follows_first: Callable[[Task], bool] = lambda _: False,
        version: int | None = None,
    ) -> None:
        """`follows_first` says whether a task's second source takes the format of its first."""
        self.chip, self.constants, self.follows_first = chip, constants, follows_first
        self.version = version
        self.registers = RegisterReader(chip, constants.data)
        self.keys = dict.fromkeys((*self.registers.blocks, *FRAMING_KEYS, *NAME_KEYS, "coefficients", "op"))

    def read(self, node: ValueNode) -> Entry:
        fields: Mapping[str, ValueNode] = node.fields(self.keys)
        entry = self.registers.read(fields)
        if has_second_source(self.chip, entry.task) and self.follows_first(entry.task):
            entry = self.registers.with_second_format(entry, fields)
        if "op" in fields:
            fields["op"].fail("found an op, expected registers: ops are compiled only when a file is read")
        if not fields.keys().isdisjoint(NAME_KEYS):
            layer, module = (fields[key].text() if key in fields else "" for key in NAME_KEYS)
            entry = entry._replace(task=entry.task._replace(layer=layer, module=module))
        return self._with_coefficients(entry, fields["coefficients"]) if "coefficients" in fields else entry

    def _with_coefficients(self, entry: Entry, node: ValueNode) -> Entry:
        try:
            layout = decode_layout(Registers(self.chip, layout_task(self.version, self.chip, entry.task)))
        except Refused as refusal:
            fault = refusal.fault
            problem = f"found {fault.found}, expected {fault.expected} to pack the task's coefficients"
            raise SourceError((*node.path[:-1], *fault.field.split(".")), problem) from None
        bar = home_bar(self.chip, entry.task, layout) if layout else CONSTANTS_BAR
        if isinstance(node.value, Lazy) and layout:
            before: Entry = node.value.item
            if layout == before.layout and bar == home_bar(self.chip, before.task, layout):  # so nothing is unpacked
                return entry._replace(coefficients=before.coefficients, layout=layout)
        constant = self.constants.coefficients(node.expanded(), layout, bar)
        return entry._replace(coefficients=constant, layout=layout) if constant else entry


def frame_values(program: Program, everything: bool = False) -> dict[str, Any]:
    """All but the tasks and the constants. `everything` adds what is at its default."""
    values: dict[str, Any] = {"ane": FORMAT_VERSION}
    if relies_on_defaults(program.chip, program.descriptors):
        values[_IMPLIED] = False
    if program.digest:
        values["digest"] = True
    values |= {"generation": program.generation, "format": program.form}
    for key, tensors in (("inputs", program.inputs), ("outputs", program.outputs)):
        if tensors or everything:
            values[key] = {tensor.name: tensor_values(tensor, everything) for tensor in tensors}
    if program.scratch or everything:
        values["scratch"] = Hex(program.scratch)
    if container := container_values(program, everything):
        values["container"] = container
    return values


def task_and_constant_values(program: Program, relocatable: Relocatable, registers: RegisterLister) -> dict[str, Any]:
    """`tasks` and `constants`, with each task and each block lazy."""
    if program.chip.described:
        tasks: list[Any] = [Lazy(entry, partial(task_values, registers, entry)) for entry in relocatable.entries]
    else:
        tasks = [_word_values(b"".join(patch.data for patch in program.filler))]
    named = {each.name: Lazy(each, partial(constant_values, each)) for each in relocatable.blocks() if each.name}
    return {"tasks": tasks, "constants": named}


def _word_values(stream: bytes) -> dict[str, Any]:
    """The task stream of a generation whose registers are unknown."""
    end = len(stream) - len(stream) % 4
    values: dict[str, Any] = {"words": [Hex(word) for (word,) in struct.iter_unpack("<I", stream[:end])]}
    if stream[end:]:
        values["bytes"] = Quoted(stream[end:].hex())
    return values


def _read_words(tasks: Sequence[ValueNode]) -> tuple[Patch, ...]:
    chunks = []
    for task in tasks:
        fields = task.expanded().fields(("words", "bytes"), ("words",))
        chunks += [word.to_bytes(4, "little") for word in fields["words"].integers(0, 0xFFFFFFFF)]
        chunks += [fields["bytes"].hexadecimal()] if "bytes" in fields else []
    return (Patch(0, b"".join(chunks)),)


def top_level(root: ValueNode) -> dict[str, ValueNode]:
    """The keys of a program that this version can read."""
    if not isinstance(root.value, dict):
        root.fail("found no mapping, expected a program: YAML with `tasks`, an .hwx, a .ane or an H13 task stream")
    # Ahead of the other keys, which a newer format may have changed.
    for key, node in root.entries().items():
        if key.lower() == "ane" and (version := node.integer(1)) > FORMAT_VERSION:
            node.fail(f"found format version {version}, expected at most {FORMAT_VERSION}: upgrade anetools")
        if key.lower() == "partial":
            node.fail("found a partial listing, with only some tasks, expected a whole program: disasm without --tasks")
    ours = {key: value for key, value in root.value.items() if not key.lower().startswith(_USERS_OWN)}
    return ValueNode(ours).fields(KEYS, ("tasks",))


def with_cpu_steps(program: Program, root: ValueNode) -> Program:
    if not (program.digest and (node := root.entries().get(CPU_KEY))):
        return program

    def texts(mapping: ValueNode) -> dict[str, str]:
        return {key: each.text() for key, each in mapping.entries().items()}

    fields = node.fields(CpuSteps._fields, CpuSteps._fields)
    return replace(program, cpu_steps=CpuSteps(texts(fields["ports"]), list(map(texts, fields["nodes"].items()))))


def _generation(node: ValueNode) -> Generation:
    try:
        return generations.by_name(node.text().strip().lower())
    except KeyError:
        node.fail(unknown_name(node.text()))


class ProgramReader:
    """Reads all but the tasks at once, which leaves a caller free to compile those that are ops."""

    def __init__(self, fields: Mapping[str, ValueNode], arrays: ArrayReader, chip: Generation | None = None) -> None:
        """`fields` are those of `top_level`. A `chip` overrides the one that they name."""
        self.fields = fields
        self.version = fields["ane"].integer() if "ane" in fields else UNSTATED_VERSION
        self.is_digest = "digest" in fields and fields["digest"].flag()
        chip = chip or _generation(fields.get("generation", ValueNode("h13")))
        form = fields["format"].choice(FORMS) if "format" in fields else "hwx"
        scratch = fields["scratch"].integer() if "scratch" in fields else 0
        container, filler = read_container(fields["container"], arrays) if "container" in fields else (Container(), ())
        self.declarations = [
            each
            for key in ("inputs", "outputs")
            if key in fields
            for each in read_tensors(fields[key], key == "outputs")
        ]
        named = fields["constants"].entries() if "constants" in fields else {}
        self.constants = ConstantReader(named, arrays, self.is_digest, self.version)
        self.tasks = fields["tasks"].items()
        if not self.tasks:
            fields["tasks"].fail("found no task, expected at least one")
        filler = filler if chip.described else _read_words(self.tasks)
        self.frame = Program(chip, form, (), (), {}, scratch, filler, container)
        stated_version = self.version if "ane" in fields else None
        follows = partial(second_source_follows, stated_version, [each.tensor for each in self.declarations], chip)
        is_implied = _IMPLIED not in fields or fields[_IMPLIED].flag()
        self.task_reader = TaskReader(chip, self.constants, lambda task: is_implied and follows(task), stated_version)

    def entry(self, node: ValueNode) -> Entry:
        """A task at register level. One that is still lazy is as it was, unless a block that it names has changed."""
        if isinstance(node.value, Lazy):
            entry: Entry = node.value.item
            if not entry.references and not (entry.coefficients and entry.coefficients.name):
                return entry
        return self.task_reader.read(node.expanded())

    def program(self) -> Program:
        frame, chip = self.frame, self.frame.chip
        for each in self.declarations:
            each.require_four_axes()
        entries = tuple(map(self.entry, self.tasks)) if chip.described else ()
        self.relocatable = relocatable = Relocatable(entries, self.constants.unused())
        with self.fields.get("outputs", ValueNode(None)).blamed():
            declared = [each.tensor for each in self.declarations]
            taken = {block.bar for block in relocatable.blocks()}
            by_name = style_of(chip, frame.container).sorted_windows
            bars = driver.BARS if chip.traits.bars_in_header else len(framing.BAR.values)
            tensors = complete(declared, chip.traits.first_bar, by_name, taken, bars)
        frame = replace(frame, tensors=tensors)
        program = as_digest(frame, relocatable) if self.is_digest else frame.linked(*relocatable)
        if not self.is_digest:
            self.constants.warn_of_moved(relocatable)
        return migrated_program(self.version, program)
