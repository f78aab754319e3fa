"""A file as parts at offsets, so that large constants are written and compared without a copy."""

import re
from collections.abc import Iterator

from anetools.base.errors import DamagedFile
from anetools.base.limits import enforce
from anetools.base.tensors import Bytes
from anetools.program.container import Container, Patch

_NON_ZERO = re.compile(rb"[^\0](?:\0{0,15}+[^\0])*+")
_ZEROS = bytes(1 << 20)


def stray_bytes(data: bytes, start: int, end: int) -> list[Patch]:
    """The runs of non-zero bytes in a stretch that should be padding."""
    if data.count(0, start, end) >= end - start:
        return []
    return [Patch(run.start(), run.group()) for run in _NON_ZERO.finditer(data, start, end)]


class Image:
    """Parts that do not overlap, with zeros between them."""

    def __init__(self) -> None:
        self.parts: list[tuple[int, Bytes, str]] = []
        self.patches: tuple[Patch, ...] = ()
        self.size = 0
        self.constants_at: dict[int, int] = {}  # by BAR, where each constant section starts

    def add(self, offset: int, data: Bytes, name: str) -> None:
        if len(data):
            self.parts.append((offset, data, name))
            self.extend_to(offset + len(data))

    def extend_to(self, size: int) -> None:
        if size > self.size:
            enforce("file_size", size, "bytes of the program")
            self.size = size

    def with_leftovers(self, container: Container) -> "Image":
        self.add(self.size, container.trailer, "trailer")
        self.patches = container.patches
        for patch in self.patches:
            self.extend_to(patch.offset + len(patch.data))
        return self

    def leftovers(self, data: bytes, container: Container) -> Container:
        """The container with whatever it takes to turn this image into `data`."""
        if self.size > len(data):
            raise DamagedFile(len(data), "file", f"found its end, expected {self.size:#x} bytes")
        patches, end = [], 0
        for offset, part in self._ordered():
            patches += stray_bytes(data, end, offset)
            end = offset + len(part)
            if not data.startswith(part, offset):
                found = data[offset:end]
                changed = (int.from_bytes(found) ^ int.from_bytes(part)).to_bytes(len(part))
                runs = stray_bytes(changed, 0, len(part))
                patches += [Patch(offset + at, found[at : at + len(run)]) for at, run in runs]
        patches += stray_bytes(data, end, self.size)
        return container._replace(patches=tuple(patches), trailer=memoryview(data)[self.size :])

    def chunks(self) -> list[Bytes]:
        """The file from start to end."""
        chunks: list[Bytes] = []
        end = 0
        for offset, part in [*self._ordered(), (self.size, b"")]:
            chunks += [memoryview(_ZEROS)[: offset - at] for at in range(end, offset, len(_ZEROS))]
            chunks.append(part)
            end = offset + len(part)
        if not self.patches:
            return chunks
        whole = bytearray().join(chunks)
        for offset, data in self.patches:
            whole[offset : offset + len(data)] = data
        return [memoryview(whole)]

    def tobytes(self) -> bytes:
        return b"".join(self.chunks())

    def _ordered(self) -> Iterator[tuple[int, Bytes]]:
        end, previous = 0, ""
        for offset, part, name in sorted(self.parts, key=lambda part: part[0]):
            if offset < end:
                raise DamagedFile(offset, name, f"overlaps {previous}, which ends at {end:#x}")
            end, previous = offset + len(part), name
            yield offset, part
