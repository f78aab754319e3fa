"""A task's registers to its Operation. Whatever no rule covers is refused by field and value."""

from collections.abc import Iterable

from anetools.faults import Fault, Refused
from anetools.isa import ports
from anetools.isa.neural import decode_neural
from anetools.isa.operation import (
    CHAIN,
    CHANNEL,
    COLUMN,
    DEPTH,
    ROW,
    Kernel,
    Neural,
    Operation,
    Planar,
    Shape,
    Source,
    result_shape,
    swapped,
)
from anetools.isa.planar import decode_planar
from anetools.isa.registers import Registers
from anetools.isa.task import Task
from anetools.isa.unknown_bits import unruled_faults
from anetools.specs.generations import Generation
from anetools.specs.ports import PORTS

SHAPE = (
    "common.group_conv_cfg.num_groups",
    "common.in_depth.depth",
    "common.in_channels.channels",
    "common.in_dim.height",
    "common.in_dim.width",
)
BROADCAST_AXES = {"d": DEPTH, "c": CHANNEL, "h": ROW, "w": COLUMN}
NEURAL_TRANSPOSE, PLANAR_TRANSPOSE = "common.cfg.output_transpose", "common.pe_source_cfg.output_c_to_w"
_SMALL_SOURCE = "common.cfg.small_source_mode"
_ONE_SLICE = {"kd": 1, "sz": 1, "pz": 0, "oz": 1}


def decode(chip: Generation, task: Task) -> Operation:
    """Raises Refused where the task has no known meaning."""
    r = Registers(chip, task)
    task_type = r.name("common.cfg.task_type")
    if chip.traits.linked and r[_SMALL_SOURCE] > 1:
        r.refuse(_SMALL_SOURCE, "0 or 1")
    shape = tuple(r.positive(path, "zero-extent") for path in SHAPE)
    engine: Neural | Planar
    if task_type == "ne":
        engine, transposed = decode_neural(r, shape), bool(r[NEURAL_TRANSPOSE])
        stored, flipped = [shape], [False]
    else:
        r.require(NEURAL_TRANSPOSE, 0, "in a PE task")
        engine, transposed = decode_planar(r, task_type, shape), bool(r[PLANAR_TRANSPOSE])
        stored, flipped = _planar_operands(r, engine, shape)
    _require_known_depth(r, engine, shape[DEPTH], transposed or any(flipped))

    sources = tuple(
        Source(view, kept, bool(r[f"l2.l2_cfg.src{at + 1}_relu"]), flipped[at])
        for at, (view, kept) in enumerate(ports.source_views(r, stored))
    )
    computed = result_shape(shape, engine)
    result = ports.result_view(r, swapped(computed) if transposed else computed)
    operation = Operation(shape, sources, engine, result, transposed)
    r.faults += unruled_faults(chip, task, active_parts(operation))
    return operation._replace(faults=tuple(r.faults)) if r.faults else operation


def active_parts(operation: Operation) -> set[str]:
    """The parts of the chip that an operation uses, as `unruled.part_of` names them."""
    parts = {"always", "ne" if isinstance(operation.engine, Neural) else "pe"}
    parts |= {"window"} if operation.engine.window else set()
    parts |= {"two sources"} if len(operation.sources) > 1 else set()
    for port, view in operation.ports:
        if view.space == CHAIN:
            continue
        # The stride of an axis of extent 1 may be anything.
        parts.update(
            path for path, extent in zip(PORTS[port].strides(view.in_dram), view.rows, strict=True) if extent > 1
        )
        if view.in_dram:
            parts |= {f"dma {port}"} if port == "result" else {f"dma {port}", "dma sources"}
        else:
            parts.add(f"l2 {port}")
    return parts


def _planar_operands(r: Registers, engine: Planar, shape: Shape) -> tuple[list[Shape], list[bool]]:
    """Each source's stored shape, and whether it is transposed."""
    shapes, flipped = [], []
    for name in ("src1",) if engine.second == "bias" else ("src1", "src2"):
        prefix, seen = f"common.pe_source_cfg.{name}", list(shape)
        for letter, axis in BROADCAST_AXES.items():
            if engine.kind == "pool":
                r.require(f"{prefix}_broadcast_{letter}", 0, "in pooling")
            seen[axis] = 1 if r[f"{prefix}_broadcast_{letter}"] else seen[axis]
        if (engine.kind, name) == ("gain_offset", "src2"):
            r.require(f"{prefix}_broadcast_h", 0, "for a row of offsets and a row of gains")
            seen[ROW:] = 2, 1
        flipped.append(bool(r[f"{prefix}_transpose"]))
        shapes.append(swapped(tuple(seen)) if flipped[-1] else tuple(seen))
    for path in ("common.pe_source_cfg.src1_transpose", PLANAR_TRANSPOSE) if engine.kind == "pool" else ():
        r.require(path, 0, "in pooling")
    return shapes, flipped


def _require_known_depth(r: Registers, engine: Neural | Planar, depth: int, transposes: bool) -> None:
    for name, value in _ONE_SLICE.items():
        r.require(f"common.conv_cfg_3d.{name}", value, "for a window of one slice")
    if not r.chip.traits.linked and r.is_written("common.conv_cfg_3d.kd"):
        r.refuse("common.conv_cfg_3d.kd", "no write to the depth window")
    r.require("common.out_depth.depth", depth, "as for the input")
    if depth == 1:
        return
    if transposes:
        r.refuse(SHAPE[DEPTH], "1 with a transposition")
    if isinstance(engine, Neural) and "ne-depth" not in r.modes:
        r.refuse(SHAPE[DEPTH], "1 in an NE task")
    if isinstance(engine, Planar) and engine.kind == "reduce" and "reduce-depth" not in r.modes:
        r.refuse(SHAPE[DEPTH], "1 in a reduction")


def decode_all(chip: Generation, tasks: Iterable[Task]) -> list[Operation | Fault]:
    """Each task's Operation, or why it has none. A task that reuses a kernel gets the streams last loaded."""
    decoded: list[Operation | Fault] = []
    loaded: Kernel | None = None
    for index, task in enumerate(tasks):
        try:
            operation = decode(chip, task)
        except Refused as refusal:
            decoded.append(refusal.fault._replace(task=index))
            continue
        engine = operation.engine
        if isinstance(engine, Neural) and engine.kernel:
            if engine.kernel.reuse and loaded:
                busy = len(engine.kernel.layout.blocks)
                streams = tuple(stream for stream in loaded.streams if stream.core < busy)
                kernel = engine.kernel._replace(space=loaded.space, streams=streams)
                operation = operation._replace(engine=engine._replace(kernel=kernel))
            elif engine.kernel.streams:
                loaded = engine.kernel
        decoded.append(operation)
    return decoded
