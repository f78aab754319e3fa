"""An op's `set:`, given to the tasks that the op became."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from math import prod

from anetools.base.errors import AneError
from anetools.compiler.selection.axes import spare_axis
from anetools.compiler.selection.convolution import MAX_BATCH
from anetools.compiler.selection.norms import sums_in_neural_engine
from anetools.compiler.selection.reduction import plane_axes
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft
from anetools.compiler.selection.windowed import MAX_WINDOW
from anetools.formats.yaml.edits import with_fields
from anetools.graph.node import Node, NodeError, Origin, Setting
from anetools.graph.ops.arithmetic import Additive, Mul
from anetools.graph.ops.convolution import Conv, ConvTranspose
from anetools.graph.ops.movement import Reshape, Reverse, Transpose
from anetools.graph.ops.pooling import Pool
from anetools.graph.ops.products import Linear, MatMul
from anetools.graph.ops.reductions import LayerNorm, Reduce, Softmax
from anetools.program.blocks import Entry
from anetools.program.declared import four_axes
from anetools.specs.compiler import MAX_EXTENT, MAX_KERNEL_WIDTH, MAX_POOL, MAX_UNSTRIDED_WIDTH
from anetools.specs.generations import CORES, Generation

_TASK = re.compile(r"(op_tasks|tasks)?[.\[]?(-?[0-9]{1,9})\]?\.", re.ASCII)


def apply_settings(chip: Generation, source: Origin, drafts: Mapping[Node, Sequence[Draft]]) -> None:
    """`drafts` are those of each of the op's nodes."""
    jobs: list[list[Draft]] = []  # a task that had to be cut into pieces counts once
    renumbered_from = 0 if any(_is_new(node, drafts) for node in drafts) else None
    for node, own in drafts.items():
        first = len(jobs)
        for draft in own:
            if not draft.continues:
                jobs.append([])
            jobs[-1].append(draft)
        if renumbered_from is None and (at := _first_renumbered(node, len(jobs) - first)) is not None:
            renumbered_from = first + at
    by_task: dict[int, dict[str, Setting]] = {}
    for setting in source.settings:
        index, field = _task_of(source, setting.path, len(jobs), renumbered_from)
        by_task.setdefault(index, {})[field] = setting
    for index, settings in by_task.items():
        for draft in jobs[index]:
            draft.edits += (partial(_edited, chip, source, settings),)


def _task_of(source: Origin, path: str, count: int, renumbered_from: int | None) -> tuple[int, str]:
    """Which of an op's tasks a path means, and the rest of it. The index may be left off for the only one."""
    named = _TASK.match(path)
    index, field = (int(named[2]), path[named.end() :]) if named else (0, path)
    word = "tasks" if renumbered_from is None else "op_tasks"
    expected = f"a path that starts with {word}[0]" + f" to {word}[{count - 1}]" * (count > 1)
    if not count:
        problem = "found a value that no task makes, expected the result of an op"
    elif renumbered_from is not None and not 0 <= index < renumbered_from and not (named and named[1] == "op_tasks"):
        problem = (
            "this path meant another task in version 1.1, where `set` changed an op's tasks."
            f" See today's with `ane info`, without the `set`, and give {expected}"
        )
    elif -count <= index < count and (named or count == 1):
        return index % count, field
    else:
        problem = f"this op is {count} tasks: expected {expected}"
    raise NodeError(source, problem, path)


def _is_new(node: Node, own: Collection[Node]) -> bool:
    """Version 1.1 had no reversal, applied no constant in steps, and made no channels of a convolution's stride."""
    has_steps = _is_step(node) and any(
        each in own and _is_step(each) and each.op.keyword == node.op.keyword for each in node.inputs
    )
    return has_steps or isinstance(node.op, Reverse) or (isinstance(node.op, Transpose) and node.source.op == "conv")


def _is_step(node: Node) -> bool:
    return isinstance(node.op, Mul | Additive) and node.inputs[1].constant is not None


def _first_renumbered(node: Node, count: int) -> int | None:
    """The first of a node's tasks that may not be the one that version 1.1 had in its place."""
    op, shape = node.op, four_axes(node.inputs[0].shape)
    match op:
        case Conv() | ConvTranspose() if shape[0] > MAX_BATCH and not getattr(op, "batch_as_depth", False):
            return 0 if count < shape[0] else None
        case Conv() if max(op.size) > MAX_KERNEL_WIDTH and (max(op.dilation) > 1 or not op.weights.all()):
            return 0 if count > 1 else None  # empty blocks of the kernel were copied too
        case Conv() | ConvTranspose() if count > 1:  # an odd width of column pairs is cut off by a copy
            is_wide = (op.size if isinstance(op, Conv) else op.weights.shape)[-1] > MAX_UNSTRIDED_WIDTH
            return count - 1 if is_wide else None
        case Linear() if prod(shape) == 1:
            return 0
        case Linear():  # the axes ahead of the tokens are a batch where others follow them
            tokens = spare_axis(shape, len(shape) - 1)
            return 1 if prod(shape[:tokens]) > MAX_BATCH and prod(shape[tokens + 1 : -1]) > 1 else None
        case MatMul():
            return 0 if shape[-2] > CORES else None
        case Pool() if max(op.size) <= MAX_WINDOW:
            return 0 if max(op.size) > MAX_POOL or any(step % 3 == 0 for step in op.stride or ()) else None
        case Reshape():
            narrow, wide = sorted((shape[-1], four_axes(node.shape)[-1]))
            was_direct = narrow == wide or (wide % narrow == 0 and Region.fresh(shape, node.dtype).is_aligned(narrow))
            return 0 if count == 1 and not was_direct else None
        case Softmax() if sums_in_neural_engine(shape, op.axis - node.rank):
            return 0
        case Softmax():
            return _first_renumbered_step(node, (op.axis,), count, steps=5)
        case Reduce():
            return _first_renumbered_step(node, op.axes, count, steps=1)
        case LayerNorm():
            affine = (op.weights is not None) + (op.bias is not None)
            first = _first_renumbered_step(node, op.axes, count - affine, steps=3)
            return 3 if first is None and affine == 2 else first  # the gain and the offset took a task each
    return None


def _first_renumbered_step(node: Node, axes: Sequence[int], count: int, steps: int) -> int | None:
    """Over any but the last axes, these steps had a copy ahead of them, and but for a reduction one after them."""
    shape, axes = four_axes(node.inputs[0].shape), [axis - node.rank for axis in axes]
    if prod(shape[axis] for axis in axes) > MAX_EXTENT:
        return 0
    if axes == list(range(-len(axes), 0)):
        return None
    if count != 1 + steps or len(plane_axes(shape, axes)) > 1:
        return 0
    return None if isinstance(node.op, Reduce) else count


def _edited(chip: Generation, source: Origin, settings: Mapping[str, Setting], entry: Entry) -> Entry:
    try:
        return with_fields(chip, entry, {field: setting.value for field, setting in settings.items()})
    except AneError as error:
        place, _, problem = str(error).partition(": ")
        if place in settings:
            raise NodeError(source, problem, settings[place].path) from None
        raise NodeError(source, str(error)) from None
