"""One method for each op: its arguments checked and its shape worked out. Other modules make the tasks."""

from collections.abc import Sequence
from math import prod
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from anetools.arrays import chip_array
from anetools.errors import AneError, one_of
from anetools.listing.tensors import four_axes
from anetools.lowering import convolution, filters, movement, pointwise, reduction, windowed
from anetools.lowering.activations import NAMED, Activation, resolve
from anetools.lowering.filters import FilterOptions
from anetools.lowering.graph import constant_region
from anetools.lowering.region import Region
from anetools.lowering.values import Axis, Tensors, Value
from anetools.lowering.windowed import Ints, pair
from anetools.operation.model import Planar, Window

Operand = Value | ArrayLike
_POOLS = {"max": "negative", "min": "positive", "average": "zero", "sum": "zero"}  # with what lies outside


class CombineOptions(TypedDict, total=False):
    activation: str | Activation | None
    input_relu: bool  # on every tensor operand
    dtype: str


def _choice(name: str, found: str, allowed: Sequence[str]) -> str:
    if found not in allowed:
        raise AneError(f"{name}: {one_of(found, allowed)}")
    return found


def _require_channels(weights: Sequence[int], found: int, expected: int, what: str) -> None:
    if found != expected:
        raise AneError(f"weights: found shape {list(weights)}, which takes {found} {what}, expected {expected}")


def _groups(groups: int, *channels: int) -> int:
    if groups < 1 or any(count % groups for count in channels):
        raise AneError(f"groups: found {groups}, expected a divisor of {' and '.join(map(str, channels))} channels")
    return groups


