"""Bounds on what a file may ask for. Each is tested before the memory or the time is spent."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real

from anetools.base.errors import AneError, one_of

DEFAULTS = {
    "file_size": 2 << 30,  # bytes of a program, read or written
    "tasks": 50_000,
    "yaml_size": 1 << 30,  # bytes: self-contained text holds its weights as base64
    "yaml_depth": 32,
    "yaml_expansion": 2_000_000,  # values that aliases and merge keys add
    "array_size": 2 << 30,  # bytes of one array
    "memory": 4 << 30,  # bytes of buffers and results in one run
    "work": 10**12,  # multiply-adds in one run, with other engines' elements counted as 32 each
}

_current: ContextVar[Mapping[str, int]] = ContextVar("limits", default=DEFAULTS)


@contextmanager
def limits(**values: int) -> Iterator[None]:
    """Change limits inside a `with` block, for example `with limits(tasks=200_000)`."""
    for name, value in values.items():
        if name not in DEFAULTS:
            raise AneError(f"limit: {one_of(name, DEFAULTS)}")
        if not isinstance(value, Real):
            raise AneError(f"limit {name}: found {value!r}, expected a number")
    token = _current.set({**_current.get(), **values})
    try:
        yield
    finally:
        _current.reset(token)


def limit(name: str) -> int:
    return _current.get()[name]


def enforce(name: str, found: int, what: str) -> None:
    if found > limit(name):
        raise AneError(
            f"{what}: found {found:,}, over the {name} limit of {limit(name):,}; raise it with --limit {name}=N"
        )
