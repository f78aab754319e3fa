"""The bytes of a model's weights. They are read, unless the caller only wants a look at the model."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from anetools.base.arrays import Array

_MIN_MAPPED_FILE = 128 << 20

_mapped: ContextVar[dict[Path, Array] | None] = ContextVar("mapped", default=None)


@contextmanager
def mapping() -> Iterator[dict[Path, Array]]:
    """Inside the block large files are mapped, and gathered in the result.

    Their arrays cost nothing until they are used, but change with the file, so they are not for a user to keep.
    """
    files: dict[Path, Array] = {}
    token = _mapped.set(files)
    try:
        yield files
    finally:
        _mapped.reset(token)


def file_bytes(path: Path, offset: int, length: int) -> Array:
    files = _mapped.get()
    if files is None or path.stat().st_size < _MIN_MAPPED_FILE:
        return np.fromfile(path, np.uint8, length, offset=offset)
    if path not in files:
        files[path] = np.asarray(np.memmap(path, np.uint8, "r"))
    return files[path][offset : offset + length]
