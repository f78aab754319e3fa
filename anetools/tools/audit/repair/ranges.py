"""The allowed range of scale exponents for each layer and each tensor, over all the inputs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import ceil, floor, inf, isfinite, log2, sqrt
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.graph import Graph
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate, Add, Max, Sub
from anetools.graph.ops.boundary import Output
from anetools.graph.ops.functions import Prelu
from anetools.graph.ops.reductions import Norm
from anetools.graph.values import FP16_MAX
from anetools.numerics.mac import GRID
from anetools.numerics.masks import MASK_THRESHOLD
from anetools.tools.audit.graphs import GraphAudit
from anetools.tools.audit.measures import ACCUMULATOR_LIMIT, SMALLEST_NORMAL, Span, span_of
from anetools.tools.audit.repair.editor import ModelEditor, Scaling, SourceLayer
from anetools.tools.audit.report import Cause, Explanation

_MARGIN = 4  # of headroom, for inputs that the audit has not seen
_TIGHT = 2  # the headroom under which a layer gets that margin, although it does not overflow yet
_MIN_RMS = 16 * SMALLEST_NORMAL
_STEPS_OF_NOISE = 2048  # a sum should be this many times what the accumulator's step costs it
_TOLERATED = 4  # bits under the least rms, before a layer without a finding is scaled
_NO_MASK = 1e30


class Exponents(NamedTuple):
    """The exponents from `low` to `high`."""

    low: float = -inf
    high: float = inf

    def nearest(self, exponent: int) -> int:
        return int(min(max(exponent, self.low), self.high))

    def narrowed(self, other: "Exponents") -> "Exponents":
        """Unchanged, where the two do not meet."""
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Exponents(low, high) if low <= high else self

    def joined(self, other: "Exponents") -> "Exponents":
        """Where the two do not meet, the lower one wins: an overflow is worse than a loss of bits."""
        high = min(self.high, other.high)
        return Exponents(min(max(self.low, other.low), high), high)


UNSCALED = Exponents(0, 0)


@dataclass
class LayerRanges:
    fits: Exponents = field(default_factory=Exponents)  # where its result fits fp16
    result: Exponents = field(default_factory=Exponents)  # where its result has to be; wider if it is never stored
    gain: Exponents = field(default_factory=Exponents)  # for its weights
    entry: Exponents = field(default_factory=Exponents)  # for its operands
    parts: tuple[str, ...] = ()  # the layers that a converter fuses with it, which must stay fit for that
    is_norm: bool = False
    power: float | None = None  # of a factor on its one operand, in its results


def range_for(span: Span, limit: float, least_rms: float, is_too_small: bool = False) -> Exponents:
    """It holds 0 unless the values are near the limit or far too small, so a sound layer is left alone."""
    if not span.peak or not span.rms:
        return Exponents()
    high = floor(log2(limit / _MARGIN / span.peak))
    high = high if span.peak * _TIGHT >= limit else max(high, 0)
    low = ceil(log2(least_rms / span.rms))
    if is_too_small:
        low = max(low, 2)
    elif low <= _TOLERATED:
        low = min(low, 0)
    return Exponents(min(low, high), high)


class RangesByLayer(dict[str, LayerRanges]):
    """By layer."""

    @property
    def largest_raise(self) -> float:
        """The largest exponent that some layer asks for."""
        return max((x.low for each in self.values() for x in (each.result, each.gain, each.entry)), default=0)

    def lowered(self, bits: int) -> "RangesByLayer":
        """Each layer that is to be scaled up is so by this many bits less."""

        def less(x: Exponents) -> Exponents:
            return x._replace(low=max(x.low - bits, 0)) if x.low > 0 else x

        keys = "fits", "result", "gain", "entry"
        return RangesByLayer({name: replace(x, **{k: less(getattr(x, k)) for k in keys}) for name, x in self.items()})  # type: ignore[arg-type]

    def add(self, audited: GraphAudit) -> None:
        found = {each.node: each.explanation for each, _ in audited.diagnoses}
        powers = scale_powers(audited.reference.graph)
        for node in audited.reference.spans:
            ranges = self.setdefault(node.source.layer, LayerRanges())
            ranges.parts = node.source.fused_layers or ranges.parts
            ranges.is_norm |= isinstance(node.op, Norm)
            ranges.power = powers.get(node.source.layer)
            for key, allowed in _layer_ranges(node, audited, found.get(node)):
                setattr(ranges, key, getattr(ranges, key).joined(allowed))


def scale_powers(graph: Graph) -> dict[str, float | None]:
    """By layer: `Op.scale_power`, through all its nodes. None unless it reads one real tensor."""
    powers: dict[Node, float | None] = {}
    operands, results = defaultdict[str, set[Node]](set), defaultdict[str, set[float | None]](set)
    for node in (each for each in graph.nodes if each.inputs and not isinstance(each.op, Output)):
        real = {x for x in node.inputs if x.is_real}
        inner = {x for x in real if x in powers and x.source == node.source}
        operands[node.source.layer] |= real - inner
        given, own = {powers[x] if x in inner else 1 for x in real}, node.op.scale_power(*node.inputs)
        powers[node] = own * power if own and node.is_real and len(given) == 1 and (power := given.pop()) else None
        if any(x.source != node.source or isinstance(x.op, Output) for x in graph.users[node]):
            results[node.source.layer].add(powers[node])
    return {layer: each.pop() if len(each) == len(operands[layer]) == 1 else None for layer, each in results.items()}


def _layer_ranges(node: Node, audited: GraphAudit, found: Explanation | None) -> Iterator[tuple[str, Exponents]]:
    reference, cause = audited.reference, found and found.cause
    underflows = bool(found and found.numbers.get("limit") == SMALLEST_NORMAL)
    fits = range_for(reference.spans[node], FP16_MAX, _MIN_RMS, underflows)
    yield "fits", fits
    is_spelled_function = node.source.fused_layers and isinstance(node.op, Activate | Prelu | Max)
    if is_spelled_function:
        yield "entry", UNSCALED
    elif node in audited.stored or underflows:
        yield "result", fits
    if node in reference.sums:
        least = _STEPS_OF_NOISE * sqrt(node.op.reduction_length(node)) / GRID / 2
        yield "result", range_for(reference.sums[node], ACCUMULATOR_LIMIT, least, cause == Cause.DROPPED)
    if found and "bound" in found.numbers:  # of its partial sums
        yield "result", Exponents(high=floor(log2(ACCUMULATOR_LIMIT / _TIGHT / found.numbers["bound"])))

    def of_constant(values: Array, is_too_small: bool) -> Exponents:
        span = (
            span_of(values[np.abs(values) < _NO_MASK], MASK_THRESHOLD) if node in reference.masks else span_of(values)
        )
        return range_for(span, FP16_MAX * _TIGHT, _MIN_RMS, is_too_small) if span.peak < _NO_MASK else UNSCALED

    constants = [each.constant for each in node.inputs if each.constant is not None]
    if (gain := node.op.constant_factors(*node.inputs)) is not None:
        yield "gain", of_constant(gain, cause == Cause.WEIGHTS)
    if constants and isinstance(node.op, Add | Sub):
        allowed = of_constant(constants[0], cause in (Cause.EPSILON, Cause.WEIGHTS))
        yield "result", allowed if cause in (Cause.EPSILON, Cause.WEIGHTS) else allowed._replace(low=-inf)
    if cause == Cause.EPSILON and (epsilon := getattr(node.op, "epsilon", 0.0)):
        is_norm = isinstance(node.op, Norm)
        bits = log2((_MIN_RMS if is_norm else _STEPS_OF_NOISE / GRID) / epsilon)
        operand = range_for(reference.spans[node.inputs[0]], FP16_MAX, _MIN_RMS)
        yield "entry", operand.joined(Exponents(ceil(bits / 2 if is_norm else bits)))


class TensorRanges:
    """A tensor's preferred range is intersected with its consumers', so that one change serves a whole stream."""

    def __init__(self, editor: ModelEditor, ranges: RangesByLayer) -> None:
        self._editor, self._ranges = editor, ranges
        self._mains = {part: layer for layer, each in ranges.items() for part in each.parts}
        self._makers = {name: self._main(step) for step in editor.steps for name in step.outputs}
        self._folding = {self._main(step) for step in editor.steps if step.takes_factors}
        self._fitting: dict[str, Exponents] = {}
        self.preferred: defaultdict[str, Exponents] = defaultdict(Exponents)
        for main, step in {self._main(step): step for step in editor.steps}.items():  # the last of each fused group
            for name in step.outputs if main in ranges else ():
                self._fitting[name], self.preferred[name] = ranges[main].fits, ranges[main].result
        for step in reversed(editor.steps):
            self._pass_back(step)

    def _main(self, step: SourceLayer) -> str:
        return step.layer if step.layer in self._ranges else self._mains.get(step.layer, step.layer)

    def _ranges_of(self, step: SourceLayer) -> LayerRanges:
        return self._ranges.get(self._main(step)) or LayerRanges()

    def of_result(self, step: SourceLayer) -> Exponents:
        return self.preferred[step.outputs[0]] if step.outputs else UNSCALED

    def fits(self, name: str) -> Exponents:
        """Nothing is known of a computed constant, or of what lies inside a fused group."""
        if name not in self._makers and name in self._ranges:  # an input
            return self._ranges[name].fits
        return self._fitting.get(name, UNSCALED)

    def entry(self, step: SourceLayer, name: str) -> Exponents:
        """For one operand of a step."""
        return Exponents() if self._makers.get(name) == self._main(step) else self._ranges_of(step).entry

    def gain(self, step: SourceLayer) -> Exponents:
        """For its constant factor. In a fused group, only a layer's weights and a norm's gain may change."""
        ranges = self._ranges_of(step)
        if not ranges.parts or (step.layer in self._ranges and not ranges.is_norm and ranges.entry != UNSCALED):
            return ranges.gain
        literals = [name for name in step.operands.values() if self._editor.is_literal(name)]
        is_gain = ranges.is_norm and any(self._editor.literal(name).size > 1 for name in literals)
        return ranges.gain if is_gain else UNSCALED

    def is_foldable(self, name: str) -> bool:
        """Whether a converter would fold a factor on this tensor into the weights that made it."""
        return self._makers.get(name) in self._folding

    def _pass_back(self, step: SourceLayer) -> None:
        rule = step.rule
        names = [step.operands[key] for key in rule.operands if key in step.operands]
        variables = [name for name in names if not self._editor.is_literal(name)]
        preferred = self.of_result(step)
        is_carried = rule.kind == Scaling.PRODUCT and len(variables) == 1 and self.gain(step) == UNSCALED
        for name in variables:
            if rule.kind == Scaling.SAME or is_carried:
                self.preferred[name] = self.preferred[name].narrowed(preferred)
            elif rule.kind == Scaling.POWER:
                self.preferred[name] = self.preferred[name].narrowed(_divided(preferred, rule.power))
            self.preferred[name] = self.preferred[name].narrowed(self.entry(step, name))


def _divided(allowed: Exponents, power: float) -> Exponents:
    low, high = sorted(bound / power for bound in allowed)
    return Exponents(ceil(low) if isfinite(low) else low, floor(high) if isfinite(high) else high)
