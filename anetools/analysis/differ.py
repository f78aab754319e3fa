"""Two programs compared by field."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from hashlib import sha256

from anetools import binary
from anetools.analysis.alignment import align
from anetools.analysis.constant_diff import constant_differences
from anetools.analysis.difference import KINDS, Difference, changed, filtered
from anetools.analysis.task_diff import Side, function_differences, register_differences
from anetools.listing.digest import digested
from anetools.listing.model import Constant, Listing
from anetools.listing.unlink import unlink
from anetools.operation.buffers import Names
from anetools.operation.inference import with_inferred_tensors
from anetools.program import Program, Tensor
from anetools.program import align as round_up
from anetools.specs.hwx import PAGE
from anetools.text.coefficients import placement_fields
from anetools.text.container import container_fields
from anetools.text.tensors import tensor_fields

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
    found = [*_Tasks(a, b).differences(), *_frames(a.listing.frame, b.listing.frame, *tensors)]
    is_certain = any(
        each.note or (each.kind == "functional" and "derived" not in (each.old, each.new)) for each in found
    )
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


def _frames(old: Program, new: Program, before: tuple[Tensor, ...], after: tuple[Tensor, ...]) -> Iterator[Difference]:
    is_alike = old.form == new.form and old.chip is new.chip
    if "raw" not in (old.form, new.form):
        yield from _tensors(before, after)
        a, b = (hex(each.scratch if old.form == new.form else round_up(each.scratch, PAGE)) for each in (old, new))
        yield from changed("", "binding", {"scratch": a}, {"scratch": b})
    yield from changed("", "metadata", {"generation": old.generation}, {"generation": new.generation})
    if not (old.chip.described and new.chip.described):
        yield from _words(old, new)
    if is_alike or not old.chip.described:
        for each in changed("container.", "unknown", _container(old), _container(new)):
            yield from _container_difference(each)
    elif old.chip is new.chip:
        counts = ({"task_count": each.container.overrides.get("program", {}).get("task_count")} for each in (old, new))
        yield from changed("container.overrides.program.", "functional", *counts)


def _tensors(old: tuple[Tensor, ...], new: tuple[Tensor, ...]) -> Iterator[Difference]:
    before, after = ({f"{'outputs' if t.is_output else 'inputs'}.{t.name}": t for t in side} for side in (old, new))
    for path in sorted({**before, **after}, key=lambda path: not path.startswith("outputs")):
        if path not in before or path not in after:
            a, b = (str(list(side[path].shape)) if path in side else None for side in (before, after))
            yield Difference(path, "functional", a, b, "removed" if a else "added")
            continue
        fields = ({"dtype": "float16", **tensor_fields(side[path])} for side in (before, after))
        for each in changed(f"{path}.", "functional", *fields):
            yield replace(each, kind="binding") if each.path.endswith(".bar") else each


def _words(old: Program, new: Program) -> Iterator[Difference]:
    a, b = (b"".join(patch.data for patch in each.filler) for each in (old, new))
    for at in range(0, max(len(a), len(b)), 4) if a != b else ():
        if a[at : at + 4] != b[at : at + 4]:
            before, after = (f"0x{data[at : at + 4][::-1].hex()}" if at < len(data) else None for data in (a, b))
            yield Difference(f"tasks[0].words[{at // 4}]", "unknown", before, after)


def _container(program: Program) -> dict[str, object]:
    """By path, with a hash for any long run of bytes."""
    flat: dict[str, object] = {"procedure": program.container.procedure}
    for name, value in container_fields(
        program, lambda _, array: f"sha256 {sha256(array.tobytes()).hexdigest()}"
    ).items():
        if name == "overrides":
            stated = program.container.overrides.items()
            flat |= {
                f"{name}.{key}.{field}": hex(v) if isinstance(v, int) else v
                for key, fields in stated
                for field, v in fields.items()
            }
        elif isinstance(value, str):
            flat[name] = value
        else:
            flat |= (
                {f"{name}.{k}": v for k, v in value.items()}
                if isinstance(value, dict)
                else {f"{name}[{at}]": v for at, v in enumerate(value)}
            )
    return flat


def _container_difference(difference: Difference) -> Iterator[Difference]:
    path = difference.path.removeprefix("container.")
    if path == "ident":  # dozens of lines, of which the second names the compiler
        a, b = ((text or '"\\nanetools"').strip('"').split("\\n") for text in (difference.old, difference.new))
        at = next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
        before, after = (lines[at] if at < len(lines) else None for lines in (a, b))
        yield Difference(
            difference.path, "metadata", before, after, f"the first line that differs, of {len(a)} and {len(b)}"
        )
    elif path.startswith("overrides.program.") and path.endswith(
        ("task_count", "entry", "first_task_size", "text_words")
    ):
        yield replace(difference, kind="functional")
    elif path.startswith("overrides.program.bars_"):
        yield replace(difference, kind="binding")
    elif (
        path.startswith(("procedure", "symbols", "relocations", "order", "omitted", "commands", "overrides"))
        and "unknown" not in path
    ):
        is_foreign = path.startswith("commands") and "cmd: 0x31" not in (
            difference.old or difference.new or ""
        )  # a note
        yield replace(difference, kind="unknown" if is_foreign else "metadata")
    else:
        yield difference
