"""What is wrong with a program: the one record that the emulator's refusals and `check` share."""

from typing import NamedTuple

from anetools.base.errors import AneError

UNKNOWN_BITS = "unknown-bits"


class Fault(NamedTuple):
    rule: str  # a stable name; docs/check.md lists them
    field: str  # a path within the task, or within the program where there is no task
    found: str
    expected: str
    task: int | None = None
    cited: tuple[int, ...] = ()  # other tasks, one for each {} in `expected`
    remedy: int | None = None  # a value of the field that clears it, where that is plain

    def numbered_from(self, first_task: int) -> "Fault":
        """In a model, task indices run through all its programs."""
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
