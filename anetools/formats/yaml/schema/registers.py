"""Values to a task's registers."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from anetools.formats.yaml.migrations import former_register
from anetools.formats.yaml.schema.nodes import SourceError, ValueNode, field_number, to_integer
from anetools.formats.yaml.schema.second_source import implied_fields
from anetools.formats.yaml.schema.shown_registers import UNKNOWN_BITS, UNKNOWN_BLOCK, ZEROABLE, starting_words
from anetools.isa.task import Task
from anetools.program.blocks import Constant, Entry, Reference
from anetools.program.records import lost_bar, written
from anetools.program.stream_fields import derivable, with_values
from anetools.specs import framing
from anetools.specs.fields import HEADER, Field, Register
from anetools.specs.generations import Generation

FRAMING_KEYS = ("zeroed", "records", "overwritten", "offset", "symbol")
_REFERENCE = re.compile(r"\s*([A-Za-z_][\w.]*)\s*(?:([-+])\s*(\S+))?\s*")
_DEPENDENCY = "header.dependency.dtid"
_WORD = 0xFFFFFFFF


def may_refer(register: Register, field: Field) -> bool:
    """Whether a field may name a constant block in place of a number."""
    return field.kind.name == "address" and register.address < HEADER


@lru_cache(maxsize=256)
def _unstated_words(chip: Generation, records: tuple[int, ...] | None, zeroed: tuple[str, ...]) -> dict[int, int]:
    """What a task writes before any field is stated: on H13 every register of its records, later just the header."""
    addresses = list(framing.header_addresses(chip, False))
    if chip.traits.writes_every_register:
        addresses += written(framing.FULL_RECORDS if records is None else records, chip.traits.dense_records)
    defaults = starting_words(chip, zeroed)
    return {address: defaults.get(address, 0) for address in addresses}


class _Stated(NamedTuple):
    """The fields that the text states for one register."""

    address: int
    mask: int
    bits: int
    bar: int | None = None
    symbolic: Mapping[str, ValueNode] = {}  # the fields that name a block, by path


class RegisterReader:
    def __init__(self, chip: Generation, constant_named: Callable[[ValueNode, str], Constant] | None = None) -> None:
        self.chip, self.constant_named = chip, constant_named
        self.blocks = (*chip.blocks, UNKNOWN_BLOCK)
        self.seen: dict[tuple[object, ...], _Stated] = {}

    def read(self, fields: Mapping[str, ValueNode]) -> Entry:
        """A task from its mapping's blocks and FRAMING_KEYS."""
        chip = self.chip
        zeroed = tuple(each.choice(ZEROABLE) for each in fields["zeroed"].items()) if "zeroed" in fields else ()
        records = _records(chip, fields["records"]) if "records" in fields else None
        if records == framing.SHORT_RECORDS and "coefficients" in fields:  # which need what it leaves out
            records = None
        task = Task(
            _unstated_words(chip, records, zeroed),
            records=records,
            overwritten=fields["overwritten"].integers(0, _WORD) if "overwritten" in fields else (),
            offset=fields["offset"].integer(0, _WORD) if "offset" in fields else None,
            symbol=fields["symbol"].text() if "symbol" in fields else None,
        )
        return self.stated(Entry(task), fields, starting_words(chip, zeroed))

    def with_second_format(self, entry: Entry, fields: Mapping[str, ValueNode]) -> Entry:
        """Of a task with two sources, which `read` made of these fields."""
        chip, blocks = self.chip, (self._block(block, fields[block]) for block in self.blocks if block in fields)
        masks = {each.address: each.mask for stated in blocks for each in stated}

        def is_stated(path: str) -> bool:
            return bool(masks.get(chip.address(path), 0) & chip.field(path).mask)

        return entry._replace(task=with_values(chip, entry.task, implied_fields(chip, entry.task, is_stated)))

    def stated(self, entry: Entry, fields: Mapping[str, ValueNode], defaults: Mapping[int, int] | None = None) -> Entry:
        """The entry with these blocks' fields set."""
        chip, task, can_derive = self.chip, entry.task, derivable(self.chip)
        words, pinned, bars, references = dict(task.words), dict(task.pinned), dict(task.bars), dict(entry.references)
        defaults = chip.defaults if defaults is None else defaults
        for block in self.blocks:
            for address, mask, bits, bar, symbolic in self._block(block, fields[block]) if block in fields else ():
                words[address] = (words[address] if address in words else defaults.get(address, 0)) & ~mask | bits
                if mask & can_derive.get(address, 0):
                    pinned[address] = pinned.get(address, 0) | mask & can_derive[address]
                if bar is not None:
                    bars[address] = bar
                for path in [path for path in references if chip.address(path) == address and mask]:
                    del references[path]
                for path, node in symbolic.items():
                    references[path] = self._reference(node)
        for address in list(bars) if task.records is None else ():
            if chip.register(address).name.endswith("_lo") and address + 4 not in words:
                words[address + 4], bars[address + 4] = 0, bars[address]
        task = task._replace(words=words, pinned=pinned, bars=bars)
        dependency = chip.address(_DEPENDENCY)
        if task.get(chip, "header.flags.tde"):
            words.setdefault(dependency, 0)
        elif words.pop(dependency, 0):
            fields["header"].fail(f"found a dependency, expected {chip.path('header.flags.tde')} to announce it")
        self._refuse_lost_bar(task, fields)
        return entry._replace(task=task, references=references)

    def _refuse_lost_bar(self, task: Task, fields: Mapping[str, ValueNode]) -> None:
        if task.bars and (lost := lost_bar(self.chip, task)):
            address, stored = lost
            register, task_path = self.chip.register(address), next(iter(fields.values())).path[:-1]
            problem = f"found {task.bars[address]}, expected {stored}: one record writes both halves of a base"
            raise SourceError((*task_path, register.block, register.name, "bar"), problem)

    def _block(self, block: str, node: ValueNode) -> list[_Stated]:
        try:
            return [self.seen[block, name, *fields.items()] for name, fields in node.value.items()]
        except (KeyError, TypeError, AttributeError):  # new, or not plain text
            pass
        if block == UNKNOWN_BLOCK:
            registers = {name: (self._unknown(name, each), each) for name, each in node.entries().items()}
        else:
            known = self.chip.blocks[block].registers
            registers = {name: (known[name], each) for name, each in node.fields(known).items()}
        result = []
        for name, (register, each) in registers.items():
            # Only text makes a key: 0, -0.0 and False are equal, and yet mean different things.
            is_text = isinstance(each.value, dict) and all(isinstance(value, str) for value in each.value.values())
            key = (block, name, *each.value.items()) if is_text else None
            result.append(self.seen.get(key or ()) or self._register(register, each))
            if key and not result[-1].symbolic:
                self.seen[key] = result[-1]
        return result

    def _unknown(self, name: str, node: ValueNode) -> Register:
        address = re.fullmatch(r"reg_([0-9a-f]{1,7})", name.lower())
        field = framing.LINKED_ADDRESS if self.chip.traits.dense_records else framing.ADDRESS
        if not address or int(address[1], 16) not in range(0, field.values.stop + 0x100, field.values.step):
            node.fail(f"found {name!r}, expected reg_ and a register's hexadecimal address")
        return self.chip.register(int(address[1], 16))

    def _register(self, register: Register, node: ValueNode) -> _Stated:
        former = former_register(self.chip, register)
        known = register.fields | former.fields  # the names of every format version
        keys = [*known, UNKNOWN_BITS]
        if not self.chip.traits.bars_in_header and register.address < HEADER:
            keys.append("bar")
        if node.is_scalar and node.text() and len(register.fields) == 1:
            given = dict.fromkeys(register.fields, node)
        elif node.is_scalar and node.text().strip()[:1].isdigit():
            return _Stated(register.address, _WORD, node.integer(0, _WORD))
        else:
            given = node.fields(keys)
        bar = given.pop("bar").integer(0, framing.BAR.values[-1]) if "bar" in given else None
        mask = bits = 0
        symbolic = {}
        for name, each in given.items():
            if name == UNKNOWN_BITS:
                mask, bits = mask | register.unclaimed, bits | _unknown_bits(register, former, each)
                continue
            field = known[name]
            mask |= field.mask
            if may_refer(register, field) and (isinstance(each.value, Reference) or _REFERENCE.fullmatch(each.text())):
                symbolic[f"{register.path}.{name}"] = each
            else:
                with each.blamed():
                    bits = field.put(bits, field_number(field, each.text()))
        return _Stated(register.address, mask, bits, bar, symbolic)

    def _reference(self, node: ValueNode) -> Reference:
        if isinstance(node.value, Reference):
            if not self.constant_named or not node.value.constant.name:
                return node.value
            return node.value._replace(constant=self.constant_named(node, node.value.constant.name))
        match = _REFERENCE.fullmatch(node.text())
        if not match or not self.constant_named:
            node.fail(f"found {node.text()[:40]!r}, expected a number")
        with node.blamed():
            return Reference(self.constant_named(node, match[1]), to_integer(match[2] + match[3]) if match[2] else 0)


def _unknown_bits(register: Register, former: Register, node: ValueNode) -> int:
    """They may include bits that had no name in an older format."""
    bits = node.integer(0, _WORD)
    if bits & ~(register.unclaimed | former.unclaimed):
        node.fail(f"found {bits:#x}, expected only the bits that no field claims, {register.unclaimed:#x}")
    return bits


def _records(chip: Generation, node: ValueNode) -> tuple[int, ...]:
    text = node.text().strip().lower()
    named = {"short": framing.SHORT_RECORDS, "full": framing.FULL_RECORDS} if chip.traits.dense_records else {}
    if text in named:
        return named[text]
    words = text.split()
    if len(words) > 2048 or not all(re.fullmatch(r"[0-9a-f]{8}", word) for word in words):
        node.fail(f"found {text[:40]!r}, expected {'short, or ' if named else ''}record words of 8 hexadecimal digits")
    return tuple(int(word, 16) for word in words)
