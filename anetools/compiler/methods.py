"""One method for each op: its arguments checked and its shape worked out. Other modules make the tasks."""

from collections.abc import Sequence
from math import prod
from typing import TypedDict, Unpack

from numpy.typing import ArrayLike

from anetools.arrays import chip_array
from anetools.compiler.activations import Activation, resolve
from anetools.compiler.selection import (
    convolution,
    filters,
    movement,
    pointwise,
    pooling,
    products,
    reduction,
    windowed,
)
from anetools.compiler.selection.filters import FilterOptions
from anetools.compiler.selection.windowed import pair
from anetools.compiler.values import (
    Axis,
    Ints,
    Value,
    axes_of,
    axis_of,
    broadcast,
    choice,
    like,
    permutation,
    whole,
    wholes,
)
from anetools.compiler.workspace import Workspace
from anetools.errors import AneError

Operand = Value | ArrayLike


class CombineOptions(TypedDict, total=False):
    activation: str | Activation | None
    input_relu: bool  # on every tensor operand
    dtype: str


def _require_channels(weights: Sequence[int], found: int, expected: int, what: str) -> None:
    if found != expected:
        raise AneError(f"weights: found shape {list(weights)}, which takes {found} {what}, expected {expected}")


def _groups(groups: int, *channels: int) -> int:
    if whole("groups", groups) < 1 or any(count % groups for count in channels):
        raise AneError(f"groups: found {groups}, expected a divisor of {' and '.join(map(str, channels))} channels")
    return groups


