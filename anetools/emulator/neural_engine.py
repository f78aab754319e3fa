"""The NE: window, multiply-accumulate, bias, scale and activation."""

from copy import copy
from functools import cached_property
from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator import diagnosis, lookups
from anetools.emulator.context import TILE, Context, Probe
from anetools.emulator.formula import Formula
from anetools.emulator.lanes import Lanes
from anetools.emulator.replay import moves, neural, planar
from anetools.emulator.replay.records import ReadOut
from anetools.emulator.replay.tape import Tape
from anetools.isa import strided
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.operation import CHANNEL, DEPTH, GROUP, Fill, Neural, NeuralMode, Nonlinear, Operation, PlanarOp
from anetools.numerics import lut_unit, mac, winograd
from anetools.numerics.fp16 import INFINITY_WORD
from anetools.numerics.lut import IndexMode, Lut
from anetools.numerics.precision import EXACT, Precision

# The modes that do not pass through the accumulator.
_WITHOUT_ACCUMULATOR = {
    NeuralMode.MAX: np.maximum,
    NeuralMode.MIN: np.minimum,
    NeuralMode.PRODUCT: np.multiply,
    NeuralMode.COPY: np.add,  # of one value
}


class NeuralEngine:
    """One task's NE, with its coefficients loaded."""

    def __init__(self, operation: Operation, engine: Neural, coefficients: Coefficients) -> None:
        self.operation, self.engine, self.coefficients = operation, engine, coefficients
        self.lanes = Lanes(engine, operation.shape[GROUP], coefficients)
        self.dtype = operation.result.dtype
        self._weight_type = operation.kernel.layout.weights if operation.kernel else None
        self.is_integer = operation.sources[0].view.dtype != "float16" and self._weight_type != "float16"
        self.drops = self._weight_type in (None, "float16")  # products with tiny exponents
        self.accumulates = engine.mode not in _WITHOUT_ACCUMULATOR
        self.is_winograd = engine.winograd and not self.is_integer  # sums of integers are exact in any form
        self._sums: neural.Convolution | neural.Winograd | None = None

    def with_weights(self, weights: Array) -> "NeuralEngine":
        """The engine for one run of a task whose weights are a tensor. All else is settled only once."""
        engine = copy(self)
        engine.coefficients = self.coefficients._replace(weights=weights)
        engine.lanes = Lanes(self.engine, self.lanes.groups, engine.coefficients)
        engine._bias_and_scale, engine._read_out, engine._sums = self._bias_and_scale, self._read_out, None
        return engine

    def __call__(self, operands: list[Array], out: Array, context: Context) -> bool:
        """Fill `out`, and tell whether it may hide an overflow: of the accumulator, or ahead of the table."""
        x = operands[0] if operands[0].dtype.kind == "f" else operands[0].astype(np.float16)
        is_exact = context.precision is EXACT
        if is_exact and not context.probe and self._lookup and self._repays_lookup(out, context):
            lookup = lookups.lookup(self._lookup, self.coefficients.table)
            lookup.fill(x, out, context.compiled)
            return lookup.may_overflow(x)

        has_table = self.engine.activation == Nonlinear.LUT
        scaled = np.empty(out.shape, np.float16 if is_exact else np.float64) if has_table else out
        overflows = [self._slice(x[:, depth], scaled[:, depth], context) for depth in range(x.shape[DEPTH])]
        if context.probe:
            self._diagnose(x, scaled, overflows, context.precision, context.probe)
        if has_table:
            self._activate(scaled, out, context)
        return any(map(len, overflows)) or (has_table and is_exact and lookups.reaches(scaled, INFINITY_WORD))

    def _repays_lookup(self, out: Array, context: Context) -> bool:
        return out.size >= lookups.WORTH_A_LOOKUP or (self.is_copy and context.compiled)  # one serves every copy

    @property
    def is_copy(self) -> bool:
        return self._lookup == lookups.Stage() and not self.coefficients.table

    @cached_property
    def _bias_and_scale(self) -> tuple[Array, Array]:
        return self.lanes.bias_and_scale(EXACT)

    @cached_property
    def _lookup(self) -> lookups.Stage | None:
        """The task's stage, if every output is the same function of the one input at its position."""
        engine, coefficients = self.engine, self.coefficients
        is_uniform = not (coefficients.arrays() or self._weight_type or coefficients.core_tables or self.is_integer)
        is_pointwise = engine.window.is_plain(self.operation.extent) and engine.outputs == self.operation.shape[CHANNEL]
        if not (is_uniform and is_pointwise and engine.fan_in == 1 and self.dtype == "float16"):
            return None
        bias, scale = self.lanes.shared_bias_and_scale(EXACT)
        return lookups.Stage(self.accumulates, bias, scale, relu=engine.activation == Nonlinear.RELU)

    @cached_property
    def _read_out(self) -> ReadOut | None:
        """None unless the fast kernels can do the sums."""
        if not self.accumulates or self.is_integer:
            return None
        return neural.read_out(*self._bias_and_scale, relu=self.engine.activation == Nonlinear.RELU)

    @property
    def is_recordable(self) -> bool:
        """Whether the kernels cover it, on fp16 tensors. A logarithm is left out: it goes wrong without an infinity."""
        if any(table.index_mode == IndexMode.LOG2 for table in self.coefficients.tables):
            return False
        window, lacks_weights = self.engine.window, self._weight_type and self.coefficients.weights is None
        repeats_edge = window.fill == Fill.REPLICATE and window.leaves(self.engine.taps, self.operation.extent)
        needs_logical_weights = self.engine.unicast or self.is_winograd
        return bool(
            self._lookup or (self._read_out and not repeats_edge and not (lacks_weights and needs_logical_weights))
        )

    def record(self, tape: Tape, x: Array, out: Array, weights: neural.Matrix | None) -> None:
        """`weights` are those that the coefficients lack."""
        stage, table = self._lookup, self.coefficients.table
        bias, scale, relu = stage[1:] if stage else (0.0, 1.0, False)
        formula = Formula(PlanarOp.ADD, second=bias, scale=scale, low=0.0 if relu else -np.inf)
        is_cheap = self._read_out if self.accumulates else formula.fits_float32
        if self.is_copy:
            moves.move(tape, x, out, is_computed=True)
            return
        # Any other stage would need a lookup of its own, which only a large tensor repays.
        if stage and (stage == lookups.Stage() or not is_cheap or (table and out.size >= lookups.WORTH_A_LOOKUP)):
            moves.look_up(tape, lookups.lookup(stage, table).entries, x, out)
            return
        if self.accumulates:
            for depth in range(x.shape[DEPTH]):
                self._record_sums(tape, x[:, depth], out[:, depth], weights)
        else:
            planar.combine(tape, formula, [x], out)
        for each, channels in self._tables() if self.engine.activation == Nonlinear.LUT else ():
            moves.look_up(tape, lookups.lookup(lookups.Stage(), each).entries, out[:, :, channels], out[:, :, channels])

    def _record_sums(self, tape: Tape, x: Array, out: Array, weights: neural.Matrix | None = None) -> None:
        """One depth slice up to the table. Where the edge repeats, `x` is padded already."""
        engine, window, lanes = self.engine, self.engine.window, self.lanes
        if self._sums is None:
            assert self._read_out
            rest = self._read_out, window.stride, (0, 0) if window.fill == Fill.REPLICATE else window.padding
            if weights and not self.drops:
                weights = weights.with_binary_point(engine.binary_point)
            if self.is_winograd:
                self._sums = neural.Winograd.of(lanes.weights, *rest)
            else:
                self._sums = neural.Convolution(weights or neural.in_blocks(lanes.weights), *rest, self.drops)
        joins_groups = engine.unicast and len(x) > 1  # units then run through groups and channels
        by_unit, shape = (
            lanes.by_unit(moves.dense(tape, x) if joins_groups else x),
            (lanes.units, lanes.count, *window.positions),
        )
        if window.phases == (1, 1) and not joins_groups:
            self._sums.record(tape, by_unit, out.reshape(shape))
        else:
            by_lane = tape.temporary(shape)
            self._sums.record(tape, by_unit, by_lane)
            moves.move(tape, lanes.by_phase(by_lane), out.reshape(lanes.by_phase(by_lane).shape))

    def _slice(self, x: Array, out: Array, context: Context) -> Array:
        """Fill one depth slice up to the table. Returns the flat indexes, by lane, of the sums that overflowed."""
        engine, window, lanes = self.engine, self.engine.window, self.lanes
        if context.compiled and self._read_out and out.dtype == np.float16:
            tape = Tape()
            self._record_sums(
                tape, strided.padded(x, window, engine.taps, None) if window.fill == Fill.REPLICATE else x, out
            )
            if tape.run_now():
                return np.empty(0, np.int64)
        is_direct = not engine.unicast and window.phases == (1, 1)
        by_lane = out if is_direct else np.empty((lanes.units, lanes.count, *window.positions), out.dtype)
        overflows = self._run_numpy(x, by_lane, context)
        if not is_direct:
            out[...] = lanes.placed(by_lane)
        return overflows

    def _run_numpy(self, x: Array, out: Array, context: Context) -> Array:
        """With the kernels, those add the terms."""
        precision, add = context.precision, neural.sums_in_order if context.compiled else mac.sums
        paired = self.is_winograd and precision is EXACT
        windows, (bias, scale) = self.lanes.windows(x, paired), self.lanes.bias_and_scale(precision)
        overflowed = np.zeros(out.shape, bool)
        budget = max(TILE // prod(windows.shape[3:]), 1)
        if (
            self.is_integer or precision is not EXACT or (context.compiled and self.accumulates)
        ):  # no array of all products
            budget = min(64 * budget * self.lanes.count, 16 * TILE)
        for units, rows, columns, lanes in strided.tiles((*windows.shape[:3], self.lanes.count), budget):
            taps, weights = precision.widen(windows[units, rows, columns]), self.lanes.weights[units, lanes]
            if paired:
                z, flags = winograd.accumulate(taps, weights, bias[units, lanes], add)
                columns = slice(2 * columns.start, 2 * columns.stop)
            else:
                z, flags = self._combine(taps, weights, bias[units, lanes], precision, add)
            place = units, lanes, rows, columns
            width = out[place].shape[-1]  # less than Winograd's form computes, where it is odd
            out[place] = self._stored(z[..., :width] * scale[units, lanes, None, None], precision)
            overflowed[place] = flags[..., :width]
        return np.flatnonzero(overflowed)

    def _combine(
        self, taps: Array, weights: Array, bias: Array, precision: Precision, add: mac.Sums
    ) -> tuple[Array, Array]:
        """Windows as the values ahead of the scale, and where they overflowed. Both are [unit, lane, row, column]."""
        units, rows, columns = taps.shape[:3]
        inputs = taps.reshape(units, rows * columns, -1).swapaxes(1, 2)
        if self.accumulates:
            terms = inputs, precision.widen(weights).reshape(*bias.shape, -1), bias
            if self.is_integer:
                z, flags = precision.accumulate_integers(*terms)
            elif precision is EXACT:
                z, flags = mac.read_out(add(*terms, self.drops))
            else:
                z, flags = precision.accumulate(*terms, self.drops)
        else:
            combined = _WITHOUT_ACCUMULATOR[self.engine.mode].reduce(inputs, axis=1, keepdims=True)
            z = precision.round_11_bits(combined + bias[..., None])
            flags = np.zeros(z.shape, bool)
        return z.reshape(units, -1, rows, columns), flags.reshape(units, -1, rows, columns)

    def _stored(self, scaled: Array, precision: Precision) -> Array:
        if self.engine.activation == Nonlinear.RELU:
            scaled = np.maximum(scaled, 0)
        return precision.store(scaled, "float16" if self.engine.activation == Nonlinear.LUT else self.dtype)

    def _activate(self, scaled: Array, out: Array, context: Context) -> None:
        precision = context.precision
        for table, channels in self._tables():
            x, y = scaled[:, :, channels], out[:, :, channels]
            if precision is EXACT and self.dtype == "float16" and x.size >= lookups.WORTH_A_LOOKUP:
                lookups.lookup(lookups.Stage(), table).fill(x, y, context.compiled)
            else:
                for tile in strided.tiles(x.shape, TILE):
                    values = lut_unit.evaluate(table, precision.widen(x[tile]), precision)
                    y[tile] = precision.store(values, self.dtype)
            if context.probe:
                context.probe.clamps += int(lut_unit.clamped(table, precision.widen(x), precision).sum())
        if context.probe:
            context.probe.note("table", np.isinf(out), "the activation table gives infinity for this input")

    def _tables(self) -> list[tuple[Lut, slice]]:
        """Each table with the output channels that it serves."""
        if self.coefficients.core_tables and self.engine.kernel:
            cores = zip(self.coefficients.core_tables, self.engine.kernel.layout.blocks, strict=True)
            return [(table, slice(first, first + count)) for table, blocks in cores for first, count in blocks]
        return [(table, slice(None)) for table in self.coefficients.tables]

    def _diagnose(self, x: Array, scaled: Array, overflows: list[Array], precision: Precision, probe: Probe) -> None:
        lanes, overflowed = self.lanes, np.zeros(scaled.shape, bool)
        for depth, indexes in enumerate(overflows):
            by_lane = np.zeros((lanes.units, lanes.count, *self.engine.window.positions), bool)
            by_lane.reshape(-1)[indexes] = True
            overflowed[:, depth] = lanes.placed(by_lane)
            if precision is EXACT and self.accumulates and self.drops and not self.is_integer:
                probe.dropped += self._dropped_products(x[:, depth])
        if overflowed.any():
            probe.overflows += int(overflowed.sum())
            group, depth, *element = map(int, np.unravel_index(overflowed.argmax(), overflowed.shape))
            probe.note("accumulator", overflowed, self._why_overflow(x[:, depth], *lanes.origin(group, *element)))
        probe.note("scale", np.isinf(scaled), "after the bias and the scale, the value is beyond fp16's 65504")

    def _dropped_products(self, x: Array) -> int:
        windows, weights = self.lanes.windows(x, self.is_winograd), self.lanes.weights
        if not self.is_winograd:
            return diagnosis.dropped_products(windows, weights)
        forms = zip(winograd.transform_inputs(EXACT.widen(windows)), winograd.transform_weights(weights), strict=True)
        return sum(diagnosis.dropped_products(inputs[..., None], factors[..., None]) for inputs, factors in forms)

    def _why_overflow(self, x: Array, unit: int, lane: int, row: int, column: int) -> str:
        if self.is_integer:
            return "the sum of integers leaves the accumulator's 32 bits"
        if self.is_winograd:
            return "a sum of Winograd's form leaves the Q16.16 accumulator's range, -32768 to just under 32768"
        inputs, bias = self.lanes.windows(x)[unit, row, column], self._bias_and_scale[0][unit, lane]
        return diagnosis.explain_overflow(inputs, self.lanes.weights[unit, lane], bias, self.drops)
