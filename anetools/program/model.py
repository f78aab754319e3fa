"""A program as its free values. Whatever follows from them by rule is derived when bytes are written."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from anetools.faults import Fault
from anetools.isa.decode import decode_all
from anetools.isa.operation import Operation
from anetools.isa.task import Task
from anetools.specs.generations import Generation
from anetools.tensors import Bytes, Tensor

if TYPE_CHECKING:
    from anetools.program.blocks import Constant, Entry

FORMS = ("hwx", "ane", "raw")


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
    descriptors: tuple[Task, ...]
    constants: Mapping[int, Bytes]  # by BAR: __const, and any kernel segments
    scratch: int = 0
    filler: tuple[Patch, ...] = ()  # bytes of the task stream that belong to no task
    container: Container = field(default_factory=Container)
    graph: object | None = None  # what the compiler made it from, which only the compiler reads

    @property
    def generation(self) -> str:
        return self.chip.name

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.tensors if not tensor.is_output)

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.tensors if tensor.is_output)

    @cached_property
    def decoded(self) -> list[Operation | Fault]:
        """Each task's Operation, or why it has none: the one view that every tool reads."""
        return decode_all(self.chip, self.descriptors)

    def linked(self, entries: Iterable["Entry"], unused: Iterable["Constant"] = ()) -> "Program":
        """This program with these tasks, and with their constant blocks placed, instead of its own."""
        from anetools.program.blocks import Listing
        from anetools.program.link import link

        return link(Listing(self, tuple(entries), tuple(unused)))

    def __repr__(self) -> str:
        return f"<Program {self.generation} {self.form}, {len(self.descriptors)} tasks>"
