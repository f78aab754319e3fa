"""One difference between two programs, and the filters on them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

KINDS = ("functional", "binding", "unknown", "hint", "metadata")
"""The classes of difference, most telling first."""


@dataclass(frozen=True)
class Difference:
    """A value is None on the side that lacks it. Task indexes are the new side's, except for a removed task."""

    path: str
    kind: str
    old: str | None
    new: str | None
    note: str = ""


def changed(prefix: str, kind: str, old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[Difference]:
    for key in {**old, **new}:
        if old.get(key) != new.get(key):
            before, after = (None if side.get(key) is None else str(side[key]) for side in (old, new))
            yield Difference(f"{prefix}{key}", kind, before, after)


def _matcher(pattern: str) -> re.Pattern[str]:
    """`*` and `?` are wildcards, brackets are themselves, and a path covers all that lies under it."""
    body = re.sub(r"(\\\*)+", ".*", re.escape(pattern)).replace(r"\?", ".")
    return re.compile(rf"{body}($|[.\[])", re.DOTALL)


def filtered(differences: Iterable[Difference], ignore: Iterable[str], only: Iterable[str]) -> list[Difference]:
    """Each filter is a class or a glob over paths."""
    ignored, wanted = ([(each, _matcher(each)) for each in filters] for filters in (ignore, only))

    def matches(difference: Difference, filters: list[tuple[str, re.Pattern[str]]]) -> bool:
        return any(difference.kind == text if text in KINDS else glob.match(difference.path) for text, glob in filters)

    return [each for each in differences if not matches(each, ignored) and (not wanted or matches(each, wanted))]
