"""One difference between two programs, and the filters on them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from anetools.base.errors import AneError, one_of

KINDS = ("functional", "binding", "unknown", "hint", "metadata")
"""The classes of difference, most telling first."""
_ROOTS = ("tasks", "constants", "inputs", "outputs", "scratch", "generation", "container", "file", "bytes")
_MODEL_ROOTS = ("programs", "host", "functions")


@dataclass(frozen=True)
class Difference:
    """A value is None on the side that lacks it. Task indexes are the new side's, except for a removed task."""

    path: str
    kind: str
    old: str | None
    new: str | None
    note: str = ""
    layer: str = field(default="", compare=False)  # of its task, where that is known
    function: str = field(default="", kw_only=True)  # in a model that has several
    _breaks: bool = field(default=False, compare=False, repr=False)  # it adds an error, so no class leaves it out


def changed(prefix: str, kind: str, old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[Difference]:
    for key in {**old, **new}:
        if old.get(key) != new.get(key):
            yield Difference(f"{prefix}{key}", kind, _text(old.get(key)), _text(new.get(key)))


def _text(value: object) -> str | None:
    return None if value is None else str(value)


class _Patterns:
    """Classes, and globs over paths."""

    def __init__(self, argument: str, given: Iterable[str]) -> None:
        patterns = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        for each in patterns:
            if not isinstance(each, str):
                raise AneError(f"{argument}: found {type(each).__name__}, expected classes or globs as strings")
        self.kinds = {each for each in KINDS if each in patterns}
        self.globs = [_glob(str(each)) for each in patterns if each not in KINDS]

    def has_path(self, path: str) -> bool:
        return any(glob.match(path) for glob in self.globs)


def _glob(pattern: str) -> re.Pattern[str]:
    """`*` and `?` are wildcards, brackets are themselves, and a path covers all that lies under it."""
    root, roots = re.split(r"[.\[]", pattern)[0], _ROOTS + _MODEL_ROOTS
    if root not in roots and "*" not in root and "?" not in root:  # a misspelt `only` would let everything pass
        raise AneError(f"the filter {pattern!r} can match nothing: {one_of(root, KINDS + roots)}")
    body = re.sub(r"(\\\*)+", ".*", re.escape(pattern)).replace(r"\?", ".")
    return re.compile(rf"{body}($|[.\[])", re.DOTALL)


class Filters:
    """What to leave out. A difference that breaks the program can be left out by its path, but not by its class."""

    def __init__(self, ignore: Iterable[str], only: Iterable[str]) -> None:
        self._ignored, self._wanted = _Patterns("ignore", ignore), _Patterns("only", only)

    @property
    def drops_functional(self) -> bool:
        """Whether a difference could be left out for being of that class."""
        wanted = self._wanted.kinds
        return "functional" in self._ignored.kinds or (bool(wanted) and "functional" not in wanted)

    def keeps(self, difference: Difference) -> bool:
        ignored, wanted = self._ignored, self._wanted
        if ignored.has_path(difference.path) or (difference.kind in ignored.kinds and not difference._breaks):
            return False
        if wanted.kinds and (difference.kind in wanted.kinds or difference._breaks):
            return True
        return wanted.has_path(difference.path) or not (wanted.kinds or wanted.globs)
