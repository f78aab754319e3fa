"""Which layers Apple's stack takes for the engine: the published rules, as one table.

Nothing here was measured by us. A rule says for which chips it was seen and for which it is inferred.
"""

from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import NamedTuple

from anetools.graph.layers import Layer, LayerGraph
from anetools.specs.generations import KNOWN

M6 = "h18g"  # it has verdicts, and no register table
INFERRED = " (inferred for this chip)"

SOURCES = {
    "751K": "751K/Apple-Neural-Engine-Microarchitecture-Study-M6",
    "mil-hwx": "joshuaswarren/mil-hwx-compiler",
    "ANEForge": "sbryngelson/ANEForge",
    "ane-guide": "sbryngelson/ane-guide",
    "larql": "chrishayuk/larql",
    "Vx": "vx-lang/Vx",
    "cadamcat": "cadamcat/llms-on-apple-neural-engine",
    "CoreML-LLM": "john-rocky/CoreML-LLM",
    "freedomtan": "freedomtan/coreml_modelc_profling",
    "coremltools": "apple/coremltools",
}
"""Repositories on github.com."""


class Outcome(StrEnum):
    ELIGIBLE = "eligible"
    REFUSED = "refused"
    UNKNOWN = "unknown"


class Verdict(NamedTuple):
    verdict: Outcome
    rule: str | None
    message: str
    source: str | None = None


class Rule(NamedTuple):
    """`find` says what a layer has that the rule is about. Each list of chips is their names, with spaces."""

    name: str
    subject: str
    find: Callable[[Layer], str | None]
    advice: str
    sources: str
    seen: str = ""  # refused, by a published measurement
    inferred: str = ""  # refused, by the chips around it
    unknown: str = ""  # neither refused nor eligible

    @property
    def source(self) -> str:
        return ", ".join(SOURCES[each] for each in self.sources.split())


def _op_in(names: str) -> Callable[[Layer], str | None]:
    ops = frozenset(names.split())
    return lambda layer: f"the op {layer.mil_op}" if layer.mil_op in ops else None


def _float32(layer: Layer) -> str | None:
    if layer.keeps_float32:
        return "a constant over 65504, for which coremltools leaves the op in float32"
    is_wide = any(each.dtype in ("fp32", "fp64") for each in layer.tensors)
    return "an op in float32" if is_wide and layer.mil_op not in ("cast", "cond", "while_loop") else None


def _float32_cast(layer: Layer) -> str | None:
    is_wide = any(each.dtype == "fp32" for each in layer.tensors)
    return "a cast to or from float32" if is_wide and layer.mil_op == "cast" else None


def _has_type(*dtypes: str) -> Callable[[Layer], str | None]:
    return lambda layer: next((f"a run-time {x.dtype} tensor" for x in layer.tensors if x.dtype in dtypes), None)


def _narrow_integers(layer: Layer) -> str | None:
    if layer.mil_op in ("quantize", "dequantize", "topk", "gather_along_axis", "gather_nd"):
        return None
    return _has_type("int8", "uint8", "int16", "uint16")(layer)


def _lookup(layer: Layer) -> str | None:
    if layer.mil_op == "gather" and not layer["indices"].is_constant:
        return "a gather by run-time indices"
    return "crop_resize with int32 box indices" if layer["box_indices"].dtype == "int32" else None


def _rank(layer: Layer) -> str | None:
    return next((f"a tensor of rank {len(each.shape)}" for each in layer.tensors if len(each.shape) > 5), None)


def _first_chip_shape(layer: Layer) -> str | None:
    if layer.mil_op in ("matmul", "linear") and len(layer.result.shape) == 5:
        return f"a {layer.mil_op} of rank 5"
    return "an extent of 0" if any(0 in each.shape for each in layer.tensors) else None


def _over(limit: int, *extents: int | None) -> str | None:
    largest = max(filter(None, extents), default=0)
    return f"an extent of {largest}" if largest > limit else None


def _extent(layer: Layer) -> str | None:
    return _over(65536, *(extent for each in layer.tensors for extent in each.shape))


def _any_row(layer: Layer) -> str | None:
    return _over(16384, *(extent for each in layer.tensors for extent in each.shape[-2:]))


