"""How long work says what it is doing, to whoever listens."""

from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[str], None] | None] = ContextVar("progress", default=None)


def report(stage: str) -> None:
    if tell := listener.get():
        tell(stage)
