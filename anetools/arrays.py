"""The array type that every part shares."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
