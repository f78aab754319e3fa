"""What Apple's software takes for the engine, and then gets wrong or fails on.

Each is a public report, mostly one person's on one machine, and a later system may have mended it. They are no faults
of the chip, so the emulator does not imitate them.
"""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from anetools.compiler.residency import M6
from anetools.graph.layers import Layer, LayerGraph, Variable
from anetools.numerics.masks import is_infinite_mask
from anetools.specs.generations import KNOWN

MAX_SLICED_VALUE = 4094
_MAX_CHAIN = 386
_MAX_WEIGHT_BYTES = 10**9
_MASK_CARRIERS = ("add", "sub", "mul", "select", "maximum", "cast", "reshape", "expand_dims", "transpose", "tile")

Trigger = Callable[[Layer, LayerGraph], bool]


class Defect(NamedTuple):
    name: str
    seen: str  # the generations, with spaces
    description: str
    advice: str
    source: str
    find: Callable[[LayerGraph], Iterator[Layer]]


class Encounter(NamedTuple):
    """A layer that meets the trigger of a defect, on those of the chosen chips that it was seen on."""

    name: str
    layer: str
    generations: tuple[str, ...]
    message: str
    source: str
    function: str = "main"


def _each(trigger: Trigger) -> Callable[[LayerGraph], Iterator[Layer]]:
    return lambda graph: (layer for layer in graph.layers if trigger(layer, graph))


def _whole(trigger: Callable[[LayerGraph], bool]) -> Callable[[LayerGraph], Iterator[Layer]]:
    """A fault of a whole function is shown at its first layer."""
    return lambda graph: iter(graph.layers[:1] if trigger(graph) else ())


def _made_by(variable: Variable, op: str, graph: LayerGraph) -> Layer | None:
    producer = graph.producers.get(variable)
    return producer if producer and producer.mil_op == op else None


def _column_slice(layer: Layer, _: LayerGraph) -> bool:
    x = layer["x"]
    if x.is_constant or x.dtype != "fp16" or layer.result.extent(-1) == x.extent(-1):
        return False
    if layer.mil_op == "split":
        return True
    is_masked = layer.integers("begin_mask", (0,))[-1]
    return layer.mil_op.startswith("slice_by") and not is_masked and layer.integers("begin", (0,))[-1] != 0


def _attention_mask(layer: Layer, _: LayerGraph) -> bool:
    return layer.mil_op == "scaled_dot_product_attention" and "attn_mask" in layer.operands


def _infinite_masks(graph: LayerGraph) -> Iterator[Layer]:
    ahead_of_softmax: set[Layer] = set()
    for layer in reversed(graph.layers):
        is_softmax = layer.mil_op in ("softmax", "scaled_dot_product_attention")
        if is_softmax or (layer.mil_op in _MASK_CARRIERS and not ahead_of_softmax.isdisjoint(graph.after(layer))):
            ahead_of_softmax.add(layer)
    for layer in filter(ahead_of_softmax.__contains__, graph.layers):
        values = (each.value for listed in layer.operands.values() for each in listed)
        if any(x is not None and x.dtype.kind == "f" and x.size and is_infinite_mask(np.min(x)) for x in values):
            yield layer


def _quantised_product(layer: Layer, graph: LayerGraph) -> bool:
    sources = [source for each in layer.inputs if (source := _made_by(each, "dequantize", graph))]
    if layer.mil_op != "mul" or len(sources) != 1:
        return False
    scales = (each["scale"].value for each in graph.after(layer) if each.mil_op == "quantize")
    return any(not np.array_equal(np.asarray(scale), np.asarray(sources[0]["scale"].value)) for scale in scales)


def _block_scales(layer: Layer, _: LayerGraph) -> bool:
    return layer.mil_op == "conv" and 1 in layer["weight"].compression.scales


def _half_argmax(layer: Layer, _: LayerGraph) -> bool:
    x, axis = layer["x"], layer.integers("axis", (-1,))[0]
    return layer.mil_op == "reduce_argmax" and x.dtype == "fp16" and len(x.shape) > 2 and axis % len(x.shape) == 1


def _state_width(layer: Layer, _: LayerGraph) -> bool:
    return layer.mil_op == "read_state" and layer.result.extent(-1) % 32 != 0


def _three_states(graph: LayerGraph) -> Iterator[Layer]:
    updates: dict[Variable, Layer] = {}
    for layer in graph.layers:
        if layer.mil_op == "slice_update" and (read := _made_by(layer["x"], "read_state", graph)):
            updates.setdefault(read["input"], layer)
    return iter(list(updates.values())[2:3])


def _binding_order(graph: LayerGraph) -> bool:
    names = [name for name, each in graph.inputs.items() if each.dtype != "state"]
    return graph.is_bare_text and names != sorted(names)


def _stalled_product(layer: Layer, _: LayerGraph) -> bool:
    has_weights = layer.mil_op in ("matmul", "linear") and len(layer.inputs) == 1
    return has_weights and layer["x"].shape[-2:] == (128, 8192)


def _long_chains(graph: LayerGraph) -> Iterator[Layer]:
    depths: dict[Layer, int] = {}
    for layer in graph.layers:
        depths[layer] = max((depths[each] for each in graph.before(layer)), default=0) + (layer.mil_op == "conv")
        if depths[layer] > _MAX_CHAIN:
            yield layer
            return


def _batched_weights(layer: Layer, _: LayerGraph) -> bool:
    return layer.mil_op == "conv" and not layer["weight"].is_constant and layer["x"].extent(0) > 1


