"""An op's `set:`, given to the tasks that the op became."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

from anetools.base.errors import AneError
from anetools.compiler.selection.schedule import Draft
from anetools.formats.yaml.edits import with_fields
from anetools.graph.node import NodeError, Origin, Setting
from anetools.program.blocks import Entry
from anetools.specs.generations import Generation

_TASK = re.compile(r"(?:tasks)?[.\[]?(-?[0-9]{1,9})\]?\.", re.ASCII)


def apply_settings(chip: Generation, source: Origin, drafts: Sequence[Draft]) -> None:
    """`drafts` are the op's own tasks, which a path's `tasks[k]` counts."""
    jobs: list[list[Draft]] = []  # a task that had to be cut into pieces counts once
    for draft in drafts:
        if not draft.continues:
            jobs.append([])
        jobs[-1].append(draft)
    by_task: dict[int, dict[str, Setting]] = {}
    for setting in source.settings:
        index, field = _task_of(source, setting.path, len(jobs))
        by_task.setdefault(index, {})[field] = setting
    for index, settings in by_task.items():
        for draft in jobs[index]:
            draft.edits += (partial(_edited, chip, source, settings),)


def _task_of(source: Origin, path: str, count: int) -> tuple[int, str]:
    """Which of an op's tasks a path means, and the rest of it. The index may be left off for the only one."""
    named = _TASK.match(path)
    if named and -count <= int(named[1]) < count:
        return int(named[1]) % count, path[named.end() :]
    if not named and count == 1:
        return 0, path
    problem = f"this op is {count} tasks: expected a path that starts with tasks[0] to tasks[{count - 1}]"
    raise NodeError(
        source, problem if count else "found a value that no task makes, expected the result of an op", path
    )


def _edited(chip: Generation, source: Origin, settings: Mapping[str, Setting], entry: Entry) -> Entry:
    try:
        return with_fields(chip, entry, {field: setting.value for field, setting in settings.items()})
    except AneError as error:
        place, _, problem = str(error).partition(": ")
        if place in settings:
            raise NodeError(source, problem, settings[place].path) from None
        raise NodeError(source, str(error)) from None
