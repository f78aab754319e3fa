"""Two programs or models compared by field."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple, cast

from anetools.base.files.reading import StrPath
from anetools.program.model import CpuSteps, Program
from anetools.runtime.executable import Executable, Segment
from anetools.runtime.storage import executable_of
from anetools.tools.diff.alignment import align
from anetools.tools.diff.difference import KINDS, Difference, Filters, changed
from anetools.tools.diff.program_diff import program_differences

if TYPE_CHECKING:
    from anetools.runtime.model import Model


def diff(
    old: Executable | StrPath, new: Executable | StrPath, *, ignore: Iterable[str] = (), only: Iterable[str] = ()
) -> list[Difference]:
    """All differences of two programs or models, most significant first. Filters are classes, or globs over paths.

    Without filters, two programs of one form have none only if they assemble to the same bytes.
    """
    filters = Filters(ignore, only)
    before, after = executable_of(old, "old", may_be_digest=True), executable_of(new, "new", may_be_digest=True)
    found = [each for pair in function_pairs(before, after) for each in differences(pair, filters)]
    return sorted(filter(filters.keeps, found), key=lambda each: KINDS.index(each.kind))


class Pair(NamedTuple):
    function: str  # empty where neither side has several
    old: Executable | None
    new: Executable | None


def function_pairs(old: Executable, new: Executable) -> list[Pair]:
    """The default functions, which an app gets unless it asks, and then the others by name."""
    if is_digest(old) or is_digest(new):  # which has only a hash of each other function
        return [Pair("", old, new)]
    before, after = dict(old.by_function()), dict(new.by_function())
    (old_name, _), (new_name, _) = next(iter(before.items())), next(iter(after.items()))
    pairs = [Pair(new_name or old_name, before.pop(old_name), after.pop(new_name))]
    return pairs + [Pair(name, before.get(name), after.get(name)) for name in {**before, **after}]


def differences(pair: Pair, filters: Filters) -> list[Difference]:
    """All of them, including those that the filters will leave out."""
    function, old, new = pair
    if old is None or new is None:
        sides = (None if each is None else f"{len(each.tasks)} tasks" for each in (old, new))
        note = "added" if new else "removed"
        return [Difference(f"functions.{function}", "functional", next(sides), next(sides), note, function=function)]
    on_cpu = _cpu_differences(cpu_steps_of(old, is_digest(new)), cpu_steps_of(new, is_digest(old)))
    found = [*_engine_differences(old, new, filters), *on_cpu]
    return sorted((replace(each, function=function) for each in found), key=lambda each: KINDS.index(each.kind))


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
            firsts = before.first_task, after.first_task
            for each in program_differences(before.program, after.program, firsts, filters.drops_functional):
                is_clear = len(pairs) == 1 or each.path.startswith("tasks[")
                yield each if is_clear else replace(each, path=f"{path}.{each.path}")


def cpu_steps_of(executable: Executable, for_digest: bool) -> CpuSteps | None:
    """None for a program, unless it is the digest of a model."""
    if isinstance(executable, Program):
        return executable.cpu_steps
    from anetools.tools.diff.cpu_steps import cpu_steps, function_hashes  # programs alone do not need the compiler

    steps = cpu_steps(model := cast("Model", executable))
    steps.ports.update(function_hashes(model) if for_digest else ())
    return steps


def _cpu_differences(old: CpuSteps | None, new: CpuSteps | None) -> Iterator[Difference]:
    if old is None or new is None:
        if any(side and side.nodes for side in (old, new)):
            counts = (None if side is None else f"{len(side.nodes)} nodes" for side in (old, new))
            note = "not compared: only a model, or a digest made from one by this release, has the nodes on the CPU"
            yield Difference("host", "unknown", next(counts), next(counts), note)
        return
    yield from changed("host.", "functional", old.ports, new.ports)
    before, after = ([node | {"layer": ""} for node in side.nodes] for side in (old, new))
    keys = [
        (lambda i: frozenset(before[i].items()), lambda j: frozenset(after[j].items())),
        (lambda i: before[i].get("op"), lambda j: after[j].get("op")),
    ]
    for i, j in align(range(len(before)), range(len(after)), keys):
        if j is not None:
            path, layer = f"host.nodes[{j}]", new.nodes[j].get("layer", "")
            if i is None:
                yield Difference(path, "functional", None, after[j].get("op"), "added", layer)
            else:
                yield from (replace(x, layer=layer) for x in changed(f"{path}.", "functional", before[i], after[j]))
        elif i is not None:
            layer = old.nodes[i].get("layer", "")
            yield Difference(f"host.nodes[{i}]", "functional", before[i].get("op"), None, "removed", layer)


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
    return notes


def is_digest(subject: Executable) -> bool:
    return isinstance(subject, Program) and bool(subject.digest)
