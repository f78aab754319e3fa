"""An audit: each layer's range, and its error."""

from collections.abc import Sequence
from functools import partial
from math import isfinite

from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator

from anetools.graph.values import FP16_MAX
from anetools.tools.audit.measures import ACCUMULATOR_LIMIT, SMALLEST_NORMAL
from anetools.tools.audit.report import Audit
from anetools.tools.plots.style import BLUE, GREY, INK, ORANGE, PURPLE, Panel, label

_NAMED_UP_TO, _LABELLED = 24, 3
_MIN_ERROR = 1e-5  # under it lies only the noise of the measurement
_INFINITE_ERROR = 10.0  # where an infinite one is drawn


def panel(audit: Audit, title: str = "") -> Panel:
    return Panel(9.0, 6.5, partial(_draw, audit, title))


def _draw(audit: Audit, title: str, figure: SubFigure) -> None:
    layers = audit.layers
    places = {layer: at for at, layer in enumerate(layers)}
    above, below = figure.subplots(2, 1, sharex=True)
    above.set_title(f"Range by layer{title}")
    below.set_title(f"Error by layer{title}")
    _ranges(above, audit, places)
    _errors(below, audit, places)
    for axes in (above, below):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    if len(layers) <= _NAMED_UP_TO:
        below.set_xticks(range(len(layers)), [label(layer, 24) for layer in layers], rotation=45, ha="right")
    else:
        below.xaxis.set_major_locator(MaxNLocator(integer=True))
        below.set_xlabel("layers, in order")


def _dots(axes: Axes, points: Sequence[tuple[int, float]], name: str, colour: str, marker: str = "o") -> None:
    if shown := [(x, y if isfinite(y) else _INFINITE_ERROR) for x, y in points if y > 0]:
        axes.plot(*zip(*shown, strict=True), marker, color=colour, markersize=3.5, label=name)


def _ranges(axes: Axes, audit: Audit, places: dict[str, int]) -> None:
    stored = [each for each in audit.ranges if each.limit == FP16_MAX]
    sums = [each for each in audit.ranges if each.limit != FP16_MAX]
    _dots(axes, [(places[each.layer], each.peak) for each in stored], "largest value", BLUE)
    _dots(axes, [(places[each.layer], each.peak) for each in sums], "largest sum", PURPLE, "x")
    _dots(axes, [(places[each.layer], each.rms) for each in stored], "rms", GREY, "_")
    axes.axhline(FP16_MAX, color=BLUE, linewidth=0.8, label="end of fp16")
    axes.axhline(ACCUMULATOR_LIMIT, color=PURPLE, linewidth=0.8, linestyle="--", label="end of the accumulator")
    axes.axhline(SMALLEST_NORMAL, color=GREY, linewidth=0.8, linestyle=":", label="least normal fp16")


def _errors(axes: Axes, audit: Audit, places: dict[str, int]) -> None:
    _dots(axes, [(places[each.layer], each.local_error) for each in audit.errors], "in its own result", GREY, "_")
    _dots(axes, [(places[each.layer], each.adds) for each in audit.errors], "added to the output", ORANGE)
    axes.axhline(max(audit.rtol, 1e-9), color=INK, linewidth=0.8, linestyle="--", label="tolerance")
    axes.set_ylabel("relative L2 error")
    axes.set_yscale("log")
    axes.set_ylim(bottom=max(axes.get_ylim()[0], min(_MIN_ERROR, audit.rtol / 10 or _MIN_ERROR)))
    for rank, finding in enumerate(audit.findings[:_LABELLED], 1):
        point = places.get(finding.layer, 0), finding.adds if isfinite(finding.adds) else _INFINITE_ERROR
        axes.annotate(str(rank), point, (3, 3), textcoords="offset points", color=INK)
        axes.plot([], [], " ", label=f"{rank}. {label(finding.layer, 32)}")
