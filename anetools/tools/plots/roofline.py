"""Each task's estimated rate against its operations per byte, under its chip's limits."""

from collections.abc import Iterator
from functools import partial
from math import dist, prod
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, NullLocator, StrMethodFormatter
from matplotlib.transforms import Bbox

from anetools.specs.rates import Rates
from anetools.tools.cost.patterns import task_list
from anetools.tools.cost.survey import Survey
from anetools.tools.plots.style import GREY, INK, TIME_COLOURS, Panel

Spot = tuple[float, float]

_MAX_LABELS = 24
_NEAR, _MARKER, _LETTER = 0.035, 0.008, (0.0095, 0.035)  # as fractions of the axes


class Point(NamedTuple):
    task: int
    intensity: float | None  # None for a task that moves nothing to or from DRAM
    rate: float
    colour: str
    is_filled: bool


def points_of(survey: Survey) -> list[Point]:
    """Logarithmic axes have no 0, so a task without multiply-adds counts one operation for each element."""
    points = []
    for task in survey.chosen_tasks:
        work = 2 * task.multiply_adds or prod(survey.operations[task.index].shape)
        moved = task.kernel_dma_bytes + task.tile_dma_bytes
        colour, intensity = TIME_COLOURS[task.bound], work / moved if moved else None
        points.append(Point(task.index, intensity, work / task.seconds, colour, task.multiply_adds > 0))
    return points


def _draw_roofs(axes: Axes, rates: Rates, left: float, right: float, has_int8: bool) -> None:
    peaks = {"fp16": rates.fp16.value} | ({"int8": rates.int8.value} if has_int8 else {})
    streams = {"activations": ("tile", rates.activations.value), "weights": ("kernel", rates.weights.value)}
    for cause, (name, rate) in streams.items():
        x, text = np.array([left, max(peaks.values()) / rate]), f"{name} DMA, {rate / 1e9:.0f} GB/s"
        axes.plot(x, x * rate, color=TIME_COLOURS[cause], linewidth=1.2, label=text)
    fastest = max(rate for _, rate in streams.values())
    for (name, peak), line in zip(peaks.items(), ("-", "--"), strict=False):
        text = f"{name} peak, {peak / 1e12:.0f} TOP/s"
        axes.plot([peak / fastest, right], [peak] * 2, line, color=TIME_COLOURS["compute"], label=text)


def _clusters(spots: dict[int, Spot]) -> dict[Spot, list[int]]:
    """Tasks that are too close to tell apart, around the first of them."""
    clusters: dict[Spot, list[int]] = {}
    for task, spot in spots.items():
        centre = next((each for each in clusters if dist(each, spot) < _NEAR), spot)
        if centre in clusters or len(clusters) < _MAX_LABELS:
            clusters.setdefault(centre, []).append(task)
    return clusters


def _boxes_beside(cluster: list[Spot], text: str) -> Iterator[Bbox]:
    """Places for a label, those to the right first. Above the points, where the roofs are, is the last."""
    width, height, gap = _LETTER[0] * len(text), _LETTER[1], 1.1 * _MARKER
    for (x, y), shift in ((max(cluster), gap), (min(cluster), -gap - width)):
        for rise in (-gap - height, -height / 2, -2 * height):
            yield Bbox.from_bounds(x + shift, y + rise, width, height)
    x, y = max(cluster)
    yield Bbox.from_bounds(x - width / 2, y + 2 * gap, width, height)


def _name_points(axes: Axes, places: dict[int, Spot], peak: float) -> None:
    """Label the points in their order, each at the first place that is free, and in short if it must be."""
    to_fractions = axes.transScale + axes.transLimits
    spots = {task: (x, y) for task, (x, y) in zip(places, to_fractions.transform(list(places.values())), strict=True)}
    taken = [Bbox([spot, spot]).padded(_MARKER) for spot in set(spots.values())]
    _, roof = to_fractions.transform((1, peak))
    taken.append(Bbox([(0, roof), (1, roof)]).padded(_MARKER / 4))
    for tasks in _clusters(spots).values():
        cluster = [spots[task] for task in tasks]
        numbers = task_list(sorted(tasks), most_runs=3).partition(" ")[2]
        in_short = f"{tasks[0]}, …" if len(tasks) > 1 else numbers
        options = ((text, box) for text in (numbers, in_short) for box in _boxes_beside(cluster, text))
        for text, box in options:
            if box.x1 < 1 and not box.count_overlaps(taken):
                axes.text(box.x0, box.y0, text, va="bottom", fontsize=7.5, color=INK, transform=axes.transAxes)
                taken.append(box)
                break


def _legend_mark(text: str, colour: str, face: str) -> Line2D:
    return Line2D([], [], linestyle="", marker="o", color=colour, markerfacecolor=face, label=text)


def _draw(survey: Survey, figure: SubFigure) -> None:
    axes, points = figure.add_subplot(), points_of(survey)
    intensities = [point.intensity for point in points if point.intensity]
    left, edge = min([0.3, *intensities]) / 3, max([300, *intensities]) * 10
    right, bottom = edge * 4, min(left * survey.rates.weights.value, min(point.rate for point in points) / 4)
    has_int8 = any(task.work.is_int8 for task in survey.chosen_tasks)
    # Skipped zeros can lift a task over the roof.
    top = max(survey.rates.fp16.value, has_int8 * survey.rates.int8.value, *(point.rate for point in points))
    axes.set(xscale="log", yscale="log", xlim=(left, right), ylim=(bottom, top * 2))
    axes.set(xlabel="operations per byte of DRAM traffic", ylabel="estimated operations a second")
    axes.set_title(f"Roofline of {survey.subject.generation.upper()}: one point a task, with its number")
    for axis, formatter in ((axes.xaxis, StrMethodFormatter("{x:g}")), (axes.yaxis, EngFormatter())):
        axis.set(major_formatter=formatter, minor_locator=NullLocator())
    axes.grid(color=GREY, alpha=0.25)
    _draw_roofs(axes, survey.rates, left, right, has_int8)
    if len(intensities) < len(points):
        axes.axvspan(edge / 2, right, color="#eeeeee", zorder=1.6)
        axes.text(edge * 1.4, survey.rates.fp16.value / 1.6, "no\nDRAM", ha="center", va="top", fontsize=7.5)
        axes.set_xticks([tick for tick in axes.get_xticks() if left <= tick < edge / 2])

    places = {point.task: (point.intensity or edge, point.rate) for point in points}
    faces = [point.colour if point.is_filled else "white" for point in points]
    x, y = zip(*places.values(), strict=True)
    axes.scatter(x, y, 30, faces, edgecolors=[point.colour for point in points], zorder=3, gid="tasks")
    slowest_first = sorted(survey.chosen_tasks, key=lambda task: -task.seconds)
    _name_points(axes, {task.index: places[task.index] for task in slowest_first}, survey.rates.fp16.value)

    bounds = {task.bound for task in slowest_first}
    marks = [_legend_mark(f"bound by {name}", each, each) for name, each in TIME_COLOURS.items() if name in bounds]
    if not all(point.is_filled for point in points):
        marks.append(_legend_mark("no multiply-adds:\n1 operation an element", INK, "white"))
    axes.legend(handles=[*axes.get_legend_handles_labels()[0], *marks], loc="upper left", bbox_to_anchor=(1, 1))


def panel(survey: Survey) -> Panel:
    return Panel(8.5, 4.4, partial(_draw, survey))