def _row(layer: Layer) -> str | None:
    """Only where the last two axes surely become the engine's height and width."""
    if layer.mil_op in ("linear", "matmul", *_RESHAPES.split()):
        return None
    return _over(16384, *(extent for each in layer.tensors if len(each.shape) > 1 for extent in each.shape[-2:]))


def _linear_inputs(layer: Layer) -> str | None:
    inputs = layer["x"].extent(-1)
    return f"a linear layer of {inputs} inputs" if layer.mil_op == "linear" and inputs > 16384 else None


def _inner_extent(layer: Layer) -> str | None:
    if layer.mil_op != "matmul" or len(layer.inputs) < 2:
        return None
    x, axis = next(layer.weights)
    return f"a product over {x.extent(axis)} elements" if x.extent(axis) > 32768 else None


def _argmax_axis(layer: Layer) -> str | None:
    is_argmax = layer.mil_op in ("reduce_argmax", "reduce_argmin")
    return _over(2048, layer["x"].extent(layer.integers("axis", (-1,))[0])) if is_argmax else None


def _kernel(layer: Layer) -> tuple[int, int]:
    """Height and width. A convolution along one axis runs along the width."""
    extents = layer["weight"].shape[2:] if layer.mil_op.startswith("conv") else layer.integers("kernel_sizes")
    height, width = (1, 1, *extents)[-2:]
    return height or 1, width or 1


def _kernel_over(height: int, width: int, ops: str = "conv conv_transpose") -> Callable[[Layer], str | None]:
    def find(layer: Layer) -> str | None:
        rows, columns = _kernel(layer)
        is_over = layer.mil_op in ops.split() and (rows > height or columns > width)
        return f"a kernel of {rows}x{columns}" if is_over else None

    return find


def _undivided_kernel_over(height: int, width: int) -> Callable[[Layer], str | None]:
    """Apple's compiler may split a kernel that is strided, or a multiple of 8 both ways."""

    def find(layer: Layer) -> str | None:
        may_be_split = max(layer.integers("strides", (1,))) > 1 or not any(extent % 8 for extent in _kernel(layer))
        return None if may_be_split else _kernel_over(height, width, "conv")(layer)

    return find


def _untried_kernel(layer: Layer) -> str | None:
    strides = set(layer.integers("strides", (1,)))
    if layer.mil_op == "conv" and _kernel(layer) == (16, 16) and strides in ({1}, {16}):
        return None
    if layer.mil_op == "conv" and (untried := strides - {1, 2, 3, 4, 5, 6, 8}):
        return f"a stride of {max(untried)}"
    dilation = max(layer.integers("dilations", (1,)))
    return f"a dilation of {dilation}" if dilation > 2 else _kernel_over(31, 15)(layer)


def _reach(layer: Layer) -> str | None:
    if layer.mil_op != "conv":
        return None
    dilation, padding = max(layer.integers("dilations", (1,))), max(layer.integers("pad", (0,)))
    return f"a dilation of {dilation}" if dilation > 8 else f"a padding of {padding}" if padding > 16 else None


def _pool_over(ops: str, height: int, width: int) -> Callable[[Layer], str | None]:
    def find(layer: Layer) -> str | None:
        spans_the_row = _kernel(layer)[1] == layer["x"].extent(-1)
        return None if spans_the_row else _kernel_over(height, width, ops)(layer)

    return find


def _along_inputs(kind: str, what: str) -> Callable[[Layer], str | None]:
    def find(layer: Layer) -> str | None:
        is_met = any(axis in getattr(weight.compression, kind) for weight, axis in layer.weights)
        return f"{what} along the input channels" if is_met else None

    return find


def _open_extent(layer: Layer) -> str | None:
    return "an extent that only a run decides" if any(None in each.shape for each in layer.tensors) else None


def _in_block(layer: Layer) -> str | None:
    return f"a layer inside a {layer.within}" if layer.within else None


