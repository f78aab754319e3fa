"""The reductions that models have beyond a sum, a mean, a maximum and a minimum."""

from anetools.graph.activations import NAMED
from anetools.graph.node import Node
from anetools.graph.ops.activations import Activate
from anetools.graph.ops.arithmetic import Abs, Add, Square, Sub
from anetools.graph.ops.movement import reshaped
from anetools.graph.ops.reductions import Reduce

REDUCTIONS = ("sum", "mean", "max", "min", "l1_norm", "l2_norm", "sum_square", "log_sum", "log_sum_exp")


def reduced(function: str, x: Node, axes: tuple[int, ...]) -> Node:
    """By one of the REDUCTIONS. The axes stay, with extent 1, and there may be none."""
    match function:
        case "l1_norm":
            return reduced("sum", Abs()(x), axes)
        case "sum_square":
            return reduced("sum", Square()(x), axes)
        case "l2_norm":
            return Activate(NAMED["sqrt"])(reduced("sum_square", x, axes))
        case "log_sum":
            return Activate(NAMED["log"])(reduced("sum", x, axes))
        case "log_sum_exp":
            largest = reduced("max", x, axes)
            return Add()(reduced("log_sum", Activate(NAMED["exp"])(Sub()(x, largest)), axes), largest)
    return Reduce(function, axes)(x) if axes else x


def without_axes(x: Node, axes: tuple[int, ...]) -> Node:
    """Those that were reduced, counted from the first."""
    return reshaped(x, tuple(extent for axis, extent in enumerate(x.shape) if axis not in axes))
