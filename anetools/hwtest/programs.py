"""The programs of the cases, stated as Operations so that each uses its rule whatever the compiler prefers."""

from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from anetools.base.arrays import Array
from anetools.base.tensors import Tensor, default_strides
from anetools.compiler.placement.allocation import orders
from anetools.compiler.placement.operations import layout_on
from anetools.compiler.placement.tiles import choose_tiling
from anetools.formats.convert import for_driver
from anetools.isa.coefficients.layout import Layout, Pair
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.encode.task import encode
from anetools.isa.operation import (
    L2,
    Fill,
    Gather,
    Kernel,
    Neural,
    NeuralMode,
    Nonlinear,
    Operation,
    Planar,
    PlanarKind,
    Second,
    Source,
    View,
    Window,
    result_shape,
)
from anetools.program.blocks import Entry, packed
from anetools.program.model import Program
from anetools.specs.generations import CONSTANTS_BAR, L2_SIZE, Generation

X, Y, Z = 6, 7, 8  # the BARs of the input, the output and any second input
SHAPE = (1, 4, 6, 16)  # too many positions for small source mode
_L2_PART = L2_SIZE // 32  # that a bit of `live_outs` stands for


class Step(NamedTuple):
    operation: Operation
    coefficients: Coefficients | None = None


class Trial(NamedTuple):
    """Tasks, and the inputs to run them on."""

    steps: Sequence[Step]
    x: Array
    z: Array | None = None

    @property
    def inputs(self) -> dict[str, Array]:
        return {"x": self.x} if self.z is None else {"x": self.x, "z": self.z}

    def edited(self, **fields: Any) -> "Trial":
        """With other fields in the engine of its one task."""
        ((operation, coefficients),) = self.steps
        engine = operation.engine._replace(**fields)
        return self._replace(steps=[Step(operation._replace(engine=engine), coefficients)])

    def program(self, chip: Generation) -> Program:
        operations = [_on_chip(chip, step.operation) for step in self.steps]
        in_l2 = [view for each in operations for view in each.written_views if view.space == L2]
        parts = {at // _L2_PART for view in in_l2 for start, end in view.spans for at in (start, end - 1)}
        live_outs = [sum(1 << part for part in parts)] * (len(operations) - 1) + [0]
        floor = max((view.spans[-1][1] for view in in_l2), default=0)
        entries = []
        places = orders([None] * len(operations), operations, live_outs)
        for operation, (_, coefficients), order in zip(operations, self.steps, places, strict=True):
            tiling = choose_tiling(chip, operation, floor)
            assert tiling
            entries.append(Entry(encode(chip, operation, tiling, order)))
            if coefficients and operation.kernel:
                layout = operation.kernel.layout
                entries[-1] = Entry(entries[-1].task, packed(CONSTANTS_BAR, layout, coefficients), layout)

        views = {view.space: view for each in operations for _, view in each.ports}
        tensors = [
            _tensor(name, bar, views.get(bar) or view_of(bar, array))
            for (name, array), bar in zip(self.inputs.items(), (X, Z), strict=False)
        ]
        return for_driver(Program(chip, "hwx", (*tensors, _tensor("y", Y, views[Y])), (), {}).linked(entries))


def _on_chip(chip: Generation, operation: Operation) -> Operation:
    if not (kernel := operation.kernel):
        return operation
    assert isinstance(operation.engine, Neural)
    kernel = kernel._replace(layout=layout_on(chip, kernel.layout))
    return operation._replace(engine=operation.engine._replace(kernel=kernel))


def _tensor(name: str, bar: int, view: View) -> Tensor:
    shape = (view.shape[0] * view.shape[1], *view.shape[2:])
    return Tensor(
        name, shape, view.dtype, default_strides(shape, view.dtype, view.interleave), bar, bar == Y, view.interleave
    )


def _five_axes(shape: Sequence[int]) -> tuple[int, ...]:
    return (shape[0], 1, *shape[1:]) if len(shape) == 4 else tuple(shape)


def view_of(space: int, array: Array, interleave: int = 1) -> View:
    """An array of four axes has groups first, and one of five has depth second."""
    shape, dtype = _five_axes(array.shape), array.dtype.name
    batch, plane, row, _ = default_strides((prod(shape[:2]), *shape[2:]), dtype, interleave)
    return View(space, 0, shape, (batch * shape[1], batch, plane, row), dtype, interleave)


def single(
    engine: Neural | Planar,
    x: Array,
    z: Array | None = None,
    coefficients: Coefficients | None = None,
    *,
    dtype: str = "float16",
    relu: tuple[bool, bool] = (False, False),
    interleave: Pair = (1, 1),
) -> Trial:
    """One task. `relu` is for each source, and `interleave` for the first source and the result."""
    sources = [Source(view_of(X, x, interleave[0]), relu=relu[0])]
    sources += [] if z is None else [Source(view_of(Z, z), relu=relu[1])]
    shape = _five_axes(x.shape)
    result = view_of(Y, np.empty(result_shape(shape, engine), dtype), interleave[1])
    return Trial([Step(Operation(shape, tuple(sources), engine, result), coefficients)], x, z)


def noise(*shape: int, scale: float = 1) -> Array:
    """Values with all their bits in use. They come from a checksum, so that no version of NumPy changes them."""
    words = np.array([crc32(f"{shape} {at}".encode()) for at in range(prod(shape))], np.uint64) * 0x9E3779B1 >> 16
    return np.asarray(((words & 0xFFFF) / 0x4000 - 2) * scale, np.float16).reshape(shape)


def integers(*shape: int, low: int = -3, high: int = 3, dtype: str = "float16") -> Array:
    """Whole numbers. Every reading of the arithmetic gives the same on small ones."""
    return np.asarray(
        np.floor((noise(*shape).astype(float) + 2) / 4 * (high - low + 1)).clip(max=high - low) + low, dtype
    )


def row(*values: float) -> Array:
    return np.array(values, np.float16).reshape(1, 1, 1, -1)


def window(
    x: Array, size: int = 1, stride: int = 1, padding: int = 0, fill: Fill = Fill.ZERO, phases: Pair = (1, 1)
) -> Window:
    rows, columns = ((extent + 2 * padding - size) // stride + 1 for extent in x.shape[-2:])
    return Window((rows, columns), (size, size), (stride, stride), (padding, padding), phases, fill)


def unity(
    x: Array, mode: NeuralMode = NeuralMode.COPY, fan_in: int = 1, over: Window | None = None, **fields: Any
) -> Neural:
    """An NE task without weights, in which each output channel has `fan_in` inputs of its own."""
    outputs = x.shape[-3] // fan_in
    return Neural(mode, outputs, fan_in, True, over or window(x), cores=_cores(outputs), **fields)


def lookup(x: Array, coefficients: Coefficients) -> Trial:
    engine = unity(x, activation=Nonlinear.LUT)
    layout = Layout(1, engine.outputs, 1, engine.cores, 1, table=True)
    return single(engine._replace(kernel=Kernel(layout)), x, None, coefficients)


def convolution(
    x: Array, coefficients: Coefficients, over: Window | None = None, stored: Mapping[str, int] = {}, **fields: Any
) -> Trial:
    """`stored` has fields of the coefficients' layout, and `fields` those of the engine."""
    weights, groups = coefficients.weights, x.shape[0]
    assert weights is not None
    over = over or window(x, weights.shape[-1], padding=weights.shape[-1] // 2)
    outputs = len(weights) // stored.get("groups", groups)
    layout = Layout(groups, outputs, x.shape[-3], _cores(outputs), 1, over.size, over.stride, over.phases)
    present = {name: getattr(coefficients, name) is not None for name in ("table", "scale", "bias", "zero_point")}
    changes: dict[str, Any] = {"weights": weights.dtype.name, **present, **stored}
    layout = layout._replace(**changes)
    fields = {"activation": Nonlinear.LUT if layout.table else Nonlinear.NONE, "cores": layout.cores} | fields
    return single(
        Neural(NeuralMode.CONV, outputs, layout.fan_in, False, over, Kernel(layout), **fields), x, None, coefficients
    )


def _cores(channels: int) -> int:
    return min(1 << (channels - 1).bit_length(), 4)


def unary(x: Array, dtype: str = "float16", **fields: Any) -> Trial:
    return single(Planar(PlanarKind.ELEMENTWISE, **fields), x, dtype=dtype)


def binary(x: Array, z: Array, relu: tuple[bool, bool] = (False, False), **fields: Any) -> Trial:
    return single(Planar(PlanarKind.ELEMENTWISE, second=Second.SRC2, **fields), x, z, relu=relu)


def reduction(x: Array, **fields: Any) -> Trial:
    return single(Planar(PlanarKind.REDUCE, **fields), x)


def pool(x: Array, gather: Gather, fill: Fill = Fill.ZERO, **fields: Any) -> Trial:
    return single(Planar(PlanarKind.POOL, gather=gather, window=window(x, 3, 2, 1, fill), **fields), x)


class Case(NamedTuple):
    name: str
    rule: str
    trial: Trial
    rivals: Mapping[str, Trial | Array] = {}  # other readings: the tasks that act so on the emulator, or their result
    runs_on: Callable[[Generation], bool] = lambda _: True  # whether the chip has a known form for it
    may_hang: bool = False  # it guesses what a DMA waits for, unless Apple's programs for the chip show its rule