_RESHAPES = "reshape reshape_like squeeze expand_dims flatten2d identity"
_EARLY, _LATE = "h13 h14 h15", f"h16 h17 h18 {M6}"
_NO_FORM = """
    acos asin atanh cosh sinh tan mod cumsum reduce_prod band_part one_hot non_zero sliding_windows lstm gru rnn scatter
    scatter_along_axis scatter_nd argsort range_1d reverse_sequence random_normal random_uniform random_bernoulli
    random_categorical cond while_loop make_list list_length list_read list_write list_gather list_scatter"""
_SPLIT_AXIS = "split the tensor into chunks, or reshape the long axis into two"
_TRY = "try it on the chip"

# The first rule that refuses a layer is its verdict; without one, the first that leaves it unknown.
# fmt: off
RULES = (
    Rule("suppression", "A pipeline's nonMaximumSuppression model", _op_in("nonMaximumSuppression"),
         "it is no MIL, and harmless at the pipeline's end", "coremltools", inferred=f"{_EARLY} {_LATE}"),
    Rule("float32", "Any op in float32, other than a cast", _float32,
         "convert it to float16, and where that overflows, rescale it with `ane audit --fix`",
         "Vx freedomtan", seen=f"{_EARLY} {_LATE}"),
    Rule("op", f"The ops {', '.join(_NO_FORM.split())}", _op_in(_NO_FORM),
         "write it with other ops, or move it to the start or the end of the model",
         "751K ANEForge", seen=f"h16 h17 {M6}", inferred="h18", unknown=_EARLY),
    Rule("control-flow", "Any op inside a cond or a while_loop", _in_block,
         "unroll the loop, or compute both branches and select",
         "751K ANEForge", inferred=f"h16 h17 h18 {M6}", unknown=_EARLY),
    Rule("sine", "sin and cos", _op_in("sin cos"),
         "store the values as a constant table, or pass them as an input", "ANEForge", seen="h13 h14"),
    Rule("sampling", "resample, affine, crop_resize and topk", _op_in("resample affine crop_resize topk"),
         "move it to the start or the end of the model", "ane-guide", seen="h13"),
    Rule("lookup", "gather by run-time indices, so every embedding; crop_resize with int32 boxes", _lookup,
         "keep it at the start of the model, or look the values up in the app and pass them as an input",
         "751K ANEForge ane-guide", seen="h13 h16 h17", inferred=f"h18 {M6}", unknown="h14 h15"),
    Rule("int32", "Any op that reads or writes a run-time int32 tensor, casts too", _has_type("int32", "int64"),
         "keep integer work at the start or the end of the model; pass masks and positions as float16",
         "751K mil-hwx ane-guide", seen=f"h13 h16 {M6}", inferred="h14 h15 h17 h18"),
    Rule("bfloat16", "A bfloat16 tensor", _has_type("bf16"), "use float16",
         "ane-guide", seen="h13", unknown=f"h14 h15 {_LATE}"),
    Rule("rank", "More than 5 axes", _rank, "merge axes, so that every tensor has at most 5",
         "751K", seen="h16", inferred=f"h17 h18 {M6}", unknown=_EARLY),
    Rule("product-rank", "matmul or linear of rank 5; an extent of 0", _first_chip_shape,
         "merge the leading axes, and leave out empty tensors", "ane-guide", seen="h13", unknown="h14 h15"),
    Rule("extent", "An extent over 65536", _extent, _SPLIT_AXIS,
         "751K ane-guide", seen=f"h13 h14 h16 {M6}", inferred="h15 h17 h18"),
    Rule("width", "One of the last two axes over 16384, other than in a reshape or a product", _row, _SPLIT_AXIS,
         "ane-guide mil-hwx", seen="h13 h14", unknown="h15"),
    Rule("linear-inputs", "linear with over 16384 inputs", _linear_inputs,
         "split the inputs among several layers, and add their results", "larql", seen="h15", unknown="h13 h14"),
    Rule("inner-extent", "matmul of two run-time tensors over more than 32768 elements", _inner_extent,
         "split the inner axis among several products, and add their results",
         "751K", seen=f"h16 {M6}", inferred="h17 h18", unknown=_EARLY),
    Rule("argmax-axis", "reduce_argmax or reduce_argmin over more than 2048 elements", _argmax_axis,
         "take it over chunks, or in the app", "ane-guide", seen="h13"),
    Rule("kernel", "An unstrided conv over 31 high or 15 wide, unless both are multiples of 8",
         _undivided_kernel_over(31, 15), "stack smaller kernels, or transpose so that the long side is the height",
         "751K", seen=f"h16 {M6}", inferred="h17 h18"),
    Rule("early-kernel", "The same over 29 high or 15 wide", _undivided_kernel_over(29, 15),
         "stack smaller kernels, or transpose so that the long side is the height",
         "ane-guide", seen="h13", unknown="h14 h15"),
    Rule("dilation", "conv with a dilation over 8 or a padding over 16", _reach,
         "use space_to_batch for the dilation, and a pad layer for the padding",
         "ane-guide", seen="h13", unknown="h14 h15"),
    Rule("max-pool", "max_pool over 8 wide, and narrower than its input", _pool_over("max_pool", 1 << 32, 8),
         "stack narrower pools: two of width 5 make one of 9", "751K",
         seen=f"h16 h18 {M6}", inferred="h17", unknown=_EARLY),
    Rule("block-scales", "Weights with scales by block of input channels", _along_inputs("scales", "scales"),
         "quantise with granularity per_channel, or use palettes by group of output channels",
         "751K cadamcat", seen=f"h17 {M6}", inferred=f"{_EARLY} h16 h18"),
    Rule("palette-groups", "Palettes by group of input channels", _along_inputs("palettes", "groups of palettes"),
         "group the palettes by output channel (channel_axis=0); for enable_per_channel_scale use"
         " coremltools.optimize.torch, since optimize.coreml lays those scales along the inputs",
         "mil-hwx CoreML-LLM", seen="h13", inferred=f"h14 h15 {_LATE}"),
    Rule("palette-vectors", "Vector palettes along the input channels", _along_inputs("vectors", "palette vectors"),
         "lay the vectors along the output channels, or use cluster_dim=1",
         "751K", seen=M6, inferred="h16 h17 h18", unknown=_EARLY),
    Rule("float32-cast", "A cast between float32 and float16, which older systems keep on the CPU", _float32_cast,
         "it is harmless at the model's edge; float16 inputs and outputs avoid it", "751K freedomtan", unknown=_EARLY),
    Rule("narrow-integers", "Integers of 8 or 16 bits outside quantisation and indexing", _narrow_integers,
         "use float16", "751K", unknown=f"{_EARLY} {_LATE}"),
    Rule("axis-mapping", "One of the last two axes over 16384 in a reshape or a product", _any_row, _SPLIT_AXIS,
         "ane-guide mil-hwx", unknown="h13 h14"),
    Rule("untried-kernel", "Other large kernels but 16x16; strides of 7 or over 8; dilations over 2", _untried_kernel,
         _TRY, "751K", unknown=_LATE),
    Rule("early-untried-kernel", "Other kernels over 29 high or 13 wide", _kernel_over(29, 13),
         _TRY, "ane-guide", unknown=_EARLY),
    Rule("untried-pool", "Other pools over 14", _pool_over("max_pool avg_pool l2_pool", 14, 14),
         _TRY, "751K", unknown=f"{_EARLY} {_LATE}"),
    Rule("open-extent", "An extent that depends on the data", _open_extent,
         "give the model fixed or enumerated shapes, and reshape a slice at a position to fixed extents",
         "ane-guide", unknown=f"{_EARLY} {_LATE}"),
)
# fmt: on

