"""Convolutions and pools of [N, C, ...] over any number of axes. The engine's windows have two."""

from math import copysign, prod, sqrt
from typing import NamedTuple

from anetools.base.errors import AneError
from anetools.base.limits import enforce
from anetools.graph.composites.compressed import filter_attributes
from anetools.graph.composites.movement import joined, moved, padded, padded_along, sliced
from anetools.graph.folding import fold_constants
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Add, Mul, Pow, Square
from anetools.graph.ops.convolution import Conv, ConvTranspose
from anetools.graph.ops.movement import reshaped
from anetools.graph.ops.pooling import Pool
from anetools.graph.ops.products import MatMul
from anetools.graph.values import Shape, with_extent


class AxisWindow(NamedTuple):
    """Along one axis."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def size(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def positions(self, extent: int) -> int:
        return (extent + self.before + self.after - self.size) // self.stride + 1

    def sharing(self, padding: int, odd_one_last: bool) -> "AxisWindow":
        before = padding // 2 if odd_one_last else padding - padding // 2
        return self._replace(before=before, after=padding - before)

    def same(self, extent: int, odd_one_last: bool) -> "AxisWindow":
        """With the padding that gives ceil(extent / stride) positions."""
        last_start = (extent - 1) // self.stride * self.stride
        return self.sharing(max(last_start + self.size - extent, 0), odd_one_last)

    def to_the_end(self, extent: int) -> "AxisWindow":
        """With the padding that `ceil_mode` implies: a last window counts if it starts before the input's end."""
        start = self.positions(extent) * self.stride - self.before
        is_short = (extent + self.before + self.after - self.size) % self.stride
        return self._replace(after=start + self.size - extent) if is_short and start < extent else self


def axis_windows(
    x: Node, kernel: Shape, strides: Shape, dilations: Shape, before: Shape, after: Shape
) -> list[AxisWindow]:
    """From what a model states: one number of each kind for each axis after N and C."""
    stated = kernel, strides, dilations, before, after
    is_complete = set(map(len, stated)) == {x.rank - 2}
    if not is_complete or min((*kernel, *strides, *dilations), default=0) < 1 or min((*before, *after)) < 0:
        found = "the kernel {}, strides {}, dilations {} and pads {} and {}".format(*map(list, stated))
        raise AneError(f"found {found}, expected positive ones for each axis after N and C of {list(x.shape)}")
    return [AxisWindow(*each) for each in zip(*stated, strict=True)]


def _unfolded(x: Node, axis: int, window: AxisWindow) -> Node:
    """The taps along an axis as channels: C becomes C * taps, and the axis has one element for each position."""
    enforce("tasks", window.taps, "tasks")
    reach = (window.positions(x.shape[axis]) - 1) * window.stride + 1
    x = padded_along(x, axis, window.before, window.after)
    taps = [sliced(x, axis, range(at, at + reach, window.stride)) for at in range(0, window.size, window.dilation)]
    stacked = joined([reshaped(tap, (*x.shape[:2], 1, -1)) for tap in taps], 2)
    return reshaped(stacked, with_extent(taps[0].shape, 1, -1))


