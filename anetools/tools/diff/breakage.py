"""Differences that break a program, or mend it. A field that decides no value can still decide whether it runs."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from anetools.base.errors import AneError
from anetools.program.model import Program
from anetools.tools.diff.alignment import Pair
from anetools.tools.diff.difference import Difference
from anetools.verify.checker import Finding, findings_of
from anetools.verify.rules import DRIVER_FILES, Severity

_KEPT_KINDS = ("functional", "unknown")


def with_breakage(
    found: list[Difference], old: Program, new: Program, pairs: Sequence[Pair], first_task: int
) -> list[Difference]:
    """Each error that only one side has goes to the difference that causes it, or else is a difference of its own."""
    if new.digest:
        return found
    same_form = old.form == new.form
    partners = {first_task + i: first_task + j for i, j in pairs if i is not None and j is not None}
    before = [] if old.digest else list(_renumbered(_errors(old, same_form, first_task), partners))
    after = _errors(new, same_form, first_task)

    result = list(found)
    places = {each.path: at for at, each in enumerate(found)}
    noted: set[int] = set()
    for errors, breaks in ((_beyond(after, before), True), (_beyond(before, after), False)):
        for error in errors:
            at = 0 if len(found) == 1 else _place_of(error.path, places)
            if at is None:
                at = places[error.path] = len(result)
                result.append(_own_difference(error, breaks))
            if at not in noted:
                noted.add(at)
                result[at] = _blamed(result[at], error, breaks)
    return result


def _errors(program: Program, same_form: bool, first_task: int) -> list[Finding]:
    """Between two forms, without those that only one form can have."""
    try:
        errors = [each for each in findings_of(program, first_task) if each.severity == Severity.ERROR]
    except AneError as refusal:  # such as a limit, which refuses a run too
        return [Finding("refused", Severity.ERROR, None, "file", f"a refusal ({refusal})", "none")]
    if same_form:
        return errors
    return [each for each in errors if each.rule not in DRIVER_FILES and not _is_of_inferred_tensor(each, program)]


def _is_of_inferred_tensor(error: Finding, program: Program) -> bool:
    return program.form == "raw" and error.path.startswith(("inputs", "outputs"))


def _renumbered(errors: list[Finding], partners: Mapping[int, int]) -> Iterator[Finding]:
    """The old side's errors under the new side's numbers. Those of a removed task go with it."""
    for error in errors:
        if error.task is None:
            yield error
        elif error.task in partners:
            task = partners[error.task]
            yield replace(error, task=task, path=f"tasks[{task}]" + error.path.removeprefix(f"tasks[{error.task}]"))


def _beyond(errors: list[Finding], others: list[Finding]) -> Iterator[Finding]:
    """Those without a partner among the others."""
    spare = Counter(map(_key, others))
    for error in errors:
        spare[_key(error)] -= 1
        if spare[_key(error)] < 0:
            yield error


def _key(error: Finding) -> Hashable:
    """Outside a task the path is left out, since it holds a tensor's name."""
    return error.rule if error.task is None else (error.rule, error.path)


def _place_of(path: str, places: Mapping[str, int]) -> int | None:
    """The difference of this field, or of the register or the task that holds it."""
    while path and path not in places:
        path = path.rpartition(".")[0]
    return places.get(path)


def _own_difference(error: Finding, breaks: bool) -> Difference:
    old, new = ("no error", "an error") if breaks else ("an error", "no error")
    return Difference(error.path, "functional", old, new, layer=error.layer)


def _blamed(difference: Difference, error: Finding, breaks: bool) -> Difference:
    place = "" if error.path == difference.path else f" at {error.path}"
    verb = "adds" if breaks else "mends"
    cause = f"{verb} the error {error.rule}{place}: found {error.found}, expected {error.expected}"
    kind = difference.kind if difference.kind in _KEPT_KINDS else "functional"
    note = f"{difference.note}; {cause}" if difference.note else cause
    return replace(difference, kind=kind, note=note, _breaks=breaks)
