"""The NE: window, multiply-accumulate, bias, scale and activation."""

from functools import cached_property, lru_cache
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from anetools.arrays import Array
from anetools.coefficients.packing import Coefficients
from anetools.coefficients.table import Table
from anetools.emulator import diagnosis, table_unit
from anetools.emulator.context import TILE, Context, Probe, fill_value
from anetools.emulator.precision import EXACT, Precision, exact_sums
from anetools.fp16 import every_fp16
from anetools.isa import strided
from anetools.isa.operation import CHANNEL, DEPTH, GROUP, Neural, Operation

_FP16_VALUES = 1 << 16


class NeuralEngine:
    """One task's NE, with its coefficients loaded.

    Inside, the output channels that read the same inputs form a unit: a group, or with unicast one
    channel. A unit has a lane for each of its channels and phases.
    """

    def __init__(self, operation: Operation, engine: Neural, coefficients: Coefficients) -> None:
        self.operation, self.engine, self.coefficients = operation, engine, coefficients
        self.units = operation.shape[GROUP] * (engine.outputs if engine.unicast else 1)
        self.lanes = prod(engine.window.phases) * (1 if engine.unicast else engine.outputs)
        self.dtype = operation.result.dtype
        weights = coefficients.weights
        self.is_integer = operation.sources[0].view.dtype != "float16" and (
            weights is None or weights.dtype.kind in "iu"
        )
        self._compiled: Any = None

    def __call__(self, operands: list[Array], out: Array, context: Context) -> None:
        x = operands[0] if operands[0].dtype.kind == "f" else operands[0].astype(np.float16)
        if context.precision is EXACT and not context.probe and self._is_one_function and out.size >= _FP16_VALUES // 8:
            stage = (self.engine.mode, *_constants(self.engine, EXACT), self.engine.activation)
            _look_up(_function_of_one_value(stage, self.coefficients.table), x, out, context.kernels)
            return
        has_table = self.engine.activation == "lut"
        scaled = np.empty(out.shape, np.float16 if context.precision is EXACT else np.float64) if has_table else out
        overflowed = np.zeros(out.shape, bool) if context.probe else None
        for depth in range(x.shape[DEPTH]):
            self._slice(x[:, depth], scaled[:, depth], None if overflowed is None else overflowed[:, depth], context)
        if context.probe and overflowed is not None:
            self._diagnose(x, scaled, overflowed, context.precision, context.probe)
        if has_table:
            self._activate(scaled, out, context)

    @cached_property
    def _is_one_function(self) -> bool:
        """Whether every output is the same function of the one input at its position."""
        engine, coefficients = self.engine, self.coefficients
        is_uniform = not (coefficients.arrays() or coefficients.core_tables or self.is_integer)
        is_pointwise = engine.window.is_plain(self.operation.extent) and engine.outputs == self.operation.shape[CHANNEL]
        return is_uniform and is_pointwise and engine.fan_in == 1 and self.dtype == "float16"

    def per_lane(self, values: Array, *tail: int) -> Array:
        """Logical coefficients as [unit, lane, ...], repeated where groups share them."""
        by_group = values.reshape(-1, self.units * self.lanes // self.operation.shape[GROUP], *tail)
        by_group = np.broadcast_to(by_group, (self.operation.shape[GROUP], *by_group.shape[1:]))
        return by_group.reshape(self.units, self.lanes, *tail)

    @cached_property
    def weights(self) -> Array:
        weights, engine = self.coefficients.weights, self.engine
        if weights is None:
            return np.broadcast_to(np.float16(1), (self.units, self.lanes, engine.fan_in, *engine.window.size))
        return self.per_lane(weights if weights.dtype.kind == "f" else weights.astype(np.float16), *weights.shape[-3:])

    def bias_and_scale(self, precision: Precision) -> tuple[Array, Array]:
        bias, scale = map(np.asarray, _constants(self.engine, precision))
        if self.coefficients.bias is not None:
            bias = bias + self.per_lane(precision.widen(self.coefficients.bias)) * 2.0**self.engine.bias_shift
        if self.coefficients.scale is not None:
            scale = scale * self.per_lane(precision.widen(self.coefficients.scale))
        return np.broadcast_to(bias, (self.units, self.lanes)), np.broadcast_to(scale, (self.units, self.lanes))

    def windows(self, x: Array) -> Array:
        """One depth slice as [unit, output row, output column, input channel, tap row, tap column]."""
        window = self.engine.window
        by_unit = x.reshape(self.units, self.engine.fan_in, *x.shape[-2:])
        taps = (self.weights.shape[-2], self.weights.shape[-1])
        return np.moveaxis(strided.windows(by_unit, window, taps, fill_value(window.fill)), 1, 3)

    def _slice(self, x: Array, out: Array, overflowed: Array | None, context: Context) -> None:
        engine = self.engine
        is_direct = not engine.unicast and engine.window.phases == (1, 1)
        by_lane = out if is_direct else np.empty((self.units, self.lanes, *engine.window.positions), out.dtype)
        sums_fp16 = engine.mode in ("conv", "sum") and not self.is_integer and out.dtype == np.float16
        if context.kernels and sums_fp16:
            flat = self._run_compiled(x, by_lane, context.kernels)
        else:
            flat = self._run_numpy(x, by_lane, context.precision)
        if not is_direct:
            out[...] = self._placed(by_lane)
        if overflowed is not None and len(flat):
            flags = np.zeros(by_lane.shape, bool)
            flags.reshape(-1)[flat] = True
            overflowed[...] = self._placed(flags)

    def _placed(self, by_lane: Array) -> Array:
        """[unit, lane, position] as [group, channel, row, column]: a position's phases land side by side."""
        (up, across), (rows, columns) = self.engine.window.phases, self.engine.window.positions
        split = by_lane.reshape(-1, self.engine.outputs, up, across, rows, columns)
        return split.transpose(0, 1, 4, 2, 5, 3).reshape(-1, self.engine.outputs, rows * up, columns * across)

    def _run_compiled(self, x: Array, out: Array, kernels: ModuleType) -> Array:
        engine, window = self.engine, self.engine.window
        repeats_edge = window.fill == "replicate"
        if self._compiled is None:
            geometry = {"stride": window.stride, "padding": (0, 0) if repeats_edge else window.padding}
            relu = engine.activation == "relu"
            self._compiled = kernels.Convolution(self.weights, *self.bias_and_scale(EXACT), **geometry, relu=relu)
        x = strided.padded(x, window, engine.taps, None) if repeats_edge else x
        return np.asarray(self._compiled(x.reshape(self.units, engine.fan_in, *x.shape[-2:]), out))

    def _run_numpy(self, x: Array, out: Array, precision: Precision) -> Array:
        """Returns the flat indexes of the outputs whose accumulator overflowed."""
        engine, windows, (bias, scale) = self.engine, self.windows(x), self.bias_and_scale(precision)
        terms, overflowed = prod(windows.shape[3:]), np.zeros(out.shape, bool)
        accumulate = exact_sums if self.is_integer else precision.accumulate
        budget = max(TILE // terms, 1)
        if accumulate is exact_sums:  # a matrix product, which holds no array of all products
            budget = min(64 * budget * self.lanes, 16 * TILE)
        for units, rows, columns, lanes in strided.tiles((self.units, *out.shape[2:], self.lanes), budget):
            taps = precision.widen(windows[units, rows, columns])
            inputs = taps.reshape(len(taps), -1, terms).swapaxes(1, 2)
            if engine.mode in ("conv", "sum"):
                weights = precision.widen(self.weights[units, lanes]).reshape(len(taps), -1, terms)
                z, flags = accumulate(inputs, weights, bias[units, lanes])
                overflowed[units, lanes, rows, columns] = flags.reshape(*z.shape[:2], *taps.shape[1:3])
            else:
                combined = inputs.max(axis=1) if engine.mode == "max" else inputs.prod(axis=1)
                z = precision.round_11_bits(combined[:, None] + bias[units, lanes, None])
            dtype = "float16" if engine.activation == "lut" else self.dtype
            stored = _scale(z, scale[units, lanes, None], engine.activation, dtype, precision)
            out[units, lanes, rows, columns] = stored.reshape(*z.shape[:2], *taps.shape[1:3])
        return np.flatnonzero(overflowed)

    def _diagnose(self, x: Array, scaled: Array, overflowed: Array, precision: Precision, probe: Probe) -> None:
        if precision is EXACT and self.engine.mode in ("conv", "sum") and not self.is_integer:
            probe.dropped += sum(
                diagnosis.dropped_products(self.windows(x[:, d]), self.weights) for d in range(x.shape[DEPTH])
            )
        if overflowed.any():
            probe.overflows += int(overflowed.sum())
            group, depth, channel, row, column = np.unravel_index(overflowed.argmax(), overflowed.shape)
            (up, across), outputs = self.engine.window.phases, self.engine.outputs
            unit, lane = divmod(
                int(((group * outputs + channel) * up + row % up) * across + column % across), self.lanes
            )
            terms = self.windows(x[:, depth])[unit, row // up, column // across]
            why = diagnosis.explain_overflow(terms, self.weights[unit, lane], self.bias_and_scale(EXACT)[0][unit, lane])
            probe.note("accumulator", overflowed, why)
        probe.note("scale", np.isinf(scaled), "after the bias and the scale, the value is beyond fp16's 65504")

    def _activate(self, scaled: Array, out: Array, context: Context) -> None:
        coefficients, precision = self.coefficients, context.precision
        parts: list[tuple[Table | None, slice]] = [(coefficients.table, slice(None))]
        if coefficients.core_tables and self.engine.kernel:
            cores = zip(coefficients.core_tables, self.engine.kernel.layout.blocks, strict=True)
            parts = [(table, slice(first, first + count)) for table, blocks in cores for first, count in blocks]
        for table, channels in parts:
            assert table is not None
            x, y = scaled[:, :, channels], out[:, :, channels]
            if precision is EXACT and self.dtype == "float16" and x.size >= _FP16_VALUES // 8:
                _look_up(_function_of_one_value(None, table), x, y, context.kernels)
            else:
                for tile in strided.tiles(x.shape, TILE):
                    y[tile] = precision.store(
                        table_unit.evaluate(table, precision.widen(x[tile]), precision), self.dtype
                    )
            if context.probe:
                context.probe.clamps += int(table_unit.clamped(table, precision.widen(x), precision).sum())
        if context.probe:
            context.probe.note("table", np.isinf(out), "the activation table gives infinity for this input")


def _constants(engine: Neural, precision: Precision) -> tuple[float, float]:
    """The bias and the scale that all channels share, with their shifts applied."""
    bias = precision.number(engine.acc_bias) * 2.0**engine.bias_shift
    return bias, precision.number(engine.scale) * 2.0**-engine.right_shift


def _scale(z: Array, scale: Array | float, activation: str, dtype: str, precision: Precision) -> Array:
    scaled = z * scale
    return precision.store(np.maximum(scaled, 0) if activation == "relu" else scaled, dtype)


@lru_cache(maxsize=64)
def _function_of_one_value(stage: tuple[str, float, float, str] | None, table: Table | None) -> Array:
    """The result's bits for each of the 65,536 inputs. `stage` is the mode, bias, scale and activation."""
    x = every_fp16()
    if stage:
        mode, bias, scale, activation = stage
        if mode == "sum":
            z = EXACT.accumulate(EXACT.widen(x)[None], np.ones((1, 1)), np.full(1, bias))[0][0]
        else:
            z = EXACT.round_11_bits(EXACT.widen(x) + bias)
        x = _scale(z, scale, activation, "float16", EXACT)
    return (EXACT.store(table_unit.evaluate(table, EXACT.widen(x), EXACT), "float16") if table else x).view(np.uint16)


def _look_up(function: Array, x: Array, out: Array, kernels: ModuleType | None) -> None:
    if kernels:
        for depth in range(x.shape[DEPTH]):
            kernels.look_up(function, x[:, depth], out[:, depth])
        return
    for tile in strided.tiles(x.shape, TILE):
        out[tile].view(np.uint16)[...] = function.take(x[tile].view(np.uint16), mode="wrap")
