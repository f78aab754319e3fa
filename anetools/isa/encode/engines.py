"""The NE's and the PE's part of an Operation to their registers."""

from anetools.isa.encode.ports import Values
from anetools.isa.neural import (
    ALIGNED,
    BLOCK_SIZE,
    CORE_COUNT,
    FAN_IN,
    KERNEL_BAR,
    KERNEL_BAR_ENABLE,
    KERNEL_FORMAT,
    NONLINEAR,
    OP_MODE,
    OUTPUTS,
    UNICAST,
    UNITY,
    UNITY_MODES,
)
from anetools.isa.operation import CHANNEL, COLUMN, ROW, Neural, Planar, Shape, Window
from anetools.isa.planar import (
    CONDITION,
    CONSTANTS,
    FINISH,
    FIRST_OPERAND,
    GATHER,
    OP,
    RELU,
    SECOND_OPERAND,
    TASK_TYPES,
)
from anetools.isa.window import FILL, PADDING, PHASES, POSITIONS, SIZE, STRIDE


def encode_window(window: Window) -> Values:
    values: Values = {FILL: window.fill}
    for paths, pair in zip((POSITIONS, SIZE, STRIDE, PADDING, PHASES), window[:-1], strict=True):
        values.update(zip(paths, pair, strict=True))
    return values


def encode_neural(engine: Neural) -> Values:
    """For H13. The streams of constant coefficients are left to the linker."""
    op_mode = next((name for name, mode in UNITY_MODES.items() if mode == engine.mode), "conv")
    values: Values = {
        **encode_window(engine.window),
        OP_MODE: op_mode,
        UNITY: engine.mode != "conv",
        NONLINEAR: engine.activation,
        OUTPUTS: engine.outputs,
        UNICAST: engine.unicast,
        FAN_IN: engine.fan_in if engine.unicast else 1,
        CORE_COUNT: engine.cores.bit_length() - 1,
        "ne.acc_bias.bias": engine.acc_bias,
        "ne.acc_bias.shift": engine.bias_shift,
        "ne.post_scale.scale": engine.scale,
        "ne.post_scale.right_shift": engine.right_shift,
    }
    if engine.kernel is None:
        return values
    layout, streams = engine.kernel.layout, engine.kernel.streams
    values |= {
        BLOCK_SIZE: layout.block_size.bit_length() - 1,
        KERNEL_FORMAT: layout.weights or "float16",
        "ne.mac_cfg.binary_point": -4 if layout.weights in (None, "float16") else 0,
        "ne.mac_cfg.bias_mode": layout.bias,
        "ne.mac_cfg.post_scale_mode": layout.scale,
        "ne.kernel_cfg.palettized_en": bool(layout.palette_bits),
        "ne.kernel_cfg.palettized_bits": layout.palette_bits or 8,
        "ne.kernel_cfg.sparse_fmt": bool(layout.sparse_slots),
        "kernel_dma_src.master_cfg.sparse_fmt": bool(layout.sparse_slots),
        "common.cfg.small_source_mode": layout.sparse_slots == 4,
    }
    if streams:
        values |= {ALIGNED: 1, KERNEL_BAR: engine.kernel.space, KERNEL_BAR_ENABLE: 1}
        values["kernel_dma_src.master_cfg.enable"] = 1
    for core, offset, size in streams:
        values[f"kernel_dma_src.coeff_dma_cfg_{core}.en"] = 1
        values[f"kernel_dma_src.coeff_base_{core}.addr"] = offset
        values[f"kernel_dma_src.coeff_size_{core}.size"] = size
    return values


def encode_planar(engine: Planar, shape: Shape) -> Values:
    work = (engine.kind, engine.second != "bias")
    values: Values = {path: getattr(engine, name) for name, path in CONSTANTS.items()}
    values |= {
        "common.cfg.task_type": next(name for name, each in TASK_TYPES.items() if each == work),
        "common.out_channels.channels": shape[CHANNEL],
        POSITIONS[0]: shape[ROW],
        POSITIONS[1]: shape[COLUMN],
        FILL: {"max": "negative", "min": "positive"}.get(engine.gather, "zero"),
        GATHER: engine.gather,
        OP: engine.op,
        RELU: engine.relu,
        CONDITION: engine.absolute,
        FINISH: engine.finish,
        FIRST_OPERAND: engine.negate,
        SECOND_OPERAND: engine.second,
    }
    return values | encode_window(engine.window) if engine.window else values
