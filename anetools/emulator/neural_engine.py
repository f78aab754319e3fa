"""The NE: window, multiply-accumulate, bias, scale and activation."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from math import prod
from types import ModuleType

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator import diagnosis, lookups
from anetools.emulator.context import TILE, Context, Probe
from anetools.emulator.lanes import Lanes
from anetools.isa import strided
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.modes import Fill, NeuralMode, Nonlinear
from anetools.isa.operation import CHANNEL, DEPTH, GROUP, Neural, Operation
from anetools.numerics import table_unit, winograd
from anetools.numerics.fp16 import INFINITY_WORD
from anetools.numerics.precision import EXACT, Precision
from anetools.numerics.table import Table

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
        has_float_weights = coefficients.weights is not None and coefficients.weights.dtype.kind == "f"
        has_float_weights |= bool(operation.kernel and operation.kernel.layout.is_matrix)
        self.is_integer = operation.sources[0].view.dtype != "float16" and not has_float_weights
        self.drops = has_float_weights or coefficients.weights is None  # products with tiny exponents
        self.accumulates = engine.mode not in _WITHOUT_ACCUMULATOR
        self.is_winograd = engine.winograd and not self.is_integer  # sums of integers are exact in any form
        self._compiled: Callable[[Array, Array], Array] | None = None

    def with_weights(self, weights: Array) -> "NeuralEngine":
        """The engine for one run of a task whose weights are a tensor. All else is settled only once."""
        engine = copy(self)
        engine.coefficients = self.coefficients._replace(weights=weights)
        engine.lanes = Lanes(self.engine, self.lanes.groups, engine.coefficients)
        engine._bias_and_scale, engine._lookup, engine._compiled = self._bias_and_scale, None, None
        return engine

    def __call__(self, operands: list[Array], out: Array, context: Context) -> bool:
        """Fill `out`, and tell whether it may hide an overflow: of the accumulator, or ahead of the table."""
        x = operands[0] if operands[0].dtype.kind == "f" else operands[0].astype(np.float16)
        is_exact = context.precision is EXACT
        if is_exact and not context.probe and self._lookup and self._repays_lookup(out, context):
            lookup = lookups.lookup(self._lookup, self.coefficients.table)
            lookup.fill(x, out, context.kernels)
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
        is_copy = self._lookup == lookups.Stage() and not self.coefficients.table  # one lookup serves every copy
        return out.size >= lookups.WORTH_A_LOOKUP or (is_copy and context.kernels is not None)

    @cached_property
    def _bias_and_scale(self) -> tuple[Array, Array]:
        return self.lanes.bias_and_scale(EXACT)

    @cached_property
    def _lookup(self) -> lookups.Stage | None:
        """The task's stage, if every output is the same function of the one input at its position."""
        engine, coefficients = self.engine, self.coefficients
        is_uniform = not (coefficients.arrays() or coefficients.core_tables or self.is_integer)
        is_pointwise = engine.window.is_plain(self.operation.extent) and engine.outputs == self.operation.shape[CHANNEL]
        if not (is_uniform and is_pointwise and engine.fan_in == 1 and self.dtype == "float16"):
            return None
        bias, scale = self.lanes.shared_bias_and_scale(EXACT)
        return lookups.Stage(self.accumulates, bias, scale, relu=engine.activation == Nonlinear.RELU)

    def _slice(self, x: Array, out: Array, context: Context) -> Array:
        """Fill one depth slice up to the table. Returns the flat indexes, by lane, of the sums that overflowed."""
        engine, lanes = self.engine, self.lanes
        is_direct = not engine.unicast and engine.window.phases == (1, 1)
        by_lane = out if is_direct else np.empty((lanes.units, lanes.count, *engine.window.positions), out.dtype)
        if context.kernels and self.accumulates and not self.is_integer and out.dtype == np.float16:
            overflows = self._run_compiled(x, by_lane, context.kernels)
        else:
            overflows = self._run_numpy(x, by_lane, context.precision)
        if not is_direct:
            out[...] = lanes.placed(by_lane)
        return overflows

    def _run_compiled(self, x: Array, out: Array, kernels: ModuleType) -> Array:
        engine, window = self.engine, self.engine.window
        repeats_edge = window.fill == Fill.REPLICATE
        if self._compiled is None:
            kernel = kernels.Winograd if self.is_winograd else partial(kernels.Convolution, drops=self.drops)
            self._compiled = kernel(
                self.lanes.weights,
                *self._bias_and_scale,
                stride=window.stride,
                padding=(0, 0) if repeats_edge else window.padding,
                relu=engine.activation == Nonlinear.RELU,
            )
        x = strided.padded(x, window, engine.taps, None) if repeats_edge else x
        return self._compiled(self.lanes.by_unit(x), out)

    def _run_numpy(self, x: Array, out: Array, precision: Precision) -> Array:
        paired = self.is_winograd and precision is EXACT
        windows, (bias, scale) = self.lanes.windows(x, paired), self.lanes.bias_and_scale(precision)
        overflowed = np.zeros(out.shape, bool)
        budget = max(TILE // prod(windows.shape[3:]), 1)
        if self.is_integer or precision is not EXACT:  # a matrix product, which holds no array of all products
            budget = min(64 * budget * self.lanes.count, 16 * TILE)
        for units, rows, columns, lanes in strided.tiles((*windows.shape[:3], self.lanes.count), budget):
            taps, weights = precision.widen(windows[units, rows, columns]), self.lanes.weights[units, lanes]
            if paired:
                z, flags = winograd.accumulate(taps, weights, bias[units, lanes])
                columns = slice(2 * columns.start, 2 * columns.stop)
            else:
                z, flags = self._combine(taps, weights, bias[units, lanes], precision)
            place = units, lanes, rows, columns
            width = out[place].shape[-1]  # less than Winograd's form computes, where it is odd
            out[place] = self._stored(z[..., :width] * scale[units, lanes, None, None], precision)
            overflowed[place] = flags[..., :width]
        return np.flatnonzero(overflowed)

    def _combine(self, taps: Array, weights: Array, bias: Array, precision: Precision) -> tuple[Array, Array]:
        """Windows as the values ahead of the scale, and where they overflowed. Both are [unit, lane, row, column]."""
        units, rows, columns = taps.shape[:3]
        inputs = taps.reshape(units, rows * columns, -1).swapaxes(1, 2)
        if self.accumulates:
            terms = inputs, precision.widen(weights).reshape(*bias.shape, -1), bias
            z, flags = (
                precision.accumulate_integers(*terms) if self.is_integer else precision.accumulate(*terms, self.drops)
            )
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
                lookups.lookup(lookups.Stage(), table).fill(x, y, context.kernels)
            else:
                for tile in strided.tiles(x.shape, TILE):
                    values = table_unit.evaluate(table, precision.widen(x[tile]), precision)
                    y[tile] = precision.store(values, self.dtype)
            if context.probe:
                context.probe.clamps += int(table_unit.clamped(table, precision.widen(x), precision).sum())
        if context.probe:
            context.probe.note("table", np.isinf(out), "the activation table gives infinity for this input")

    def _tables(self) -> list[tuple[Table, slice]]:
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
