"""One difference between two programs, and the filters on them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from anetools.errors import one_of, warn

KINDS = ("functional", "binding", "unknown", "hint", "metadata")
"""The classes of difference, most telling first."""
_ROOTS = ("tasks", "constants", "inputs", "outputs", "scratch", "generation", "container", "file", "bytes")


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
            yield Difference(f"{prefix}{key}", kind, _text(old.get(key)), _text(new.get(key)))


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _matcher(pattern: str) -> Callable[[Difference], bool]:
    """In a glob `*` and `?` are wildcards, brackets are themselves, and a path covers all that lies under it."""
    if pattern in KINDS:
        return lambda difference: difference.kind == pattern
    root = re.split(r"[.\[]", pattern)[0]
    if root not in _ROOTS and "*" not in root and "?" not in root:  # a misspelt `only` would let everything pass
        warn(f"the filter {pattern!r} can match nothing: {one_of(root, KINDS + _ROOTS)}")
    body = re.sub(r"(\\\*)+", ".*", re.escape(pattern)).replace(r"\?", ".")
    glob = re.compile(rf"{body}($|[.\[])", re.DOTALL)
    return lambda difference: bool(glob.match(difference.path))


def filtered(differences: Iterable[Difference], ignore: Iterable[str], only: Iterable[str]) -> list[Difference]:
    """Each filter is a class or a glob over paths."""
    ignored, wanted = (list(map(_matcher, [each] if isinstance(each, str) else each)) for each in (ignore, only))
    kept = [each for each in differences if not any(matches(each) for matches in ignored)]
    return [each for each in kept if any(matches(each) for matches in wanted)] if wanted else kept
