"""What each layer needs, over all the inputs: by which powers of two its values may, or must, be scaled."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from math import ceil, floor, inf, log2, sqrt
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate, Add, Div, Max, Mul, Sub
from anetools.graph.ops.filters import Filtering
from anetools.graph.ops.functions import Prelu
from anetools.graph.ops.norms import BatchNorm
from anetools.graph.ops.products import MatMul
from anetools.graph.ops.reductions import Norm
from anetools.numerics.mac import GRID
from anetools.tools.audit.graphs import GraphAudit
from anetools.tools.audit.measures import ACCUMULATOR_LIMIT, FP16_LIMIT, SMALLEST_NORMAL, Span, span_of
from anetools.tools.audit.report import Cause, Explanation
from anetools.tools.audit.truth import MASK_BELOW, terms_of

_MARGIN = 4  # of headroom, for inputs that the audit has not seen
_TIGHT = 2  # the headroom under which a layer gets that margin, although it does not overflow yet
_LEAST_RMS = 16 * SMALLEST_NORMAL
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
class Need:
    room: Exponents = field(default_factory=Exponents)  # where its result fits fp16
    result: Exponents = field(default_factory=Exponents)  # where its result has to be; wider if it is never stored
    gain: Exponents = field(default_factory=Exponents)  # for its weights
    entry: Exponents = field(default_factory=Exponents)  # for its operands
    parts: tuple[str, ...] = ()  # the layers that a converter fuses with it, which must stay fit for that
    is_norm: bool = False


def window_for(span: Span, limit: float, least_rms: float, is_too_small: bool = False) -> Exponents:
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


class Needs(dict[str, Need]):
    """By layer."""

    def add(self, evidence: GraphAudit) -> None:
        found = {each.node: each.explanation for each in evidence.diagnoses}
        for node in evidence.truth.spans:
            need = self.setdefault(node.source.layer, Need())
            need.parts, need.is_norm = node.source.parts or need.parts, need.is_norm or isinstance(node.op, Norm)
            for key, window in _windows(node, evidence, found.get(node)):
                setattr(need, key, getattr(need, key).joined(window))


def _windows(node: Node, evidence: GraphAudit, found: Explanation | None) -> Iterator[tuple[str, Exponents]]:
    truth, cause = evidence.truth, found and found.cause
    underflows = bool(found and found.numbers.get("limit") == SMALLEST_NORMAL)
    room = window_for(truth.spans[node], FP16_LIMIT, _LEAST_RMS, underflows)
    yield "room", room
    is_spelled_function = node.source.parts and isinstance(node.op, Activate | Prelu | Max)
    if is_spelled_function:
        yield "entry", UNSCALED
    elif node in evidence.stored or underflows:
        yield "result", room
    if node in truth.sums:
        least = _STEPS_OF_NOISE * sqrt(terms_of(node)) / GRID / 2
        yield "result", window_for(truth.sums[node], ACCUMULATOR_LIMIT, least, cause == Cause.DROPPED)
    if found and "bound" in found.numbers:  # of its partial sums
        yield "result", Exponents(high=floor(log2(ACCUMULATOR_LIMIT / _TIGHT / found.numbers["bound"])))

    def of_constant(values: Array, is_too_small: bool) -> Exponents:
        span = span_of(values[np.abs(values) < _NO_MASK], MASK_BELOW) if node in truth.scores else span_of(values)
        return window_for(span, FP16_LIMIT * _TIGHT, _LEAST_RMS, is_too_small) if span.peak < _NO_MASK else UNSCALED

    constants = [each.constant for each in node.inputs if each.constant is not None]
    if (gain := _gain(node, constants)) is not None:
        yield "gain", of_constant(gain, cause == Cause.WEIGHTS)
    if constants and isinstance(node.op, Add | Sub):
        window = of_constant(constants[0], cause in (Cause.EPSILON, Cause.WEIGHTS))
        yield "result", window if cause in (Cause.EPSILON, Cause.WEIGHTS) else window._replace(low=-inf)
    if cause == Cause.EPSILON and (epsilon := getattr(node.op, "epsilon", 0.0)):
        is_norm = isinstance(node.op, Norm)
        bits = log2((_LEAST_RMS if is_norm else _STEPS_OF_NOISE / GRID) / epsilon)
        operand = window_for(truth.spans[node.inputs[0]], FP16_LIMIT, _LEAST_RMS)
        yield "entry", operand.joined(Exponents(ceil(bits / 2 if is_norm else bits)))


@np.errstate(divide="ignore")
def _gain(node: Node, constants: list[Array]) -> Array | None:
    op = node.op
    if isinstance(op, BatchNorm):
        return op.gain_and_offset()[0]
    if isinstance(op, Filtering | Norm):
        return op.weights
    if isinstance(op, Div) and (divisor := node.inputs[1].constant) is not None:
        return np.asarray(1 / divisor.astype(np.float64))
    return constants[0] if constants and isinstance(op, Mul | MatMul | Div) else None
