"""The plain values that the page is made of."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

Record = dict[str, Any]
Key = TypeVar("Key", bound=Hashable)


class SharedRecords(Generic[Key]):
    """Tasks have most of their registers, tables and weights in common. Each is stored once, and goes by its number."""

    def __init__(self, make: Callable[[Key], object]) -> None:
        self.items: list[object] = []
        self._make = make
        self._numbers: dict[Key, int] = {}

    def number(self, key: Key) -> int:
        if key not in self._numbers:
            self.items.append(self._make(key))
            self._numbers[key] = len(self.items) - 1
        return self._numbers[key]


def rounded(value: float | None) -> float | None:
    """To the digits that tell two fp16 apart."""
    return None if value is None else float(f"{value:.5g}")


def by(extents: tuple[int, ...]) -> str:
    return "x".join(map(str, extents)) or "scalar"
