"""A task's registers in YAML: nested as block, register and field."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache

from anetools.containers.records import written
from anetools.isa.task import Task
from anetools.program.blocks import Constant, Entry, Reference
from anetools.program.stream_fields import derivable, derived_mask
from anetools.specs import framing
from anetools.specs.fields import HEADER, SINGLE, UNRULED, Field, Register
from anetools.specs.generations import Generation
from anetools.specs.kinds import MASK
from anetools.text.nodes import Node, to_integer
from anetools.text.scalars import field_text, field_value, flow, quote

UNKNOWN_BLOCK, UNKNOWN_BITS = "unknown", "unknown_bits"
FRAMING_KEYS = ("zeroed", "records", "overwritten", "offset", "symbol")
_WHOLE_WORD = Field(UNKNOWN_BITS, 0, 32, MASK, SINGLE, UNRULED)
_ZEROABLE = ("pe", "ne", "kernel_dma_src")  # what compilers clear when it is idle
_ALWAYS_SHOWN = ("in_dim", "out_dim", "in_channels", "out_channels")
_REFERENCE = re.compile(r"\s*([A-Za-z_][\w.]*)\s*(?:([-+])\s*(\S+))?\s*")
_DEPENDENCY = "header.dependency.dtid"


def reference_text(reference: Reference) -> str:
    name, delta = reference.constant.name or "", reference.delta
    return quote(f"{name} {'-' if delta < 0 else '+'} {abs(delta):#x}" if delta else name)


def shown_fields(
    register: Register, word: int, default: int, pinned: int, derived: int, everything: bool
) -> dict[str, str]:
    """A register's fields as text. `derived` masks those that the assembler fills in unless they are pinned."""
    wanted = (word ^ default) | pinned | (~derived if everything or register.name in _ALWAYS_SHOWN else 0)
    fields = {f.name: field_text(f, f.get(word)) for f in register.fields.values() if f.mask & wanted}
    if word & register.unclaimed or not register.fields:
        fields[UNKNOWN_BITS] = hex(word & register.unclaimed)
    return fields


class RegisterWriter:
    """Programs repeat their words, so each line is made once."""

    def __init__(self, chip: Generation, everything: bool) -> None:
        self.chip, self.everything = chip, everything
        # What every task writes need not appear at its default.
        always_written = (r for r in chip.registers.values() if chip.traits.linked or r.address >= HEADER)
        self.omissible = {r.address for r in always_written if not everything and r.name not in _ALWAYS_SHOWN}
        self.lines: dict[tuple[int, int, int, int, bool, int | None], str] = {}

    def task_lines(self, entry: Entry) -> Iterator[str]:
        """Without indentation."""
        chip, task = self.chip, entry.task
        words, pinned, omissible = task.words, task.pinned, self.omissible
        zeroed = [] if self.everything else zeroed_blocks(chip, task)
        defaults = _defaults(chip, tuple(zeroed))
        referring = {chip.address(path): (chip.field(path), each) for path, each in entry.references.items()}
        has_own = entry.coefficients is not None
        for block, addresses in _by_block(chip, tuple(words)):
            lines = []
            for address in addresses:
                word, default = words[address], defaults.get(address)
                if word == default and address in omissible and address not in pinned and address not in referring:
                    continue
                key = (address, word, default or 0, pinned.get(address, 0), has_own, task.bars.get(address))
                if address in referring:
                    lines.append(self._line(*key, referring[address]))
                elif line := self.lines.get(key) or self.lines.setdefault(key, self._line(*key)):
                    lines.append(line)
            if lines:
                yield f"{block}:"
                yield from lines
        if zeroed:
            yield f"zeroed: [{', '.join(zeroed)}]"
        yield from (f"{name}: {text}" for name, text in framing_fields(task).items())

    def _line(
        self,
        address: int,
        word: int,
        default: int,
        pinned: int,
        has_own: bool,
        bar: int | None,
        reference: tuple[Field, Reference] | None = None,
    ) -> str:
        register = self.chip.register(address)
        derived = derived_mask(self.chip, address, has_own)
        fields = shown_fields(register, word, default, pinned, derived, self.everything)
        if reference:
            fields[reference[0].name] = reference_text(reference[1])
        if not fields and (self.chip.traits.linked or address >= HEADER):
            return ""
        if not fields and not derived:  # written with its default, which is not the same as unwritten
            first = next(iter(register.fields.values()))
            fields[first.name] = field_text(first, first.get(word))
        if bar is not None:
            fields["bar"] = str(bar)
        return f"  {register.name}: {flow(fields)}"


