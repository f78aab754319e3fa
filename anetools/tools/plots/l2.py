"""How full L2 is during each task, and where its tensors lie."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator

from anetools.isa.operation import L2, Operation, View
from anetools.specs.generations import L2_SIZE
from anetools.tools.cost.survey import Survey
from anetools.tools.plots.style import GREEN, GREY, INK, Panel, say_empty

_KIB = 1024


class Resident(NamedTuple):
    """A tensor in L2, from the task that writes it to the last that reads it. One that wraps is two of these."""

    first: int
    last: int
    start: int
    end: int


def _reads(operation: Operation, view: View) -> bool:
    return any(source.view.meets(view) for source in operation.sources)


def residents_of(survey: Survey) -> list[Resident]:
    """Those that are there during a chosen task."""
    readers = defaultdict[int | None, list[int]](list)
    for transfer in survey.transfers:
        readers[transfer.writer].append(transfer.reader)
    residents: list[Resident] = []
    for task, operation in enumerate(survey.operations):
        for view in (each for each in operation.written_views if each.space == L2):
            last = max((each for each in readers[task] if _reads(survey.operations[each], view)), default=task)
            if task < survey.chosen.stop and last >= survey.chosen.start:
                residents += (Resident(task, last, start, end) for start, end in view.spans)
    return residents


def occupancy(residents: list[Resident], tasks: int) -> list[int]:
    """The bytes held during each task. A result that overwrites its source counts once."""
    held, top = [0] * tasks, [0] * tasks
    for first, last, start, end in sorted(residents, key=lambda each: each.start):
        for task in range(first, last + 1):
            held[task] += max(end - max(start, top[task]), 0)
            top[task] = max(top[task], end)
    return held


def _frame(axes: Axes, tasks: range, highest: int) -> None:
    """Up to the capacity, unless the contents would then be too thin to see."""
    top = L2_SIZE if not highest or highest > L2_SIZE / 8 else highest
    axes.set(xlim=(tasks.start - 0.5, tasks.stop - 0.5), ylim=(0, 1.1 * max(top, highest) / _KIB), xlabel="task")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if top == L2_SIZE:
        axes.axhline(L2_SIZE / _KIB, color=GREY, linestyle="--", linewidth=1)
        axes.text(tasks.stop - 0.5, L2_SIZE / _KIB, "capacity", ha="right", va="bottom", fontsize=8, color=INK)


def _draw(survey: Survey, residents: list[Resident], figure: SubFigure) -> None:
    tasks = survey.chosen
    held = occupancy(residents, len(survey.tasks))[tasks.start : tasks.stop]
    steps = [task - 0.5 for task in (*tasks, tasks.stop)]
    axes = figure.add_subplot(1, 2 if residents else 1, 1)
    axes.stairs([size / _KIB for size in held], steps, fill=True, color=GREEN)
    axes.set(title=f"L2 occupancy: at most {max(held) / _KIB:.4g} of {L2_SIZE // _KIB} KiB", ylabel="KiB")
    _frame(axes, tasks, max(held))
    if not residents:
        say_empty(axes, "No tensor stays in L2: all of them only stream through it.")
        return
    axes, boxes = figure.add_subplot(1, 2, 2), []
    for first, last, start, end in residents:
        left, right, low, high = first - 0.25, last + 0.25, start / _KIB, end / _KIB
        boxes.append([(left, low), (right, low), (right, high), (left, high)])
    axes.add_collection(PolyCollection(boxes, facecolors=(GREEN, 0.35), edgecolors=GREEN, linewidths=0.8))
    axes.set(title="Each tensor, from its writer to its last reader", ylabel="address in KiB")
    _frame(axes, tasks, max(each.end for each in residents))


def panel(survey: Survey) -> Panel:
    residents = residents_of(survey)
    return Panel(10.5 if residents else 5.4, 3.3, partial(_draw, survey, residents), is_empty=not residents)
