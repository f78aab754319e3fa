"""What Apple's stack will do with each layer of a model, on each chip. Nothing is compiled."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from anetools.compiler.defects import Encounter, encounters
from anetools.compiler.residency import M6, Outcome, Verdict, verdicts
from anetools.graph.layers import Layer, LayerGraph
from anetools.isa import targets
from anetools.runtime.model_files import ShapeOptions, layer_graphs
from anetools.specs.generations import KNOWN

MIN_MULTIPLY_ADDS = 10**8
"""On an M4, about this many pay for the 0.25 ms that Core ML charges a segment."""


class LayerPlan(NamedTuple):
    layer: str
    op: str
    verdicts: Mapping[str, Verdict]  # by generation
    function: str
    module: str
    multiply_adds: int
    allowed: bool  # whether a pattern of `allow` excuses its refusal


class Refusal(NamedTuple):
    """Layers that are refused in the same words."""

    ops: tuple[str, ...]
    layers: tuple[str, ...]
    rule: str | None
    message: str
    source: str | None
    splits: bool  # whether one of them stands between two segments
    allowed: bool


class Summary(NamedTuple):
    """One function on one chip."""

    generation: str
    function: str
    eligible: int  # layers
    unknown: int
    refused: int
    eligible_share: float  # of the multiply-adds; of the layers, in a function without any
    unknown_share: float
    segments: int  # the fewest that the refusals allow
    too_small: bool  # a hint that Core ML may prefer the CPU
    refusals: tuple[Refusal, ...]


@dataclass(frozen=True)
class Plan:
    generations: tuple[str, ...]
    summaries: tuple[Summary, ...]
    layers: tuple[LayerPlan, ...]
    defects: tuple[Encounter, ...]
    assumed_shapes: Mapping[str, tuple[int, ...]]  # of the inputs whose open extents were taken as 1

    @property
    def passed(self) -> bool:
        """Whether every refusal is allowed. It does not say that Core ML will choose the engine."""
        return all(refusal.allowed for summary in self.summaries for refusal in summary.refusals)


def plan(
    model: object,
    generations: Iterable[str] | None = None,
    *,
    allow: Iterable[str] = (),
    shapes: ShapeOptions | None = None,
    function: str | None = None,
) -> Plan:
    """Apple's verdict on each layer of a model or its path: on every chip, and in every function, unless chosen."""
    chips = list(dict.fromkeys(map(_generation, _listed(generations or ())))) or [*KNOWN, M6]
    patterns = _listed(allow)

    def is_allowed(layer: Layer) -> bool:
        names = (layer.name, layer.op, layer.mil_op)
        return any(name == pattern or fnmatchcase(name, pattern) for name in names for pattern in patterns)

    summaries, layers, defects = list[Summary](), list[LayerPlan](), list[Encounter]()
    assumed: dict[str, tuple[int, ...]] = {}
    for graph in layer_graphs(model, shapes, function):
        found = verdicts(graph, chips)
        summaries += [_summary(graph, {x: found[x][chip] for x in found}, chip, is_allowed) for chip in chips]
        layers += [
            LayerPlan(x.name, x.op, found[x], graph.name, x.module, x.multiply_adds, is_allowed(x)) for x in found
        ]
        defects += encounters(graph, chips)
        assumed |= graph.assumed_shapes or {}
    return Plan(tuple(chips), tuple(summaries), tuple(layers), tuple(defects), assumed)


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _generation(name: str) -> str:
    return M6 if str(name).strip().lower() in (M6, "m6") else targets.target(name).name


def _summary(graph: LayerGraph, found: Mapping[Layer, Verdict], chip: str, allowed: Callable[[Layer], bool]) -> Summary:
    by_outcome = {each: [layer for layer in found if found[layer].verdict == each] for each in Outcome}
    eligible, unknown, refused = (by_outcome[each] for each in (Outcome.ELIGIBLE, Outcome.UNKNOWN, Outcome.REFUSED))
    work = sum(layer.multiply_adds for layer in found)

    def share(layers: Sequence[Layer]) -> float:
        return sum(layer.multiply_adds for layer in layers) / work if work else len(layers) / max(len(found), 1)

    segments, splitting = _segments(graph, set(refused))
    equal: dict[tuple[Verdict, bool], list[Layer]] = {}
    for layer in refused:
        equal.setdefault((found[layer], allowed(layer)), []).append(layer)
    refusals = []
    for (verdict, is_allowed), layers in equal.items():
        ops, names = tuple(dict.fromkeys(x.op for x in layers)), tuple(x.name for x in layers)
        refusals.append(Refusal(ops, names, *verdict[1:], not splitting.isdisjoint(layers), is_allowed))
    refusals.sort(key=lambda each: (each.allowed, not each.splits))
    staying = sum(each.multiply_adds for each in (*eligible, *unknown))
    too_small = bool(segments) and staying < MIN_MULTIPLY_ADDS and not graph.assumed_shapes
    counts = len(eligible), len(unknown), len(refused)
    return Summary(chip, graph.name, *counts, share(eligible), share(unknown), segments, too_small, tuple(refusals))


def _segments(graph: LayerGraph, refused: set[Layer]) -> tuple[int, set[Layer]]:
    """How many there are if each layer runs as early as it can, and the refused layers between two of them."""
    turns: dict[Layer, int] = {}  # the CPU has the even ones
    for layer in graph.layers:
        turn = max((turns[each] for each in graph.before(layer)), default=0)
        turns[layer] = turn + (turn % 2 == (layer in refused))
    feeds_engine: set[Layer] = set()
    for layer in reversed(graph.layers):
        if any(each not in refused or each in feeds_engine for each in graph.after(layer)):
            feeds_engine.add(layer)
    return len({turn for turn in turns.values() if turn % 2}), {x for x in refused & feeds_engine if turns[x]}