_TAKEN_ON_M4 = f"""{_RESHAPES} relu relu6 leaky_relu prelu elu gelu silu sigmoid sigmoid_hard softplus softsign tanh
    scaled_tanh thresholded_relu clamped_relu linear_activation clip abs atan ceil floor round sign erf exp exp2 log
    sqrt rsqrt inverse square sin cos cast add sub mul real_div pow floor_div maximum minimum equal not_equal less
    less_equal greater greater_equal select logical_and logical_or logical_xor logical_not conv conv_transpose linear
    matmul scaled_dot_product_attention max_pool avg_pool l2_pool softmax layer_norm batch_norm instance_norm l2_norm
    local_response_norm reduce_sum reduce_mean reduce_max reduce_min reduce_l1_norm reduce_l2_norm reduce_log_sum
    reduce_log_sum_exp reduce_sum_square transpose concat split stack tile reverse slice_by_index slice_by_size pad
    space_to_depth depth_to_space pixel_shuffle pixel_unshuffle space_to_batch batch_to_space resize resize_bilinear
    resize_nearest_neighbor upsample_bilinear upsample_nearest_neighbor affine resample gather gather_along_axis
    gather_nd topk quantize dequantize fill_like"""

# For the M1 to M3: the ops of published verdicts, and of the published programs that Apple's compiler made.
_TAKEN = {
    "h13": f"""{_RESHAPES} abs add atan cast ceil clip concat conv exp exp2 floor floor_div gelu inverse layer_norm
        leaky_relu less linear log matmul max_pool maximum minimum mul real_div reduce_max reduce_mean reduce_sum relu
        relu6 rsqrt select sigmoid sigmoid_hard sign silu slice_by_index slice_by_size softmax sqrt square sub tanh
        tile transpose upsample_bilinear upsample_nearest_neighbor""",
    "h14": """abs add conv exp gelu layer_norm linear matmul maximum minimum mul pow real_div reduce_max reduce_mean
        rsqrt select silu softmax sqrt square upsample_bilinear upsample_nearest_neighbor""",
    "h15": "add cos gelu leaky_relu linear matmul mul sin",
    **dict.fromkeys(_LATE.split(), _TAKEN_ON_M4),
}
TAKEN = {chip: frozenset(ops.split()) for chip, ops in _TAKEN.items()}

