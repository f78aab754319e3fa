"""Two programs compared by field."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from hashlib import sha256
from itertools import zip_longest

from anetools import containers
from anetools.program.blocks import Constant
from anetools.program.digest import digested
from anetools.program.model import Program
from anetools.program.values.coefficients import placement_values
from anetools.text.flow import texts
from anetools.tools.diff.alignment import align, matched_tensors
from anetools.tools.diff.constant_diff import constant_differences
from anetools.tools.diff.container_diff import frame_differences
from anetools.tools.diff.difference import KINDS, Difference, changed, filtered
from anetools.tools.diff.task_diff import DERIVED, Side, function_differences, register_differences


def diff(old: Program, new: Program, *, ignore: Iterable[str] = (), only: Iterable[str] = ()) -> list[Difference]:
    """Every difference, most telling first. Filters are classes, or globs over paths.

    Without filters, two programs of one form have none only if they assemble to the same bytes.
    """
    return filtered(differences(old, new), ignore, only)


def scope_notes(a: Program, b: Program) -> list[str]:
    """What a comparison of these two leaves out."""
    notes = []
    if a.form != b.form:
        notes.append(f"the forms differ ({a.form} and {b.form}), so only what both can hold is compared")
    if a.chip.described != b.chip.described:
        unknown = b if a.chip.described else a
        notes.append(f"the registers of {unknown.generation} are unknown, so the tasks are not compared")
    elif a.generation != b.generation:
        how = "by what they do" if a.chip.described else "as words"
        notes.append(f"the generations differ ({a.generation} and {b.generation}), so tasks are compared {how}")
    if a.digest or b.digest:
        notes.append("arrays are compared by hash")
    return notes


def differences(old: Program, new: Program) -> list[Difference]:
    old_tensors, new_tensors = matched_tensors(old, new)
    by_hash = bool(old.digest or new.digest)
    a, b = (digested(old), digested(new)) if by_hash else (old, new)
    found = list(_Tasks(Side(a, old_tensors), Side(b, new_tensors)).differences())
    found += frame_differences(a, b, old_tensors, new_tensors)
    is_certain = any(map(_changes_the_bytes, found))
    if not by_hash and old.form == new.form and not is_certain:
        # The bytes have the last word: on what YAML states needlessly, and on anything missed above.
        before, after = _hash(old), _hash(new)
        if before == after:
            return []
        found = found or [Difference("bytes", "unknown", before, after)]
    return sorted(found, key=lambda each: KINDS.index(each.kind))


def _changes_the_bytes(difference: Difference) -> bool:
    """Whether that is certain without assembling both sides."""
    is_stated_on_both = DERIVED not in (difference.old, difference.new)
    return bool(difference.note) or (difference.kind == "functional" and is_stated_on_both)


def _hash(program: Program) -> str:
    state = sha256()
    for chunk in containers.write(program).chunks():
        state.update(chunk)
    return f"sha256 {state.hexdigest()}"


class _Tasks:
    def __init__(self, old: Side, new: Side) -> None:
        self.old, self.new = old, new
        self.same_chip, self.same_form = old.chip is new.chip, old.program.form == new.program.form
        self.compared: set[tuple[Constant | None, Constant | None]] = set()

    def differences(self) -> Iterator[Difference]:
        old, new = self.old, self.new
        if old.chip.described != new.chip.described:
            yield Difference("tasks", "unknown", old.chip.name, new.chip.name, "not compared")
            return
        keys = [(old.content, new.content)] if self.same_chip else []
        keys += [(old.work, new.work), (old.function, new.function), (old.action, new.action)]
        for i, j in align(range(len(old.parts.entries)), range(len(new.parts.entries)), keys):
            if i is not None and j is not None:
                yield from self._pair(i, j)
            elif j is not None:
                yield Difference(f"tasks[{j}]", "functional", None, new.summary(j), "added")
            elif i is not None:
                yield Difference(f"tasks[{i}]", "functional", old.summary(i), None, "removed")
        if self.same_chip:
            before, after = self._unused(old), self._unused(new)
            for name in {**before, **after}:
                yield from self._constants(f"constants.{name}", "unknown", before.get(name), after.get(name))

    def _unused(self, side: Side) -> dict[str | None, Constant]:
        """Another form may add or drop the page of zeros that stands for no constants."""
        return {each.name: each for each in side.parts.unused if self.same_form or not each.is_zero}

    def _pair(self, i: int, j: int) -> Iterator[Difference]:
        old, new = self.old, self.new
        a, b = old.parts.entries[i], new.parts.entries[j]
        if self.same_chip:
            yield from register_differences(old, i, new, j, self.same_form)
        else:
            yield from function_differences(old, i, new, j)
        yield from self._constants(f"tasks[{j}].coefficients", "functional", a.coefficients, b.coefficients)
        for before, after in zip_longest(a.referenced, b.referenced):
            yield from self._constants(f"constants.{(after or before).name}", "functional", before, after)

    def _constants(self, path: str, kind: str, old: Constant | None, new: Constant | None) -> Iterator[Difference]:
        """A block that several tasks share is reported once."""
        if (old, new) in self.compared or not (old or new):
            return
        self.compared.add((old, new))
        yield from constant_differences(path, kind, old, new)
        if old and new and self.same_chip:
            before, after = (texts(placement_values(each, -1)) | {"name": each.name} for each in (old, new))
            for each in changed(f"{path}.", "metadata", before, after):
                yield replace(each, kind="binding") if each.path.endswith(".bar") else each
