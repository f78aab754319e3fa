"""One line that says what a task does, with names for its buffers."""

from collections.abc import Iterator, Mapping
from math import log

from anetools.base.errors import Fault
from anetools.base.tensors import Bytes, Tensor
from anetools.isa.coefficients.known_luts import lut_name
from anetools.isa.coefficients.layout import Layout
from anetools.isa.operation import (
    CHAIN,
    CHANNEL,
    DEPTH,
    GROUP,
    L2,
    Gather,
    Kernel,
    Neural,
    NeuralMode,
    Nonlinear,
    Operation,
    Planar,
    PlanarKind,
    PlanarOp,
    Second,
    View,
    Window,
)
from anetools.numerics.lut import Lut, half, half_bits, parse_table
from anetools.numerics.reduction import Finish
from anetools.specs.coefficients import TABLE_SIZE
from anetools.specs.generations import CONSTANTS_BAR, SCRATCH_BAR


class Names(dict[int, str]):
    """What to call each space. With the bytes of the constants, by BAR, it can find a task's LUT too."""

    def __init__(
        self, tensors: tuple[Tensor, ...], kernel_bars: tuple[int, ...] = (), constants: Mapping[int, Bytes] = {}
    ) -> None:
        super().__init__({L2: "L2", CHAIN: "chain", SCRATCH_BAR: "scratch"})
        self.constant_bars = {CONSTANTS_BAR, *kernel_bars}
        self.update(dict.fromkeys(self.constant_bars, "constants"))
        self.update({tensor.bar: tensor.name for tensor in tensors})
        self._constants = constants

    def __missing__(self, bar: int) -> str:
        return f"bar{bar}"

    def table_of(self, kernel: Kernel) -> Lut | None:
        """The LUT that all of a task's cores load, if it is among the constants."""
        if kernel.table_at:
            bar, offsets = kernel.table_at[0], {kernel.table_at[1]}
        else:
            bar, offsets = kernel.space, {stream.offset for stream in kernel.streams}
        section = self._constants.get(bar, b"")
        copies = {bytes(section[offset : offset + TABLE_SIZE]) for offset in offsets}
        if not kernel.layout.table or len(copies) != 1:
            return None
        data = copies.pop()
        return parse_table(data) if len(data) == TABLE_SIZE else None


_COMBINE = {
    PlanarOp.ADD: "add",
    PlanarOp.MUL: "multiply",
    PlanarOp.MAX: "maximum",
    PlanarOp.MIN: "minimum",
    PlanarOp.SUM_SQR: "squared sum",
}
_LOG2_E = half(half_bits(1 / log(2)))  # the scale that makes exp of the LUT of exp2


def summarise(operation: Operation | Fault, names: Names, table: Lut | None = None) -> str:
    """`table` is the task's own, for a caller whose `names` cannot find it."""
    if isinstance(operation, Fault):
        return f"not understood: {operation.field} is {operation.found}"
    sources = ", ".join(_operand(source.view, names) for source in operation.sources)
    first, result = operation.sources[0].view, operation.result
    is_like_source = (result.shape, result.dtype) == (first.shape, first.dtype)
    target = place(result, names) if is_like_source else _operand(result, names)
    return f"{action(operation, names, table)}, {sources} -> {target}"


def action(operation: Operation, names: Names, table: Lut | None = None) -> str:
    """What the engine does, without its operands."""
    engine = operation.engine
    if isinstance(engine, Neural):
        words = list(_neural(engine, names, table))
    else:
        words = list(_pool(engine, engine.window) if engine.window else _planar(engine))
    if operation.transposed:
        words.append("transposed")
    return " ".join(words)


def place(view: View, names: Names) -> str:
    if view.base or view.space == L2:
        return f"{names[view.space]}+{view.base:#x}"
    return names[view.space]


def _by(values: tuple[int, ...]) -> str:
    return "x".join(map(str, values))


def _operand(view: View, names: Names) -> str:
    groups = view.shape[:DEPTH] if view.shape[GROUP] > 1 else ()
    text = f"{place(view, names)} {_by(groups + view.shape[CHANNEL:])}"
    if view.shape[DEPTH] > 1:
        text += f" in {view.shape[DEPTH]} slices"
    return text if view.dtype == "float16" else f"{text} {view.dtype}"


def _window(window: Window) -> Iterator[str]:
    if window.stride != (1, 1):
        yield f"stride {_by(window.stride)}"
    if window.phases != (1, 1):
        yield f"upsampled {_by(window.phases)}"


