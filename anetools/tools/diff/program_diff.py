"""Two programs compared by field: their tasks, their constants, what frames them, and at last their bytes."""

from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from itertools import zip_longest

from anetools import formats as containers
from anetools.base.tensors import tensor_path
from anetools.formats.yaml.schema.coefficients import placement_values
from anetools.formats.yaml.spelling import texts
from anetools.program.blocks import Constant, Entry
from anetools.program.digest import digested
from anetools.program.model import Program
from anetools.tools.diff.alignment import Pair, Tensors, matched_tensors
from anetools.tools.diff.baselines import restored
from anetools.tools.diff.breakage import with_breakage
from anetools.tools.diff.constant_diff import constant_differences
from anetools.tools.diff.container_diff import frame_differences
from anetools.tools.diff.difference import Difference, changed
from anetools.tools.diff.side import Side, task_pairs
from anetools.tools.diff.task_diff import DERIVED, function_differences, register_differences

Firsts = tuple[int, int]  # the index of each side's first task in its model
_KERNEL_FIELDS = "kernel_dma_src."


def program_differences(old: Program, new: Program, firsts: Firsts, always_check: bool) -> list[Difference]:
    """Both are also checked for errors, unless every difference is functional already and `always_check` is off."""
    if old.digest or new.digest:
        found, pairs, old, new = _by_hash(old, new, firsts)
    else:
        found, pairs = _by_field(old, new, firsts)
        if old.form == new.form and not any(map(_changes_the_bytes, found)):
            found = _by_bytes(old, new, found)
    needs_check = any(always_check or each.kind != "functional" for each in found)
    if needs_check and old.chip.described and new.chip.described:
        return with_breakage(found, old, new, pairs, firsts[1])
    return found


def _by_field(old: Program, new: Program, firsts: Firsts) -> tuple[list[Difference], list[Pair]]:
    old_tensors, new_tensors = matched_tensors(old, new)
    before, after = Side(old, old_tensors, firsts[0]), Side(new, new_tensors, firsts[1])
    if old.chip.described == new.chip.described:
        pairs = task_pairs(before, after)
        found = list(_Tasks(before, after).differences(pairs))
    else:
        pairs, found = [], [Difference("tasks", "unknown", old.chip.name, new.chip.name, "not compared")]
    found += frame_differences(old, new, old_tensors, new_tensors)
    if old.form == new.form == "hwx":
        old_names, new_names = _own_names(old, old_tensors), _own_names(new, new_tensors)
        paired = [path for path in old_names if path in new_names and old_names[path] != new_names[path]]
        found += (Difference(f"{path}.name", "metadata", old_names[path], new_names[path]) for path in paired)
    return found, pairs


def _own_names(program: Program, matched: Tensors) -> dict[str, str]:
    """By the paths that both sides share. They differ where one side's tensors were matched without names."""
    return {tensor_path(shared): own.name for shared, own in zip(matched, program.tensors, strict=True)}


def _by_hash(old: Program, new: Program, firsts: Firsts) -> tuple[list[Difference], list[Pair], Program, Program]:
    """Where either is a digest. With the differences come both programs, with bytes for their hashes."""
    a, b = digested(old), digested(new)
    found, pairs = _by_field(a, b, firsts)
    if not found:
        return found, pairs, old, new
    before, after = restored(old, new, b), restored(new, old, a)
    if before.is_exact and after.is_exact:
        # An earlier version may have cut the same bytes into other blocks, so the digest is made afresh.
        a = replace(digested(before.program), container=a.container) if old.digest else a
        b = replace(digested(after.program), container=b.container) if new.digest else b
        found, pairs = _by_field(a, b, firsts)
    return found, pairs, before.program, after.program


def _changes_the_bytes(difference: Difference) -> bool:
    """Whether that is certain without assembling both sides."""
    is_stated_on_both = DERIVED not in (difference.old, difference.new)
    return bool(difference.note) or (difference.kind == "functional" and is_stated_on_both)


def _by_bytes(old: Program, new: Program, found: list[Difference]) -> list[Difference]:
    """A last comparison of the bytes, which drops needless YAML differences and catches what the fields miss."""
    before, after = _hash(old), _hash(new)
    if before == after:
        return []
    return found or [Difference("bytes", "unknown", before, after)]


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

    def differences(self, pairs: list[Pair]) -> Iterator[Difference]:
        old, new = self.old, self.new
        for i, j in pairs:
            if i is not None and j is not None:
                yield from (replace(each, layer=new.layer(j) or old.layer(i)) for each in self._pair(i, j))
            elif j is not None:
                yield Difference(new.path(j), "functional", None, new.summary(j), "added", new.layer(j))
            elif i is not None:
                yield Difference(old.path(i), "functional", old.summary(i), None, "removed", old.layer(i))
        if self.same_chip:
            before, after = self._unused(old), self._unused(new)
            for name in {**before, **after}:
                yield from self._constants(f"constants.{name}", "unknown", before.get(name), after.get(name))

    def _unused(self, side: Side) -> dict[str | None, Constant]:
        """Another form may add or drop the page of zeros that stands for no constants."""
        return {each.name: each for each in side.relocatable.unused if self.same_form or not each.is_zero}

    def _pair(self, i: int, j: int) -> Iterator[Difference]:
        old, new = self.old, self.new
        a, b = old.relocatable.entries[i], new.relocatable.entries[j]
        if self.same_chip:
            yield from register_differences(old, i, new, j, self.same_form)
        else:
            yield from function_differences(old, i, new, j)
        path = f"{new.path(j)}.coefficients"
        if (a.coefficients and _has_raw_coefficients(b)) or (b.coefficients and _has_raw_coefficients(a)):
            yield from constant_differences(path, "functional", old.loaded(i), new.loaded(j))
            a, b = _without_raw_coefficients(a), _without_raw_coefficients(b)
        else:
            yield from self._constants(path, "functional", a.coefficients, b.coefficients)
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


def _has_raw_coefficients(entry: Entry) -> bool:
    """Whether they are held as plain bytes, because no packing of arrays would give those."""
    return not entry.coefficients and any(path.startswith(_KERNEL_FIELDS) for path in entry.references)


def _without_raw_coefficients(entry: Entry) -> Entry:
    others = {path: each for path, each in entry.references.items() if not path.startswith(_KERNEL_FIELDS)}
    return entry._replace(references=others) if _has_raw_coefficients(entry) else entry
