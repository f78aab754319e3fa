"""Convolutions and pools over any number of axes. The engine's windows have two."""

from math import prod
from typing import NamedTuple

from anetools._limits import enforce
from anetools.compiler.frontends.compressed import filter_keys
from anetools.compiler.frontends.onnx.call import BeyondTheEngine, Call, converts
from anetools.compiler.frontends.onnx.folding import folded
from anetools.compiler.frontends.onnx.movement import joined, moved, padded, sliced
from anetools.compiler.node import Node, Shape
from anetools.compiler.ops.arithmetic import Add
from anetools.compiler.ops.convolution import Conv, ConvTranspose
from anetools.compiler.ops.movement import reshaped
from anetools.compiler.ops.pooling import Pool
from anetools.compiler.ops.products import MatMul
from anetools.compiler.values import choice, with_extent
from anetools.errors import AneError


class _Window(NamedTuple):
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

    def sharing(self, padding: int, odd_one_last: bool) -> "_Window":
        before = padding // 2 if odd_one_last else padding - padding // 2
        return self._replace(before=before, after=padding - before)


def _stated(call: Call, kernel: Shape) -> list[_Window]:
    axes, given = call.x.rank - 2, call.attributes
    strides, dilations = given.get("strides") or [1] * axes, given.get("dilations") or [1] * axes
    is_explicit = choice("auto_pad", given["auto_pad"], ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")) == "NOTSET"
    pads = given["pads"] if is_explicit and given.get("pads") else [0] * 2 * axes
    counts = {len(kernel), len(strides), len(dilations), len(pads) / 2}
    if counts != {axes} or min((*kernel, *strides, *dilations), default=0) < 1 or min(pads) < 0:
        found = f"the kernel {list(kernel)}, strides {strides}, dilations {dilations} and pads {pads}"
        raise AneError(f"found {found}, expected positive ones for each axis after N and C of {list(call.x.shape)}")
    return [_Window(*each) for each in zip(kernel, strides, dilations, pads[:axes], pads[axes:], strict=True)]


def _windows(call: Call, kernel: Shape) -> list[_Window]:
    windows, mode = _stated(call, kernel), call.attributes["auto_pad"]
    if not mode.startswith("SAME"):
        return windows
    for axis, (window, extent) in enumerate(zip(windows, call.x.shape[2:], strict=True)):
        last_start = (extent - 1) // window.stride * window.stride
        windows[axis] = window.sharing(max(last_start + window.size - extent, 0), mode == "SAME_UPPER")
    return windows


def _padded_along(x: Node, axis: int, before: int, after: int) -> Node:
    return padded(x, [(before, after) if each == axis else (0, 0) for each in range(x.rank)])


def _unfolded(x: Node, axis: int, window: _Window) -> Node:
    """The taps along an axis as channels: C becomes C * taps, and the axis has one element for each position."""
    enforce("tasks", window.taps, "tasks")
    reach = (window.positions(x.shape[axis]) - 1) * window.stride + 1
    x = _padded_along(x, axis, window.before, window.after)
    taps = [sliced(x, axis, range(at, at + reach, window.stride)) for at in range(0, window.size, window.dilation)]
    stacked = joined([reshaped(tap, (*x.shape[:2], 1, -1)) for tap in taps], 2)
    return reshaped(stacked, with_extent(taps[0].shape, 1, -1))


def _convolved(x: Node, weights: Node, windows: list[_Window], groups: int) -> Node:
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
        y = _convolved(reshaped(stack, (-1, *stack.shape[2:])), kernel, windows[1:], groups)
        return moved(reshaped(y, (*stack.shape[:2], *y.shape[1:])), 1, 2)
    return Conv(
        **filter_keys(weights),
        stride=tuple(window.stride for window in windows),
        dilation=tuple(window.dilation for window in windows),
        padding=tuple(count for window in windows for count in (window.before, window.after)),
        groups=groups,
    )(x)


def _with_bias(call: Call, y: Node) -> Node:
    """A constant one is fused into the convolution afterwards, like any other."""
    bias = call.optional(2)
    return y if bias is None else Add()(y, reshaped(bias, (y.shape[1], *[1] * (y.rank - 2))))


@converts("Conv")
def _conv(call: Call) -> Node:
    x, weights = call.real(0), call.real(1)
    return _with_bias(call, _convolved(x, weights, _windows(call, weights.shape[2:]), call.attributes["group"]))


def _cuts(call: Call, kernel: Shape) -> list[_Window]:
    """Of a transposed convolution, whose padding is cut from the result. A negative cut extends it."""
    windows, given, extents = _stated(call, kernel), call.attributes, call.x.shape[2:]
    added = given.get("output_padding") or [0] * len(windows)
    wanted = given.get("output_shape", [])[-len(windows) :]
    if not wanted and given["auto_pad"].startswith("SAME"):
        wanted = [extent * window.stride for extent, window in zip(extents, windows, strict=True)]
    cuts = []
    for axis, (window, extent, extra) in enumerate(zip(windows, extents, added, strict=True)):
        if wanted:
            spare = (extent - 1) * window.stride + window.size + extra - wanted[axis]
            window = window.sharing(max(spare, 0), given["auto_pad"] == "SAME_UPPER")
            extra -= min(spare, 0)
        cuts.append(window._replace(after=window.after - extra))
    return cuts


def _spread_out(x: Node, axis: int, stride: int) -> Node:
    """With stride - 1 zeros between its elements."""
    if stride == 1:
        return x
    rows = reshaped(x, (prod(x.shape[: axis + 1]), 1, -1))
    spread = reshaped(_padded_along(rows, 1, 0, stride - 1), with_extent(x.shape, axis, -1))
    return _padded_along(spread, axis, 0, 1 - stride)


def _as_convolution(x: Node, weights: Node, cuts: list[_Window], groups: int) -> Node:
    """A transposed convolution is a plain one of the input spread out, with the kernel mirrored."""
    grouped = reshaped(weights, (groups, -1, weights.shape[1], prod(weights.shape[2:])))
    enforce("tasks", grouped.shape[3], "tasks")
    mirrored = sliced(moved(grouped, 2, 1), 3, range(grouped.shape[3])[::-1])
    kernel = folded(reshaped(mirrored, (groups * weights.shape[1], -1, *weights.shape[2:])))
    for axis, cut in enumerate(cuts, 2):
        x = _padded_along(_spread_out(x, axis, cut.stride), axis, cut.size - 1 - cut.before, cut.size - 1 - cut.after)
    return _convolved(x, kernel, [_Window(cut.taps, dilation=cut.dilation) for cut in cuts], groups)


@converts("ConvTranspose")
def _conv_transpose(call: Call) -> Node:
    x, weights, groups = call.real(0), call.real(1), call.attributes["group"]
    cuts = _cuts(call, weights.shape[2:])
    if weights.constant is None or len(cuts) > 2 or any(cut.dilation > 1 for cut in cuts):
        return _with_bias(call, _as_convolution(x, weights, cuts, groups))
    y = ConvTranspose(
        weights.constant,
        stride=tuple(cut.stride for cut in cuts),
        padding=tuple(min(cut.before, max(cut.after, 0)) for cut in cuts),
        output_padding=tuple(max(-cut.after, 0) for cut in cuts),
        groups=groups,
    )(x)
    y = _with_bias(call, y)
    for axis, cut in enumerate(cuts, 2):  # the op cuts both ends alike
        more_before = cut.before - max(cut.after, 0)
        y = _padded_along(y, axis, -max(more_before, 0), min(more_before, 0))
    return y


def _to_the_end(window: _Window, extent: int) -> _Window:
    """With the padding that `ceil_mode` implies: a last window counts if it starts before the input's end."""
    start = window.positions(extent) * window.stride - window.before
    is_short = (extent + window.before + window.after - window.size) % window.stride
    return window._replace(after=start + window.size - extent) if is_short and start < extent else window


def _pooled(x: Node, function: str, windows: list[_Window], count_padding: bool) -> Node:
    """Two axes at a time, which a maximum and a mean both allow."""
    if len(windows) == 2:
        down, across = windows
        size, stride = (down.taps, across.taps), (down.stride, across.stride)
        padding = down.before, down.after, across.before, across.after
        return Pool(function, size, stride=stride, padding=padding, count_padding=count_padding)(x)
    if len(windows) == 1:
        y = _pooled(reshaped(x, (*x.shape[:2], 1, -1)), function, [_Window(), *windows], count_padding)
        return reshaped(y, (*x.shape[:2], -1))
    planes = _pooled(reshaped(x, (x.shape[0], -1, *x.shape[3:])), function, windows[1:], count_padding)
    y = _pooled(reshaped(planes, (*x.shape[:3], -1)), function, [windows[0], _Window()], count_padding)
    return reshaped(y, (*y.shape[:3], *planes.shape[2:]))


@converts("MaxPool", "AveragePool")
def _pool(call: Call) -> Node:
    x, given = call.real(), call.attributes
    stated = windows = _windows(call, tuple(given["kernel_shape"]))
    count_padding = bool(given.get("count_include_pad"))
    if given.get("ceil_mode"):
        windows = list(map(_to_the_end, stated, x.shape[2:]))
    if call.wants(1):
        raise BeyondTheEngine("the indices of the maxima")
    if any(window.dilation > 1 or max(window.before, window.after) >= window.taps for window in windows):
        raise BeyondTheEngine("a dilated window, or one that lies all in the padding")
    if count_padding and windows != stated:  # the stated padding counts, and that of `ceil_mode` does not
        x = padded(x, [(0, 0), (0, 0), *((window.before, window.after) for window in stated)])
        windows = [
            new._replace(before=0, after=new.after - old.after) for new, old in zip(windows, stated, strict=True)
        ]
        count_padding = False
    return _pooled(x, "max" if call.op_type == "MaxPool" else "average", windows, count_padding)
