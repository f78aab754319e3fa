"""Differences between two tasks, each with its class."""

from collections.abc import Iterator

from anetools.formats.yaml.schema.shown_registers import UNKNOWN_BITS, framing_values
from anetools.formats.yaml.spelling import field_text, quote, texts
from anetools.isa.task import Task
from anetools.program.blocks import Entry
from anetools.program.stream_fields import derived_mask
from anetools.specs.fields import BINDING, HEADER, HINT, LINK, UNRULED, Field, Register
from anetools.specs.generations import Generation
from anetools.tools.diff.difference import Difference, changed
from anetools.tools.diff.side import Side

DERIVED = "derived"
_NAMES = ("symbol", "layer", "module")
_FRAMING_LINKS = ("offset", "next_size", "task_size")


def function_differences(old: Side, i: int, new: Side, j: int) -> Iterator[Difference]:
    """By what the tasks do, for when their registers cannot be compared."""
    before, after = old.form(i), new.form(j)
    if before is None or after is None:
        yield Difference(new.path(j), "unknown", old.summary(i), new.summary(j))
    else:
        yield from changed(f"{new.path(j)}.operation.", "functional", before, after)


def register_differences(old: Side, i: int, new: Side, j: int, same_form: bool) -> Iterator[Difference]:
    a, b, path = old.relocatable.entries[i], new.relocatable.entries[j], new.path(j)
    judge, found = _Classifier(old, i, new, j), []
    for register in _candidates(old.chip, a, b):
        before, after = _fields(old.chip, a, register), _fields(new.chip, b, register)
        if before is None or after is None:
            word = hex({**a.task.words, **b.task.words}[register.address])
            was, now = (word, None) if before else (None, word)
            kind = judge.of_register(register)
            found.append(Difference(f"{path}.{register.path}", kind, was, now, "written on one side only"))
        else:
            for each in changed("", "", before, after):
                kind = judge.of_field(register, each.path)
                found.append(Difference(f"{path}.{register.path}.{each.path}", kind, each.old, each.new))
    # Where the result goes is what a reader wants first.
    yield from sorted(found, key=lambda each: not each.path.endswith(("wbase", "dst.base_lo.bar")))
    # The same registers mean something else where the tensors have changed their BARs.
    is_explained = any(each.kind == "functional" for each in found)
    if (found or old.names != new.names) and not is_explained and judge.differ:
        yield from function_differences(old, i, new, j)
    before_framing, after_framing = _framing(a.task, same_form), _framing(b.task, same_form)
    if a.task.offset != b.task.offset and old.program.places[i].offset == new.program.places[j].offset:
        before_framing["offset"] = after_framing["offset"] = None  # one side states what the rule gives the other
    yield from changed(f"{path}.", "metadata", before_framing, after_framing)


def _framing(task: Task, with_names: bool) -> dict[str, object]:
    """Only an .hwx holds names, so they are left out between two forms."""
    values = framing_values(task) | {name: getattr(task, name) for name in ("layer", "module") if getattr(task, name)}
    return {name: text for name, text in texts(values).items() if with_names or name not in _NAMES}


def _candidates(chip: Generation, a: Entry, b: Entry) -> list[Register]:
    """The registers that may differ, the header's first."""
    addresses = {chip.address(path) for path in (*a.references, *b.references)}
    for before, after in ((a.task.words, b.task.words), (a.task.pinned, b.task.pinned), (a.task.bars, b.task.bars)):
        if before != after:
            addresses.update(address for address, _ in before.items() ^ after.items())
    return [chip.register(address) for address in sorted(addresses, key=lambda address: (address < HEADER, address))]


def _fields(chip: Generation, entry: Entry, register: Register) -> dict[str, str] | None:
    """None where the task does not write it."""
    task, address = entry.task, register.address
    if address not in task.words:
        return None
    word = task.words[address]
    off_default = word ^ chip.defaults.get(address, 0)
    stated = task.pinned.get(address, 0) | off_default
    derived = derived_mask(chip, address, entry.coefficients is not None)
    fields = {}
    for name, field in register.fields.items():
        if reference := entry.references.get(f"{register.path}.{name}"):
            fields[name] = quote(str(reference))
        else:
            is_derived = field.mask & derived and not field.mask & stated
            fields[name] = DERIVED if is_derived else field_text(field, field.get(word))
    fields[UNKNOWN_BITS] = hex(word & register.unclaimed)
    return fields | ({"bar": str(task.bars[address])} if address in task.bars else {})


def _selected(side: Side, index: int, register: Register, field: Field | None) -> str:
    """The name of the buffer that a field selects, or without one, the register's relative record."""
    task = side.task(index)
    return side.names[field.get(task.words[register.address]) if field else task.bars.get(register.address, 0)]


class _Classifier:
    """A change is functional when the canonical forms differ and making that one change moves either of them."""

    def __init__(self, old: Side, i: int, new: Side, j: int) -> None:
        self.sides = ((old, i), (new, j))

    @property
    def differ(self) -> bool:
        before, after = (side.form(index) for side, index in self.sides)
        return before != after

    def of_field(self, register: Register, name: str) -> str:
        field: Field | None = register.fields.get(name)
        if name == UNKNOWN_BITS or (field and field.role is UNRULED):
            return "unknown"
        if field and field.role in (HINT, LINK):
            return "functional" if field.role is LINK and name in _FRAMING_LINKS else "hint"
        if field and field.role is not BINDING:
            return "functional" if self._matters(register.address, field.mask) else "hint"
        old_name, new_name = (_selected(side, index, register, field) for side, index in self.sides)
        is_selector = not field or field.width > 1
        if is_selector and old_name == new_name:
            return "binding"
        return "functional" if self._matters(register.address, field.mask if field else 0) else "binding"

    def of_register(self, register: Register) -> str:
        if all(field.role is UNRULED for field in register.fields.values()):
            return "unknown"
        return "functional" if self._matters(register.address, 0xFFFFFFFF) else "hint"

    def _matters(self, address: int, mask: int) -> bool:
        """Whether the other side's bits under the mask alter a task. A mask of 0 stands for the record's BAR."""
        forms = [side.form(index) for side, index in self.sides]
        if forms[0] == forms[1]:
            return forms[0] is None  # of two tasks that are not understood, nothing can be ruled out
        for (side, index), (other, at), form in zip(self.sides, reversed(self.sides), forms, strict=True):
            task, theirs = side.task(index), other.task(at)
            default = 0 if side.chip.traits.writes_every_register else side.chip.defaults.get(address, 0)
            kept_bits = task.words.get(address, default) & ~mask
            word = kept_bits | (theirs.words.get(address, default) & mask)
            bars = dict(task.bars)
            if not mask and address in theirs.bars:
                bars[address] = theirs.bars[address]
            if side.form_of(side.decoded(task._replace(words={**task.words, address: word}, bars=bars))) != form:
                return True
        return False
