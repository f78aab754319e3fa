"""Panels to the bytes of a picture, which depend on the program alone."""

import warnings
from collections.abc import Sequence
from io import BytesIO

import matplotlib.style
from matplotlib.figure import Figure

from anetools.base.errors import AneError
from anetools.runtime.executable import Executable
from anetools.tools.cost.survey import survey
from anetools.tools.plots import dataflow, l2, roofline, tables
from anetools.tools.plots.style import Panel

_PANELS = {"tables": tables.panel, "roofline": roofline.panel, "dataflow": dataflow.panel, "l2": l2.panel}
_DOTS_PER_INCH = 110
_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "anetools",  # ids are random without one
    "text.parse_math": False,  # a name may hold a $
}


def render(program: Executable, kinds: Sequence[str], file_format: str, chosen: range | None = None) -> bytes:
    """Of the chosen tasks. Without `kinds`, all the plots that have something to show."""
    surveyed = survey(program, chosen)
    if not surveyed.tasks:
        raise AneError("found a model that runs wholly on the CPU, expected tasks; `ane info` says why")
    panels = [_PANELS[kind](surveyed) for kind in dict.fromkeys(kinds or _PANELS)]
    return picture([panel for panel in panels if kinds or not panel.is_empty], file_format)


def picture(panels: Sequence[Panel], file_format: str) -> bytes:
    """One panel below another."""
    heights, stream = [panel.height for panel in panels], BytesIO()
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a name in a script that the font lacks
        figure = Figure((max(panel.width for panel in panels), sum(heights)), _DOTS_PER_INCH, layout="constrained")
        grid = figure.add_gridspec(len(panels), 1, height_ratios=heights)
        for row, panel in enumerate(panels):
            panel.draw(figure.add_subfigure(grid[row]))
        figure.savefig(stream, format=file_format, metadata={"Date": None} if file_format == "svg" else None)
    return stream.getvalue()
