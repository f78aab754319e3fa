"""A task's registers as values: nested as block, register and field, and without what the reader would fill in."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

from anetools.formats.yaml.schema.nodes import Hex, Quoted, Scalar, field_value
from anetools.isa.task import Task
from anetools.program.blocks import Entry
from anetools.program.stream_fields import derived_mask
from anetools.specs import framing
from anetools.specs.fields import HEADER, Register
from anetools.specs.generations import Generation

UNKNOWN_BLOCK, UNKNOWN_BITS = "unknown", "unknown_bits"
ZEROABLE = ("pe", "ne", "kernel_dma_src")  # what compilers clear when it is idle
_ALWAYS_SHOWN = ("in_dim", "out_dim", "in_channels", "out_channels")


def register_values(register: Register, word: int, wanted: int = 0xFFFFFFFF) -> dict[str, Scalar]:
    """The fields that have a bit in `wanted`, and any set bits that no field claims."""
    values = {name: field_value(each, each.get(word)) for name, each in register.fields.items() if each.mask & wanted}
    if word & register.unclaimed or not register.fields:
        values[UNKNOWN_BITS] = Hex(word & register.unclaimed)
    return values


class _Write(NamedTuple):
    """All that decides how a register is shown."""

    address: int
    word: int
    default: int
    pinned: int
    has_coefficients: bool
    bar: int | None


class RegisterLister:
    """Programs repeat their words, so each register's values are made, and given to `render`, only once.

    `everything` adds the fields that are at their defaults.
    """

    def __init__(
        self, chip: Generation, everything: bool = False, render: Callable[[dict[str, Any]], Any] = dict
    ) -> None:
        self.chip, self.everything, self.render = chip, everything, render
        # What every task writes need not appear at its default.
        always_written = (r for r in chip.registers.values() if self._is_always_written(r.address))
        self.omissible = {r.address for r in always_written if not everything and r.name not in _ALWAYS_SHOWN}
        self.rendered: dict[tuple[object, ...], tuple[str, Any]] = {}

    def _is_always_written(self, address: int) -> bool:
        return self.chip.traits.writes_every_register or address >= HEADER

    def values(self, entry: Entry) -> dict[str, Any]:
        """The task's blocks, and `zeroed`."""
        chip, task = self.chip, entry.task
        words, pinned, omissible = task.words, task.pinned, self.omissible
        zeroed = () if self.everything else _zeroed_blocks(chip, task)
        defaults = starting_words(chip, zeroed)
        referring = {chip.address(path): {chip.field(path).name: each} for path, each in entry.references.items()}
        has_own = entry.coefficients is not None
        values: dict[str, Any] = {}
        for block, addresses in by_block(chip, tuple(words)):
            for address in addresses:
                word, default = words[address], defaults.get(address)
                if word == default and address in omissible and address not in pinned and address not in referring:
                    continue
                write = (address, word, default or 0, pinned.get(address, 0), has_own, task.bars.get(address))
                if address in referring:
                    name, shown = self._register(_Write(*write), referring[address])
                elif write in self.rendered:
                    name, shown = self.rendered[write]
                else:
                    name, shown = self.rendered[write] = self._register(_Write(*write), {})
                if shown is not None:
                    values.setdefault(block, {})[name] = shown
        if zeroed:
            values["zeroed"] = list(zeroed)
        return values

    def _register(self, write: _Write, references: Mapping[str, object]) -> tuple[str, Any]:
        """Its name, and its rendered fields or None for a register that need not appear."""
        register = self.chip.register(write.address)
        derived = derived_mask(self.chip, write.address, write.has_coefficients)
        wanted = (write.word ^ write.default) | write.pinned
        if self.everything or register.name in _ALWAYS_SHOWN:
            wanted |= ~derived
        fields: dict[str, object] = {**register_values(register, write.word, wanted), **references}
        if not fields and self._is_always_written(write.address):
            return register.name, None
        if not fields and not derived:  # written with its default, which is not the same as unwritten
            first = next(iter(register.fields.values()))
            fields[first.name] = field_value(first, first.get(write.word))
        if write.bar is not None:
            fields["bar"] = write.bar
        return register.name, self.render(fields)


def framing_values(task: Task) -> dict[str, Any]:
    """How the task is stored, where that differs from the rule."""
    values: dict[str, Any] = {}
    if task.records == framing.SHORT_RECORDS:
        values["records"] = "short"
    elif task.records is not None:
        values["records"] = Quoted(" ".join(f"{record:08x}" for record in task.records))
    if task.overwritten:
        values["overwritten"] = list(map(Hex, task.overwritten))
    if task.offset is not None:
        values["offset"] = Hex(task.offset)
    if task.symbol is not None:
        values["symbol"] = task.symbol
    return values


def _zeroed_blocks(chip: Generation, task: Task) -> tuple[str, ...]:
    if not chip.traits.writes_every_register:
        return ()
    return tuple(name for name, addresses in _zeroable(chip).items() if not any(map(task.words.get, addresses)))


@cache
def _zeroable(chip: Generation) -> dict[str, list[int]]:
    return {name: [register.address for register in chip.blocks[name].registers.values()] for name in ZEROABLE}


@cache
def starting_words(chip: Generation, zeroed: tuple[str, ...]) -> dict[int, int]:
    """What each register holds before any of its fields is stated."""
    return chip.defaults | {address: 0 for name in zeroed for address in _zeroable(chip)[name]}


@lru_cache(maxsize=1024)
def by_block(chip: Generation, addresses: tuple[int, ...]) -> list[tuple[str, list[int]]]:
    """These addresses in the order that they are shown."""
    blocks: dict[str, list[int]] = {name: [] for name in (*chip.blocks, UNKNOWN_BLOCK)}
    for address in sorted(addresses):
        blocks[chip.register(address).block].append(address)
    return [(name, found) for name, found in blocks.items() if found]
