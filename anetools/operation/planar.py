"""The PE's registers to its part of an Operation, and back."""

from anetools.operation.model import CHANNEL, COLUMN, ROW, Planar, Shape
from anetools.operation.ports import Values
from anetools.operation.registers import Registers
from anetools.operation.window import FILL, PHASES, POSITIONS, decode_window, encode_window, require_defined_edges

# Each task type's kind of work, and whether it has a second source.
TASK_TYPES = {
    "pe_pool": ("pool", False),
    "pe_one_operand": ("elementwise", False),
    "pe_two_operands": ("elementwise", True),
    "pe_gain_offset": ("gain_offset", True),
    "pe_reduce_one_operand": ("reduce", False),
    "pe_reduce_two_operands": ("reduce", True),
}
_GATHER, _OP, _RELU, _CONDITION, _FINISH, _FIRST, _SECOND = (
    f"pe.pe_cfg.{name}"
    for name in ("pool_mode", "op", "output_relu", "condition", "nl_mode", "first_source", "second_source")
)
_CONSTANTS = {
    "pre_scale": "pe.pre_scale.pre_scale",
    "bias": "pe.bias_scale.bias",
    "scale": "pe.bias_scale.scale",
    "final_scale": "pe.final_scale.final_scale",
    "epsilon": "pe.pre_scale.final_scale_epsilon",
}


def decode_planar(r: Registers, task_type: str, shape: Shape) -> Planar:
    kind, two_sources = TASK_TYPES[task_type]
    why = f"in a {task_type} task"
    constants = {name: r.real(path) for name, path in _CONSTANTS.items()}

    def neutral(*names: str) -> None:
        for name in names:
            if constants[name] != Planar._field_defaults[name]:
                r.refuse(_CONSTANTS[name], f"{Planar._field_defaults[name]:g} {why}")

    if "abs" not in r.modes:
        r.require(_CONDITION, 0)
    if two_sources:
        neutral("bias")
    r.require("common.out_channels.channels", shape[CHANNEL], "as for the input", "shape-mismatch")
    window = None
    if kind == "pool":
        neutral("bias", "epsilon", *(("pre_scale", "scale", "final_scale") if r.name(_GATHER) == "avg" else ()))
        for path in (_OP, _CONDITION, _FINISH, _FIRST):
            r.require(path, 0, why)
        for name in ("pre_scale", "scale", "final_scale"):
            if not constants[name]:
                r.refuse(_CONSTANTS[name], f"a scale other than 0 {why}")
        window = decode_window(r)
        for path in PHASES:
            r.require(path, 1, why)
        require_defined_edges(r, window, window.size, (shape[ROW], shape[COLUMN]), f"pool {r.name(_GATHER)}")
    else:
        for path, extent in zip(POSITIONS, shape[ROW:], strict=True):
            r.require(path, extent, "as for the input", "shape-mismatch")
    if kind in ("elementwise", "gain_offset"):
        neutral("final_scale", "epsilon")
        r.require(_FINISH, 0, why)
        r.require(_GATHER, 0, why)
    return Planar(
        kind,
        op=r.name(_OP, ("add",) if kind == "gain_offset" else None),
        second=r.name(_SECOND, ("src2", "negated_src2") if two_sources else ("bias",)),
        pre_scale=constants["pre_scale"],
        negate=bool(r[_FIRST]),
        bias=constants["bias"],
        scale=constants["scale"],
        absolute=bool(r[_CONDITION]),
        relu=bool(r[_RELU]),
        gather=r.name(_GATHER, ("sum", "max", "min") if kind == "reduce" else None),
        final_scale=constants["final_scale"],
        epsilon=constants["epsilon"],
        finish=r.name(_FINISH),
        window=window,
    )


def encode_planar(engine: Planar, shape: Shape) -> Values:
    work = (engine.kind, engine.second != "bias")
    values: Values = {path: getattr(engine, name) for name, path in _CONSTANTS.items()}
    values |= {
        "common.cfg.task_type": next(name for name, each in TASK_TYPES.items() if each == work),
        "common.out_channels.channels": shape[CHANNEL],
        POSITIONS[0]: shape[ROW],
        POSITIONS[1]: shape[COLUMN],
        FILL: {"max": "negative", "min": "positive"}.get(engine.gather, "zero"),
        _GATHER: engine.gather,
        _OP: engine.op,
        _RELU: engine.relu,
        _CONDITION: engine.absolute,
        _FINISH: engine.finish,
        _FIRST: engine.negate,
        _SECOND: engine.second,
    }
    return values | encode_window(engine.window) if engine.window else values
