"""The PE: elementwise work, reductions and pooling. Each result is formed exactly and rounded once."""

from collections.abc import Callable
from math import prod
from types import ModuleType

import numpy as np

from anetools.arrays import Array
from anetools.emulator.context import TILE, Context, fill_value
from anetools.emulator.precision import EXACT, Precision
from anetools.isa import strided
from anetools.isa.operation import CHANNEL, DEPTH, GROUP, Operation, Planar, Window

_COMBINE: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "sum_sqr": lambda a, b: np.square(a + b),
}


class PlanarEngine:
    def __init__(self, operation: Operation, engine: Planar) -> None:
        self.shape, self.dtype, self.engine = operation.shape, operation.result.dtype, engine

    def __call__(self, operands: list[Array], out: Array, context: Context) -> None:
        engine, precision = self.engine, context.precision
        if engine.kind == "gain_offset":
            operands = [operands[0], operands[1][..., :1, :], operands[1][..., 1:, :]]
        operands = [np.broadcast_to(operand, self.shape) for operand in operands]
        all_fp16 = all(each.dtype == np.float16 for each in (*operands, out))
        if context.kernels and all_fp16 and self._run_compiled(operands, out, context.kernels):
            pass
        elif engine.window:
            self._pool(operands[0], engine.window, out, precision)
        elif engine.kind == "reduce":
            self._reduce(operands, out, precision)
        else:
            for tile in strided.tiles(self.shape, TILE):
                out[tile] = precision.store(self._values([each[tile] for each in operands], precision), self.dtype)
        if context.probe:
            context.probe.note("pe", np.isinf(out), "the result is beyond fp16's 65504, or the reciprocal of 0")

    def _factors(self, precision: Precision) -> tuple[float, float]:
        """What the two operands are multiplied by."""
        engine = self.engine
        first = precision.number(engine.pre_scale)
        return -first if engine.negate else first, -1.0 if engine.second == "negated_src2" else 1.0

    def _values(self, operands: list[Array], precision: Precision) -> Array:
        engine, (first, second) = self.engine, self._factors(precision)
        a, *others = map(precision.widen, operands)
        b = others[0] * second if others else np.asarray(precision.number(engine.bias))
        values = _COMBINE[engine.op](a * first, b) * precision.number(engine.scale)
        values = values * others[1] if engine.kind == "gain_offset" else values
        values = np.abs(values) if engine.absolute else values
        return np.maximum(values, 0) if engine.relu else values

    def _reduce(self, operands: list[Array], out: Array, precision: Precision) -> None:
        engine = self.engine
        gather = {"sum": np.add, "max": np.maximum, "min": np.minimum}[engine.gather]
        totals = np.full(
            (self.shape[GROUP], self.shape[CHANNEL]),
            {"sum": 0, "max": -np.inf, "min": np.inf}[engine.gather],
            np.float64,
        )
        for tile in strided.tiles(self.shape[:-1], max(TILE // self.shape[-1], 1)):
            values = self._values([each[tile] for each in operands], precision)
            rows = precision.sum_rows(values) if engine.gather == "sum" else gather.reduce(values, axis=-1)
            at = tile[GROUP], tile[CHANNEL]
            totals[at] = gather(totals[at], gather.reduce(rows, axis=(DEPTH, -1)))
        totals = totals * engine.final_scale + precision.number(engine.epsilon)
        with np.errstate(divide="ignore", invalid="ignore"):
            if engine.finish == "reciprocal":
                totals = 1 / (totals + 0.0)
            elif engine.finish == "rsqrt":  # 0 for a negative number, as the table gives on the device
                totals = np.where(totals < 0, 0.0, 1 / np.sqrt(totals + 0.0))
        out[:, 0, :, 0, 0] = precision.store(totals, self.dtype)

    def _pool(self, x: Array, window: Window, out: Array, precision: Precision) -> None:
        engine = self.engine
        x = x if x.dtype.kind == "f" else x.astype(np.float16)
        windows = strided.windows(x, window, window.size, 0.0 if engine.gather == "avg" else fill_value(window.fill))
        factor = prod(map(precision.number, (engine.pre_scale, engine.scale, engine.final_scale)))
        divisor = np.ones(window.positions)
        if engine.gather == "avg":
            divisor = strided.windows(np.ones(x.shape[-2:]), window, window.size, 0.0).sum(axis=(-2, -1))
        gather = {"max": np.maximum, "min": np.minimum}.get(engine.gather, np.add)
        for tile in strided.tiles(out.shape, max(TILE // prod(window.size), 1)):
            values = gather.reduce(precision.widen(windows[tile]), axis=(-2, -1)) * factor / divisor[tile[-2:]]
            out[tile] = precision.store(np.maximum(values, 0) if engine.relu else values, self.dtype)

    def _run_compiled(self, operands: list[Array], out: Array, kernels: ModuleType) -> bool:
        """False where no kernel covers the task."""
        engine, window = self.engine, self.engine.window
        if window:
            is_plain = (engine.pre_scale, engine.scale, engine.final_scale, engine.relu) == (1, 1, 1, False)
            if not is_plain or (engine.gather, window.fill) not in (("max", "negative"), ("min", "positive")):
                return False
            geometry = {"size": window.size, "stride": window.stride, "padding": window.padding}
            for planes in np.ndindex(self.shape[:CHANNEL]):
                kernels.pool_extreme(operands[0][planes], out[planes], **geometry, maximum=engine.gather == "max")
            return True
        if engine.kind != "elementwise" or engine.op == "sum_sqr" or engine.absolute:
            return False
        first, second = self._factors(EXACT)
        if engine.second == "bias":
            operands, second = [operands[0], np.broadcast_to(np.float16(1), self.shape)], EXACT.number(engine.bias)
        factors = {"a_factor": first, "b_factor": second, "scale": EXACT.number(engine.scale)}
        for depth in range(self.shape[DEPTH]):
            kernels.combine(engine.op, *(each[:, depth] for each in (*operands, out)), **factors, relu=engine.relu)
        return True
