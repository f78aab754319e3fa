"""The PE's registers to its part of an Operation."""

from anetools.base.errors import UNKNOWN_BITS
from anetools.isa.operation import CHANNEL, COLUMN, ROW, Gather, Planar, PlanarKind, PlanarOp, Second, Shape
from anetools.isa.registers import Registers
from anetools.isa.window import PHASES, POSITIONS, decode_window, require_fill_for_sum, require_windows_meet_input
from anetools.numerics.reduction import Finish

TASK_TYPES = {
    "pe_pool": (PlanarKind.POOL, False),
    "pe_one_operand": (PlanarKind.ELEMENTWISE, False),
    "pe_two_operands": (PlanarKind.ELEMENTWISE, True),
    "pe_gain_offset": (PlanarKind.GAIN_OFFSET, True),
    "pe_reduce_one_operand": (PlanarKind.REDUCE, False),
    "pe_reduce_two_operands": (PlanarKind.REDUCE, True),
}
"""Each task type's kind of work, and whether it has a second source."""

POOL_GATHERS = {"sum": Gather.AVG, "avg": Gather.PADDED_AVG, "max": Gather.MAX, "min": Gather.MIN}
REDUCE_GATHERS = {"sum": Gather.SUM, "max": Gather.MAX, "min": Gather.MIN}
"""What each name of `pool_mode` means. A pool has no sum."""

GATHER, OP, RELU = "pe.pe_cfg.pool_mode", "pe.pe_cfg.op", "pe.pe_cfg.output_relu"
CONDITION, FINISH = "pe.pe_cfg.condition", "pe.pe_cfg.nl_mode"
FIRST_OPERAND, SECOND_OPERAND = "pe.pe_cfg.first_source", "pe.pe_cfg.second_source"
CLAMP_LOW, CLAMP_HIGH = "pe.output_clamp.low", "pe.output_clamp.high"
PATCH_WIDTH, PATCH_HEIGHT = "common.patch_cfg.patch_width", "common.patch_cfg.patch_height"
CONSTANTS = {
    "pre_scale": "pe.pre_scale.pre_scale",
    "bias": "pe.bias_scale.bias",
    "scale": "pe.bias_scale.scale",
    "final_scale": "pe.final_scale.final_scale",
    "epsilon": "pe.pre_scale.final_scale_epsilon",
}


def decode_planar(r: Registers, task_type: str, shape: Shape) -> Planar:
    kind, has_second_source = TASK_TYPES[task_type]
    why = f"in a {task_type} task"
    r.require("common.out_channels.channels", shape[CHANNEL], "as for the input", "shape-mismatch")
    second_operands = (Second.SRC2, Second.NEGATED_SRC2) if has_second_source else (Second.BIAS,)
    engine = Planar(
        kind=kind,
        op=PlanarOp(r.name(OP, (PlanarOp.ADD,) if kind == PlanarKind.GAIN_OFFSET else None)),
        second=Second(r.name(SECOND_OPERAND, second_operands)),
        pre_scale=r.real(CONSTANTS["pre_scale"]),
        negate=bool(r[FIRST_OPERAND]),
        bias=r.real(CONSTANTS["bias"]),
        scale=r.real(CONSTANTS["scale"]),
        absolute=r.name(CONDITION) == "abs",
        relu=bool(r[RELU]),
        final_scale=r.real(CONSTANTS["final_scale"]),
        epsilon=r.real(CONSTANTS["epsilon"]),
        finish=Finish(r.name(FINISH)),
        clamp=_clamp(r),
    )
    if has_second_source:
        _require_neutral(r, engine, why, "bias")
    if kind == PlanarKind.POOL:
        return _pool(r, engine, shape, why)

    for path, extent in zip(POSITIONS, shape[ROW:], strict=True):
        r.require(path, extent, "as for the input", "shape-mismatch")
    if kind == PlanarKind.REDUCE:
        return _reduction(r, engine)
    _require_neutral(r, engine, why, "final_scale", "epsilon")
    r.require(FINISH, 0, why)
    r.require(GATHER, 0, why)
    return engine


def _reduction(r: Registers, engine: Planar) -> Planar:
    gather = REDUCE_GATHERS[r.name(GATHER, REDUCE_GATHERS)]
    if gather != Gather.SUM:
        return engine._replace(gather=gather)
    return engine._replace(gather=gather, patch_width=r[PATCH_WIDTH], patch_height=r[PATCH_HEIGHT])


def _pool(r: Registers, engine: Planar, shape: Shape, why: str) -> Planar:
    _require_neutral(r, engine, why, "bias", "epsilon")
    for path in (OP, CONDITION, FINISH, FIRST_OPERAND):
        r.require(path, 0, why)
    for name in ("pre_scale", "scale", "final_scale"):
        if not getattr(engine, name):
            r.refuse(CONSTANTS[name], f"a scale other than 0 {why}")
    window, gather = decode_window(r), POOL_GATHERS[r.name(GATHER)]
    for path in PHASES:
        r.require(path, 1, why)
    extent = shape[ROW], shape[COLUMN]
    if gather in (Gather.AVG, Gather.PADDED_AVG):
        require_fill_for_sum(r, window, window.size, extent)
    require_windows_meet_input(r, window, extent)
    return engine._replace(gather=gather, window=window)


def _clamp(r: Registers) -> tuple[float, float] | None:
    """The bounds that H14 can give its ReLU."""
    if CLAMP_LOW not in r.chip.fields or not r.is_written(CLAMP_LOW):
        return None
    if not r[RELU]:
        for path in (CLAMP_LOW, CLAMP_HIGH):
            if r[path]:
                r.faults.append(r.fault(path, "0: its effect without output_relu is unknown", UNKNOWN_BITS))
        return None
    low, high = r.real(CLAMP_LOW), r.real(CLAMP_HIGH)
    if high < low:
        r.refuse(CLAMP_HIGH, f"at least the low bound, {low:g}")
    return low, high


def _require_neutral(r: Registers, engine: Planar, why: str, *names: str) -> None:
    for name in names:
        neutral = Planar._field_defaults[name]
        if getattr(engine, name) != neutral:
            r.refuse(CONSTANTS[name], f"{neutral:g} {why}")
