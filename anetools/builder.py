"""Build a program from ops, in Python."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from anetools.compiler.activations import Activation
from anetools.compiler.fitting import candidates
from anetools.compiler.methods import Ops
from anetools.compiler.values import Value, checked_shape, whole, wholes
from anetools.compiler.workspace import Workspace
from anetools.emulator.precision import EXACT
from anetools.emulator.table_unit import evaluate
from anetools.errors import AneError
from anetools.fp16 import every_fp16
from anetools.program.declared import Declared
from anetools.program.link import link
from anetools.program.model import Program
from anetools.specs.generations import by_name
from anetools.text.nodes import Node
from anetools.text.overrides import override
from anetools.text.registers import RegisterReader

_WIDEST_FIT, _LARGEST_FP16 = 2**14, 65504


class Builder(Ops):
    """Declare inputs, call one method for each op, name the outputs, then `build()` an H13 program."""

    def __init__(self) -> None:
        super().__init__(Workspace())

    def input(
        self,
        name: str,
        shape: Sequence[int],
        *,
        dtype: str = "float16",
        strides: Sequence[int] | None = None,
        interleave: int = 1,
        bar: int | None = None,
    ) -> Value:
        """Declare an input. Strides are bytes for N, C, H and W; by default rows are padded to 64 bytes."""
        return self._work.read(Declared(name, False, checked_shape(shape), dtype, *_layout(strides, interleave, bar)))

    def output(
        self,
        name: str,
        value: Value,
        *,
        dtype: str | None = None,
        strides: Sequence[int] | None = None,
        interleave: int = 1,
        bar: int | None = None,
    ) -> None:
        """Make a value an output. Later ops may still read it."""
        self._work.write(Declared(name, True, None, dtype, *_layout(strides, interleave, bar)), value)

    def set(self, value: Value, fields: Mapping[str, int | float | str]) -> None:
        """Override register fields in the tasks that made a value, by paths like `ne.mac_cfg.nonlinear_mode`."""
        node = Node({path: str(each) for path, each in fields.items()}, ("set",))
        override(self._work.steps(value), node, RegisterReader(by_name("h13")))

    def build(self) -> Program:
        """The program so far, for `run` or `save`."""
        return link(self._work.listing(Program(by_name("h13"), "hwx", (), (), {})))

    @staticmethod
    def fit_table(function: Callable[[float], float], low: float, high: float) -> tuple[Activation, float]:
        """A table for a function from `low` to `high`, and its worst error over every fp16 input between them.

        The entries span the smallest range of 0 to 2^k, -2^k to 2^k or -2^k to 0 that holds both.
        """
        with np.errstate(invalid="ignore"):
            x = np.unique(every_fp16().astype(np.float64))
        x = x[(x >= low) & (x <= high)]
        if len(x) < 2 or max(-low, high) > _WIDEST_FIT:
            raise AneError(f"range: found {low:g} to {high:g}, expected several fp16 values within {_WIDEST_FIT} of 0")
        y = np.array([function(each) for each in x.tolist()], np.float64)
        for at in np.flatnonzero(~(np.abs(y) <= _LARGEST_FP16)):
            raise AneError(f"function: found {y[at]:g} at {x[at]:g}, expected a finite fp16 value")

        def worst_error(activation: Activation) -> float:
            assert activation._table
            return float(np.abs(EXACT.store(evaluate(activation._table, x, EXACT), "float16") - y).max())

        best = min(candidates(x, y), key=worst_error)
        return best, worst_error(best)


def _layout(
    strides: Sequence[int] | None, interleave: int, bar: int | None
) -> tuple[tuple[int, ...] | None, int, int | None]:
    return (
        None if strides is None else wholes("strides", strides),
        whole("interleave", interleave),
        None if bar is None else whole("bar", bar),
    )
