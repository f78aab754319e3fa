"""The generations that can be compiled for and run, by the names that users give them."""

from anetools.base.errors import AneError
from anetools.specs.generations import Generation, by_name, known_names

DEFAULT = "h13"


def unknown_name(found: str) -> str:
    """No near spelling is suggested, since that is another chip: the A15 is H14."""
    return f"found {found[:100]!r}, expected one of: {', '.join(known_names())}"


def target(name: object) -> Generation:
    """By its own name or by a product's."""
    word = str(name).strip().lower()
    if word not in known_names():
        raise AneError(f"generation: {unknown_name(str(name))}")
    return by_name(word)
