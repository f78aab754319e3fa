"""The first task whose result differs from its partner's, when two programs run on the same inputs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.runtime.executable import Executable
from anetools.runtime.execution import Execution, Position, as_dumped
from anetools.tools.comparison import ArrayComparison, compare
from anetools.tools.diff.alignment import matched_tensors
from anetools.tools.diff.side import Side, task_pairs


class Divergence(NamedTuple):
    task: int  # of the new side
    old_task: int
    layer: str
    summary: str
    result: ArrayComparison  # the new against the old
    unmatched: int  # tasks before it, on either side, that have no partner with a result of their shape


def first_divergence(old: Execution, new: Execution) -> Divergence | None:
    """None where all the tasks that align agree."""
    old_steps, new_steps = old.steps(), new.steps()
    for compared, (i, j) in enumerate(_comparable_pairs(old.source, new.source)):
        before, after = _result_of(i, old_steps), _result_of(j, new_steps)
        if before is None or after is None:
            return None
        if not np.array_equal(before, after, equal_nan=True):
            task, unmatched = new.source.tasks[j], i + j - 2 * compared
            layer = task.layer or old.source.tasks[i].layer
            return Divergence(j, i, layer, task.summary, compare(after, before), unmatched)
    return None


def _result_of(task: int, steps: Iterator[Position]) -> Array | None:
    """Run on up to that task. A low task count stops short of it."""
    return next((as_dumped(each.progress.result) for each in steps if each.task == task), None)


def _comparable_pairs(old: Executable, new: Executable) -> Iterator[tuple[int, int]]:
    """The tasks that correspond and have results of one shape, numbered through."""
    for first, second in zip(old.segments, new.segments, strict=False):
        a, b = first.program, second.program
        old_tensors, new_tensors = matched_tensors(a, b)
        before, after = Side(a, old_tensors), Side(b, new_tensors)
        for i, j in task_pairs(before, after):
            if i is not None and j is not None and _result_shape(before, i) == _result_shape(after, j):
                yield first.first_task + i, second.first_task + j


def _result_shape(side: Side, index: int) -> object:
    return (side.form(index) or {}).get("result.shape")
