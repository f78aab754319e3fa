"""Each task's registers, with what their fields mean."""

import re
from typing import NamedTuple

from anetools.base.errors import Fault
from anetools.formats.yaml.schema.shown_registers import ZEROABLE, by_block
from anetools.formats.yaml.spelling import field_text
from anetools.isa.decode import active_parts
from anetools.program.model import Program
from anetools.program.task_places import linked_words
from anetools.specs import parts
from anetools.specs.fields import HEADER, Register
from anetools.specs.generations import Generation
from anetools.tools.inspector.records import Record, SharedRecords
from anetools.tools.register_lookup import describe

_PER_CORE = re.compile(r"(coeff_\w+)_\d+")


class _Write(NamedTuple):
    """Of one register, or of the same register of several cores."""

    addresses: tuple[int, ...]
    words: tuple[int, ...]
    bar: int | None  # of a relative record
    is_idle: bool  # whether the task leaves that part of the chip unused


class Fields:
    """A task is a list of blocks, a block a list of writes, and a write gives values to the fields of a register."""

    def __init__(self, chip: Generation) -> None:
        self._chip = chip
        self._families = {address: _family(each.path) for address, each in chip.registers.items()}
        self._registers = SharedRecords(self._register)
        self._writes = SharedRecords(self._write)
        self._parts = {address: _part(each) for address, each in chip.registers.items()}
        self._blocks = SharedRecords(self._block)

    def pools(self) -> Record:
        return {"registers": self._registers.items, "writes": self._writes.items, "blocks": self._blocks.items}

    def of_task(self, program: Program, index: int) -> list[int]:
        task = program.descriptors[index]
        words = linked_words(self._chip, task, index, program.places)
        operation = program.decoded[index]
        active = set(self._parts.values()) if isinstance(operation, Fault) else active_parts(operation)
        idle = {address for address, part in self._parts.items() if part not in active}
        return [
            self._blocks.number((name, tuple((at, words[at], task.bars.get(at), at in idle) for at in addresses)))
            for name, addresses in by_block(self._chip, tuple(words))
        ]

    def _block(self, key: tuple[str, tuple[tuple[int, int, int | None, bool], ...]]) -> Record:
        name, written = key
        families: dict[tuple[str | int, int | None, bool], dict[int, int]] = {}
        for address, word, bar, is_idle in written:
            families.setdefault((self._families.get(address, address), bar, is_idle), {})[address] = word
        writes = [_Write(tuple(words), tuple(words.values()), *key[1:]) for key, words in families.items()]
        may_be_cleared = self._chip.traits.writes_every_register and name in ZEROABLE
        return {
            "name": name,
            "zeroed": may_be_cleared and not any(word for _, word, _, _ in written),
            "writes": [self._writes.number(write) for write in writes],
        }

    def _write(self, write: _Write) -> Record:
        register = self._chip.register(write.addresses[0])
        return {
            "register": self._registers.number(write.addresses),
            "word": _one_or_all([f"{word:#010x}" for word in write.words]),
            "values": [
                _one_or_all([field_text(field, field.get(word)) for word in write.words])
                for field in register.fields.values()
            ],
            "unknown": _one_or_all([hex(word & register.unclaimed) for word in write.words]),
            "bar": write.bar,
            "idle": write.is_idle,
        }

    def _register(self, addresses: tuple[int, ...]) -> Record:
        first, last = (self._chip.register(address) for address in (addresses[0], addresses[-1]))
        described = describe(self._chip, first)
        cores = "" if len(addresses) == 1 else f"…{last.name.rpartition('_')[2]}"
        at = [address % HEADER for address in addresses]
        return described | {"name": first.name + cores, "family": _family(first.path), "addresses": at}


def _part(register: Register) -> str:
    """What must be in use for the register to count. L2 also stages the operands that lie in DRAM."""
    if register.block == "l2":
        return parts.SECOND_SOURCE if register.name.startswith("src2") else parts.ALWAYS
    part = parts.part_of(register)
    return parts.NE if part == parts.STREAMS else part


def _family(path: str) -> str:
    """A register's path without the number of a core."""
    return _PER_CORE.sub(r"\1", path)


def _one_or_all(texts: list[str]) -> str:
    return texts[0] if len(set(texts)) == 1 else " ".join(texts)
