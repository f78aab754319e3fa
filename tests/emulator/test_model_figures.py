"""The errors that whole models had on devices, from the recipes that come with the published figures."""

import runpy
import warnings

import pytest

from support.common import ROOT, SHARED, needs_shared

pytestmark = [needs_shared, pytest.mark.filterwarnings("ignore::anetools.AneWarning")]

_PATH = SHARED / "silicon/model_figures.py"
with warnings.catch_warnings():  # it turns them all off
    RECIPES = runpy.run_path(str(_PATH)) if _PATH.is_file() else {"FIGURES": {}, "OPEN": {}}
_MARKS = {"fp-resnet18": pytest.mark.models, "fp-minilm": pytest.mark.models, "fp-decoder": pytest.mark.large}


def cases(figures):
    marks = {name: [mark for start, mark in _MARKS.items() if name.startswith(start)] for name in figures}
    return [pytest.param(*figure, id=name, marks=marks[name]) for name, figure in figures.items()]


@pytest.mark.parametrize(("published", "tolerance", "recipe"), cases(RECIPES["FIGURES"]))
def test_a_published_figure_holds(published, tolerance, recipe):
    assert recipe() == pytest.approx(published, rel=tolerance, abs=0)


@pytest.mark.large
@pytest.mark.parametrize("name", RECIPES["OPEN"])
def test_the_manual_gives_our_value_of_an_open_figure(name):
    published, _, recipe = RECIPES["OPEN"][name]
    row = f"| `{name}` | M5 | {published:.5e} | {recipe():.5e} |".replace("e-0", "e-")
    assert row in (ROOT / "docs/accuracy.md").read_text()
