"""Patterns of register and field paths, as a shell writes them: `*`, and `{a,b}` for alternatives."""

import re
from functools import cache

_AS_REGEX = {".": r"\.", "*": ".*", "{": "(?:", "}": ")", ",": "|", " ": "|"}


def matches(patterns: str, path: str) -> bool:
    """Spaces separate several patterns."""
    return _compiled(patterns).fullmatch(path) is not None


@cache
def _compiled(patterns: str) -> re.Pattern[str]:
    return re.compile(patterns.translate(str.maketrans(_AS_REGEX)))
