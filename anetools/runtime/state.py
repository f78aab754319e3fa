"""What a model keeps between runs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array, as_array
from anetools.base.errors import AneError, one_of
from anetools.runtime.executable import StateArrays

if TYPE_CHECKING:
    from anetools.frontends.interface import Interface


class State:
    """As coremltools' MLState. All functions of a file can share one."""

    def __init__(self, functions: "Mapping[str, Interface]") -> None:
        shapes = {name: shape for each in functions.values() for name, shape in each.states.items()}
        self.arrays: StateArrays = {name: np.zeros(shape, np.float16) for name, shape in shapes.items()}

    def _array(self, name: str) -> Array:
        if name not in self.arrays:
            raise AneError(f"state: {one_of(str(name), self.arrays)}")
        return self.arrays[name]

    def read_state(self, name: str) -> Array:
        """A copy."""
        return self._array(name).copy()

    def write_state(self, name: str, value: ArrayLike) -> None:
        array, shape = as_array(f"state {name!r}", value), self._array(name).shape
        if array.shape != shape or array.dtype.kind not in "biuf":
            raise AneError(f"state {name!r}: found {array.dtype} {list(array.shape)}, expected {list(shape)}")
        with np.errstate(over="ignore"):
            self.arrays[name] = array.astype(np.float16)


def arrays_of(state: object) -> StateArrays | None:
    if state is not None and not isinstance(state, State):
        raise AneError(f"state: found {type(state).__name__}, expected what `make_state` gives")
    return None if state is None else state.arrays
