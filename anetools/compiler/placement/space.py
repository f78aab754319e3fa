"""Addresses for buffers that come and go."""

from bisect import bisect
from heapq import heappop, heappush

_NO_END = 1 << 62


class Space:
    """First fit among the buffers that are alive at the time. Steps must come in order."""

    def __init__(self, floor: int) -> None:
        self.highest = floor  # the end of any buffer so far
        self._gaps = [(floor, _NO_END)]  # sorted, and none touches the next
        self._live: list[tuple[int, int, int]] = []  # a heap of each buffer's last step, start and end

    @property
    def top(self) -> int:
        """The end of the highest live buffer."""
        return self._gaps[-1][0]

    def advance(self, step: int) -> None:
        """Free what earlier steps used last. A step's own sources stay, or its result would overwrite them."""
        while self._live and self._live[0][0] < step:
            _, start, end = heappop(self._live)
            at = bisect(self._gaps, (start, end))
            if self._gaps[at][0] == end:
                end = self._gaps.pop(at)[1]
            if at and self._gaps[at - 1][1] == start:
                at -= 1
                start = self._gaps.pop(at)[0]
            self._gaps.insert(at, (start, end))

    def take(self, size: int, last_step: int, ceiling: int = _NO_END) -> int | None:
        """A buffer's address, or None if it would pass the ceiling."""
        at = next(at for at, (start, end) in enumerate(self._gaps) if start + size <= end)
        start, end = self._gaps[at]
        if start + size > ceiling:
            return None
        self._gaps[at : at + 1] = [(start + size, end)] if start + size < end else []
        heappush(self._live, (last_step, start, start + size))
        self.highest = max(self.highest, start + size)
        return start
