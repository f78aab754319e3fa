"""The evidence for each rule that a task can use, by generation. Where there is none, the rule is inferred.

Only published device results and the output of Apple's compiler count. A program that was written to spell out a
rule confirms nothing.
"""

from typing import NamedTuple

from anetools.specs.generations import KNOWN, Evidence


class Rule(NamedTuple):
    what: str
    measured: tuple[str, ...] = ()  # published device results pin its bits
    shown: tuple[str, ...] = ()  # Apple's programs, or a report from a device, give its function


def _with(evidence: Evidence) -> tuple[str, ...]:
    return tuple(name for name, traits in KNOWN.items() if traits.evidence >= evidence)


_ALL = _with(Evidence.PROGRAMS)
_M1, _M2, _M1_M2, _M1_M2_M4 = ("h13",), ("h14",), ("h13", "h14"), ("h13", "h14", "h16")
_M5, _M2_M5, _M4_M5, _M2_M4_M5 = ("h17",), ("h14", "h17"), ("h16", "h17"), ("h14", "h16", "h17")


def _pinned(what: str) -> Rule:
    """A rule behind the figures of every chip that has any."""
    return Rule(what, measured=_with(Evidence.RESULTS), shown=_ALL)


RULES = {
    # Moving tensors
    "copy": _pinned("Copies, slices and concatenation"),
    "transpose": _pinned("Transposed operands and results"),
    "l2": _pinned("Operands and results in L2"),
    "column-broadcast": _pinned("Broadcast of one column"),
    "row-broadcast": _pinned("Broadcast of one row"),
    "channel-broadcast": _pinned("Broadcast of one channel"),
    "kept-source": Rule("A source that stays in L2", measured=_M1, shown=_M2),
    "scratch-interleave": _pinned("An interleaved result in scratch, such as the weights of a matmul"),
    "result-interleave": Rule("Any other interleaved result", shown=_M1_M2_M4),
    "source-interleave": Rule("An interleaved source", shown=_M1_M2),
    "chain": Rule("Chained tasks", shown=_M1),
    "l2-wrap": Rule("A tensor that wraps around the end of L2", shown=_M1),
    "booleans": Rule("uint8 tensors of 0 and 1", shown=_M1_M2),
    "second-relu": Rule("ReLU on source 2", shown=_M1),
    "depth": Rule("Depth above 1", shown=_M2),
    "depth-broadcast": Rule("Broadcast of one depth slice", shown=_M2),
    "state": Rule("A state that is updated in place, through a BAR that is set for each call"),
    "input-relu": Rule("ReLU on source 1"),
    "integer-activations": Rule("int8 tensors, and uint8 tensors beyond 0 and 1"),
    # The NE
    "mac": _pinned("Sums of fp16 products: convolution, linear, matmul"),
    "window": _pinned("Windows with zero padding"),
    "bias": _pinned("A bias for each channel"),
    "relu": _pinned("ReLU in the NE"),
    "table": _pinned("Centred LUTs, odd LUTs from zero, and 2^x: sigmoid, tanh, gelu, silu, exp2"),
    "root-table": Rule("The LUTs of sqrt, rsqrt, the reciprocal and leaky ReLU", measured=_M2, shown=_ALL),
    "table-mode": Rule("The other LUT modes: log, floor, clamps", shown=_ALL),
    "post-scale": Rule("One scale for all channels", measured=_M2_M4_M5, shown=_M1),
    "unity-sum": Rule("Sums over channels without weights", measured=_M2_M4_M5, shown=_M1),
    "bias-before-scale": Rule("A bias together with a scale", measured=_M4_M5),
    "acc-bias": Rule("One bias for all channels", shown=_M1_M2_M4),
    "ne-max": Rule("Maximum over channels", shown=_M1_M2_M4),
    "groups": Rule("Groups of filters", shown=_M1_M2_M4),
    "fused-table": Rule("A LUT after a sum", measured=_M2_M4_M5, shown=_M1),
    "stride": Rule("Stride 2", measured=_M2_M5, shown=_M1),
    "padded-stride": Rule("A stride with odd padding", measured=_M2_M5, shown=_M1),
    "replicate-padding": Rule("Padding that repeats the edge", shown=_M1_M2),
    "upsampling": Rule("Two rows and two columns of outputs for each position", shown=_M1_M2),
    "two-phases": Rule("Two output columns for each position under stride 2", shown=_M1),
    "product": Rule("Products of channel pairs in the NE", shown=_M2),
    "winograd": Rule("Winograd's form", measured=_M5),
    "stride-3": Rule("Stride 3"),
    "other-upsampling": Rule("Any other number of outputs for each position"),
    "ne-min": Rule("Minimum over channels"),
    "ne-pool": Rule("Sums and extremes over a window in the NE"),
    "channel-scale": Rule("A scale for each channel", measured=_M4_M5),
    "bias-shift": Rule("The bias shift"),
    "right-shift": Rule("The scale's right shift"),
    # Coefficients
    "aligned-layout": _pinned("The aligned layout and the LUT's stream, on chips that have them"),
    "runtime-weights": _pinned("A tensor as weights"),
    "runtime-blocks": Rule("A tensor as packed weights, several rows a core", measured=_M1),
    "sparse": Rule("Sparse fp16 weights", measured=_M2, shown=_M1),
    "palette": Rule("Palettes", shown=_M1_M2),
    "uneven-blocks": Rule("Channel blocks of unequal length, or a short last round", shown=_M1 + _M4_M5),
    "sign-weights": Rule("int8 weights of 1 and -1, in one lane, on fp16", shown=_M1),
    "sparse-lanes": Rule("Sparse blocks of a shape that no program of Apple's has"),
    "palette-width": Rule("Palette indexes of other widths than 4 and 6 bits"),
    "int8-weights": Rule("int8 weights on fp16, with a binary point of 6. No program shows the register", measured=_M5),
    "integer-weights": Rule("Other int8 weights, and uint8 weights"),
    "zero-point": Rule("A zero point for each channel"),
    "group-head": Rule("One LUT or palette ahead of several groups"),
    "group-reuse": Rule("Weights that all groups share"),
    "kernel-reuse": Rule("Coefficients that an earlier task loaded"),
    # The PE
    "add": _pinned("Elementwise addition"),
    "subtract": _pinned("Elementwise subtraction"),
    "multiply": _pinned("Elementwise multiplication"),
    "sum-square": _pinned("The square of a sum"),
    "pe-constants": _pinned("The PE's scale, pre-scale or bias"),
    "gain-offset": _pinned("Offset and gain for each channel"),
    "reduction": _pinned("Sum, mean and maximum over rows and columns"),
    "finish": _pinned("Reciprocal or reciprocal square root of a reduction"),
    "extreme": Rule("Elementwise maximum and minimum", measured=_M1_M2),
    "sum-layout": Rule("A sum over a plane, or under a patch, that no published figure has", shown=_ALL),
    "abs": Rule("Absolute value", measured=_M2, shown=_M1),
    "output-relu": Rule("ReLU in the PE", measured=_M2_M5, shown=_M1),
    "mixed-constants": Rule("The PE's bias beside a scale or a pre-scale", shown=_M1_M2),
    "pool": Rule("Maximum pooling in the PE", measured=_M2_M5, shown=_M1),
    "square-root": Rule("Square root of a reduction", shown=_M2),
    "clamp": Rule("The PE's clamp", shown=_M2),
    "clamp-low": Rule("A clamp whose low bound is not 0"),
    "average-pool": Rule("Average pooling in the PE, with or without the padding"),
    "minimum-pool": Rule("Minimum pooling in the PE"),
    "pool-scale": Rule("A scale in a pool. The final scale has no effect there"),
    "minimum-reduction": Rule("Minimum over rows and columns"),
    "stage-order": Rule("A gain beside a scale; an absolute value beside other work"),
}