class Ops(Tensors):
    def conv(
        self,
        x: Value,
        weights: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        padding_mode: str = "zero",
        batch_as_depth: bool = False,
        **options: Unpack[FilterOptions],
    ) -> Value:
        """Weights are [out, in / groups, kh, kw], as in PyTorch."""
        source, kernel = self._region_of(x), filters.weight_array(weights, ("out", "in / groups", "kh", "kw"), options)
        batch, channels, rows, columns = source.shape
        _require_channels(
            kernel.shape, kernel.shape[1] * _groups(groups, channels, len(kernel)), channels, "input channels"
        )
        kernel = filters.dilated(kernel, pair("dilation", dilation))
        fill = _choice("padding_mode", padding_mode, ("zero", "replicate"))
        window = windowed.window_over(
            (rows, columns), (kernel.shape[2], kernel.shape[3]), pair("stride", stride), padding, fill
        )
        f = filters.make_filter(kernel[:, None, None], bias, options)
        with self._op("conv", _like(x, (batch, len(kernel), *window.positions)), options.get("dtype")) as y:
            convolution.convolve(self._graph, source, f, window, groups, y._region, batch_as_depth)
        return y

    def conv_transpose(
        self,
        x: Value,
        weights: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        **options: Unpack[FilterOptions],
    ) -> Value:
        """Weights are [in, out / groups, kh, kw], as in PyTorch. The stride is at most 3."""
        source, kernel = self._region_of(x), filters.weight_array(weights, ("in", "out / groups", "kh", "kw"), options)
        batch, channels, *extent = source.shape
        _require_channels(kernel.shape, len(kernel), channels, "input channels")
        phases, cut, added = (
            pair("stride", stride),
            pair("padding", padding, 0),
            pair("output_padding", output_padding, 0),
        )
        if max(phases) > windowed.LARGEST_STRIDE:
            raise AneError(f"stride: found {stride}, expected at most {windowed.LARGEST_STRIDE}")
        size = [
            (n - 1) * s - 2 * p + k + a
            for n, s, p, k, a in zip(extent, phases, cut, kernel.shape[2:], added, strict=True)
        ]
        outputs = kernel.shape[1] * _groups(groups, channels)
        with self._op("conv_transpose", _like(x, (batch, outputs, *size)), options.get("dtype")) as y:
            phased, before = filters.split_into_phases(kernel, groups, phases, cut)
            positions = -(-size[0] // phases[0]), -(-size[1] // phases[1])
            window = Window(positions, (phased.shape[-2], phased.shape[-1]), (1, 1), before, phases)
            whole = (batch, outputs, positions[0] * phases[0], positions[1] * phases[1])
            result = y._region if whole == y._region.shape else Region.fresh(whole, y.dtype)
            convolution.convolve(
                self._graph, source, filters.make_filter(phased, bias, options), window, groups, result
            )
            if result is not y._region:
                movement.copy_slice(self._graph, result, [range(n) for n in y._region.shape], y._region)
        return y

    def linear(
        self, x: Value, weights: ArrayLike, bias: ArrayLike | None = None, **options: Unpack[FilterOptions]
    ) -> Value:
        """Weights are [out, in], and act on the last axis."""
        source, matrix = self._region_of(x), filters.weight_array(weights, ("out", "in"), options)
        _require_channels(matrix.shape, matrix.shape[1], x.shape[-1], "columns")
        f = filters.make_filter(matrix[:, None, None, :, None, None], bias, options)
        with self._op("linear", (*x.shape[:-1], len(matrix)), options.get("dtype")) as y:
            convolution.linear(self._graph, source, f, y._region)
        return y

    def matmul(self, a: Value, b: Value) -> Value:
        """[..., M, K] times [..., K, N], both runtime tensors. Leading axes broadcast."""
        left, right = self._region_of(a), self._region_of(b)
        if left.shape[3] != right.shape[2] or a.dtype != "float16":
            raise AneError(
                f"found {a.dtype} {list(a.shape)} and {list(b.shape)}, expected float16 [..., M, K] and [..., K, N]"
            )
        batch = _broadcast(a.shape[:-2], b.shape[:-2])
        with self._op(
            "matmul",
            (*batch, *a.shape[-2:-1], b.shape[-1]) if len(a.shape) > 1 or not batch else (*batch, 1, b.shape[-1]),
        ) as y:
            convolution.matmul(self._graph, left, right, y._region)
        return y

    def add(self, a: Operand, b: Operand, **options: Unpack[CombineOptions]) -> Value:
        """Each operand is a value, a number or an array; shapes broadcast as in NumPy. So too below."""
        return self._combine("add", a, b, options)

    def sub(self, a: Operand, b: Operand, **options: Unpack[CombineOptions]) -> Value:
        return self._combine("sub", a, b, options)

    def mul(self, a: Operand, b: Operand, **options: Unpack[CombineOptions]) -> Value:
        return self._combine("mul", a, b, options)

    def max(self, a: Operand, b: Operand, **options: Unpack[CombineOptions]) -> Value:
        return self._combine("max", a, b, options)

    def min(self, a: Operand, b: Operand, **options: Unpack[CombineOptions]) -> Value:
        return self._combine("min", a, b, options)

    def _combine(self, op: str, a: Operand, b: Operand, options: CombineOptions) -> Value:
        filters.require_known(options, CombineOptions)
        if not isinstance(a, Value) and not isinstance(b, Value):
            raise AneError("found two constants, expected at least one tensor")
        operands = [each if isinstance(each, Value) else chip_array("constant", each) for each in (a, b)]
        activation = resolve(options.get("activation"))
        engine = Planar("elementwise", "add" if op == "sub" else op, relu=activation is NAMED["relu"])
        with self._op(op, _broadcast(*(each.shape for each in operands)), options.get("dtype")) as y:
            numbers = [
                filters.chip_number("constant", each)
                for each in operands
                if not isinstance(each, Value) and each.size == 1
            ]
            sources = [
                self._region_of(each)
                if isinstance(each, Value)
                else constant_region(each.reshape(four_axes(each.shape)))
                for each in operands
                if isinstance(each, Value) or each.size > 1
            ]
            if not numbers:
                engine = engine._replace(second="negated_src2" if op == "sub" else "src2")
            elif op == "mul":
                engine = engine._replace(op="add", scale=numbers[0])
            elif op == "sub" and isinstance(a, Value):
                engine = engine._replace(bias=0 - numbers[0])
            else:
                engine = engine._replace(bias=numbers[0], negate=op == "sub")
            result = y._region if engine.relu or not activation else Region.fresh(y._region.shape)
            pointwise.combine(self._graph, engine, sources, result, options.get("input_relu", False))
            if result is not y._region:
                pointwise.activate(self._graph, result, activation, y._region)
        return y

    def activation(self, x: Value, function: str | Activation, *, dtype: str | None = None) -> Value:
        """`none` with a `dtype` only converts."""
        with self._op("activation", x.shape, dtype) as y:
            pointwise.activate(self._graph, self._region_of(x), resolve(function), y._region)
        return y

    def pool(
        self,
        x: Value,
        function: str,
        size: Ints,
        *,
        stride: Ints | None = None,
        padding: Ints | str = 0,
        count_padding: bool = True,
        dtype: str | None = None,
    ) -> Value:
        """`function` is max, min, average or sum. The stride is the size by default."""
        source, kernel = self._region_of(x), pair("size", size)
        function = _choice("function", {"avg": "average", "mean": "average"}.get(function, function), list(_POOLS))
        extent, step = (source.shape[2], source.shape[3]), kernel if stride is None else pair("stride", stride)
        window = windowed.window_over(extent, kernel, step, padding, _POOLS[function])
        if any(
            side >= k
            for around, k in zip(windowed.sides(padding, extent, kernel, step), kernel, strict=True)
            for side in around
        ):
            raise AneError(
                f"padding: found {padding}, expected less than the size, so that every window meets the input"
            )
        engine = Planar("pool", gather=function)
        if function == "average":
            engine = Planar("pool", final_scale=1 / prod(kernel)) if count_padding else Planar("pool", gather="avg")
        with self._op("pool", _like(x, (*source.shape[:2], *window.positions)), dtype) as y:
            if (kernel, window.positions, window.padding) == (extent, (1, 1), (0, 0)) and max(
                kernel
            ) > windowed.LARGEST_WINDOW:
                reduction.reduce(self._graph, source, function.replace("average", "mean"), (2, 3), y._region)
            else:
                with windowed.within_stride(self._graph, window, y._region) as (window, result):
                    windowed.each_channel(self._graph, window, engine, source, result)
        return y

    def upsample(self, x: Value, factor: Ints) -> Value:
        """Nearest-neighbour, by products of 2 and 3."""
        source, (up, across) = self._region_of(x), pair("factor", factor)
        batch, channels, rows, columns = source.shape
        with self._op("upsample", _like(x, (batch, channels, rows * up, columns * across)), x.dtype) as y:
            windowed.upsample(self._graph, source, (up, across), y._region)
        return y

    def reduce(self, x: Value, function: str, axes: Axis | Sequence[Axis] = -1) -> Value:
        """`function` is sum, mean, max or min. The reduced axes stay, with extent 1."""
        source, over = self._region_of(x), sorted(x._axes(axes))
        function = _choice("function", function, ("sum", "mean", "max", "min"))
        with self._op("reduce", _like(x, [1 if axis in over else n for axis, n in enumerate(source.shape)])) as y:
            reduction.reduce(self._graph, source, function, over, y._region)
        return y

    def softmax(self, x: Value, axis: Axis = -1) -> Value:
        with self._op("softmax", x.shape) as y:
            reduction.softmax(self._graph, self._region_of(x), x._axis(axis), y._region)
        return y

    def layer_norm(
        self,
        x: Value,
        weights: ArrayLike | None = None,
        bias: ArrayLike | None = None,
        *,
        axes: Axis | Sequence[Axis] = -1,
        epsilon: float = 1e-5,
    ) -> Value:
        """`weights` and `bias` are the gain and the offset, each with the shape of the normalised axes."""
        source, over = self._region_of(x), sorted(x._axes(axes))
        shape = [extent if axis in over else 1 for axis, extent in enumerate(source.shape)]
        stages = [
            (op, filters.shaped(name, given, shape))
            for op, name, given in (("mul", "weights", weights), ("add", "bias", bias))
            if given is not None
        ]
        with self._op("layer_norm", x.shape) as y:
            results = [*(Region.fresh(source.shape) for _ in stages), y._region]
            reduction.normalise(self._graph, source, over, filters.chip_number("epsilon", epsilon), results[0])
            for (op, constant), before, after in zip(stages, results, results[1:], strict=False):
                pointwise.combine(
                    self._graph, Planar("elementwise", op, "src2"), [before, constant_region(constant)], after
                )
        return y

    def concat(self, values: Sequence[Value], axis: Axis = "c") -> Value:
        sources = [self._region_of(value) for value in values]
        if not sources:
            raise AneError("inputs: found none, expected at least one")
        longest = max(values, key=lambda value: len(value.shape))
        along = longest._axis(axis)
        if len({(each.dtype, *each.shape[:along], *each.shape[along + 1 :]) for each in sources}) > 1:
            found = ", ".join(f"{value.dtype} {list(value.shape)}" for value in values)
            raise AneError(f"inputs: found {found}, expected one type, and shapes that differ only along axis {axis}")
        shape = [sum(each.shape[at] for each in sources) if at == along else n for at, n in enumerate(sources[0].shape)]
        with self._op("concat", _like(longest, shape), longest.dtype) as y:
            movement.concatenate(self._graph, sources, along, y._region)
        return y

    def slice(self, x: Value, axis: Axis, start: int = 0, stop: int | None = None, step: int = 1) -> Value:
        """As Python's start:stop:step along one axis, with a positive step."""
        source, along = self._region_of(x), x._axis(axis)
        ranges = [range(extent) for extent in source.shape]
        ranges[along] = ranges[along][start:stop:step] if step > 0 else range(0)
        if not ranges[along]:
            raise AneError(
                f"found {start}:{stop}:{step}, expected a step forward over some of {source.shape[along]} elements"
            )
        with self._op("slice", _like(x, list(map(len, ranges))), x.dtype) as y:
            movement.copy_slice(self._graph, source, ranges, y._region)
        return y

    def transpose(self, x: Value, axes: Sequence[Axis] = ("h", "w")) -> Value:
        """`axes` is the new order of all axes, as in NumPy, or two axes to swap."""
        source, named = self._region_of(x), x._axes(axes)
        order = [*range(4 - len(named)), *named]
        if len(named) == 2 and not (len(x.shape) == 2 and list(axes) == [0, 1]):
            order = [sum(named) - axis if axis in named else axis for axis in range(4)]
        if sorted(order) != [0, 1, 2, 3]:
            raise AneError(f"axes: found {list(axes)}, expected all {len(x.shape)} in their new order, or two to swap")
        arranged = source.arranged(order)
        with self._op("transpose", _like(x, arranged.shape), x.dtype) as y:
            movement.copy(self._graph, arranged, y._region)
        return y

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """One extent may be -1."""
        known, elements = prod(extent for extent in shape if extent != -1), prod(x.shape)
        extents = [elements // known if extent == -1 and known > 0 else extent for extent in shape]
        if prod(extents) != elements or list(shape).count(-1) > 1:
            raise AneError(f"shape: found {list(shape)}, expected the {elements} elements of {list(x.shape)}")
        with self._op("reshape", extents, x.dtype) as y:
            movement.reshape(self._graph, self._region_of(x), y._region)
        return y


def _like(x: Value, shape: Sequence[int]) -> Sequence[int]:
    """Four axes, less the leading ones of extent 1 that `x` does not have either."""
    return shape[min(4 - len(x.shape), next((axis for axis, extent in enumerate(shape) if extent != 1), 4)) :]


def _broadcast(*shapes: Sequence[int]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*map(tuple, shapes))
    except ValueError:
        raise AneError(
            f"found the shapes {' and '.join(str(list(each)) for each in shapes)}, expected ones that broadcast"
        ) from None