def convolved(x: Node, weights: Node, windows: list[AxisWindow], groups: int) -> Node:
    outputs = weights.shape[0]
    if weights.constant is None:
        for axis, window in enumerate(windows, 2):
            x = _unfolded(x, axis, window)
        columns = reshaped(x, (x.shape[0], groups, x.shape[1] // groups, -1))
        y = MatMul()(reshaped(weights, (groups, outputs // groups, -1)), columns)
        return reshaped(y, with_extent(x.shape, 1, outputs))
    if len(windows) > 2:  # each position in depth is an image, whose channels hold the taps
        stack = moved(_unfolded(x, 2, windows[0]), 2, 1)
        kernel = reshaped(weights, (outputs, -1, *weights.shape[3:]))
        y = convolved(reshaped(stack, (-1, *stack.shape[2:])), kernel, windows[1:], groups)
        return moved(reshaped(y, (*stack.shape[:2], *y.shape[1:])), 1, 2)
    return Conv(
        **filter_attributes(weights),
        stride=tuple(window.stride for window in windows),
        dilation=tuple(window.dilation for window in windows),
        padding=tuple(count for window in windows for count in (window.before, window.after)),
        groups=groups,
    )(x)


def _spread_out(x: Node, axis: int, stride: int) -> Node:
    """With stride - 1 zeros between its elements."""
    if stride == 1:
        return x
    rows = reshaped(x, (prod(x.shape[: axis + 1]), 1, -1))
    spread = reshaped(padded_along(rows, 1, 0, stride - 1), with_extent(x.shape, axis, -1))
    return padded_along(spread, axis, 0, 1 - stride)


def _as_convolution(x: Node, weights: Node, cuts: list[AxisWindow], groups: int) -> Node:
    """A transposed convolution is a plain one of the input spread out, with the kernel mirrored."""
    grouped = reshaped(weights, (groups, -1, weights.shape[1], prod(weights.shape[2:])))
    mirrored = sliced(moved(grouped, 2, 1), 3, range(grouped.shape[3])[::-1])
    kernel = fold_constants(reshaped(mirrored, (groups * weights.shape[1], -1, *weights.shape[2:])))
    for axis, cut in enumerate(cuts, 2):
        x = padded_along(_spread_out(x, axis, cut.stride), axis, cut.size - 1 - cut.before, cut.size - 1 - cut.after)
    return convolved(x, kernel, [AxisWindow(cut.taps, dilation=cut.dilation) for cut in cuts], groups)


def convolved_transposed(x: Node, weights: Node, cuts: list[AxisWindow], groups: int) -> Node:
    """Here a window's padding is cut from the result, and a negative cut extends it."""
    if weights.constant is None or len(cuts) > 2 or any(cut.dilation > 1 for cut in cuts):
        return _as_convolution(x, weights, cuts, groups)
    is_depthwise = weights.shape[:2] == (groups, 1)
    y = ConvTranspose(
        **(filter_attributes(weights) if is_depthwise else filter_attributes(weights, 1, groups)),
        stride=tuple(cut.stride for cut in cuts),
        padding=tuple(min(cut.before, max(cut.after, 0)) for cut in cuts),
        output_padding=tuple(max(-cut.after, 0) for cut in cuts),
        groups=groups,
    )(x)
    for axis, cut in enumerate(cuts, 2):  # the op cuts both ends alike
        more_before = cut.before - max(cut.after, 0)
        y = padded_along(y, axis, -max(more_before, 0), min(more_before, 0))
    return y


def pooled(x: Node, function: str, windows: list[AxisWindow], count_padding: bool, ceil_mode: bool = False) -> Node:
    """`function` is max or average, and no window is dilated."""
    longer = list(map(AxisWindow.to_the_end, windows, x.shape[2:])) if ceil_mode else windows
    if not count_padding or longer == windows:
        return _pooled(x, function, longer, count_padding)
    # The stated padding counts, and that of `ceil_mode` does not.
    x = padded(x, [(0, 0), (0, 0), *((window.before, window.after) for window in windows)])
    rest = [new._replace(before=0, after=new.after - old.after) for new, old in zip(longer, windows, strict=True)]
    return _pooled(x, function, rest, False)


def _pooled(x: Node, function: str, windows: list[AxisWindow], count_padding: bool) -> Node:
    """Two axes at a time, which a maximum and a mean both allow."""
    if len(windows) == 2:
        down, across = windows
        size, stride = (down.taps, across.taps), (down.stride, across.stride)
        padding = down.before, down.after, across.before, across.after
        return Pool(function, size, stride=stride, padding=padding, count_padding=count_padding)(x)
    if len(windows) == 1:
        y = _pooled(reshaped(x, (*x.shape[:2], 1, -1)), function, [AxisWindow(), *windows], count_padding)
        return reshaped(y, (*x.shape[:2], -1))
    planes = _pooled(reshaped(x, (x.shape[0], -1, *x.shape[3:])), function, windows[1:], count_padding)
    y = _pooled(reshaped(planes, (*x.shape[:3], -1)), function, [windows[0], AxisWindow()], count_padding)
    return reshaped(y, (*y.shape[:3], *planes.shape[2:]))


def local_response_norm(x: Node, before: int, after: int, alpha: float, beta: float, bias: float) -> Node:
    """Over this many channels on each side. x is scaled before it is squared, since it often passes 256."""
    squares = reshaped(Square()(Mul()(x, sqrt(abs(alpha)))), (x.shape[0], 1, x.shape[1], -1))
    means = Pool("average", (before + 1 + after, 1), stride=(1,), padding=(before, after, 0, 0))(squares)
    return Mul()(x, Pow()(Add()(Mul()(reshaped(means, x.shape), copysign(1, alpha)), bias), -beta))
