"""The PE's part of an Operation to its registers."""

from math import copysign, isinf

from anetools.isa.decode import BROADCAST_AXES
from anetools.isa.encode.window import encode_window
from anetools.isa.encode.writes import Writes
from anetools.isa.modes import Fill, Gather, PlanarKind, Second
from anetools.isa.neural import OUTPUTS
from anetools.isa.operation import CHANNEL, ROW, Operation, Planar
from anetools.isa.planar import (
    CLAMP_HIGH,
    CLAMP_LOW,
    CONDITION,
    CONSTANTS,
    FINISH,
    FIRST_OPERAND,
    GATHER,
    OP,
    PATCH_HEIGHT,
    PATCH_WIDTH,
    POOL_GATHERS,
    REDUCE_GATHERS,
    RELU,
    SECOND_OPERAND,
    TASK_TYPES,
)
from anetools.isa.tiling import Tiling
from anetools.isa.window import FILL, POSITIONS
from anetools.numerics.fp16 import INFINITY

_TASK_TYPES = {work: name for name, work in TASK_TYPES.items()}
_GATHER_CODES = {gather: name for name, gather in (*POOL_GATHERS.items(), *REDUCE_GATHERS.items())}
_REDUCTION_FILLS = {Gather.MAX: Fill.NEGATIVE, Gather.MIN: Fill.POSITIVE}


def encode_planar(writes: Writes, operation: Operation, engine: Planar, tiling: Tiling) -> None:
    writes["common.cfg.task_type"] = _TASK_TYPES[engine.kind, engine.second != Second.BIAS]
    writes["common.task_info.nid"] = 0
    writes[OUTPUTS] = operation.shape[CHANNEL]
    if engine.window:
        encode_window(writes, engine.window)
    else:
        writes.update(POSITIONS, operation.extent)
        writes[FILL] = _REDUCTION_FILLS.get(engine.gather, Fill.ZERO)
    writes.update((PATCH_WIDTH, PATCH_HEIGHT), (tiling.patch_width, tiling.patch_height))
    for name, path in CONSTANTS.items():
        _write_constant(writes, path, getattr(engine, name))
    writes[GATHER] = _GATHER_CODES[engine.gather]
    writes[OP] = engine.op
    writes[RELU] = engine.relu
    writes[CONDITION] = "abs" if engine.absolute else "none"
    writes[FINISH] = engine.finish
    writes[FIRST_OPERAND] = engine.negate
    writes[SECOND_OPERAND] = engine.second
    if engine.clamp:
        writes.update((CLAMP_LOW, CLAMP_HIGH), engine.clamp)
        writes.force(CLAMP_LOW)
    _encode_operands(writes, operation, engine)


def _write_constant(writes: Writes, path: str, value: float) -> None:
    """An infinity in an fp32 register has no known effect. It becomes 65536, which is how the chip reads fp16's."""
    if isinf(value) and writes.chip.field(path).width == 32:
        value = copysign(INFINITY, value)
    writes[path] = value


def _encode_operands(writes: Writes, operation: Operation, engine: Planar) -> None:
    for number, source in enumerate(operation.sources, 1):
        writes[f"common.pe_source_cfg.src{number}_transpose"] = source.transposed
        # A row of offsets and a row of gains serve every row and column, without a bit that says so.
        is_pair = engine.kind == PlanarKind.GAIN_OFFSET and number == 2
        for letter, axis in BROADCAST_AXES.items():
            is_broadcast = source.seen_shape[axis] < operation.shape[axis] and not (is_pair and axis >= ROW)
            writes[f"common.pe_source_cfg.src{number}_broadcast_{letter}"] = is_broadcast
