"""A lookup by constant indices is a few slices, which spare the host an interruption of the engine."""

from anetools.base.arrays import Array
from anetools.graph.composites.movement import joined, sliced
from anetools.graph.node import Node
from anetools.graph.ops.movement import reshaped

_MOST_PIECES = 64


def as_slices(x: Node, axis: int, indices: Array) -> Node | None:
    """NumPy's `take`, for indices within the axis. None where that needs too many pieces."""
    runs: list[range] = []
    for index in (int(each) % x.shape[axis] for each in indices.flat):
        last = runs[-1] if runs else range(0)
        if last and index > last[-1] and (len(last) == 1 or index == last[-1] + last.step):
            runs[-1] = range(last.start, index + 1, index - last[-1])
        else:
            runs.append(range(index, index + 1))
        if len(runs) > _MOST_PIECES:
            return None
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return reshaped(joined([sliced(x, axis, run) for run in runs], axis), shape)
