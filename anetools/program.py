"""A program as its free values. Whatever follows from them by rule is derived when bytes are written."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from anetools.specs.generations import Generation

Bytes = bytes | memoryview
FORMS = ("hwx", "ane", "raw")
ELEMENT_SIZES = {"float16": 2, "int8": 1, "uint8": 1}
ROW_ALIGNMENT = 64


def align(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def default_strides(shape: tuple[int, ...], dtype: str, interleave: int = 1) -> tuple[int, ...]:
    """The compiler's byte strides for N, C, H and W: rows are padded to 64 bytes."""
    _, channels, height, width = shape
    element = ELEMENT_SIZES.get(dtype, 1)
    row = align(width * interleave * element, ROW_ALIGNMENT)
    return (-(-channels // interleave) * height * row, height * row, row, element)


class Tensor(NamedTuple):
    """An input or output. Shape and byte strides are in the order N, C, H, W."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...]
    bar: int
    is_output: bool
    interleave: int = 1

    @property
    def size(self) -> int:
        """The bytes of its buffer."""
        return self.shape[0] * self.strides[0]

    @property
    def elements(self) -> int:
        return prod(self.shape)


def in_order(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
    """As a Program holds them: the inputs and then the outputs, each by BAR."""
    return tuple(sorted(tensors, key=lambda tensor: (tensor.is_output, tensor.bar)))


def tensor_path(tensor: Tensor) -> str:
    return f"{'outputs' if tensor.is_output else 'inputs'}.{tensor.name}"


class Task(NamedTuple):
    """The register writes of one task descriptor."""

    words: Mapping[int, int]  # by address, header included; derived fields hold their defaults
    pinned: Mapping[int, int] = {}  # masks of the derived fields that are stated instead
    bars: Mapping[int, int] = {}  # the BAR of each register that a relative record writes
    records: tuple[int, ...] | None = None  # the record words, where they differ from the rule
    overwritten: tuple[int, ...] = ()  # values of repeated writes, where they differ from the last
    offset: int | None = None  # in the task stream, where it differs from the rule
    symbol: str | None = None  # the name of its coefficient symbols; {core} stands for the core's number
    origin: str = ""  # the op that it came from, for messages

    def get(self, generation: Generation, path: str) -> int:
        register, field = generation.fields[path]
        return field.get(self.words.get(register.address, generation.defaults[register.address]))


class Patch(NamedTuple):
    offset: int
    data: Bytes


class ForeignSection(NamedTuple):
    """A section without a known purpose. One that is not in the file has a size in place of data."""

    segment: str
    index_in_segment: int
    name: str
    content: Bytes | int


class ForeignCommand(NamedTuple):
    cmd: int
    data: bytes


class ForeignSymbol(NamedTuple):
    """A symbol that no rule makes. With a section, its value counts from that section's address."""

    position: int
    name: bytes
    type: int
    section: str | int
    desc: int
    value: int


class Container(NamedTuple):
    """What a file holds besides the program, and where it departs from the layout rules."""

    ident: bytes | None = None  # None stands for our own
    procedure: str = "net"
    sections: tuple[ForeignSection, ...] = ()
    commands: tuple[ForeignCommand, ...] = ()
    symbols: tuple[ForeignSymbol, ...] = ()
    relocations: Mapping[str, tuple[tuple[int, int], ...]] = {}  # by section
    order: tuple[str, ...] = ()  # of the load commands
    omitted: tuple[str, ...] = ()  # commands and symbols that the rules would make
    overrides: Mapping[str, Mapping[str, int | bytes]] = {}  # by structure, then field
    patches: tuple[Patch, ...] = ()  # bytes that belong to no structure
    trailer: Bytes = b""

    @property
    def program_overrides(self) -> Mapping[str, int | bytes]:
        return self.overrides.get("program", {})


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """An ANE program. Its public attributes are `generation`, `form`, `inputs` and `outputs`."""

    chip: Generation
    form: str
    tensors: tuple[Tensor, ...]
    tasks: tuple[Task, ...]
    constants: Mapping[int, Bytes]  # by BAR: __const, and any kernel segments
    scratch: int = 0
    filler: tuple[Patch, ...] = ()  # bytes of the task stream that belong to no task
    container: Container = field(default_factory=Container)

    @property
    def generation(self) -> str:
        return self.chip.name

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.tensors if not tensor.is_output)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.tensors if tensor.is_output)

    def __repr__(self) -> str:
        return f"<Program {self.generation} {self.form}, {len(self.tasks)} tasks>"
