"""The generations that can be compiled for and run, by the names that users give them."""

from anetools.base.errors import AneError, one_of
from anetools.specs import generations
from anetools.specs.generations import Generation

DEFAULT = "h13"
_CHIPS = {"m1": "h13", "m2": "h14", "m3": "h15", "m4": "h16", "m5": "h17"}
NAMES = (*generations.KNOWN, *_CHIPS)


def target(name: object) -> Generation:
    """By its own name or by its chip's."""
    word = str(name).strip().lower()
    if word not in NAMES:
        raise AneError(f"generation: {one_of(str(name), NAMES)}")
    return generations.by_name(_CHIPS.get(word, word))
