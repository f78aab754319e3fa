"""Two programs compared by field."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from hashlib import sha256

from anetools import binary
from anetools.analysis.alignment import align
from anetools.analysis.constant_diff import constant_differences
from anetools.analysis.difference import KINDS, Difference, changed, filtered
from anetools.analysis.frame_diff import frame_differences
from anetools.analysis.task_diff import DERIVED, Side, function_differences, register_differences
from anetools.listing.digest import digested
from anetools.listing.model import Constant, Listing
from anetools.listing.unlink import unlink
from anetools.operation.buffers import Names
from anetools.operation.inference import with_inferred_tensors
from anetools.program import Program, Tensor
from anetools.text.coefficients import placement_fields

Compared = Program | Listing
"""A listing stands for a digest, which cannot become a Program."""


def diff(old: Program, new: Program, *, ignore: Iterable[str] = (), only: Iterable[str] = ()) -> list[Difference]:
    """Every difference, most telling first. Filters are classes, or globs over paths.

    Without filters, two programs of one form have none only if they assemble to the same bytes.
    """
    return filtered(differences(old, new), ignore, only)


def frame_of(compared: Compared) -> Program:
    return compared if isinstance(compared, Program) else compared.frame


def scope_notes(old: Compared, new: Compared) -> list[str]:
    """What a comparison of these two leaves out."""
    a, b = frame_of(old), frame_of(new)
    notes = {
        f"the forms differ ({a.form} and {b.form}), so only what both can hold is compared": a.form != b.form,
        f"the generations differ ({a.generation} and {b.generation}), so tasks are compared by what they do": a.chip
        is not b.chip,
        "arrays are compared by hash": isinstance(old, Listing) or isinstance(new, Listing),
    }
    return [note for note, applies in notes.items() if applies]


def matched_tensors(old: Compared, new: Compared) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """Both sides' tensors, under the same names where they correspond. A form without names goes by BAR order."""
    a, b = (
        with_inferred_tensors(each).tensors if isinstance(each, Program) else each.frame.tensors for each in (old, new)
    )
    forms = frame_of(old).form, frame_of(new).form
    if forms == ("hwx", "hwx"):
        return a, b
    if "raw" in forms and (isinstance(old, Listing) or isinstance(new, Listing)):  # a digest has no views to go by
        named = a if forms[1] == "raw" else b
        return (named, named) if forms != ("raw", "raw") else ((), ())
    named, nameless = (b, a) if forms[1] == "hwx" else (a, b)
    by_bar = {(each.bar, each.is_output): each.name for each in named}
    if not all((each.bar, each.is_output) in by_bar for each in nameless):
        by_bar = {}
        for is_output in (False, True):
            sides = ([each for each in side if each.is_output == is_output] for side in (nameless, named))
            by_bar |= {(each.bar, is_output): partner.name for each, partner in zip(*sides, strict=False)}
    renamed = tuple(each._replace(name=by_bar.get((each.bar, each.is_output), f"bar{each.bar} ")) for each in nameless)
    return (renamed, b) if forms[1] == "hwx" else (a, renamed)


def differences(old: Compared, new: Compared) -> list[Difference]:
    listings = [unlink(each) if isinstance(each, Program) else each for each in (old, new)]
    if any(listing.is_digest for listing in listings):
        listings = list(map(digested, listings))
    tensors = matched_tensors(old, new)
    a, b = (
        Side(listing, Names(named, tuple({constant.bar for constant in listing.constants()})))
        for listing, named in zip(listings, tensors, strict=True)
    )
    found = [*_Tasks(a, b).differences(), *frame_differences(a.listing.frame, b.listing.frame, *tensors)]
    is_certain = any(each.note or (each.kind == "functional" and DERIVED not in (each.old, each.new)) for each in found)
    if isinstance(old, Program) and isinstance(new, Program) and old.form == new.form and not is_certain:
        # The bytes have the last word: on what YAML states needlessly, and on anything missed above.
        before, after = _hash(old), _hash(new)
        found = [] if before == after else found or [Difference("bytes", "unknown", before, after)]
    return sorted(found, key=lambda each: KINDS.index(each.kind))


def _hash(program: Program) -> str:
    state = sha256()
    for chunk in binary.write(program).chunks():
        state.update(chunk)
    return f"sha256 {state.hexdigest()}"


class _Tasks:
    def __init__(self, old: Side, new: Side) -> None:
        self.old, self.new = old, new
        self.same_chip, self.same_form = old.chip is new.chip, old.listing.frame.form == new.listing.frame.form
        self.compared: set[tuple[Constant | None, Constant | None]] = set()

    def differences(self) -> Iterator[Difference]:
        old, new = self.old, self.new
        keys = [(old.content, new.content)] * self.same_chip
        keys += [(old.work, new.work), (old.function, new.function), (old.action, new.action)]
        for i, j in align(range(len(old.listing.entries)), range(len(new.listing.entries)), keys):
            if i is not None and j is not None:
                yield from self._pair(i, j)
            elif j is not None:
                yield Difference(f"tasks[{j}]", "functional", None, new.summary(j), "added")
            elif i is not None:
                yield Difference(f"tasks[{i}]", "functional", old.summary(i), None, "removed")
        if self.same_chip:
            # Another form may add or drop the page of zeros that stands for no constants.
            before, after = (
                {c.name: c for c in side.listing.unused if self.same_form or not c.is_zero} for side in (old, new)
            )
            for name in {**before, **after}:
                yield from self._constants(f"constants.{name}", "unknown", before.get(name), after.get(name))

    def _pair(self, i: int, j: int) -> Iterator[Difference]:
        old, new = self.old, self.new
        a, b = old.listing.entries[i], new.listing.entries[j]
        yield from (
            register_differences(old, i, new, j, self.same_form)
            if self.same_chip
            else function_differences(old, i, new, j)
        )
        yield from self._constants(f"tasks[{j}].coefficients", "functional", a.coefficients, b.coefficients)
        blocks = [[entry.references[path].constant for path in sorted(entry.references)] for entry in (a, b)]
        for at in range(max(map(len, blocks))):
            before, after = (side[at] if at < len(side) else None for side in blocks)
            yield from self._constants(
                f"constants.{(blocks[1] if after else blocks[0])[at].name}", "functional", before, after
            )

    def _constants(self, path: str, kind: str, old: Constant | None, new: Constant | None) -> Iterator[Difference]:
        """A block that several tasks share is reported once."""
        if (old, new) in self.compared or not (old or new):
            return
        self.compared.add((old, new))
        yield from constant_differences(path, kind, old, new)
        if old and new and self.same_chip:
            before, after = (placement_fields(each, -1) | {"name": each.name} for each in (old, new))
            for each in changed(f"{path}.", "metadata", before, after):
                yield replace(each, kind="binding") if each.path.endswith(".bar") else each