def zeroed_blocks(chip: Generation, task: Task) -> list[str]:
    if not chip.traits.linked:
        return []
    return [name for name, addresses in _zeroable(chip).items() if not any(map(task.words.get, addresses))]


def framing_fields(task: Task) -> dict[str, str]:
    """How the task is stored, where that differs from the rule."""
    fields = {}
    if task.records is not None:
        listed = f'"{" ".join(f"{record:08x}" for record in task.records)}"'
        fields["records"] = "short" if task.records == framing.SHORT_RECORDS else listed
    if task.overwritten:
        fields["overwritten"] = f"[{', '.join(map(hex, task.overwritten))}]"
    if task.offset is not None:
        fields["offset"] = hex(task.offset)
    if task.symbol is not None:
        fields["symbol"] = quote(task.symbol)
    return fields


@cache
def _zeroable(chip: Generation) -> dict[str, list[int]]:
    return {name: [register.address for register in chip.blocks[name].registers.values()] for name in _ZEROABLE}


@cache
def _defaults(chip: Generation, zeroed: tuple[str, ...]) -> dict[int, int]:
    return chip.defaults | {address: 0 for name in zeroed for address in _zeroable(chip)[name]}


@lru_cache(maxsize=1024)
def _by_block(chip: Generation, addresses: tuple[int, ...]) -> list[tuple[str, list[int]]]:
    blocks: dict[str, list[int]] = {name: [] for name in (*chip.blocks, UNKNOWN_BLOCK)}
    for address in sorted(addresses):
        blocks[chip.register(address).block].append(address)
    return [(name, found) for name, found in blocks.items() if found]


@lru_cache(maxsize=256)
def _unstated_words(chip: Generation, records: tuple[int, ...] | None, zeroed: tuple[str, ...]) -> dict[int, int]:
    """What a task writes before any field is stated: on H13 every register of its records, later just the header."""
    addresses = written(framing.FULL_RECORDS if records is None else records, True) if chip.traits.linked else ()
    defaults = _defaults(chip, zeroed)
    return {address: defaults.get(address, 0) for address in (*framing.header_addresses(chip, False), *addresses)}


_Stated = tuple[int, int, int, int | None, Mapping[str, Node]]
"""A register's address, the mask and bits of its stated fields, its BAR, and the fields that name a block."""


