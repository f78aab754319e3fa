"""The errors and warnings that bad input raises, and `Fault`, the record that `check` and the emulator share."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class AneError(Exception):
    """Input that cannot be used. The message says where, what was found and what was expected."""

    has_lines = False  # set where the message has several lines that are already escaped


class DamagedFile(AneError):
    """A binary that breaks its format."""

    def __init__(self, offset: int, structure: str, problem: str, claimed_size: int = 0) -> None:
        super().__init__(f"offset {offset:#x}: {structure}: {problem}")
        self.offset, self.structure = offset, structure
        self.claimed_size = claimed_size  # of a task that starts at the offset and cannot be read to its end


class AneWarning(UserWarning):
    """Something that a user should know of a result, such as a rule that is only inferred."""


def issue_warning(problem: str) -> None:
    warnings.warn(problem, AneWarning, stacklevel=3)


warning_handler: ContextVar[Callable[[str], None]] = ContextVar("warning_handler", default=issue_warning)
"""A caller that knows the file or the line sets this, to add the place to warnings from further down."""


def warn(problem: str) -> None:
    warning_handler.get()(problem)


def missing_extra(needs: str, extra: str) -> AneError:
    """For an optional package, as in `missing_extra("plots need matplotlib", "plot")`. We are on no package index."""
    return AneError(
        f'{needs}; in a clone of anetools run: pip install ".[{extra}]"'
        f' (or, with the repository\'s URL: pip install "anetools[{extra}] @ git+URL")'
    )


def printable(text: str) -> str:
    """Text from a file, with escapes in place of anything that a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def one_of(found: str, allowed: Iterable[str]) -> str:
    """Why a name is wrong, with the likeliest correction."""
    from difflib import get_close_matches

    names = list(allowed)
    shown = ", ".join(printable(name) for name in names[:24]) + (", ..." if len(names) > 24 else "")
    close = get_close_matches(found[:100].lower(), names[:1000], n=1) or [
        n for n in names if n.lower() == found.lower()
    ]
    guess = f"; did you mean {close[0]!r}?" if close else ""
    return f"found {found[:100]!r}, expected one of: {shown or '(none)'}{guess}"


@contextmanager
def muted() -> Iterator[None]:
    """Suppress warnings, around work that is repeated."""
    token = warning_handler.set(lambda repeated: None)
    try:
        yield
    finally:
        warning_handler.reset(token)


UNKNOWN_BITS = "unknown-bits"


class Fault(NamedTuple):
    rule: str  # a stable name; docs/check.md lists them
    field: str  # a path within the task, or within the program where there is no task
    found: str
    expected: str
    task: int | None = None
    cited: tuple[int, ...] = ()  # other tasks, one for each {} in `expected`
    remedy: int | None = None  # a value of the field that fixes it, if there is an obvious one

    def numbered_from(self, first_task: int) -> "Fault":
        """Task indices are global across a model's programs."""
        task = None if self.task is None else first_task + self.task
        return self._replace(task=task, cited=tuple(first_task + each for each in self.cited))

    @property
    def expectation(self) -> str:
        return self.expected.format(*(f"tasks[{each}]" for each in self.cited)) if self.cited else self.expected

    @property
    def path(self) -> str:
        return self.field if self.task is None else f"tasks[{self.task}].{self.field}"

    @property
    def is_unknown_bit(self) -> bool:
        """Whether it is only a set bit whose effect is unknown, which the user may choose to take as idle."""
        return self.rule == UNKNOWN_BITS

    def describe(self, origin: str = "") -> str:
        where = f"{self.path} ({origin})" if origin else self.path
        return f"{where}: found {self.found}, expected {self.expectation} [{self.rule}]"


class Refused(AneError):
    """A program that uses an unknown mode or is not valid, and so gives no result."""

    def __init__(self, fault: Fault, origin: str = "") -> None:
        super().__init__(fault.describe(origin))
        self.fault = fault
