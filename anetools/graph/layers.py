"""A model as Core ML sees it: MIL ops with their types. It needs no lowering, so it exists for models we cannot run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

from anetools.base.arrays import Array

Extents = tuple[int | None, ...]
"""None is an extent that only a run decides."""


class Compression(NamedTuple):
    """The bits of a weight, and the axes along which its scales, its palettes and its palettes' vectors lie."""

    bits: int = 16
    scales: frozenset[int] = frozenset()
    palettes: frozenset[int] = frozenset()
    vectors: frozenset[int] = frozenset()


@dataclass(frozen=True, eq=False)
class Variable:
    dtype: str  # by MIL's name, such as fp16; or state
    shape: Extents = ()
    is_constant: bool = False
    value: Array | None = None  # of a constant that the file holds as it is
    compression: Compression = Compression()

    @property
    def size(self) -> int:
        return prod(1 if extent is None else extent for extent in self.shape)

    def extent(self, axis: int) -> int:
        """1 for an axis that is absent or open."""
        return (self.shape[axis] if -len(self.shape) <= axis < len(self.shape) else None) or 1


_ABSENT = Variable("none", is_constant=True)


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    op: str  # as the model's format names it
    mil_op: str  # what coremltools makes of it; empty where that is unknown
    operands: Mapping[str, tuple[Variable, ...]]  # by MIL's keys
    results: tuple[Variable, ...]
    place: str = ""  # with the name, it finds the layer's nodes
    module: str = ""
    keeps_float32: bool = False  # whether coremltools would leave it out of its cast to float16
    within: str = ""  # cond or while_loop, for a layer in one of their blocks

    def __getitem__(self, key: str) -> Variable:
        return next(iter(self.operands.get(key, ())), _ABSENT)

    def integers(self, key: str, default: tuple[int, ...] = ()) -> tuple[int, ...]:
        value = self[key].value
        if value is None or value.dtype.kind not in "iub" or not value.size:
            return default
        return tuple(map(int, value.ravel().tolist()))

    @property
    def result(self) -> Variable:
        return next(iter(self.results), _ABSENT)

    @cached_property
    def inputs(self) -> tuple[Variable, ...]:
        """The operands that exist only at run time."""
        return tuple(each for listed in self.operands.values() for each in listed if not each.is_constant)

    @property
    def tensors(self) -> tuple[Variable, ...]:
        return (*self.inputs, *self.results)

    @property
    def weights(self) -> Iterator[tuple[Variable, int]]:
        """Of a product: each operand with the axis that it is summed over."""
        if self.mil_op in ("conv", "linear", "conv_transpose"):
            yield self["weight"], int(self.mil_op != "conv_transpose")
        elif self.mil_op == "matmul":
            for key, axis, other in (("x", 1, 2), ("y", 2, 1)):
                back = other if any(self.integers(f"transpose_{key}")) else axis
                yield self[key], max(len(self[key].shape) - back, 0)

    @property
    def multiply_adds(self) -> int:
        weight = self["weight"]
        match self.mil_op:
            case "conv" | "linear":
                return self.result.size * weight.size // weight.extent(0)
            case "conv_transpose":
                return self["x"].size * weight.size // weight.extent(0)
            case "matmul":
                x, axis = next(self.weights)
                return self.result.size * x.extent(axis)
            case "scaled_dot_product_attention":
                return (self["query"].size + self.result.size) * self["key"].extent(-2)
            case "lstm" | "gru" | "rnn":
                matrices = sum(self[key].size for key in self.operands if key.startswith("weight"))
                return self["x"].extent(0) * self["x"].extent(1) * matrices
        return 0


@dataclass(frozen=True, eq=False)
class LayerGraph:
    """One function. What depends only on constants is no layer, since coremltools folds it."""

    name: str
    inputs: Mapping[str, Variable]
    layers: tuple[Layer, ...]  # in the file's order
    flexibility: str = ""  # enumerated or ranged, where its inputs take several shapes
    is_bare_text: bool = False  # MIL outside a model's folder, as it is given straight to Apple's compiler
    assumed_shapes: Mapping[str, tuple[int, ...]] | None = None  # of the inputs whose extents nobody fixed

    @cached_property
    def producers(self) -> Mapping[Variable, Layer]:
        return {result: layer for layer in self.layers for result in layer.results}

    @cached_property
    def _consumers(self) -> Mapping[Variable, list[Layer]]:
        consumers = defaultdict(list)
        for layer in self.layers:
            for each in layer.inputs:
                consumers[each].append(layer)
        return dict(consumers)

    def before(self, layer: Layer) -> list[Layer]:
        return [self.producers[each] for each in layer.inputs if each in self.producers]

    def after(self, layer: Layer) -> list[Layer]:
        return [consumer for each in layer.results for consumer in self._consumers.get(each, ())]

    @cached_property
    def state_views(self) -> frozenset[Variable]:
        """The states, and what is read or cut from them."""
        views = {each for each in self.inputs.values() if each.dtype == "state"}
        for layer in self.layers:
            if layer.mil_op.startswith(("slice_", "read_state", "coreml_update_state")) and (
                not views.isdisjoint((layer["x"], layer["input"], layer["state"]))
            ):
                views.update(layer.results)
        return frozenset(views)