class RegisterReader:
    def __init__(self, chip: Generation, constant_named: Callable[[Node, str], Constant] | None = None) -> None:
        self.chip, self.constant_named = chip, constant_named
        self.blocks = (*chip.blocks, UNKNOWN_BLOCK)
        self.seen: dict[tuple[object, ...], _Stated] = {}

    def read(self, fields: Mapping[str, Node]) -> Entry:
        """A task from its mapping's blocks and FRAMING_KEYS."""
        chip = self.chip
        zeroed = tuple(each.choice(_ZEROABLE) for each in fields["zeroed"].items()) if "zeroed" in fields else ()
        records = _records(chip, fields["records"]) if "records" in fields else None
        if records == framing.SHORT_RECORDS and "coefficients" in fields:  # which need what it leaves out
            records = None
        task = Task(
            _unstated_words(chip, records, zeroed),
            records=records,
            overwritten=fields["overwritten"].integers(0, 0xFFFFFFFF) if "overwritten" in fields else (),
            offset=fields["offset"].integer(0, 0xFFFFFFFF) if "offset" in fields else None,
            symbol=fields["symbol"].text() if "symbol" in fields else None,
        )
        return self.stated(Entry(task), fields, _defaults(chip, zeroed))

    def stated(self, entry: Entry, fields: Mapping[str, Node], defaults: Mapping[int, int] | None = None) -> Entry:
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
        for address in [
            a for a in bars if chip.register(a).name.endswith("_lo") and a + 4 not in words and task.records is None
        ]:
            words[address + 4], bars[address + 4] = 0, bars[address]
        task = task._replace(words=words, pinned=pinned, bars=bars)
        dependency = chip.address(_DEPENDENCY)
        if task.get(chip, "header.flags.tde"):
            words.setdefault(dependency, 0)
        elif words.pop(dependency, 0):
            fields["header"].fail(f"found a dependency, expected {chip.path('header.flags.tde')} to announce it")
        return entry._replace(task=task, references=references)

    def _block(self, block: str, node: Node) -> list[_Stated]:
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
            is_plain = isinstance(each.value, dict) and all(type(value) is str for value in each.value.values())
            key = (block, name, *each.value.items()) if is_plain else None
            result.append(self.seen.get(key or ()) or self._register(register, each))
            if key and not result[-1][-1]:
                self.seen[key] = result[-1]
        return result

    def _unknown(self, name: str, node: Node) -> Register:
        address = re.fullmatch(r"reg_([0-9a-f]{1,7})", name.lower())
        field = framing.LINKED_ADDRESS if self.chip.traits.linked else framing.ADDRESS
        if not address or int(address[1], 16) not in range(0, field.values.stop + 0x100, field.values.step):
            node.fail(f"found {name!r}, expected reg_ and a register's hexadecimal address")
        return self.chip.register(int(address[1], 16))

    def _register(self, register: Register, node: Node) -> _Stated:
        takes_bar = not self.chip.traits.linked and register.address < HEADER
        if isinstance(node.value, str) and node.value.strip()[:1].isdigit() and len(register.fields) != 1:
            return register.address, 0xFFFFFFFF, node.integer(0, 0xFFFFFFFF), None, {}
        if isinstance(node.value, str) and node.value and len(register.fields) == 1:
            given = dict.fromkeys(register.fields, node)
        else:
            given = node.fields([*register.fields, UNKNOWN_BITS, *["bar"] * takes_bar])
        bar = given.pop("bar").integer(0, framing.BAR.values[-1]) if "bar" in given else None
        mask = bits = 0
        symbolic = {}
        for name, each in given.items():
            field = register.fields.get(name, _WHOLE_WORD)
            if field.kind.name == "address" and register.address < HEADER and _REFERENCE.fullmatch(each.text()):
                symbolic[f"{register.path}.{name}"] = each
                mask |= field.mask
                continue
            with each.blamed():
                value = field.put(0, field_value(field, each.text()))
            if field is _WHOLE_WORD and value & ~register.unclaimed:
                each.fail(f"found {value:#x}, expected only the bits that no field claims, {register.unclaimed:#x}")
            mask, bits = mask | (register.unclaimed if field is _WHOLE_WORD else field.mask), bits | value
        return register.address, mask, bits, bar, symbolic

    def _reference(self, node: Node) -> Reference:
        match = _REFERENCE.fullmatch(node.text())
        if not match or not self.constant_named:
            node.fail(f"found {node.text()[:40]!r}, expected a number")
        with node.blamed():
            return Reference(self.constant_named(node, match[1]), to_integer(match[2] + match[3]) if match[2] else 0)


def _records(chip: Generation, node: Node) -> tuple[int, ...]:
    text = node.text().strip().lower()
    if chip.traits.linked and text in ("short", "full"):
        return framing.SHORT_RECORDS if text == "short" else framing.FULL_RECORDS
    words = text.split()
    if len(words) > 2048 or not all(re.fullmatch(r"[0-9a-f]{8}", word) for word in words):
        node.fail(
            f"found {text[:40]!r}, expected {'short, or ' * chip.traits.linked}record words of 8 hexadecimal digits"
        )
    return tuple(int(word, 16) for word in words)
