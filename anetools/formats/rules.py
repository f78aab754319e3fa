"""Where a container departs from the layout rules.

Writing and reading share one layout pass. It offers each derived value to `Rules`, which applies the
program's departures. While a file is read, `Learner` takes its place and notes what the file holds
instead. Later values build on the settled ones, so one oddity is one departure, not a cascade.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from construct import ConstructError, Struct

from anetools.base.errors import AneError, one_of
from anetools.program.container import Container, ForeignSymbol

Fields = dict[str, Any]
Relocations = tuple[tuple[int, int], ...]


class Symbol(NamedTuple):
    name: bytes
    type: int
    section: int
    desc: int
    value: int

    @property
    def key(self) -> str:
        return f"symbol {decode(self.name)}"


def decode(name: bytes) -> str:
    """A name as text. Bytes that are not UTF-8 survive as an override."""
    return name.decode(errors="replace")


def build(schema: Struct, key: str, fields: Mapping[str, Any]) -> bytes:
    """Byte strings are padded to their width."""
    values = dict(fields)
    for member in schema.subcons:
        if isinstance(values[name := str(member.name)], bytes):
            values[name] = values[name].ljust(member.sizeof(), b"\0")
    try:
        return schema.build(values)
    except ConstructError as error:
        raise AneError(f"{key}: a value does not fit: {' '.join(str(error).split())}") from None


def zero_fields(schema: Struct) -> Fields:
    """The rule for every field that is named as unknown. One wider than any number is bytes."""
    unexplained = (m for m in schema.subcons if str(m.name).startswith("unknown"))
    return {str(m.name): b"" if m.sizeof() > 8 else 0 for m in unexplained}


class Rules:
    def __init__(self, container: Container) -> None:
        self.container = container
        self._offered: dict[str, list[str]] = {}

    def settle(self, key: str, /, **rule: Any) -> Fields:
        """A structure's fields: the rule's values, or the stated ones. A list's items go by `name_index`."""
        self._offered.setdefault(key, []).extend(rule)
        for name, value in self.container.overrides.get(key, {}).items():
            field, _, index = name.rpartition("_")
            if name in rule and not isinstance(rule[name], list):
                if isinstance(value, bytes) != isinstance(rule[name], bytes):
                    expected = "{text: ...} or {hex: ...}" if isinstance(rule[name], bytes) else "a number"
                    raise AneError(f"container.overrides.{key}.{name}: expected {expected}")
                rule[name] = value
            elif isinstance(rule.get(field), list) and index in map(str, range(len(rule[field]))):
                rule[field][int(index)] = value
                self._offered[key].append(name)
        return rule

    def table(self, key: str) -> Fields:
        """A structure whose field names are free, and that is empty by rule."""
        return self.settle(key, **dict.fromkeys(self.container.overrides.get(key, ()), 0))

    def arrange(self, keys: Sequence[str]) -> list[str]:
        """The load commands in order. One that the stated order lacks follows its predecessor by rule."""
        keys = [key for key in keys if key not in self.container.omitted]
        known = set(keys)
        order = list(dict.fromkeys(key for key in self.container.order if key in known))
        if not order:
            return keys
        for at in sorted(map(keys.index, known.difference(order))):
            order.insert(order.index(keys[at - 1]) + 1 if at else 0, keys[at])
        return order

    def symbols(self, rule: list[Symbol], sections: Mapping[str, tuple[int, int]]) -> list[Symbol]:
        """`sections` gives each section's number and address."""
        omitted = set(self.container.omitted)
        by_rule = iter([symbol for symbol in rule if symbol.key not in omitted] if omitted else rule)
        symbols: list[Symbol] = []
        for each in sorted(self.container.symbols, key=lambda each: each.position):
            symbols += (symbol for _, symbol in zip(range(each.position - len(symbols)), by_rule, strict=False))
            if isinstance(each.section, str) and each.section not in sections:
                raise AneError(f"container.symbols: section: {one_of(each.section, sections)}")
            number, address = sections[each.section] if isinstance(each.section, str) else (each.section, 0)
            symbols.append(Symbol(each.name, each.type, number, each.desc, address + each.value))
        return [*symbols, *by_rule]

    def relocations(self, section: str, rule: Relocations) -> Relocations:
        return self.container.relocations.get(section, rule)

    def finish(self) -> None:
        """Refuse a stated field that no structure has, since it would be lost without a word."""
        for key, fields in self.container.overrides.items():
            if key not in self._offered:
                raise AneError(f"container.overrides: {one_of(key, self._offered)}")
            for name in fields:
                if name not in self._offered[key]:
                    raise AneError(f"container.overrides.{key}: {one_of(name, self._offered[key])}")


