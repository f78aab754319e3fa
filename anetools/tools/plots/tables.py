"""Each distinct activation table as a curve with its knots."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from anetools.arrays import Array
from anetools.coefficients.table import Table, half
from anetools.emulator.precision import EXACT
from anetools.emulator.table_unit import evaluate
from anetools.faults import Refused
from anetools.specs.coefficients import ENTRIES
from anetools.tools.cost.estimate import Survey
from anetools.tools.cost.patterns import task_list
from anetools.tools.plots.style import BLUE, GREY, ORANGE, Panel, label, say_empty
from anetools.verify.validity import read_coefficients

_COLUMNS, _MOST_TABLES, _SAMPLES = 3, 24, 1201
_FP16_MAX = float(np.finfo(np.float16).max)
# Where entry 0 lies, in steps of one entry. The other modes have it at 0.
_FIRST_KNOTS = {"centred": -16, "up_to_zero": -32, "reciprocal": 32, "log2": 32}
# These modes split off an exponent or an integer part, so their entries serve again and again.
_REPEATING = {"sqrt": (0, 4), "rsqrt": (0.125, 4), "reciprocal": (0.25, 2), "log2": (0.125, 2), "exp2": (-2, 2)}
_WITHOUT_ENTRIES = ("fraction", "integer_part")


def tables_of(survey: Survey) -> dict[Table, list[int]]:
    """The tasks that use each constant table."""
    users: dict[Table, list[int]] = {}
    constants = dict(survey.program.constants)
    for index, kernel in enumerate(operation.kernel for operation in survey.operations):
        if kernel and kernel.layout.table and kernel.packed_space in constants:
            try:
                found = read_coefficients(kernel, constants).tables
            except Refused as refusal:
                raise Refused(refusal.fault._replace(task=index)) from None
            for table in dict.fromkeys(found):
                users.setdefault(table, []).append(index)
    return users


def knots(table: Table) -> Array:
    """The inputs that fall on an entry, within the table's bounds. Where entries repeat, those next to 1."""
    mode = table.index_mode or ""
    x = np.ldexp(np.arange(ENTRIES) + float(_FIRST_KNOTS.get(mode, 0)), -max(table.index_scale, -64))
    used = (x >= half(table.x_low)) & (x <= half(table.x_high)) & (np.abs(x) <= _FP16_MAX)
    used &= x >= (0.5 if mode in ("sqrt", "rsqrt") else -np.inf if table.symmetry == "none" else 0)
    # A table of two straight lines has its entries so close to 0 that they are one fp16.
    x = np.unique(x[used & (mode not in _WITHOUT_ENTRIES)].astype(np.float16)).astype(np.float64)
    return np.union1d(-x, x) if table.symmetry == "odd" and mode not in _REPEATING else x


def _domain(table: Table) -> tuple[float, float]:
    """The knots and the bounds near them, with a margin that shows what happens beyond."""
    if table.index_mode in _REPEATING:
        return _REPEATING[table.index_mode]
    marks = knots(table).tolist() or [0.0]
    reach = 8 * max(-marks[0], marks[-1], 1)
    marks += [bound for bound in map(half, (table.x_low, table.x_high)) if abs(bound) <= reach]
    margin = (max(marks) - min(marks)) / 5 or 3.0
    return max(min(marks) - margin, -_FP16_MAX), min(max(marks) + margin, _FP16_MAX)


def curve(table: Table, x: Array) -> Array:
    """What the emulator's table unit gives, with gaps where that is infinite."""
    y = EXACT.store(evaluate(table, x.astype(np.float16).astype(np.float64), EXACT), "float16").astype(np.float64)
    return np.where(np.isfinite(y), y, np.nan)


def _draw_table(axes: Axes, table: Table, tasks: list[int]) -> None:
    at = knots(table)
    x = np.union1d(np.linspace(*_domain(table), _SAMPLES), at)
    axes.plot(x, curve(table, x), color=BLUE, label="table output")
    if len(at):
        name = "knots, which repeat" if table.index_mode in _REPEATING else "knots"
        axes.plot(at, curve(table, at), "o", color=ORANGE, markersize=2.8, label=name)
    symmetry = "" if table.symmetry == "none" else f", {table.symmetry}"
    axes.set(title=f"Table of {label(task_list(tasks), 24)} ({table.index_mode}{symmetry})", xlabel="input")
    axes.grid(color=GREY, alpha=0.25)
    axes.legend()


def _draw(users: dict[Table, list[int]], rows: int, columns: int, figure: SubFigure) -> None:
    if not users:
        axes = figure.add_subplot()
        axes.set_axis_off()
        say_empty(axes, "No task has a constant activation table.")
    for place, (table, tasks) in enumerate(list(users.items())[:_MOST_TABLES], 1):
        _draw_table(figure.add_subplot(rows, columns, place), table, tasks)
    if len(users) > _MOST_TABLES:
        figure.suptitle(f"The first {_MOST_TABLES} of {len(users)} tables")


def panel(survey: Survey) -> Panel:
    users = tables_of(survey)
    shown = min(max(len(users), 1), _MOST_TABLES)
    rows, columns = -(-shown // _COLUMNS), min(shown, _COLUMNS)
    return Panel(2 + 3.4 * columns, 0.7 + 2.6 * rows, partial(_draw, users, rows, columns), not users)
