"""A task's path through the chip: where its operands lie, and what each stage of its engine does."""

from typing import NamedTuple

from anetools.isa.coefficients.known_luts import lut_name
from anetools.isa.operation import (
    CHAIN,
    CHANNEL,
    Fill,
    Kernel,
    Neural,
    NeuralMode,
    Nonlinear,
    Operation,
    Planar,
    PlanarKind,
    PlanarOp,
    Second,
    Source,
    View,
    Window,
)
from anetools.isa.summary import Names, place
from anetools.numerics.reduction import Finish
from anetools.tools.inspector.records import Record, by

Stages = dict[str, str]
"""What each stage does, in the order of the datapath. An idle stage has no text."""


class ShownPort(NamedTuple):
    name: str
    memory: str  # DRAM, L2 or chain
    place: str
    details: list[str]


def datapath(operation: Operation, names: Names) -> Record:
    engine = operation.engine
    operands = [_source(number, source, names) for number, source in enumerate(operation.sources, 1)]
    if operation.kernel:
        operands.append(_kernel(operation.kernel, names))
    stages = _neural(engine, names) if isinstance(engine, Neural) else _planar(engine)
    stages["transpose"] = "channel and column" if operation.transposed else ""
    return {
        "operands": operands,
        "engine": "Neural engine" if isinstance(engine, Neural) else "Planar engine",
        "stages": list(stages.items()),
        "result": _port("result", operation.result, names),
    }


def _port(name: str, view: View, names: Names) -> ShownPort:
    details = [f"{by(shown_shape(view))} {view.dtype}"]
    if view.space == CHAIN:
        return ShownPort(name, "chain", "", details)
    axes = zip(("group", "depth", "plane", "row"), view.rows, view.strides, strict=True)
    if strides := [f"{axis} {stride:#x}" for axis, count, stride in axes if count > 1]:
        details.append(", ".join(strides))
    if view.interleave > 1:
        details.append(f"interleave {view.interleave}")
    return ShownPort(name, "DRAM" if view.in_dram else "L2", place(view, names), details)


def shown_shape(view: View) -> tuple[int, ...]:
    """Channel, row and column, after the group and the depth if there are several of either."""
    return view.shape if max(view.shape[:CHANNEL]) > 1 else view.shape[CHANNEL:]


def _source(number: int, source: Source, names: Names) -> ShownPort:
    port = _port(f"source {number}", source.view, names)
    if source.kept:
        port.details.append(f"a copy stays at {place(source.kept, names)}")
    if source.transposed:
        port.details.append("read transposed")
    if source.relu:
        port.details.append("read through relu")
    return port


def _kernel(kernel: Kernel, names: Names) -> ShownPort:
    layout = kernel.layout
    contents = {
        f"{layout.weights} weights": layout.weights,
        "sparse": layout.sparse_slots,
        f"{layout.palette_bits}-bit palette": layout.palette_bits,
        "zero points": layout.zero_point,
        "scale": layout.scale,
        "bias": layout.bias,
        "LUT": layout.table,
    }
    details = [", ".join(name for name, is_present in contents.items() if is_present)]
    if kernel.reuse:
        details.append("as an earlier task loaded them")
    space, offset = kernel.table_at or (kernel.space, 0)
    if kernel.streams:
        space, offset = kernel.space, kernel.streams[0].offset
    return ShownPort("coefficients", "DRAM", f"{names[space]}+{offset:#x}", details)


def _window(window: Window | None) -> str:
    if window is None or window == Window(window.positions, fill=window.fill):
        return ""
    words = [by(window.size)]
    if window.stride != (1, 1):
        words.append(f"stride {by(window.stride)}")
    if window.padding != (0, 0):
        words.append(f"padding {by(window.padding)}")
    if window.fill != Fill.ZERO:
        words.append(f"{window.fill} fill")
    if window.phases != (1, 1):
        words.append(f"{by(window.phases)} phases")
    return ", ".join(words)


def _factor(factor: float) -> str:
    return "" if factor == 1 else f"× {factor:.5g}"


def _joined(*words: str) -> str:
    return ", ".join(word for word in words if word)


def _neural(engine: Neural, names: Names) -> Stages:
    layout = engine.kernel.layout if engine.kernel else None
    combination = "multiply and add" if engine.mode == NeuralMode.CONV else str(engine.mode)
    return {
        "window": _window(engine.window),
        "channels": f"{engine.outputs} out, fan-in {engine.fan_in}",
        "combine": _joined(combination, "winograd" if engine.winograd else ""),
        "bias": _joined(
            "for each channel" if layout and layout.bias else "",
            f"+ {engine.acc_bias:.5g}" if engine.acc_bias else "",
            f"shifted by {engine.bias_shift}" if engine.bias_shift else "",
        ),
        "scale": _joined(
            "for each channel" if layout and layout.scale else "",
            _factor(engine.scale),
            f"shifted right by {engine.right_shift}" if engine.right_shift else "",
        ),
        "activation": _activation(engine, names),
    }


def _activation(engine: Neural, names: Names) -> str:
    if engine.activation != Nonlinear.LUT:
        return "relu" if engine.activation == Nonlinear.RELU else ""
    table = names.table_of(engine.kernel) if engine.kernel else None
    name = lut_name(table) if table else None
    return f"LUT of {name}" if name else "LUT"


def _planar(engine: Planar) -> Stages:
    gathered = {PlanarKind.REDUCE: "rows and columns", PlanarKind.POOL: f"the window {_window(engine.window) or '1x1'}"}
    rectifier = "clamp({:.5g}, {:.5g})".format(*engine.clamp) if engine.clamp else "relu"
    return {
        "pre-scale": _factor(-engine.pre_scale if engine.negate else engine.pre_scale),
        "combine": _planar_combination(engine),
        "scale": _factor(engine.scale),
        "rectify": _joined("abs" if engine.absolute else "", rectifier if engine.relu else ""),
        "gather": f"{engine.gather} over {gathered[engine.kind]}" if engine.kind in gathered else "",
        "finish": _joined(
            _factor(engine.final_scale),
            f"+ {engine.epsilon:.5g}" if engine.epsilon else "",
            "" if engine.finish == Finish.NONE else engine.finish,
        ),
    }


def _planar_combination(engine: Planar) -> str:
    if engine.kind == PlanarKind.GAIN_OFFSET:
        return "offset, then gain, from source 2"
    if engine.second != Second.BIAS:
        return f"{engine.op} with {'−' if engine.second == Second.NEGATED_SRC2 else ''}source 2"
    return "" if engine.op == PlanarOp.ADD and not engine.bias else f"{engine.op} with {engine.bias:.5g}"
