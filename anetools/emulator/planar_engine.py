"""The PE: elementwise work, reductions and pooling. It rounds to 11 bits after each step, and stores at the end."""

from collections.abc import Callable
from functools import cached_property
from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator import formula
from anetools.emulator.context import TILE, Context, fill_value
from anetools.emulator.formula import Formula
from anetools.emulator.replay import planar
from anetools.emulator.replay.tape import Tape
from anetools.isa import strided
from anetools.isa.operation import COLUMN, DEPTH, ROW, Fill, Gather, Operation, Planar, PlanarKind, Window
from anetools.numerics import reduction
from anetools.numerics.precision import EXACT, Precision
from anetools.specs.arithmetic import Arithmetic, Unit

_GATHER = {Gather.MAX: np.maximum, Gather.MIN: np.minimum}  # the other ways all add
_PADDING_NEVER_WINS = ((Gather.MAX, Fill.NEGATIVE), (Gather.MIN, Fill.POSITIVE))


class PlanarEngine:
    """One task's PE, on a chip with this arithmetic."""

    def __init__(self, operation: Operation, engine: Planar, arithmetic: Arithmetic) -> None:
        self.shape, self.dtype, self.engine = operation.shape, operation.result.dtype, engine
        self.regions = reduction.regions(arithmetic, *operation.extent, engine.patch_width) if engine.is_sum else []

    def __call__(self, operands: list[Array], out: Array, context: Context) -> bool:
        """Fill `out`. Returns False: unlike the NE, it hides no overflow from its result."""
        engine, precision = self.engine, context.precision
        if context.compiled and self.is_recordable and all(each.dtype == np.float16 for each in (*operands, out)):
            tape = Tape()
            self.record(tape, operands, out)
            tape.run_now()
        elif engine.window:
            self._pool(operands[0], engine.window, out, precision)
        elif engine.kind == PlanarKind.REDUCE:
            self._reduce(self._tensors(operands), out, precision)
        else:
            for tile in strided.tiles(self.shape, TILE):
                out[tile] = precision.store(self._elements(self._tensors(operands), tile, precision), self.dtype)
        if context.probe:
            context.probe.note("pe", np.isinf(out), "the result is beyond fp16's 65504, or the reciprocal of 0")
        return False

    def _tensors(self, operands: list[Array]) -> list[Array]:
        """Those of the formula, all in the task's shape."""
        if self.engine.kind == PlanarKind.GAIN_OFFSET:
            offsets, gains = operands[1][..., :1, :], operands[1][..., 1:, :]
            operands = [operands[0], offsets, gains]
        return [each if each.shape == self.shape else np.broadcast_to(each, self.shape) for each in operands]

    @cached_property
    def is_recordable(self) -> bool:
        """Whether the kernels cover it, on fp16 tensors."""
        engine = self.engine
        if engine.window:
            is_plain = EXACT.number(engine.pre_scale) * EXACT.number(engine.scale) == 1 and not engine.relu
            return is_plain and (engine.gather, engine.window.fill) in _PADDING_NEVER_WINS
        return self._exact_formula.fits_float32 and self._total.fits

    def record(self, tape: Tape, operands: list[Array], out: Array) -> None:
        engine, tensors = self.engine, self._tensors(operands)
        if engine.window:
            planar.pool_extreme(tape, tensors[0], engine.window, engine.gather, out)
        elif engine.kind == PlanarKind.REDUCE:
            planar.reduce(tape, self._exact_formula, tensors, self._total, out)
        else:
            planar.combine(tape, self._exact_formula, tensors, out)

    @property
    def _total(self) -> planar.Total:
        engine = self.engine
        constants = EXACT.number(engine.final_scale), EXACT.number(engine.epsilon)
        return planar.Total(engine.gather, self.regions, *constants, engine.finish)

    @cached_property
    def _exact_formula(self) -> Formula:
        return formula.of(self.engine, EXACT)

    def _elements(self, operands: list[Array], tile: tuple[slice, ...], precision: Precision) -> Array:
        numbers = [precision.widen(each[tile]) for each in operands]
        return formula.of(self.engine, precision).apply(numbers, precision.round_11_bits)

    def _reduce(self, operands: list[Array], out: Array, precision: Precision) -> None:
        engine, rounded = self.engine, precision.round_11_bits
        gather = _GATHER.get(engine.gather, np.add)
        if engine.is_sum and precision is EXACT:
            parts = [self._unit_sums([x[..., span] for x in operands], unit) for span, unit in self.regions]
        else:
            whole_row = 1, self.shape[COLUMN]
            parts = [self._by_block(operands, whole_row, lambda x: gather.reduce(x, -1, keepdims=True), precision)]
        totals = gather.reduce([gather.reduce(part, axis=(DEPTH, ROW, COLUMN)) for part in parts], dtype=np.float64)
        z = rounded(totals * precision.number(engine.final_scale))
        if engine.epsilon:
            z = rounded(z + precision.number(engine.epsilon))
        out[:, 0, :, 0, 0] = precision.store(precision.finish(engine.finish, z), self.dtype)

    def _unit_sums(self, operands: list[Array], unit: Unit) -> Array:
        return self._by_block(operands, (len(unit), len(unit[0])), lambda x: reduction.unit_sums(x, unit), EXACT)

    def _by_block(
        self, operands: list[Array], block: tuple[int, int], gather: Callable[[Array], Array], precision: Precision
    ) -> Array:
        """One value for each block of rows and columns. `gather` gets the elements of whole rows of blocks."""
        (*outer, rows, columns), (height, width) = operands[0].shape, block
        results = np.empty((*outer, -(-rows // height), -(-columns // width)))
        for *planes, bands in strided.tiles(results.shape[:-1], max(TILE // (height * columns), 1)):
            tile = (*planes, slice(bands.start * height, bands.stop * height))
            results[*planes, bands] = gather(self._elements(operands, tile, precision))
        return results

    def _pool(self, x: Array, window: Window, out: Array, precision: Precision) -> None:
        """A pool's rounding is unmeasured, so it is formed exactly and stored once. The final scale has no effect."""
        engine = self.engine
        factor = precision.number(engine.pre_scale) * precision.number(engine.scale)
        x = x if x.dtype.kind == "f" else x.astype(np.float16)
        fill = 0.0 if engine.gather == Gather.AVG else fill_value(window.fill)
        windows, divisors = strided.windows(x, window, window.size, fill), self._divisors(window)
        gather, bounds = _GATHER.get(engine.gather, np.add), formula.of(engine, precision)
        for tile in strided.tiles(out.shape, max(TILE // prod(window.size), 1)):
            values = gather.reduce(precision.widen(windows[tile]), axis=(-2, -1)) * factor / divisors[tile[-2:]]
            out[tile] = precision.store(np.clip(values, bounds.low, bounds.high), self.dtype)

    def _divisors(self, window: Window) -> Array:
        """What the value of each window is divided by."""
        if self.engine.gather == Gather.AVG:
            inside = strided.windows(np.ones(self.shape[ROW:]), window, window.size, 0.0)
            return np.asarray(inside.sum(axis=(-2, -1)))
        return np.full(window.positions, prod(window.size) if self.engine.gather == Gather.PADDED_AVG else 1)