def _slow_kernel(layer: Layer, _: LayerGraph) -> bool:
    return (
        layer.mil_op == "conv" and layer["weight"].shape[2:] == (16, 16) and max(layer.integers("strides", (1,))) == 1
    )


def _spelled_out_norm(layer: Layer, graph: LayerGraph) -> bool:
    is_long_mean = layer.mil_op in ("reduce_mean", "reduce_sum") and layer["x"].size >= 1024 * layer.result.size
    centres = any(each.mil_op == "sub" and each["x"] is layer["x"] for each in graph.after(layer))
    return is_long_mean and centres and _made_by(layer["x"], "reshape", graph) is not None


def _zeroed_sum(layer: Layer, graph: LayerGraph) -> bool:
    if layer.mil_op != "mul" or not any(_made_by(each, "reduce_sum", graph) for each in layer.inputs):
        return False
    return any(value is not None and not value.any() for value in (layer["x"].value, layer["y"].value))


def _large_weights(graph: LayerGraph) -> bool:
    weights = {weight for layer in graph.layers for weight, _ in layer.weights if weight.is_constant}
    return sum(each.size * each.compression.bits for each in weights) > 8 * _MAX_WEIGHT_BYTES


_PHONES = " ".join(KNOWN)
# fmt: off
DEFECTS = (
    Defect("column-slice", "h13 h14", f"a slice at a column offset turns values over {MAX_SLICED_VALUE} into inf",
           "scale the tensor down, or slice another axis", "sbryngelson/ANEForge issue 178", _each(_column_slice)),
    Defect("attention-mask", "h16", "given straight to Apple's compiler, attention ignores its mask",
           "spell the attention out", "mechramc/Orion", _each(_attention_mask)),
    Defect("infinite-mask", "h16", "with a mask of -inf, or one beyond float16, partly masked rows diverge",
           "mask with -1e4", "cactus-compute/cactus pull 734", _infinite_masks),
    Defect("quantised-product", "h17", "under Core AI, a product of one dequantised operand takes that one's scale",
           "clip the product", "cadamcat/llms-on-apple-neural-engine", _each(_quantised_product)),
    Defect("block-scales", "h17", "under Core AI, a convolution with scales by block uses the wrong ones",
           "use one convolution for each block", "apple/coreai-torch issue 93", _each(_block_scales)),
    Defect("half-argmax", "h18", "under Core AI, a float16 argmax over channels gives half the pixels another class",
           "cast to float32 first, or use topk", "apple/coreai-torch issue 116", _each(_half_argmax)),
    Defect("state-width", "h16", "a state whose last extent is no multiple of 32 fails at prediction",
           "pad it", "apple/coremltools issue 2631", _each(_state_width)),
    Defect("three-states", "h18", "three states under slice_update plan on the engine, and fail at prediction",
           "keep one state for all layers", "john-rocky/CoreML-LLM", _three_states),
    Defect("binding-order", "h16", "given straight to Apple's compiler, inputs bind in alphabetical order",
           "name them in that order", "mechramc/Orion", _whole(_binding_order)),
    Defect("product-128x8192", "h13 h14", "a product of 128 rows and 8192 inputs with weights fails to compile",
           "use another number of rows: 32 and 256 compile", "joshuaswarren/mil-hwx-compiler", _each(_stalled_product)),
    Defect("long-chain", M6, f"a chain of over {_MAX_CHAIN} convolutions crashes the compiler, or falls back",
           "split the model", "751K/Apple-Neural-Engine-Microarchitecture-Study-M6", _long_chains),
    Defect("batched-weights", "h13", "a convolution with run-time weights crashes the compiler from batch 2 on",
           "use batch 1, or a matmul", "sbryngelson/ane-guide", _each(_batched_weights)),
    Defect("slow-kernel", f"h16 {M6}", "an unstrided 16x16 convolution takes minutes and 12 GB to compile",
           "stack smaller kernels", "751K/Apple-Neural-Engine-Microarchitecture-Study-M6", _each(_slow_kernel)),
    Defect("slow-topk", "h16", "topk takes 6 to 10 ms on the engine, and fails to compile when it stands alone",
           "take it in the app", "751K/Apple-Neural-Engine-Microarchitecture-Study-M6",
           _each(lambda layer, _: layer.mil_op == "topk")),
    Defect("spelled-out-norm", "h13 h14", "a spelled-out layer norm of 1024 or more after a reshape fails to compile",
           "use the layer_norm op", "sbryngelson/ANEForge issues 149 and 162", _each(_spelled_out_norm)),
    Defect("zeroed-sum", "h17", "a reduce_sum times zero fails to compile",
           "remove the dead branch", "sbryngelson/ANEForge", _each(_zeroed_sum)),
    Defect("large-weights", _PHONES, "on an iPhone, a model with over 1 to 1.4 GB of weights fails to compile",
           "split it into chunks", "john-rocky/CoreML-LLM", _whole(_large_weights)),
    Defect("ranged-shapes", f"{_PHONES} {M6}", "with ranged shapes, all but the default one leave the engine",
           "enumerate the shapes, or load with the infrequent-reshape hint", "apple/coremltools issues 2370 and 2600",
           _whole(lambda graph: graph.flexibility == "ranged")),
)
# fmt: on


def encounters(graph: LayerGraph, chips: Collection[str]) -> list[Encounter]:
    found = []
    for defect in DEFECTS:
        if seen := tuple(chip for chip in defect.seen.split() if chip in chips):
            message = f"{defect.description}; {defect.advice}"
            found += [
                Encounter(defect.name, layer.name, seen, message, defect.source, graph.name)
                for layer in defect.find(graph)
            ]
    return found
