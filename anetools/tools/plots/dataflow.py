"""The tasks from top to bottom, with an arc for what each reads of another, and a bar for its time."""

from functools import partial
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import SubFigure
from matplotlib.lines import Line2D

from anetools.tools.cost.edges import Edge, Node, Route, edges_of
from anetools.tools.cost.survey import Survey
from anetools.tools.plots.captions import captions_of
from anetools.tools.plots.style import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, TIME_COLOURS, Panel

_ROUTES = {Route.L2: GREEN, Route.CHAIN: BLUE, Route.DRAM: ORANGE, Route.WEIGHTS: PURPLE}
_MAX_ROWS, _ROW_INCHES = 120, 0.2
_ARCS_AND_BARS_INCHES, _LETTER_INCHES = 7.0, 0.062


def _rows(survey: Survey, edges: list[Edge]) -> dict[Node, int]:
    """An input stands just above its first reader, and an output just below its last writer.

    A task that is not chosen has a row only if an arc reaches it.
    """
    ends = [node for edge in edges for node in (edge.start, edge.end) if isinstance(node, int)]
    places: dict[Node, float] = {task: task for task in (*survey.chosen, *ends)}
    for start, end, _, _ in edges:
        if isinstance(start, str):
            places.setdefault(start, places[end] - 0.25)
        elif isinstance(end, str):
            places[end] = start + 0.25
    return {node: row for row, node in enumerate(sorted(places, key=places.__getitem__))}


def _draw_arcs(axes: Axes, edges: list[Edge], rows: dict[Node, int]) -> None:
    turn, largest = np.linspace(0, np.pi, 24), max((edge.size for edge in edges), default=1)
    arcs, widest = [], 2.0
    for edge in edges:
        top, span = rows[edge.start], rows[edge.end] - rows[edge.start]
        reach = abs(span) ** 0.6
        arcs.append(np.column_stack([-reach * np.sin(turn), top + span * (1 - np.cos(turn)) / 2]))
        widest = max(widest, reach)
    thickest = 3.0 if len(rows) <= _MAX_ROWS else 0.3
    widths = [0.6 + thickest * (edge.size / largest) ** 0.5 for edge in edges]
    axes.add_collection(LineCollection(arcs, colors=[_ROUTES[e.route] for e in edges], linewidths=widths, alpha=0.85))
    axes.set(xlim=(-1.05 * widest, 0.08 * widest), xticks=[], title="Dataflow: wider is more bytes")
    axes.spines[:].set_visible(False)


def _draw_times(axes: Axes, survey: Survey, rows: dict[Node, int]) -> None:
    tasks = survey.chosen_tasks
    y, left = np.array([rows[task.index] for task in tasks]), np.zeros(len(tasks))
    for name, colour in TIME_COLOURS.items():
        right = left + [task.times[name] * 1e6 for task in tasks]
        corners = np.array([[left, y - 0.35], [right, y - 0.35], [right, y + 0.35], [left, y + 0.35]])
        axes.add_collection(PolyCollection(list(corners.transpose(2, 0, 1)), facecolors=colour, label=name))
        left = right
    axes.set(xlim=(0, left.max() * 1.03), title=f"Estimated µs on {survey.subject.generation.upper()}")
    axes.grid(axis="x", color=GREY, alpha=0.25)
    axes.tick_params(left=False, labelleft=False)


def _name_rows(axes: Axes, captions: dict[Node, str], rows: dict[Node, int]) -> None:
    axes.set_yticks([rows[node] for node in captions], list(captions.values()), fontsize=8)
    axes.tick_params(left=False, labelleft=False, labelright=True)
    for kind, marker, face in ((int, "o", INK), (str, "s", "white")):
        y = [rows[node] for node in captions if isinstance(node, kind)]
        axes.plot([0] * len(y), y, marker, color=INK, markerfacecolor=face, markersize=5)


def _draw(
    survey: Survey, edges: list[Edge], rows: dict[Node, int], captions: dict[Node, str], figure: SubFigure
) -> None:
    arcs, times = (figure.add_subplot(1, 2, place) for place in (1, 2))
    _draw_arcs(arcs, edges, rows)
    _name_rows(arcs, captions, rows)
    _draw_times(times, survey, rows)
    for axes in (arcs, times):
        axes.set_ylim(len(rows) - 0.4, -0.6)
    used = {edge.route for edge in edges}
    routes = [Line2D([], [], color=each, linewidth=2, label=name) for name, each in _ROUTES.items() if name in used]
    figure.legend(handles=routes, loc="outside lower left", ncols=len(_ROUTES))
    figure.legend(handles=times.collections, loc="outside lower right", ncols=4)


def panel(survey: Survey) -> Panel:
    edges = edges_of(survey)
    rows = _rows(survey, edges)
    captions = captions_of(survey, rows, spacing=ceil(len(rows) / _MAX_ROWS))
    width = _ARCS_AND_BARS_INCHES + _LETTER_INCHES * max(map(len, captions.values()))
    height = 1.3 + _ROW_INCHES * min(len(rows), _MAX_ROWS)
    return Panel(max(width, 10.5), height, partial(_draw, survey, edges, rows, captions))
