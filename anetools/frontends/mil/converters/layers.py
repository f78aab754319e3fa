"""Convolutions, pools and matrix products."""

from collections import defaultdict
from math import prod

from anetools.frontends.fusions.filters import into_filter
from anetools.frontends.mil.call import Call, converts
from anetools.graph.activations import NAMED
from anetools.graph.composites.arithmetic import attention_scores, biased, masked, product
from anetools.graph.composites.compressed import filter_attributes
from anetools.graph.composites.movement import padded
from anetools.graph.composites.windows import AxisWindow, axis_windows, convolved, convolved_transposed, pooled
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate, Mul, Square
from anetools.graph.ops.movement import Transpose
from anetools.graph.ops.products import Linear
from anetools.graph.ops.reductions import Softmax
from anetools.graph.values import Shape, choice


def _pad_type(call: Call) -> str:
    return choice("pad_type", call.word("pad_type", "valid").lower(), ("valid", "custom", "same", "same_lower"))


def _stated(call: Call, kernel: Shape) -> list[AxisWindow]:
    axes = call.node().rank - 2
    strides, dilations = call.integers("strides", [1] * axes), call.integers("dilations", [1] * axes)
    pad = call.integers("pad", [0] * 2 * axes) if _pad_type(call) == "custom" else (0,) * 2 * axes
    return axis_windows(call.node(), kernel, strides, dilations, pad[::2], pad[1::2])


def _windows(call: Call, kernel: Shape) -> list[AxisWindow]:
    windows, pad_type = _stated(call, kernel), _pad_type(call)
    if not pad_type.startswith("same"):
        return windows
    extents = call.node().shape[2:]
    return [window.same(extent, pad_type == "same") for window, extent in zip(windows, extents, strict=True)]


def _with_bias(call: Call, y: Node, axis: int) -> Node:
    """A constant one goes into the accumulator, also where the layer is wrapped in reshapes."""
    if not call.has("bias"):
        return y
    y = biased(y, call.node("bias"), axis)
    return into_filter(y, defaultdict(lambda: 1)) or y


@converts("conv")
def _conv(call: Call) -> Node:
    weights = call.node("weight")
    y = convolved(call.node(), weights, _windows(call, weights.shape[2:]), call.integer("groups", 1))
    return _with_bias(call, y, 1)


@converts("conv_transpose")
def _conv_transpose(call: Call) -> Node:
    x, weights, cuts = call.node(), call.node("weight"), []
    wanted = call.integers("output_shape", x.shape)[2:]
    for cut, extent, size in zip(_stated(call, weights.shape[2:]), x.shape[2:], wanted, strict=True):
        whole = (extent - 1) * cut.stride + cut.size
        if _pad_type(call).startswith("same"):
            cut = cut.sharing(max(whole - extent * cut.stride, 0), True)
            size = size if call.has("output_shape") else extent * cut.stride
        elif not call.has("output_shape"):
            size = whole - cut.before - cut.after
        cuts.append(cut._replace(after=whole - cut.before - size))
    return _with_bias(call, convolved_transposed(x, weights, cuts, call.integer("groups", 1)), 1)


def _count_in_ceil_mode(window: AxisWindow, extent: int) -> int:
    """As coremltools states it: without padding, it keeps a last window that starts beyond the input."""
    padding = window.before + window.after
    count = -(-(extent + padding - window.size) // window.stride) + 1
    return count - (padding > 0 and (count - 1) * window.stride >= extent + padding / 2)


@converts("max_pool", "avg_pool", "l2_pool")
def _pool(call: Call) -> Node:
    x, kernel, ceil_mode = call.node(), call.integers("kernel_sizes"), call.flag("ceil_mode")
    windows = _windows(call, kernel)
    if call.op == "max_pool":
        y = pooled(x, "max", windows, False, ceil_mode)
    elif call.op == "avg_pool":
        y = pooled(x, "average", windows, not call.flag("exclude_padding_from_average"), ceil_mode)
    else:
        y = Activate(NAMED["sqrt"])(Mul()(pooled(Square()(x), "average", windows, True, ceil_mode), prod(kernel)))
    if not ceil_mode:
        return y
    counts = zip(map(_count_in_ceil_mode, windows, x.shape[2:]), y.shape[2:], strict=True)
    return padded(y, [(0, 0), (0, 0), *((0, stated - computed) for stated, computed in counts)])


@converts("linear")
def _linear(call: Call) -> Node:
    x, weights = call.node(), call.node("weight")
    y = product(x, Transpose()(weights)) if weights.constant is None else Linear(**filter_attributes(weights))(x)
    return _with_bias(call, y, y.rank - 1)


@converts("matmul")
def _matmul(call: Call) -> Node:
    x, y = (call.node(key) for key in ("x", "y"))
    x = Transpose()(x) if call.flag("transpose_x") and x.rank > 1 else x
    return product(x, Transpose()(y) if call.flag("transpose_y") and y.rank > 1 else y)


@converts("einsum")
def _einsum(call: Call) -> Node:
    """Its only equation is nchw,nwhu->nchu, with or without n."""
    (a, b), swap = call.nodes("values"), Transpose((-3, -2))
    return swap(product(swap(a), swap(b)))


@converts("scaled_dot_product_attention")
def _attention(call: Call) -> Node:
    query, key, value = map(call.node, ("query", "key", "value"))
    scores = attention_scores(query, key)
    if call.has("attn_mask"):
        scores = masked(scores, call.node("attn_mask"), call.is_boolean("attn_mask"))
    return product(Softmax()(scores), value)
