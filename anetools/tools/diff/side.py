"""One program of the two that are compared, and which of their tasks correspond."""

from collections.abc import Hashable
from functools import cache

from anetools.base.errors import Fault, Refused
from anetools.base.tensors import Tensor
from anetools.isa.canonical import Canonical, canonical
from anetools.isa.decode import decode
from anetools.isa.operation import Operation
from anetools.isa.summary import Names, action, summarise
from anetools.isa.task import Task
from anetools.numerics.lut import Lut, parse_table
from anetools.program.blocks import Constant
from anetools.program.container import Patch
from anetools.program.link import task_at_origin
from anetools.program.model import Program
from anetools.specs.coefficients import TABLE_SIZE
from anetools.tools.diff.alignment import Pair, align
from anetools.tools.diff.constant_diff import fingerprint

_PLACE_KEYS = (".space", ".base", ".strides", ".blocks")


class Side:
    """Tasks are decoded only where they differ."""

    def __init__(self, program: Program, tensors: tuple[Tensor, ...], first_task: int = 0) -> None:
        self.first_task = first_task
        self.program, self.relocatable, self.chip = program, program.relocatable, program.chip
        self.names = Names(tensors, tuple({constant.bar for constant in self.relocatable.blocks()}))
        self.operation, self.form = cache(self._operation), cache(self._form)

    def path(self, index: int) -> str:
        """Task indices are global across a model's programs."""
        return f"tasks[{self.first_task + index}]"

    def task(self, index: int) -> Task:
        return task_at_origin(self.chip, self.relocatable.entries[index])

    def layer(self, index: int) -> str:
        return self.relocatable.entries[index].task.layer

    def decoded(self, task: Task) -> Operation | Fault:
        try:
            return decode(self.chip, task)
        except Refused as refusal:
            return refusal.fault

    def form_of(self, operation: Operation | Fault) -> Canonical | None:
        return canonical(operation, self.names) if isinstance(operation, Operation) else None

    def _operation(self, index: int) -> Operation | Fault:
        return self.decoded(self.task(index))

    def _form(self, index: int) -> Canonical | None:
        return self.form_of(self.operation(index))

    def summary(self, index: int) -> str:
        return summarise(self.operation(index), self.names, self._table(index))

    def _table(self, index: int) -> Lut | None:
        """It leads each stream, so no weights are unpacked for it."""
        block = self.relocatable.entries[index].coefficients
        if not (block and block.layout and block.layout.table):
            return None
        table = block.digested["table"] if block.digested else parse_table(bytes(block.pieces[0].data[:TABLE_SIZE]))
        return table if isinstance(table, Lut) else None

    def loaded(self, index: int) -> Constant:
        """What a task with coefficients loads, even if they are held as plain bytes. It may not unpack."""
        entry, operation = self.relocatable.entries[index], self.program.decoded[index]
        if entry.coefficients:
            return entry.coefficients
        kernel = operation.kernel if isinstance(operation, Operation) else None
        if kernel and not kernel.layout.aligned and len(kernel.streams) == len(kernel.layout.blocks):
            section = memoryview(self.program.constants.get(kernel.space, b""))
            if all(offset + size <= len(section) for _, offset, size in kernel.streams):
                pieces = tuple(Patch(offset, section[offset : offset + size]) for _, offset, size in kernel.streams)
                return Constant(kernel.space, pieces, len(section), kernel.layout)
        return entry.referenced[0]

    # Keys for alignment, from the strictest.

    def content(self, index: int) -> Hashable:
        """The order of the writes is left out, since YAML and a binary give them in different ones."""
        entry = self.relocatable.entries[index]
        words, bars = frozenset(entry.task.words.items()), frozenset(entry.task.bars.items())
        return hash((words, bars, fingerprint(entry.coefficients)))

    def work(self, index: int) -> Hashable:
        """What it computes, wherever its operands lie."""
        form = self.form(index) or {}
        unplaced = tuple((key, value) for key, value in form.items() if not key.endswith(_PLACE_KEYS))
        return unplaced, fingerprint(self.relocatable.entries[index].coefficients)

    def function(self, index: int) -> Hashable:
        return tuple((self.form(index) or {}).items())

    def action(self, index: int) -> Hashable:
        operation = self.operation(index)
        return action(operation, self.names) if isinstance(operation, Operation) else None


def task_pairs(old: Side, new: Side) -> list[Pair]:
    keys = [(old.content, new.content)] if old.chip is new.chip else []
    keys += [(old.work, new.work), (old.function, new.function), (old.action, new.action)]
    return list(align(range(len(old.relocatable.entries)), range(len(new.relocatable.entries)), keys))
