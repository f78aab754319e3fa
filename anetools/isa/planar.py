"""The PE's registers to its part of an Operation."""

from anetools.isa.operation import CHANNEL, COLUMN, ROW, Planar, Shape
from anetools.isa.registers import Registers
from anetools.isa.window import PHASES, POSITIONS, decode_window, require_defined_edges

# Each task type's kind of work, and whether it has a second source.
TASK_TYPES = {
    "pe_pool": ("pool", False),
    "pe_one_operand": ("elementwise", False),
    "pe_two_operands": ("elementwise", True),
    "pe_gain_offset": ("gain_offset", True),
    "pe_reduce_one_operand": ("reduce", False),
    "pe_reduce_two_operands": ("reduce", True),
}
GATHER, OP, RELU, CONDITION, FINISH, FIRST_OPERAND, SECOND_OPERAND = (
    f"pe.pe_cfg.{name}"
    for name in ("pool_mode", "op", "output_relu", "condition", "nl_mode", "first_source", "second_source")
)
CONSTANTS = {
    "pre_scale": "pe.pre_scale.pre_scale",
    "bias": "pe.bias_scale.bias",
    "scale": "pe.bias_scale.scale",
    "final_scale": "pe.final_scale.final_scale",
    "epsilon": "pe.pre_scale.final_scale_epsilon",
}


def decode_planar(r: Registers, task_type: str, shape: Shape) -> Planar:
    kind, two_sources = TASK_TYPES[task_type]
    why = f"in a {task_type} task"
    constants = {name: r.real(path) for name, path in CONSTANTS.items()}

    def neutral(*names: str) -> None:
        for name in names:
            if constants[name] != Planar._field_defaults[name]:
                r.refuse(CONSTANTS[name], f"{Planar._field_defaults[name]:g} {why}")

    if "abs" not in r.modes:
        r.require(CONDITION, 0)
    if two_sources:
        neutral("bias")
    r.require("common.out_channels.channels", shape[CHANNEL], "as for the input", "shape-mismatch")
    window = None
    if kind == "pool":
        neutral("bias", "epsilon", *(("pre_scale", "scale", "final_scale") if r.name(GATHER) == "avg" else ()))
        for path in (OP, CONDITION, FINISH, FIRST_OPERAND):
            r.require(path, 0, why)
        for name in ("pre_scale", "scale", "final_scale"):
            if not constants[name]:
                r.refuse(CONSTANTS[name], f"a scale other than 0 {why}")
        window = decode_window(r)
        for path in PHASES:
            r.require(path, 1, why)
        require_defined_edges(r, window, window.size, (shape[ROW], shape[COLUMN]), f"pool {r.name(GATHER)}")
    else:
        for path, extent in zip(POSITIONS, shape[ROW:], strict=True):
            r.require(path, extent, "as for the input", "shape-mismatch")
    if kind in ("elementwise", "gain_offset"):
        neutral("final_scale", "epsilon")
        r.require(FINISH, 0, why)
        r.require(GATHER, 0, why)
    return Planar(
        kind,
        op=r.name(OP, ("add",) if kind == "gain_offset" else None),
        second=r.name(SECOND_OPERAND, ("src2", "negated_src2") if two_sources else ("bias",)),
        pre_scale=constants["pre_scale"],
        negate=bool(r[FIRST_OPERAND]),
        bias=constants["bias"],
        scale=constants["scale"],
        absolute=bool(r[CONDITION]),
        relu=bool(r[RELU]),
        gather=r.name(GATHER, ("sum", "max", "min") if kind == "reduce" else None),
        final_scale=constants["final_scale"],
        epsilon=constants["epsilon"],
        finish=r.name(FINISH),
        window=window,
    )
