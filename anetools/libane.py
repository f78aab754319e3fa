"""A stand-in for the Linux driver's Python binding: `from anetools import libane as ane` runs its scripts here."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from anetools.arrays import Array
from anetools.errors import AneError
from anetools.execution import machine_for, run
from anetools.storage import StrPath, load

__all__ = ["model"]


class model:
    """A program in any form. Inputs and outputs go in the order of their BARs, as the driver has them."""

    def __init__(self, path: StrPath) -> None:
        self._program = load(path)
        self._inputs = [tensor.name for tensor in machine_for(self._program).program.inputs]

    def predict(self, inarrs: Sequence[ArrayLike]) -> list[Array]:
        if len(inarrs) != len(self._inputs):
            raise AneError(
                f"inputs: found {len(inarrs)} arrays, expected {len(self._inputs)}: {', '.join(self._inputs)}"
            )
        return list(run(self._program, dict(zip(self._inputs, inarrs, strict=True))).values())
