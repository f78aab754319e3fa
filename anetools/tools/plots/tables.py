"""Each distinct activation table as a curve with its knots."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from anetools.base.errors import Refused
from anetools.isa.coefficients.known_luts import lut_name
from anetools.numerics.lut import Lut, Symmetry
from anetools.tools.cost.patterns import task_list
from anetools.tools.cost.survey import Survey
from anetools.tools.lut_curves import REPEATING, curve, domain, knots
from anetools.tools.plots.style import BLUE, GREY, ORANGE, Panel, label, say_empty
from anetools.verify.validity import read_coefficients

_COLUMNS, _MAX_LUTS, _SAMPLES = 3, 24, 1201


def tables_of(survey: Survey) -> dict[Lut, list[int]]:
    """The tasks that use each constant table."""
    users: dict[Lut, list[int]] = {}
    for index in survey.chosen:
        kernel, constants = survey.operations[index].kernel, dict(survey.part_of(index).program.constants)
        if kernel and kernel.layout.table and kernel.packed_space in constants:
            try:
                found = read_coefficients(kernel, constants).tables
            except Refused as refusal:
                raise Refused(refusal.fault._replace(task=index)) from None
            for table in dict.fromkeys(found):
                users.setdefault(table, []).append(index)
    return users


def _draw_table(axes: Axes, table: Lut, tasks: list[int]) -> None:
    at = knots(table)
    x = np.union1d(np.linspace(*domain(table), _SAMPLES), at)
    axes.plot(x, curve(table, x), color=BLUE, label="table output")
    if len(at):
        name = "knots, which repeat" if table.index_mode in REPEATING else "knots"
        axes.plot(at, curve(table, at), "o", color=ORANGE, markersize=2.8, label=name)
    symmetry = "" if table.symmetry == Symmetry.NONE else f", {table.symmetry}"
    kind = lut_name(table) or f"{table.index_mode}{symmetry}"
    axes.set(title=f"Table of {label(task_list(tasks), 24)} ({kind})", xlabel="input")
    axes.grid(color=GREY, alpha=0.25)
    axes.legend()


def _draw(users: dict[Lut, list[int]], rows: int, columns: int, figure: SubFigure) -> None:
    if not users:
        axes = figure.add_subplot()
        axes.set_axis_off()
        say_empty(axes, "No task has a constant activation table.")
    for place, (table, tasks) in enumerate(list(users.items())[:_MAX_LUTS], 1):
        _draw_table(figure.add_subplot(rows, columns, place), table, tasks)
    if len(users) > _MAX_LUTS:
        figure.suptitle(f"The first {_MAX_LUTS} of {len(users)} tables")


def panel(survey: Survey) -> Panel:
    users = tables_of(survey)
    shown = min(max(len(users), 1), _MAX_LUTS)
    rows, columns = -(-shown // _COLUMNS), min(shown, _COLUMNS)
    return Panel(2 + 3.4 * columns, 0.7 + 2.6 * rows, partial(_draw, users, rows, columns), not users)
