"""Two programs or models compared by field."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import TYPE_CHECKING, cast

from anetools.base.files.reading import StrPath
from anetools.program.model import Program
from anetools.runtime.executable import Executable, Segment
from anetools.runtime.storage import executable_of
from anetools.tools.diff.difference import KINDS, Difference, Filters
from anetools.tools.diff.program_diff import program_differences

if TYPE_CHECKING:
    from anetools.runtime.model import Model

_TASK = re.compile(r"tasks\[(\d+)\]")


def diff(
    old: Executable | StrPath, new: Executable | StrPath, *, ignore: Iterable[str] = (), only: Iterable[str] = ()
) -> list[Difference]:
    """Every difference between two programs or models, most telling first. Filters are classes, or globs over paths.

    Without filters, two programs of one form have none only if they assemble to the same bytes.
    """
    filters = Filters(ignore, only)
    before, after = executable_of(old, "old", may_be_digest=True), executable_of(new, "new", may_be_digest=True)
    return [each for each in differences(before, after, filters) if filters.keeps(each)]


def differences(old: Executable, new: Executable, filters: Filters) -> list[Difference]:
    """All of them, including those that the filters will leave out."""
    found = list(_engine_differences(old, new, filters))
    if not isinstance(old, Program) and not isinstance(new, Program):
        from anetools.tools.diff.host_diff import host_differences  # programs alone do not need the compiler

        found += host_differences(cast("Model", old), cast("Model", new))
    return sorted(found, key=lambda each: KINDS.index(each.kind))


def _engine_differences(old: Executable, new: Executable, filters: Filters) -> Iterator[Difference]:
    """The programs pair off in order. Where there are several, what is in no task says whose it is."""
    pairs = list(zip_longest(old.segments, new.segments))
    for number, (before, after) in enumerate(pairs):
        path = f"programs[{number}]"
        if before is None:
            yield Difference(path, "functional", None, _described(after), "added")
        elif after is None:
            yield Difference(path, "functional", _described(before), None, "removed")
        else:
            for each in program_differences(before.program, after.program, filters.drops_functional):
                if task := _TASK.match(each.path):
                    is_removed = task[0] == each.path and each.new is None
                    index = int(task[1]) + (before if is_removed else after).first_task
                    yield replace(each, path=f"tasks[{index}]{each.path[task.end() :]}")
                else:
                    yield replace(each, path=f"{path}.{each.path}") if len(pairs) > 1 else each


def _described(segment: Segment) -> str:
    return f"tasks {segment.first_task} to {segment.first_task + len(segment.program.descriptors) - 1}"


def scope_notes(a: Executable, b: Executable) -> list[str]:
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
    if is_digest(a) or is_digest(b):
        notes.append("arrays are compared by hash")
    models = [each for each in (a, b) if not isinstance(each, Program)]
    if len(models) == 1 and models[0].cpu_layers:
        notes.append("only one side is a model, so its layers on the host are not compared")
    return notes


def is_digest(subject: Executable) -> bool:
    return isinstance(subject, Program) and bool(subject.digest)