class Observed(NamedTuple):
    """What a file holds, under the keys of the layout pass."""

    fields: dict[str, Fields]
    order: Sequence[str] = ()
    symbols: Sequence[Symbol] = ()
    relocations: Mapping[str, Relocations] = {}


class Learner(Rules):
    def __init__(self, container: Container, observed: Observed) -> None:
        self._overrides: dict[str, dict[str, int | bytes]] = {}
        self._relocations: dict[str, Relocations] = {}
        super().__init__(container._replace(overrides=self._overrides, relocations=self._relocations))
        self.observed = observed

    def settle(self, key: str, /, **rule: Any) -> Fields:
        found = self.observed.fields.get(key, {})
        for name, value in rule.items():
            actual = found.get(name, value)
            if isinstance(value, list):
                pairs = enumerate(zip(value, actual, strict=True))
                changed = {f"{name}_{at}": new for at, (old, new) in pairs if old != new}
            elif isinstance(value, bytes) and name != "arguments":
                changed = {name: actual.rstrip(b"\0")} if actual.rstrip(b"\0") != value else {}
            else:
                changed = {name: actual} if actual != value else {}
            if changed:
                self._overrides.setdefault(key, {}).update(changed)
        return super().settle(key, **rule)

    def table(self, key: str) -> Fields:
        if found := self.observed.fields.get(key):
            self._overrides[key] = found
        return super().table(key)

    def arrange(self, keys: Sequence[str]) -> list[str]:
        order = tuple(self.observed.order)
        present = set(order)
        by_rule = order == tuple(key for key in keys if key in present)
        omitted = tuple(key for key in keys if key not in present)
        self.container = self.container._replace(order=() if by_rule else order, omitted=omitted)
        return super().arrange(keys)

    def symbols(self, rule: list[Symbol], sections: Mapping[str, tuple[int, int]]) -> list[Symbol]:
        found = self.observed.symbols
        if found == rule:
            return rule
        matched = set(_subsequence(rule, found))
        omitted = dict.fromkeys(symbol.key for at, symbol in enumerate(rule) if at not in matched)
        expected = iter([symbol for symbol in rule if symbol.key not in omitted])
        by_number = {number: (key, address) for key, (number, address) in sections.items()}
        foreign, wanted = [], next(expected, None)
        for at, symbol in enumerate(found):
            if symbol == wanted:
                wanted = next(expected, None)
                continue
            section, address = by_number.get(symbol.section, (symbol.section, 0))
            foreign.append(ForeignSymbol(at, symbol.name, symbol.type, section, symbol.desc, symbol.value - address))
        self.container = self.container._replace(symbols=tuple(foreign), omitted=(*self.container.omitted, *omitted))
        return super().symbols(rule, sections)

    def relocations(self, section: str, rule: Relocations) -> Relocations:
        found = self.observed.relocations.get(section, ())
        if found != rule:
            self._relocations[section] = found
        return found


def _subsequence(rule: Sequence[Symbol], found: Sequence[Symbol]) -> list[int]:
    """The positions of the rule's symbols that the file holds in the same order."""
    positions: dict[Symbol, list[int]] = {}
    for at in reversed(range(len(rule))):
        positions.setdefault(rule[at], []).append(at)
    matched = [-1]
    for symbol in found:
        candidates = positions.get(symbol, [])
        while candidates and candidates[-1] <= matched[-1]:
            candidates.pop()
        if candidates:
            matched.append(candidates.pop())
    return matched[1:]
