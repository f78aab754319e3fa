"""A program: its tensors, its tasks and its constants. Sizes, links and file offsets are derived when it is written."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from anetools.base.errors import AneError, Fault
from anetools.base.tensors import Bytes, Tensor
from anetools.isa.decode import decode_all
from anetools.isa.operation import Operation
from anetools.isa.task import Task
from anetools.program.blocks import Constant, Entry, Relocatable
from anetools.program.container import Container, Patch
from anetools.program.link import link
from anetools.program.task_places import Place, place_tasks
from anetools.program.unlink import Linked, unlink
from anetools.specs.generations import Generation, by_cpusubtype

FORMS = ("hwx", "ane", "raw")


class CpuSteps(NamedTuple):
    """What a model does around its programs, as text."""

    ports: dict[str, str]  # its inputs and outputs, and what feeds each program
    nodes: list[dict[str, str]]


@dataclass(frozen=True, eq=False, repr=False)
class Program:
    """Only what cannot be recomputed. `runtime.executable` gives it its public face."""

    chip: Generation
    form: str
    tensors: tuple[Tensor, ...]
    descriptors: tuple[Task, ...]
    constants: Mapping[int, Bytes]  # by BAR: __const, and any kernel segments
    scratch: int = 0
    filler: tuple[Patch, ...] = ()  # bytes of the task stream that belong to no task
    container: Container = field(default_factory=Container)
    graph: object | None = None  # what the compiler made it from, which only the compiler reads
    is_edited: bool = False  # by `set`, so that the graph no longer says what its tasks compute
    digest: Relocatable | None = None  # in a baseline, which has hashes in place of its constants
    cpu_steps: CpuSteps | None = None  # in the baseline of a model
    port_table: bytes | None = None  # that lay beside an H14 .ane file; empty if it was read without one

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

    @cached_property
    def relocatable(self) -> Relocatable:
        """The tasks with their constants as named blocks, cut by what the tasks read."""
        return self.digest or self.unlinked()

    def unlinked(self, chosen: Collection[int] | None = None) -> Relocatable:
        """With `chosen`, only those tasks' coefficients are read, and the others' are taken to be well formed."""
        return unlink(Linked(self.chip, self.form, self.descriptors, self.decoded, self.constants), chosen)

    @cached_property
    def places(self) -> list[Place]:
        """Where each task lies in the task stream."""
        return place_tasks(self.chip, self.descriptors)[0]

    def linked(self, entries: Iterable[Entry], unused: Iterable[Constant] = ()) -> Self:
        """This program with these tasks, and with their constant blocks placed, instead of its own."""
        descriptors, constants = link(self.chip, self.form, self.tensors, Relocatable(tuple(entries), tuple(unused)))
        return replace(self, descriptors=descriptors, constants=constants)

    def require_arrays(self) -> None:
        if self.digest:
            raise AneError("found a digest, which has hashes in place of its arrays; only `ane diff` takes one")

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what is cached. A generation is one object for each process, so it goes by its number."""
        state = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "chip"}
        for name in ("constants", "filler", "container"):
            state[name] = _with_own_bytes(state[name])
        return _unpickled, (type(self), self.chip.traits.cpusubtype, state)

    def __repr__(self) -> str:
        return f"<Program {self.generation} {self.form}, {len(self.descriptors)} tasks>"


def _unpickled(kind: type[Program], cpusubtype: int, state: dict[str, Any]) -> Program:
    return kind(by_cpusubtype(cpusubtype), **state)


def _with_own_bytes(value: Any) -> Any:
    """With a copy in place of each view into the file, which cannot be pickled."""
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, dict):
        return {key: _with_own_bytes(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_with_own_bytes, value))
    return value
