"""Convolutions and pools."""

from dataclasses import replace

import numpy as np

from anetools.base.errors import AneError
from anetools.frontends.onnx.call import Call, converts
from anetools.frontends.onnx.cpu import by_onnxruntime
from anetools.graph.composites.arithmetic import biased
from anetools.graph.composites.windows import AxisWindow, axis_windows, convolved, convolved_transposed, pooled
from anetools.graph.node import Node, Shape
from anetools.graph.quantisation import CODE_TYPES, dequantize, quantize
from anetools.graph.values import choice


def _stated(call: Call, kernel: Shape) -> list[AxisWindow]:
    axes, given = call.x.rank - 2, call.attributes
    if tuple(given.get("kernel_shape", kernel)) != kernel:
        raise AneError(f"kernel_shape: found {given['kernel_shape']}, expected {list(kernel)}, as the weights have")
    strides, dilations = given.get("strides") or (1,) * axes, given.get("dilations") or (1,) * axes
    is_explicit = choice("auto_pad", given["auto_pad"], ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")) == "NOTSET"
    pads = given["pads"] if is_explicit and given.get("pads") else (0,) * 2 * axes
    return axis_windows(call.x, kernel, strides, dilations, pads[:axes], pads[axes:])


def windows_of(call: Call, kernel: Shape) -> list[AxisWindow]:
    windows, mode = _stated(call, kernel), call.attributes["auto_pad"]
    if not mode.startswith("SAME"):
        return windows
    return [window.same(n, mode == "SAME_UPPER") for window, n in zip(windows, call.x.shape[2:], strict=True)]


def _with_bias(call: Call, y: Node) -> Node:
    """A constant one is fused into the convolution afterwards, like any other."""
    bias = call.optional(2)
    return y if bias is None else biased(y, bias, 1)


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


@converts("MaxPool", "AveragePool", "LpPool")
def _pool(call: Call) -> Node | list[Node | None]:
    x, given = call.x, call.attributes
    windows, ceil_mode = windows_of(call, tuple(given["kernel_shape"])), bool(given.get("ceil_mode"))
    is_plain = all(each.dilation == 1 and max(each.before, each.after) < each.taps for each in windows)
    if is_plain and x.dtype in CODE_TYPES and x.constant is None and not call.wants(1):  # only a maximum takes codes
        unit = np.ones(()), np.zeros(())
        return quantize(pooled(dequantize(x, *unit), "max", windows, False, ceil_mode), *unit, x.dtype)
    if is_plain and x.is_real and not call.wants(1) and call.op_type != "LpPool":
        function = "max" if call.op_type == "MaxPool" else "average"
        return pooled(x, function, windows, bool(given.get("count_include_pad")), ceil_mode)
    # The onnx package's inference keeps a last window that starts in the padding, and onnxruntime's SAME ignores
    # dilations. So both the shape and the pads are ours.
    longer = map(AxisWindow.to_the_end, windows, x.shape[2:]) if ceil_mode else windows
    shape = (*x.shape[:2], *map(AxisWindow.positions, longer, x.shape[2:]))
    pads = [each.before for each in windows] + [each.after for each in windows]
    return by_onnxruntime(replace(call, attributes={**given, "auto_pad": "NOTSET", "pads": pads}), shape)
