"""Convolutions and pools."""

from anetools.base.errors import AneError
from anetools.frontends.onnx.call import Call, NoGraphOp, converts
from anetools.graph.composites.windows import AxisWindow, convolved, convolved_transposed, pooled
from anetools.graph.node import Node, Shape
from anetools.graph.ops.arithmetic import Add
from anetools.graph.ops.movement import reshaped
from anetools.graph.values import choice


def _stated(call: Call, kernel: Shape) -> list[AxisWindow]:
    axes, given = call.x.rank - 2, call.attributes
    strides, dilations = given.get("strides") or [1] * axes, given.get("dilations") or [1] * axes
    is_explicit = choice("auto_pad", given["auto_pad"], ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")) == "NOTSET"
    pads = given["pads"] if is_explicit and given.get("pads") else [0] * 2 * axes
    counts = {len(kernel), len(strides), len(dilations), len(pads) / 2}
    if counts != {axes} or min((*kernel, *strides, *dilations), default=0) < 1 or min(pads) < 0:
        found = f"the kernel {list(kernel)}, strides {strides}, dilations {dilations} and pads {pads}"
        raise AneError(f"found {found}, expected positive ones for each axis after N and C of {list(call.x.shape)}")
    return [AxisWindow(*each) for each in zip(kernel, strides, dilations, pads[:axes], pads[axes:], strict=True)]


def windows_of(call: Call, kernel: Shape) -> list[AxisWindow]:
    windows, mode = _stated(call, kernel), call.attributes["auto_pad"]
    if not mode.startswith("SAME"):
        return windows
    return [window.same(n, mode == "SAME_UPPER") for window, n in zip(windows, call.x.shape[2:], strict=True)]


def _with_bias(call: Call, y: Node) -> Node:
    """A constant one is fused into the convolution afterwards, like any other."""
    bias = call.optional(2)
    return y if bias is None else Add()(y, reshaped(bias, (y.shape[1], *[1] * (y.rank - 2))))


@converts("Conv")
def _conv(call: Call) -> Node:
    x, weights = call.real(0), call.real(1)
    return _with_bias(call, convolved(x, weights, windows_of(call, weights.shape[2:]), call.attributes["group"]))


def _cuts(call: Call, kernel: Shape) -> list[AxisWindow]:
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
            if given.get("output_shape"):  # SAME never extends the result, in onnxruntime and in shape inference
                extra -= min(spare, 0)
        cuts.append(window._replace(after=window.after - extra))
    return cuts


@converts("ConvTranspose")
def _conv_transpose(call: Call) -> Node:
    x, weights = call.real(0), call.real(1)
    return _with_bias(call, convolved_transposed(x, weights, _cuts(call, weights.shape[2:]), call.attributes["group"]))


@converts("MaxPool", "AveragePool")
def _pool(call: Call) -> Node:
    x, given = call.real(), call.attributes
    windows = windows_of(call, tuple(given["kernel_shape"]))
    if call.wants(1):
        raise NoGraphOp
    if any(window.dilation > 1 or max(window.before, window.after) >= window.taps for window in windows):
        raise NoGraphOp
    function = "max" if call.op_type == "MaxPool" else "average"
    return pooled(x, function, windows, bool(given.get("count_include_pad")), bool(given.get("ceil_mode")))
