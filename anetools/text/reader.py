"""A parsed document to a Listing."""

import struct
from collections.abc import Mapping, Sequence
from dataclasses import replace

from anetools._limits import enforce
from anetools.binary.ident import style_of
from anetools.errors import AneError, one_of
from anetools.listing.model import Entry, Listing
from anetools.listing.stream_fields import home_bar
from anetools.listing.tensors import complete
from anetools.operation.faults import Refused
from anetools.operation.neural import decode_layout
from anetools.operation.registers import Registers
from anetools.program import FORMS, Container, Patch, Program
from anetools.specs import generations
from anetools.specs.generations import CONSTANTS_BAR, Generation
from anetools.text.arrays import ArrayReader
from anetools.text.coefficients import ConstantReader
from anetools.text.container import read_container
from anetools.text.nodes import Node, SourceError
from anetools.text.parser import Document, line_of
from anetools.text.registers import FRAMING_KEYS, RegisterReader
from anetools.text.tensors import read_tensors
from anetools.text.writer import FORMAT_VERSION

_KEYS = ("ane", "digest", "generation", "format", "inputs", "outputs", "scratch", "tasks", "constants", "container")


def read_listing(document: Document, arrays: ArrayReader) -> Listing:
    try:
        return _read(document, arrays)
    except SourceError as error:
        raise AneError(f"line {line_of(document.text, error.path)}: {error}" if document.text else str(error)) from None
    finally:
        arrays.close()


def _read(document: Document, arrays: ArrayReader) -> Listing:
    root = Node(document.root)
    if not isinstance(root.value, dict):
        root.fail("found no mapping, expected a program: YAML with `tasks`, an .hwx, a .ane or an H13 task stream")
    # Ahead of the other keys, which a newer format may have changed.
    for version in (node for key, node in root.entries().items() if key.lower() == "ane"):
        if version.integer(1) > FORMAT_VERSION:
            version.fail(
                f"found format version {version.text()}, expected at most {FORMAT_VERSION}: upgrade anetools to read it"
            )
    # Keys that start with "x-" or "." are the user's own, to hold anchors.
    root = Node({key: value for key, value in root.value.items() if not key.startswith(("x-", "."))})
    fields = root.fields(_KEYS, ("tasks",))
    chip = _generation(fields["generation"]) if "generation" in fields else generations.by_name("h13")
    form = fields["format"].choice(FORMS) if "format" in fields else "hwx"
    is_digest = "digest" in fields and fields["digest"].flag()
    scratch = fields["scratch"].integer() if "scratch" in fields else 0
    container, filler = read_container(fields["container"], arrays) if "container" in fields else (Container(), ())
    declarations = [
        each
        for name in ("inputs", "outputs")
        if name in fields
        for each in read_tensors(fields[name], name == "outputs")
    ]
    constants = ConstantReader(fields["constants"].entries() if "constants" in fields else {}, arrays, is_digest)
    tasks = fields["tasks"].items()
    with fields["tasks"].blamed():
        enforce("tasks", len(tasks), "tasks")
    if not tasks:
        fields["tasks"].fail("found no task, expected at least one")

    frame = Program(chip, form, (), (), {}, scratch, filler if chip.described else _words(tasks), container)
    reader = TaskReader(chip, constants) if chip.described else None
    if reader and any(is_op(task) for task in tasks):
        from anetools.text.ops import lower_tasks

        mixed = [(task, None if is_op(task) else reader.read(task)) for task in tasks]
        listing = lower_tasks(frame, declarations, mixed, reader.registers, arrays, document.item_lines)
        return listing._replace(unused=constants.unused())
    entries = tuple(map(reader.read, tasks)) if reader else ()
    listing = Listing(frame, entries, constants.unused(), is_digest)
    with fields.get("outputs", root).blamed():
        taken = {constant.bar for constant in listing.constants()}
        tensors = complete(
            [each.tensor for each in declarations],
            chip.traits.first_bar,
            style_of(chip, container).sorted_windows,
            taken,
        )
    return listing._replace(frame=replace(frame, tensors=tensors))


def is_op(task: Node) -> bool:
    return isinstance(task.value, dict) and not task.value.keys().isdisjoint(("op", "Op", "OP"))


def _generation(node: Node) -> Generation:
    try:
        return generations.by_name(node.text().strip().lower())
    except KeyError:
        node.fail(one_of(node.text(), generations.KNOWN))


def _words(tasks: Sequence[Node]) -> tuple[Patch, ...]:
    data = b""
    for task in tasks:
        fields = task.fields(("words", "bytes"), ("words",))
        words = fields["words"].integers(0, 0xFFFFFFFF)
        with task.blamed():
            data += struct.pack(f"<{len(words)}I", *words) + bytes.fromhex(
                fields["bytes"].text() if "bytes" in fields else ""
            )
    return (Patch(0, data),)


class TaskReader:
    """Tasks at register level."""

    def __init__(self, chip: Generation, constants: ConstantReader) -> None:
        self.chip, self.constants = chip, constants
        self.registers = RegisterReader(chip, constants.data)
        self.keys = dict.fromkeys((*self.registers.blocks, *FRAMING_KEYS, "coefficients", "op"))

    def read(self, node: Node) -> Entry:
        fields: Mapping[str, Node] = node.fields(self.keys)
        entry = self.registers.read(fields)
        if "coefficients" not in fields:
            return entry
        try:
            layout = decode_layout(Registers(self.chip, entry.task))
        except Refused as refusal:
            fault = refusal.fault
            problem = f"found {fault.found}, expected {fault.expected} to pack the task's coefficients"
            raise SourceError((*node.path, *fault.field.split(".")), problem) from None
        bar = home_bar(self.chip, entry.task, layout) if layout else CONSTANTS_BAR
        constant = self.constants.coefficients(fields["coefficients"], layout, bar)
        return entry._replace(coefficients=constant, layout=layout) if constant else entry
