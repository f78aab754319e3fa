"""What each layer adds to the output's error.

An effect is measured by running the reference with the errors of some layers put in. One run for each layer would
take too long, so layers are measured in groups, and the group that may hold the worst layer is halved again and again.
"""

from collections.abc import Sequence
from math import hypot, inf, sqrt
from typing import NamedTuple, Protocol

import numpy as np

from anetools.base.arrays import Array
from anetools.numerics.fp16 import INFINITY
from anetools.tools.audit.measures import norm

_LINEAR_BELOW = 0.05  # effects under this add up, so one half's is the group's less the other's
_AGREES = 1.05  # the shares, which add in squares, may exceed the total by this factor

Effect = list[Array]
"""The outputs' errors, as `Metric.effect` gives them."""


class Experiment(Protocol):
    def effect(self, layers: Sequence[int]) -> Effect:
        """Of a run in which only these layers err."""

    def cost(self, layers: Sequence[int]) -> float:
        """Of that run, as a share of a whole one."""


class Shares(NamedTuple):
    adds: list[float]
    is_estimate: list[bool]
    together: float  # the effect of all the layers at once


class _Group(NamedTuple):
    layers: list[int]  # the likeliest first
    effect: Effect
    size: float
    shares: Array  # of its squared size, going by the layers' own errors

    @property
    def promise(self) -> float:
        return self.size * sqrt(self.shares[0])


def attribute(local_errors: Sequence[float], experiment: Experiment, runs: float, error: float, rtol: float) -> Shares:
    """Of the outputs' `error`. Spends at most `runs`."""
    negligible = min(rtol, error) / 10
    weights = np.square(np.minimum(local_errors, 1.0))

    def group(layers: list[int], effect: Effect) -> _Group:
        return _Group(layers, effect, max(map(norm, effect), default=0.0), weights[layers] / weights[layers].sum())

    suspects = [int(at) for at in np.argsort(-weights, kind="stable") if weights[at] > 0]
    groups = [group(suspects, experiment.effect(suspects))] if suspects else []
    together, runs = groups[0].size if groups else 0.0, runs - experiment.cost(suspects)
    while open_groups := [each for each in groups if len(each.layers) > 1 and each.size > negligible]:
        whole = max(open_groups, key=lambda each: (each.promise, each.shares[0]))
        halves, is_linear = sorted(_halves(whole), key=experiment.cost), whole.size < _LINEAR_BELOW
        runs -= sum(map(experiment.cost, halves[:1] if is_linear else halves))
        if runs < 0:
            break
        first = experiment.effect(halves[0])
        second = [a - b for a, b in zip(whole.effect, first, strict=True)] if is_linear else None
        groups = [each for each in groups if each is not whole]
        groups += [group(halves[0], first), group(halves[1], second or experiment.effect(halves[1]))]

    adds, is_estimate = [0.0] * len(weights), [False] * len(weights)
    for each in groups:
        is_shared = len(each.layers) > 1
        for layer, share in zip(each.layers, each.shares, strict=True):
            # An infinite error says nothing about any one member.
            size = 1.0 if is_shared and each.size == inf else each.size
            adds[layer], is_estimate[layer] = size * sqrt(share), is_shared
    if hypot(*adds) > _AGREES * error:  # errors that cancel, or that each spoil the same elements
        capped = np.minimum(adds, error)
        factor = min(error / (norm(capped) or 1), 1)
        return Shares((capped * factor).tolist(), [True] * len(adds), together)
    total = hypot(*adds)
    if together > max(rtol, min(error, 1) / 4) and 0 < 2 * total < error:
        # Errors that interact, as overflows do. The worst layers share the total.
        for at in np.flatnonzero(np.array(adds) >= max(adds) / 2):
            adds[at], is_estimate[at] = adds[at] * error / total, True
    return Shares(adds, is_estimate, together)


def _halves(group: _Group) -> tuple[list[int], list[int]]:
    """Equally likely to hold the worst layer. A small error may be amplified, so every layer counts for something."""
    chances = np.cumsum(group.shares + 1 / len(group.layers))[:-1]
    cut = int(np.abs(chances - 1).argmin()) + 1
    return group.layers[:cut], group.layers[cut:]


@np.errstate(all="ignore")
def with_error(values: Array, error: Array, keeps_infinity: bool) -> Array:
    """An infinite error marks an overflow. Later tasks read that as 65536, but an output shows it."""
    spoilt = values + error
    if not keeps_infinity and (overflowed := np.isinf(error)).any():
        spoilt = np.where(overflowed, np.copysign(INFINITY, error), spoilt)
    return np.asarray(spoilt).astype(values.dtype, copy=False)
