"""Build a program from ops, in Python."""

from collections.abc import Callable, Mapping
from math import ceil, log2

import numpy as np

from anetools.emulator.arithmetic import every_fp16
from anetools.emulator.precision import EXACT
from anetools.emulator.table_unit import evaluate
from anetools.errors import AneError
from anetools.listing.link import link
from anetools.lowering.activations import Activation
from anetools.lowering.ops import Ops
from anetools.lowering.values import Value
from anetools.program import Program
from anetools.specs.coefficients import ENTRIES
from anetools.specs.generations import by_name
from anetools.text.nodes import Node
from anetools.text.overrides import override
from anetools.text.registers import RegisterReader

_FITTING_ROUNDS = 30


class Builder(Ops):
    """Declare inputs, call one method for each op, name the outputs, then `build()` an H13 program."""

    def set(self, value: Value, fields: Mapping[str, int | float | str]) -> None:
        """Override register fields in the tasks that made a value, by paths like `ne.mac_cfg.nonlinear_mode`."""
        self._region_of(value)
        node = Node({path: str(each) for path, each in fields.items()}, ("set",))
        override(self, value, node, RegisterReader(by_name("h13")))

    def build(self) -> Program:
        return link(self._listing(Program(by_name("h13"), "hwx", (), (), {})))

    @staticmethod
    def fit_table(function: Callable[[float], float], low: float, high: float) -> tuple[Activation, float]:
        """A table for a function from `low` to `high`, and its worst error over every fp16 input between them.

        The entries span the smallest range of 0 to 2^k, -2^k to 2^k or -2^k to 0 that holds both.
        """
        with np.errstate(invalid="ignore"):
            x = np.unique(every_fp16().astype(np.float64))
        x = x[(x >= low) & (x <= high) & np.isfinite(x)]
        if len(x) < 2 or max(-low, high) > 2**14:
            raise AneError(f"range: found {low:g} to {high:g}, expected several fp16 values within 16384 of 0")
        y = np.array([function(float(each)) for each in x], np.float64)
        if not np.isfinite(y).all():
            raise AneError(
                f"function: found {y[~np.isfinite(y)][0]} at {x[~np.isfinite(y)][0]:g}, expected finite values"
            )
        reach = 2.0 ** ceil(log2(max(-x[0], x[-1])))
        start, stop = -reach * (x[0] < 0), reach * (x[-1] > 0)
        knots = np.linspace(start, stop, ENTRIES)

        def scored(entries: np.ndarray) -> tuple[Activation, float]:
            activation = Activation.from_entries(entries.tolist(), start, stop)
            assert activation._table
            found = EXACT.store(evaluate(activation._table, x, EXACT), "float16")
            return activation, float(np.abs(found - y).max())

        # Lawson's reweighting moves a least-squares fit toward the smallest worst error.
        hats = np.maximum(1 - np.abs(x[:, None] - knots) / (knots[1] - knots[0]), 0)
        samples, weights = np.interp(knots, x, y), np.gradient(x)
        candidates = [scored(samples)]
        for _ in range(_FITTING_ROUNDS):
            weighted = hats.T * weights
            entries = samples + np.linalg.lstsq(weighted @ hats, weighted @ (y - hats @ samples))[0]
            candidates.append(scored(entries))
            weights = weights * (np.abs(hats @ entries - y) + 1e-9)
            weights /= weights.sum()
        return min(candidates, key=lambda candidate: candidate[1])