class Ops:
    def __init__(self, workspace: Workspace) -> None:
        self._work, self._schedule = workspace, workspace.schedule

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
        source, kernel = (
            self._work.region(x),
            filters.weight_array(weights, ("out", "in / groups", "kh", "kw"), options),
        )
        batch, channels, rows, columns = source.shape
        groups = _groups(groups, channels, len(kernel))
        _require_channels(kernel.shape, kernel.shape[1] * groups, channels, "input channels")
        kernel = filters.dilated(kernel, pair("dilation", dilation))
        fill = choice("padding_mode", padding_mode, ("zero", "replicate"))
        window = windowed.window_over(
            (rows, columns), (kernel.shape[2], kernel.shape[3]), pair("stride", stride), padding, fill
        )
        f = filters.make_filter(kernel[:, None, None], bias, options)
        with self._work.op("conv", like(x, (batch, len(kernel), *window.positions)), options.get("dtype")) as (
            y,
            target,
        ):
            convolution.convolve(self._schedule, source, f, window, groups, target, batch_as_depth)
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
        source, kernel = (
            self._work.region(x),
            filters.weight_array(weights, ("in", "out / groups", "kh", "kw"), options),
        )
        batch, channels, *extent = source.shape
        _require_channels(kernel.shape, len(kernel), channels, "input channels")
        phases, cut = pair("stride", stride), pair("padding", padding, 0)
        added = pair("output_padding", output_padding, 0)
        if max(phases) > windowed.LARGEST_STRIDE:
            raise AneError(f"stride: found {stride}, expected at most {windowed.LARGEST_STRIDE}")
        size = [(extent[a] - 1) * phases[a] - 2 * cut[a] + kernel.shape[2 + a] + added[a] for a in (0, 1)]
        outputs = kernel.shape[1] * _groups(groups, channels)
        with self._work.op("conv_transpose", like(x, (batch, outputs, *size)), options.get("dtype")) as (y, target):
            phased, before = filters.split_into_phases(kernel, groups, phases, cut)
            f = filters.make_filter(phased, bias, options)
            convolution.convolve_phases(self._schedule, source, f, before, groups, target)
        return y

    def linear(
        self, x: Value, weights: ArrayLike, bias: ArrayLike | None = None, **options: Unpack[FilterOptions]
    ) -> Value:
        """Weights are [out, in], and act on the last axis. One row, or one number for every term, gives one output."""
        source = self._work.region(x)
        matrix = filters.weight_matrix(weights, x.shape[-1], options)
        _require_channels(matrix.shape, matrix.shape[1], x.shape[-1], "columns")
        f = filters.make_filter(matrix[:, None, None, :, None, None], bias, options)
        with self._work.op("linear", (*x.shape[:-1], len(matrix)), options.get("dtype")) as (y, target):
            products.linear(self._schedule, source, f, target)
        return y

    def matmul(self, a: Value, b: Value) -> Value:
        """[..., M, K] times [..., K, N], both runtime tensors. Leading axes broadcast."""
        left, right = self._work.region(a), self._work.region(b)
        if left.shape[3] != right.shape[2] or a.dtype != "float16":
            raise AneError(
                f"found {a.dtype} {list(a.shape)} and {list(b.shape)}, expected float16 [..., M, K] and [..., K, N]"
            )
        batch = broadcast(a.shape[:-2], b.shape[:-2])
        rows = left.shape[2:3] if batch or len(a.shape) > 1 else ()
        with self._work.op("matmul", (*batch, *rows, b.shape[-1])) as (y, target):
            products.matmul(self._schedule, left, right, target)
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
        first, second = (self._work.region(each) if isinstance(each, Value) else each for each in operands)
        activation, input_relu = resolve(options.get("activation")), options.get("input_relu", False)
        with self._work.op(op, broadcast(*(each.shape for each in operands)), options.get("dtype")) as (y, target):
            pointwise.arithmetic(self._schedule, op, first, second, activation, input_relu, target)
        return y

    def activation(self, x: Value, function: str | Activation, *, dtype: str | None = None) -> Value:
        """`none` with a `dtype` only converts."""
        source = self._work.region(x)
        with self._work.op("activation", x.shape, dtype) as (y, target):
            pointwise.activate(self._schedule, source, resolve(function), target)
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
        source, kernel = self._work.region(x), pair("size", size)
        function = choice("function", "average" if function in ("avg", "mean") else function, list(pooling.FILLS))
        step = kernel if stride is None else pair("stride", stride)
        window = pooling.window_for(function, (source.shape[2], source.shape[3]), kernel, step, padding)
        with self._work.op("pool", like(x, (*source.shape[:2], *window.positions)), dtype) as (y, target):
            pooling.pool(self._schedule, source, function, window, count_padding, target)
        return y

    def upsample(self, x: Value, factor: Ints) -> Value:
        """Nearest-neighbour, by products of 2 and 3."""
        source, (up, across) = self._work.region(x), pair("factor", factor)
        batch, channels, rows, columns = source.shape
        with self._work.op("upsample", like(x, (batch, channels, rows * up, columns * across)), x.dtype) as (y, target):
            windowed.upsample(self._schedule, source, (up, across), target)
        return y

    def reduce(self, x: Value, function: str, axes: Axis | Sequence[Axis] = -1) -> Value:
        """`function` is sum, mean, max or min. The reduced axes stay, with extent 1."""
        source, over = self._work.region(x), sorted(axes_of(x, axes))
        function = choice("function", function, ("sum", "mean", "max", "min"))
        shape = [1 if axis in over else extent for axis, extent in enumerate(source.shape)]
        with self._work.op("reduce", like(x, shape)) as (y, target):
            reduction.reduce(self._schedule, source, function, over, target)
        return y

    def softmax(self, x: Value, axis: Axis = -1) -> Value:
        """Subtracts the maximum first, so that large inputs do not overflow."""
        source = self._work.region(x)
        with self._work.op("softmax", x.shape) as (y, target):
            reduction.softmax(self._schedule, source, axis_of(x, axis), target)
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
        source, over = self._work.region(x), sorted(axes_of(x, axes))
        shape = [extent if axis in over else 1 for axis, extent in enumerate(source.shape)]
        gain = None if weights is None else filters.shaped("weights", weights, shape)
        offset = None if bias is None else filters.shaped("bias", bias, shape)
        epsilon = filters.chip_number("epsilon", epsilon)
        if epsilon < 0:
            raise AneError(f"epsilon: found {epsilon:g}, expected 0 or more")
        with self._work.op("layer_norm", x.shape) as (y, target):
            reduction.layer_norm(self._schedule, source, over, epsilon, gain, offset, target)
        return y

    def concat(self, values: Sequence[Value], axis: Axis | None = None) -> Value:
        """By default along the channels, or the first axis of values that have no channels."""
        sources = [self._work.region(value) for value in values]
        if not sources:
            raise AneError("inputs: found none, expected at least one")
        longest = max(values, key=lambda value: len(value.shape))
        if axis is None:
            axis = "c" if len(longest.shape) >= 3 else 0
        along = axis_of(longest, axis)
        if len({(each.dtype, *each.shape[:along], *each.shape[along + 1 :]) for each in sources}) > 1:
            found = ", ".join(f"{value.dtype} {list(value.shape)}" for value in values)
            raise AneError(f"inputs: found {found}, expected one type, and shapes that differ only along axis {axis}")
        shape = list(sources[0].shape)
        shape[along] = sum(each.shape[along] for each in sources)
        with self._work.op("concat", like(longest, shape), longest.dtype) as (y, target):
            movement.concatenate(self._schedule, sources, along, target)
        return y

    def slice(self, x: Value, axis: Axis, start: int = 0, stop: int | None = None, step: int = 1) -> Value:
        """As Python's start:stop:step along one axis, with a positive step."""
        source, along = self._work.region(x), axis_of(x, axis)
        ranges = [range(extent) for extent in source.shape]
        start, step = whole("start", start), whole("step", step)
        stop = source.shape[along] if stop is None else whole("stop", stop)
        ranges[along] = ranges[along][start:stop:step] if step > 0 else range(0)
        if not ranges[along]:
            raise AneError(
                f"found {start}:{stop}:{step}, expected a step forward over some of {source.shape[along]} elements"
            )
        with self._work.op("slice", like(x, list(map(len, ranges))), x.dtype) as (y, target):
            movement.copy_slice(self._schedule, source, ranges, target)
        return y

    def transpose(self, x: Value, axes: Sequence[Axis] = ("h", "w")) -> Value:
        """`axes` is the new order of all axes, as in NumPy, or two axes to swap."""
        arranged = self._work.region(x).arranged(permutation(x, axes))
        with self._work.op("transpose", like(x, arranged.shape), x.dtype) as (y, target):
            movement.copy(self._schedule, arranged, target)
        return y

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """One extent may be -1."""
        source, shape = self._work.region(x), wholes("shape", shape)
        known, elements = prod(extent for extent in shape if extent != -1), prod(x.shape)
        extents = [elements // known if extent == -1 and known > 0 else extent for extent in shape]
        if prod(extents) != elements or shape.count(-1) > 1:
            raise AneError(f"shape: found {list(shape)}, expected the {elements} elements of {list(x.shape)}")
        with self._work.op("reshape", extents, x.dtype) as (y, target):
            movement.reshape(self._schedule, source, target)
        return y
