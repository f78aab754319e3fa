"""Writing that leaves earlier files whole after a failure, a full disk or Ctrl-C."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from anetools.base.errors import AneError
from anetools.base.files.guard import note_output
from anetools.base.process import uninterrupted

STANDARD_OUTPUT = Path("/dev/stdout")
"""This name means standard output on every system, whether or not it has such a file."""

_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/")


def is_replaceable(path: Path) -> bool:
    """A device, a pipe or an open descriptor is not: it is written in place."""
    return not path.as_posix().startswith(_DESCRIPTORS) and (path.is_file() or not path.exists())


def is_standard_output(path: Path) -> bool:
    """Whether it is a name for the descriptor of standard output, such as /dev/fd/1."""
    if path == STANDARD_OUTPUT:
        return True
    try:
        return path.as_posix().startswith(_DESCRIPTORS) and os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    except (OSError, ValueError):  # no such file, or a stream in memory
        return False


def copy_permissions(old: Path, new: Path) -> None:
    """Also the group and the owner, where we are allowed to set them."""
    status = old.stat()
    with suppress(OSError, AttributeError):  # Windows has no chown
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)
    new.chmod(stat.S_IMODE(status.st_mode))


class Outputs:
    """Temporary files that are renamed together, in the order of opening, once all of them are complete."""

    def __init__(self) -> None:
        self._streams = ExitStack()
        self._renames: list[tuple[Path, Path]] = []
        self._new_folders: list[Path] = []
        self._stale: list[Path] = []
        self._latest: Path | None = None

    def open(self, path: Path) -> BinaryIO:
        note_output(path)
        self._latest = path
        if path == STANDARD_OUTPUT:
            sys.stdout.flush()
            self._streams.callback(sys.stdout.buffer.flush)
            return sys.stdout.buffer
        if not is_replaceable(path):
            return self._streams.enter_context(path.open("ab"))
        target = Path(os.path.realpath(path))
        temporary = target.with_name(f".ane-{os.urandom(6).hex()}.tmp")
        self._renames.append((temporary, target))
        stream = self._streams.enter_context(temporary.open("xb"))
        if target.exists():
            copy_permissions(target, temporary)
        return stream

    def make_folder(self, path: Path) -> None:
        """With its parents. After a failure, those that were new are removed again."""
        note_output(path)
        self._new_folders += [each for each in (*reversed(path.parents), path) if not each.exists()]
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise _cannot_write(path, error) from None

    def remove(self, path: Path) -> None:
        """Delete a stale output after the new ones are renamed into place."""
        note_output(path)
        self._stale.append(path)

    @contextmanager
    def writing(self, path: Path) -> Iterator[BinaryIO]:
        """Open a file and release it again. A failure names it, whatever else catches errors on the way out."""
        try:
            try:
                yield self.open(path)
            finally:
                self.close()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise _cannot_write(path, error) from None

    def close(self) -> None:
        """Close the files written so far. They are renamed later."""
        self._streams.close()

    def __enter__(self) -> "Outputs":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self.close()
            if error is None:
                with uninterrupted():
                    for temporary, target in self._renames:
                        temporary.replace(target)
                    for path in self._stale:
                        path.unlink()
                    self._new_folders.clear()
        except OSError as failure:
            error = error or failure
        finally:
            with uninterrupted():
                for temporary, _ in self._renames:
                    with suppress(OSError):  # renamed, or never made
                        temporary.unlink()
                for folder in reversed(self._new_folders):
                    with suppress(OSError):
                        folder.rmdir()
        if isinstance(error, BrokenPipeError):
            raise error
        if isinstance(error, OSError) and self._latest:
            raise _cannot_write(self._latest, error) from None


def _cannot_write(path: Path, error: OSError) -> AneError:
    name = "standard output" if path == STANDARD_OUTPUT else path
    return AneError(f"{name}: cannot write: {error.strerror or error}")
