"""Writing that leaves earlier files whole after a failure, a full disk or Ctrl-C."""

import os
import signal
import stat
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from anetools.errors import AneError

_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


def is_replaceable(path: Path) -> bool:
    """A device, a pipe or an open descriptor is not: it is written in place."""
    return not str(path).startswith(_DESCRIPTORS) and (path.is_file() or not path.exists())


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back for a moment."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    previous = {
        each: signal.signal(each, lambda number, _: caught.append(number)) for each in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for pending in caught:
            signal.raise_signal(pending)


class Outputs:
    """Files that take their names together, and only once all of them are complete."""

    def __init__(self) -> None:
        self._streams = ExitStack()
        self._renames: list[tuple[Path, Path]] = []
        self._latest: Path | None = None

    def open(self, path: Path) -> BinaryIO:
        self._latest = path
        if not is_replaceable(path):
            return self._streams.enter_context(path.open("ab"))
        target = Path(os.path.realpath(path))
        temporary = target.with_name(f".ane-{os.urandom(6).hex()}.tmp")
        self._renames.append((temporary, target))
        stream = self._streams.enter_context(temporary.open("xb"))
        if target.exists():
            temporary.chmod(stat.S_IMODE(target.stat().st_mode))
        return stream

    def close(self) -> None:
        """Release the files that are written so far, which still wait for their names."""
        self._streams.close()

    def __enter__(self) -> "Outputs":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self.close()
            if error is None:
                with _uninterrupted():
                    for temporary, target in self._renames:
                        temporary.replace(target)
        except OSError as failure:
            error = error or failure
        finally:
            with _uninterrupted():
                for temporary, _ in self._renames:
                    with suppress(OSError):  # renamed, or never made
                        temporary.unlink()
        if isinstance(error, BrokenPipeError):
            raise error
        if isinstance(error, OSError) and self._latest:
            raise AneError(f"{self._latest}: cannot write: {error.strerror or error}") from None