_STATE = Verdict(Outcome.UNKNOWN, "state", "reads or writes a state, on which reports disagree", SOURCES["CoreML-LLM"])


def verdicts(graph: LayerGraph, chips: list[str]) -> dict[Layer, dict[str, Verdict]]:
    """For each layer, by the chip's generation."""
    result = {}
    for layer in graph.layers:
        met = [(rule, found) for rule in RULES if (found := rule.find(layer))]
        on_state = not graph.state_views.isdisjoint(layer.results) or layer.mil_op == "write_state"
        if on_state:  # such layers do run at an int32 position
            met = [(rule, found) for rule, found in met if rule.name == "float32"]
        result[layer] = {chip: _verdict(layer, met, chip, on_state) for chip in chips}
    return result


def refusals(graph: LayerGraph, chip: str) -> Mapping[Layer, Verdict]:
    every = verdicts(graph, [chip]).items()
    return {layer: by_chip[chip] for layer, by_chip in every if by_chip[chip].verdict == Outcome.REFUSED}


def _verdict(layer: Layer, met: list[tuple[Rule, str]], chip: str, on_state: bool) -> Verdict:
    sibling = KNOWN[chip].verdicts_from if chip in KNOWN else None
    chip = sibling or chip
    for rule, found in met:
        if chip in rule.seen.split() or chip in rule.inferred.split():
            grade = INFERRED if sibling or chip in rule.inferred.split() else ""
            return Verdict(Outcome.REFUSED, rule.name, f"{found}{grade}; {rule.advice}", rule.source)
    if on_state:
        return _STATE
    for rule, found in met:
        if chip in rule.unknown.split():
            elsewhere = f"is refused on {', '.join(rule.seen.split())}" if rule.seen else "has no firm report"
            return Verdict(Outcome.UNKNOWN, rule.name, f"{found} {elsewhere}; {rule.advice}", rule.source)
    if not layer.mil_op:
        return Verdict(Outcome.UNKNOWN, None, f"we do not know what coremltools makes of {layer.op}")
    if layer.mil_op not in TAKEN.get(chip, ()):
        later = ", though the M4 takes it" if layer.mil_op in TAKEN["h16"] else ""
        return Verdict(Outcome.UNKNOWN, None, f"no verdict on {layer.mil_op} is published for this chip{later}")
    origin = "the M4" if chip != "h16" and chip in _LATE.split() else sibling
    return Verdict(Outcome.ELIGIBLE, None, f"inferred from {origin}" if origin else "Apple's compiler takes this op")
