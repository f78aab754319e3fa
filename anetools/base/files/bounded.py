"""Reading a whole program, from a file or a pipe, within the limits."""

import os
import stat
from contextlib import suppress
from typing import BinaryIO

from anetools.base.errors import AneError
from anetools.base.files.encoding import encoding_of
from anetools.base.limits import enforce

_HEAD = 4096
_MOST_IN_MEMORY = 16 << 20  # of a pipe whose end has not come yet
_CHUNK = 1 << 20


def read_bounded(stream: BinaryIO) -> bytes:
    with suppress(OSError):  # a stream in memory has no descriptor
        status = os.fstat(stream.fileno())
        if stat.S_ISREG(status.st_mode):
            start = stream.tell()
            _enforce_size(stream.read(_HEAD), status.st_size)
            stream.seek(start)
            return stream.read(status.st_size) + stream.read()  # told the size, Python reads into one buffer
    return _read_pipe(stream)


def _enforce_size(head: bytes, size: int) -> None:
    if encoding_of(head):
        enforce("yaml_size", size, "bytes of YAML")
    else:
        enforce("file_size", size, "bytes of the file")


def _read_pipe(stream: BinaryIO) -> bytes:
    """A long one waits on disk, so that one without an end is refused in little memory."""
    head = stream.read(_MOST_IN_MEMORY)
    _enforce_size(head, len(head))
    if len(head) < _MOST_IN_MEMORY:
        return head
    if not any(head[:_HEAD]):
        raise AneError(f"offset 0x0: found {_HEAD} zero bytes, expected the start of a program")
    from tempfile import TemporaryFile

    with TemporaryFile() as spool:
        spool.write(head)
        while chunk := stream.read(_CHUNK):
            _enforce_size(head, spool.tell() + len(chunk))
            spool.write(chunk)
        spool.seek(0)
        return spool.read()
