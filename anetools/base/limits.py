"""Bounds on what a file may ask for. Each is tested before the memory or the time is spent."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real
from types import MappingProxyType

from anetools.base.errors import AneError, one_of

DEFAULTS = {
    "file_size": 2 << 30,  # bytes of a program, read or written
    "tasks": 50_000,
    "yaml_size": 1 << 30,  # bytes: self-contained text holds its weights as base64
    "yaml_depth": 32,
    "yaml_expansion": 2_000_000,  # values that aliases and merge keys add
    "array_size": 2 << 30,  # bytes of one array
    "memory": 16 << 30,  # bytes of weights, buffers and results in one run
    "work": 2 * 10**13,  # multiply-adds in one run
}
MODEL_FILE_SIZE = 8 << 30  # the default of file_size for a model, which may become several programs
ELEMENT_WORK = 32  # what an element counts as where it is no multiply-add

_changed: ContextVar[Mapping[str, int]] = ContextVar("limits", default=MappingProxyType({}))
_spent: ContextVar[Counter[str] | None] = ContextVar("spent", default=None)


@contextmanager
def limits(**values: int) -> Iterator[None]:
    """Change limits inside a `with` block, for example `with limits(tasks=200_000)`."""
    for name, value in values.items():
        if name not in DEFAULTS:
            raise AneError(f"limit: {one_of(name, DEFAULTS)}")
        if not isinstance(value, Real):
            raise AneError(f"limit {name}: found {value!r}, expected a number")
    token = _changed.set({**_changed.get(), **values})
    try:
        yield
    finally:
        _changed.reset(token)


def limit(name: str, default: int | None = None) -> int:
    return _changed.get().get(name, default or DEFAULTS[name])


def enforce(name: str, found: int, what: str, default: int | None = None) -> None:
    if found > (maximum := limit(name, default)):
        raise AneError(f"{what}: found {found:,}, over the {name} limit of {maximum:,}; raise it with --limit {name}=N")


@contextmanager
def budget() -> Iterator[None]:
    """Inside the block, the amounts given to `spend` add up."""
    token = _spent.set(Counter())
    try:
        yield
    finally:
        _spent.reset(token)


def spend(name: str, amount: int, what: str) -> None:
    spent = _spent.get()
    if spent is not None:
        spent[name] += amount
    enforce(name, amount if spent is None else spent[name], what)