def _neural(engine: Neural, names: Names, table: Lut | None) -> Iterator[str]:
    layout = engine.kernel.layout if engine.kernel else None
    activation, scale = _activation(engine, names, table), engine.scale
    if (activation, scale) == ("exp2", _LOG2_E):
        activation, scale = "exp", 1
    is_lone_term = engine.mode == NeuralMode.SUM and engine.fan_in == 1 and engine.window.size == (1, 1)
    is_copy = engine.mode == NeuralMode.COPY or is_lone_term
    steps = [*_window(engine.window), *_weight_format(layout), *_bias_and_scale(engine, layout, scale)]
    if is_copy and activation and not steps:
        yield activation
        return
    yield "copy" if is_copy else _combination(engine, names)
    yield from steps
    if activation:
        yield f"then {activation}"


def _bias_and_scale(engine: Neural, layout: Layout | None, scale: float) -> Iterator[str]:
    if layout and layout.bias:
        yield "+ bias"
    elif engine.acc_bias:
        yield f"+ {engine.acc_bias:.4g}"
    if layout and layout.scale:
        yield "* scale"
    elif scale != 1:
        yield f"* {scale:.4g}"


def _activation(engine: Neural, names: Names, table: Lut | None) -> str | None:
    if engine.activation != Nonlinear.LUT:
        return "relu" if engine.activation == Nonlinear.RELU else None
    if engine.kernel and not table:
        table = names.table_of(engine.kernel)
    return (lut_name(table) if table else None) or "table activation"


def _combination(engine: Neural, names: Names) -> str:
    kernel, size = engine.kernel, _by(engine.window.size)
    if engine.mode == NeuralMode.PRODUCT:
        return "product of channel pairs"
    if engine.mode != NeuralMode.CONV:
        return f"{engine.mode} over channels" if engine.window.size == (1, 1) else f"{engine.mode} pool {size}"
    if kernel and kernel.streams and kernel.space not in names.constant_bars:
        return f"matmul with weights from {names[kernel.space]}"
    conv = f"depthwise conv {size}" if engine.unicast and engine.fan_in == 1 else f"conv {size}"
    return f"{conv} winograd" if engine.winograd else conv


def _weight_format(layout: Layout | None) -> Iterator[str]:
    if layout is None:
        return
    if layout.sparse_slots:
        yield "sparse"
    if layout.palette_bits:
        yield f"{layout.palette_bits}-bit palette"
    if layout.weights not in (None, "float16"):
        yield f"{layout.weights} weights"
    if layout.zero_point:
        yield "with zero points"


def _pool(engine: Planar, window: Window) -> Iterator[str]:
    is_mean = engine.gather in (Gather.AVG, Gather.PADDED_AVG)
    yield f"{'average' if is_mean else engine.gather} pool {_by(window.size)}"
    yield from _window(window)
    if engine.gather == Gather.PADDED_AVG:
        yield "counting padding"
    factor = engine.pre_scale * engine.scale
    if factor != 1:
        yield f"* {factor:.4g}"
    yield from _rectifier(engine)


def _planar(engine: Planar) -> Iterator[str]:
    combination = _planar_combination(engine)
    if engine.kind == PlanarKind.REDUCE:
        yield f"reduce {engine.gather} of {combination}" if combination else f"reduce {engine.gather}"
    elif combination or not engine.absolute:
        yield combination or "copy"
    if abs(engine.pre_scale) != 1:
        yield f"first * {engine.pre_scale:.4g}"
    factor = engine.scale * engine.final_scale
    if factor != 1:
        yield f"* {factor:.4g}"
    if engine.absolute:
        yield "abs"
    yield from _rectifier(engine)
    if engine.finish != Finish.NONE:
        yield f"then {engine.finish}"


def _planar_combination(engine: Planar) -> str | None:
    """None where source 1 passes as it is."""
    if engine.kind == PlanarKind.GAIN_OFFSET:
        return "offset and gain"
    name = "subtract" if _is_subtraction(engine) else _COMBINE[engine.op]
    if engine.second != Second.BIAS:
        return name
    if name == "add" and not engine.bias:
        return None
    if engine.op == PlanarOp.SUM_SQR and not engine.bias:
        return "square"
    return f"{name} {engine.bias:.4g}"


def _is_subtraction(engine: Planar) -> bool:
    """Whether it adds two operands of opposite signs."""
    negations = [engine.negate, engine.pre_scale == -1, engine.second == Second.NEGATED_SRC2]
    return engine.op == PlanarOp.ADD and sum(negations) % 2 == 1


def _rectifier(engine: Planar) -> Iterator[str]:
    if engine.clamp:
        low, high = engine.clamp
        yield f"then clamp({low:.4g}, {high:.4g})"
    elif engine.relu:
        yield "then relu"
