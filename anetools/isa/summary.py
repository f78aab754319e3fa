"""One line that says what a task does."""

from anetools.faults import Fault
from anetools.isa.names import Names
from anetools.isa.operation import CHANNEL, DEPTH, GROUP, L2, Neural, Operation, Planar, View, Window

_COMBINE = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum", "sum_sqr": "squared sum"}
_GATHER = {"sum": "sum", "avg": "average", "max": "max", "min": "min"}


def _by(values: tuple[int, ...]) -> str:
    return "x".join(map(str, values))


def place(view: View, names: Names) -> str:
    return names[view.space] + (f"+{view.base:#x}" if view.base or view.space == L2 else "")


def _operand(view: View, names: Names) -> str:
    first = GROUP if view.shape[GROUP] > 1 else CHANNEL
    shape = tuple(extent for axis, extent in enumerate(view.shape) if axis >= first and axis != DEPTH)
    depth = f" in {view.shape[DEPTH]} slices" if view.shape[DEPTH] > 1 else ""
    return f"{place(view, names)} {_by(shape)}{depth}{'' if view.dtype == 'float16' else ' ' + view.dtype}"


def _window(window: Window) -> list[str]:
    return [
        f"stride {_by(window.stride)}" * (window.stride != (1, 1)),
        f"upsampled {_by(window.phases)}" * (window.phases != (1, 1)),
    ]


def _neural(engine: Neural, names: Names) -> list[str]:
    kernel, size = engine.kernel, _by(engine.window.size)
    layout = kernel.layout if kernel else None
    over = "over channels" if engine.window.size == (1, 1) else f"pool {size}"
    is_copy = engine.mode == "copy" or (engine.mode == "sum" and engine.fan_in == 1 and size == "1x1")
    activation = {"none": "", "relu": "relu", "lut": "table activation"}[engine.activation]
    if is_copy:
        head, activation = activation or "copy", ""
    elif engine.mode != "conv":
        head = "product of channel pairs" if engine.mode == "product" else f"{engine.mode} {over}"
    elif kernel and kernel.streams and kernel.space not in names.constant_bars:
        head = f"matmul with weights from {names[kernel.space]}"
    else:
        head = f"{'depthwise ' * (engine.unicast and engine.fan_in == 1)}conv {size}"
    return [
        head,
        *_window(engine.window),
        "sparse" * bool(layout and layout.sparse_slots),
        f"{layout.palette_bits}-bit palette" if layout and layout.palette_bits else "",
        f"{layout.weights} weights" if layout and layout.weights not in (None, "float16") else "",
        "+ bias" if layout and layout.bias else f"+ {engine.acc_bias:.4g}" * bool(engine.acc_bias),
        "* scale" if layout and layout.scale else f"* {engine.scale:.4g}" * (engine.scale != 1),
        activation and f"then {activation}",
    ]


def _planar(engine: Planar) -> list[str]:
    if engine.window:
        return [f"{_GATHER[engine.gather]} pool {_by(engine.window.size)}", *_window(engine.window)]
    negated = (engine.second == "negated_src2") != (engine.negate != (engine.pre_scale == -1))
    combine = "subtract" if engine.op == "add" and negated else _COMBINE[engine.op]
    if engine.kind == "gain_offset":
        combine = "offset and gain"
    elif engine.second == "bias":
        combine = "" if (engine.op, engine.bias, negated) == ("add", 0, False) else f"{combine} {engine.bias:.4g}"
    factor = engine.scale * engine.final_scale
    words = [
        f"reduce {_GATHER[engine.gather]}{' of' * bool(combine)}" * (engine.kind == "reduce"),
        combine,
        f"first * {engine.pre_scale:.4g}" * (abs(engine.pre_scale) != 1),
        f"* {factor:.4g}" * (factor != 1),
        "abs" * engine.absolute,
        "then relu" * engine.relu,
        f"then {engine.finish}" * (engine.finish != "none"),
    ]
    return ["copy", *words] if not any(words[:2]) and not engine.absolute else words


def action(operation: Operation, names: Names) -> str:
    """What the engine does, without its operands."""
    engine = operation.engine
    words = _neural(engine, names) if isinstance(engine, Neural) else _planar(engine)
    return " ".join(filter(None, [*words, "transposed" * operation.transposed]))


def summarise(operation: Operation | Fault, names: Names) -> str:
    if isinstance(operation, Fault):
        return f"not understood: {operation.field} is {operation.found}"
    sources = ", ".join(_operand(source.view, names) for source in operation.sources)
    result = operation.result
    same = (result.shape, result.dtype) == (operation.sources[0].view.shape, operation.sources[0].view.dtype)
    return f"{action(operation, names)}, {sources} -> {place(result, names) if same else _operand(result, names)}"
