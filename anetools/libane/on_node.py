"""What `import ane` gives under `ane device`: the binding on /dev/accel/accel0, where submissions are watched."""

import fcntl
import mmap
import os
import weakref

from anetools.base.arrays import Array
from anetools.libane import binding
from anetools.specs import driver


class _Node:
    def __init__(self) -> None:
        self._fd = os.open(driver.NODE, os.O_RDWR | os.O_CLOEXEC)
        weakref.finalize(self, os.close, self._fd)

    def ioctl(self, number: int, argument: bytes) -> bytes:
        return fcntl.ioctl(self._fd, number, argument)

    def map(self, offset: int, size: int) -> memoryview:
        return memoryview(mmap.mmap(self._fd, size, offset=offset))


class model(binding.model):
    def _open(self) -> _Node:
        return _Node()

    def _result(self, view: Array) -> Array:
        """As in the real binding, the next call overwrites it."""
        return view


Model = model
