"""What the plots share: colours that stay apart for colour-blind readers, and labels that stay text."""

from collections.abc import Callable
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from anetools.base.errors import printable
from anetools.tools.cost.timing import CAUSES

BLUE, ORANGE, GREEN, PURPLE, GREY, INK = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#999999", "#222222"
YELLOW, SKY = "#e69f00", "#56b4e9"
TIME_COLOURS = dict(zip(CAUSES, (BLUE, PURPLE, ORANGE, GREEN, YELLOW, SKY, GREY), strict=True))


class Panel(NamedTuple):
    width: float  # inches
    height: float
    draw: Callable[[SubFigure], None]
    is_empty: bool = False  # the program has nothing of its kind


def label(text: str, longest: int = 72) -> str:
    text = printable(text)
    return text if len(text) <= longest else text[: longest - 1] + "…"


def say_empty(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", va="center", color=INK, transform=axes.transAxes)
