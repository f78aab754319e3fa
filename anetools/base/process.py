"""Around long work: the signals that stop it, the garbage collector, and whoever listens to its progress."""

import gc
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_STOPS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]  # Windows has no SIGHUP
listener: ContextVar[Callable[[str], None] | None] = ContextVar("progress", default=None)


def treat_stops_as_ctrl_c() -> None:
    """So that temporary files are removed. A signal that is ignored, as under nohup, stays so."""
    for each in _STOPS:
        if signal.getsignal(each) == signal.SIG_DFL:
            signal.signal(each, signal.default_int_handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    previous = {each: signal.signal(each, lambda number, _: caught.append(number)) for each in _STOPS}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for pending in caught:
            signal.raise_signal(pending)


@contextmanager
def rare_collections() -> Iterator[None]:
    """Around work that makes millions of objects and few cycles: each full pass would walk them all."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def report(stage: str) -> None:
    if tell := listener.get():
        tell(stage)
