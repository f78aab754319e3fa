"""A parsed document to a Listing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from anetools.containers.hwx.ident import style_of
from anetools.errors import AneError, one_of, warn
from anetools.faults import Refused
from anetools.isa.neural import decode_layout
from anetools.isa.registers import Registers
from anetools.program.blocks import Entry, Listing
from anetools.program.declared import complete
from anetools.program.model import FORMS, Container, Patch, Program
from anetools.program.stream_fields import home_bar
from anetools.specs import generations
from anetools.specs.generations import CONSTANTS_BAR, Generation
from anetools.text.arrays import ArrayReader
from anetools.text.coefficients import ConstantReader
from anetools.text.container import read_container
from anetools.text.nodes import Node, Path, SourceError, collected_warnings, placed
from anetools.text.parser import Document
from anetools.text.positions import lines_of
from anetools.text.registers import FRAMING_KEYS, RegisterReader
from anetools.text.tensors import read_tensors
from anetools.text.writer import FORMAT_VERSION

_KEYS = ("ane", "digest", "generation", "format", "inputs", "outputs", "scratch", "tasks", "constants", "container")
_USERS_OWN = ("x-", ".")  # how the keys start that only hold anchors


def read_listing(document: Document, arrays: ArrayReader) -> Listing:
    try:
        with collected_warnings() as notes:
            listing = _read(document, arrays)
    except SourceError as error:
        raise AneError(f"{_line_prefixes(document, [error.path])[0]}{error}") from None
    finally:
        arrays.close()
    for prefix, note in zip(_line_prefixes(document, [path for path, _ in notes]), notes, strict=True):
        warn(prefix + placed(*note))
    return listing


def _line_prefixes(document: Document, paths: Sequence[Path]) -> list[str]:
    """A tree that `--set` made has no text."""
    return [f"line {n}: " for n in lines_of(document.text, paths)] if document.text and paths else [""] * len(paths)


def _top_level(root: Node) -> dict[str, Node]:
    if not isinstance(root.value, dict):
        root.fail("found no mapping, expected a program: YAML with `tasks`, an .hwx, a .ane or an H13 task stream")
    # Ahead of the other keys, which a newer format may have changed.
    for version in (node for key, node in root.entries().items() if key.lower() == "ane"):
        if (number := version.integer(1)) > FORMAT_VERSION:
            version.fail(f"found format version {number}, expected at most {FORMAT_VERSION}: upgrade anetools")
    ours = {key: value for key, value in root.value.items() if not key.lower().startswith(_USERS_OWN)}
    return Node(ours).fields(_KEYS, ("tasks",))


def _read(document: Document, arrays: ArrayReader) -> Listing:
    root = Node(document.root)
    fields = _top_level(root)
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
    """The task stream of a generation whose registers are unknown."""
    parts = []
    for task in tasks:
        fields = task.fields(("words", "bytes"), ("words",))
        parts += [word.to_bytes(4, "little") for word in fields["words"].integers(0, 0xFFFFFFFF)]
        parts += [fields["bytes"].hexadecimal()] if "bytes" in fields else []
    return (Patch(0, b"".join(parts)),)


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
