"""A program: its tensors, its tasks and its constants. Sizes, links and file offsets are derived when it is written.

The methods import what they need, since those modules import this one.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from anetools.base.errors import AneError
from anetools.base.faults import Fault
from anetools.base.tensors import Bytes, Tensor
from anetools.isa.decode import decode_all
from anetools.isa.operation import Operation
from anetools.isa.task import Task
from anetools.specs.generations import Generation, by_cpusubtype

if TYPE_CHECKING:
    from anetools.program.blocks import Constant, Entry, Parts
    from anetools.program.task_places import Place
    from anetools.program.task_view import TaskView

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
    """An ANE program. Public are `generation`, `form`, `inputs`, `outputs`, `tasks`, `get` and `set`."""

    chip: Generation
    form: str
    tensors: tuple[Tensor, ...]
    descriptors: tuple[Task, ...]
    constants: Mapping[int, Bytes]  # by BAR: __const, and any kernel segments
    scratch: int = 0
    filler: tuple[Patch, ...] = ()  # bytes of the task stream that belong to no task
    container: Container = field(default_factory=Container)
    graph: object | None = None  # what the compiler made it from, which only the compiler reads
    digest: "Parts | None" = None  # in a baseline, which has hashes in place of its constants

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
    def tasks(self) -> tuple["TaskView", ...]:
        """In the order that they run. Each has `index`, `summary`, `layer` and `fields`."""
        from anetools.program.task_view import TaskView

        return tuple(TaskView(self, index) for index in range(len(self.descriptors)))

    def get(self, path: str) -> Any:
        """A field, an array or an element, by a path such as `tasks[0].ne.mac_cfg.op_mode`. A mode is its name."""
        from anetools.program.lookup import value_at

        return value_at(self, path)

    def set(self, edits: Mapping[str, object]) -> "Program":
        """A new program with these values at these paths, applied in order. This one is unchanged."""
        from anetools.program.edits import changes_of, edited

        return edited(self, changes_of(edits))

    @cached_property
    def decoded(self) -> list[Operation | Fault]:
        """Each task's Operation, or why it has none: the one view that every tool reads."""
        return decode_all(self.chip, self.descriptors)

    @cached_property
    def parts(self) -> "Parts":
        """The tasks with their constants as named blocks, cut by what the tasks read."""
        from anetools.program.unlink import unlink

        return self.digest or unlink(self)

    @cached_property
    def places(self) -> list["Place"]:
        """Where each task lies in the task stream."""
        from anetools.program.task_places import place_tasks

        return place_tasks(self.chip, self.descriptors)[0]

    def linked(self, entries: Iterable["Entry"], unused: Iterable["Constant"] = ()) -> "Program":
        """This program with these tasks, and with their constant blocks placed, instead of its own."""
        from anetools.program.blocks import Parts
        from anetools.program.link import linked

        return linked(self, Parts(tuple(entries), tuple(unused)))

    def require_arrays(self) -> None:
        if self.digest:
            raise AneError("found a digest, which has hashes in place of its arrays; only `ane diff` takes one")

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what is cached. A generation is one object for each process, so it goes by its number."""
        state = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "chip"}
        for name in ("constants", "filler", "container"):
            state[name] = _with_own_bytes(state[name])
        return _unpickled, (self.chip.traits.cpusubtype, state)

    def __repr__(self) -> str:
        return f"<Program {self.generation} {self.form}, {len(self.descriptors)} tasks>"


def _unpickled(cpusubtype: int, state: dict[str, Any]) -> Program:
    return Program(by_cpusubtype(cpusubtype), **state)


def _with_own_bytes(value: Any) -> Any:
    """With a copy in place of each view into the file, which cannot be pickled."""
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, dict):
        return {key: _with_own_bytes(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_with_own_bytes, value))
    return value
