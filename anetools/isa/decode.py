"""A task's registers to its Operation. Whatever no rule covers is refused by field and value."""

from collections.abc import Iterable, Iterator

from anetools.base.errors import Fault, Refused
from anetools.isa import ports
from anetools.isa.neural import KERNEL_FORMAT, NONLINEAR, OP_MODE, TASK_TYPE, WINOGRAD, decode_neural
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
    PlanarKind,
    Second,
    Shape,
    Source,
    result_shape,
    swapped,
)
from anetools.isa.planar import CONDITION, FINISH, OP, SECOND_OPERAND, decode_planar
from anetools.isa.ports import PortType
from anetools.isa.registers import Registers
from anetools.isa.task import Task
from anetools.isa.unknown_bits import unknown_bit_faults
from anetools.specs import parts
from anetools.specs.generations import Feature, Generation
from anetools.specs.ports import FIRST, PORTS, RESULT, RESULT_TYPE, SOURCE_TYPE

SHAPE = (
    "common.group_conv_cfg.num_groups",
    "common.in_depth.depth",
    "common.in_channels.channels",
    "common.in_dim.height",
    "common.in_dim.width",
)
BROADCAST_AXES = {"d": DEPTH, "c": CHANNEL, "h": ROW, "w": COLUMN}
NEURAL_TRANSPOSE, PLANAR_TRANSPOSE = "common.cfg.output_transpose", "common.pe_source_cfg.output_c_to_w"
_ONE_SLICE = {"kd": 1, "sz": 1, "pz": 0, "oz": 1}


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
        kernel = operation.kernel
        if kernel and kernel.streams:
            loaded = kernel
        elif kernel and kernel.reuse and loaded:
            operation = _with_loaded_streams(operation, kernel, loaded)
        decoded.append(operation)
    return decoded


def _with_loaded_streams(operation: Operation, kernel: Kernel, loaded: Kernel) -> Operation:
    assert isinstance(operation.engine, Neural)
    streams = tuple(stream for stream in loaded.streams if stream.core < len(kernel.layout.blocks))
    kernel = kernel._replace(space=loaded.space, streams=streams)
    return operation._replace(engine=operation.engine._replace(kernel=kernel))


def decode(chip: Generation, task: Task) -> Operation:
    """Raises Refused where the task has no known meaning. Unknown bits leave it one, with `faults`."""
    r = Registers(chip, task)
    task_type = r.name(TASK_TYPE)
    shape = tuple(r.positive(path, "zero-extent") for path in SHAPE)
    engine: Neural | Planar
    if task_type == "ne":
        engine, transposed = decode_neural(r, shape), bool(r[NEURAL_TRANSPOSE])
        stored_shapes, are_transposed = [shape], [False]
    else:
        r.require(NEURAL_TRANSPOSE, 0, "in a PE task")
        r.require(WINOGRAD, 0, "in a PE task")
        engine, transposed = decode_planar(r, task_type, shape), bool(r[PLANAR_TRANSPOSE])
        stored_shapes, are_transposed = _planar_operands(r, engine, shape)
    _require_known_depth(r, engine, shape[DEPTH], transposed or any(are_transposed))

    sources = tuple(
        Source(view, kept, relu=bool(r[f"l2.l2_cfg.src{at + 1}_relu"]), transposed=are_transposed[at])
        for at, (view, kept) in enumerate(ports.source_views(r, stored_shapes))
    )
    computed = result_shape(shape, engine)
    result = ports.result_view(r, swapped(computed) if transposed else computed)
    operation = Operation(shape, sources, engine, result, transposed)
    r.faults += unknown_bit_faults(chip, task, active_parts(operation))
    return operation._replace(faults=tuple(r.faults)) if r.faults else operation


def active_parts(operation: Operation) -> set[str]:
    """The parts of the chip that an operation uses."""
    active = {parts.ALWAYS, parts.NE if isinstance(operation.engine, Neural) else parts.PE}
    if operation.engine.window:
        active.add(parts.WINDOW)
    if len(operation.sources) > 1:
        active.add(parts.SECOND_SOURCE)
    for port, view in operation.ports:
        if view.space == CHAIN:
            continue
        active.add(parts.dma_of(port) if view.in_dram else parts.l2_of(port))
        if view.in_dram and port != "result":
            active.add(parts.SOURCE_DMA)
        strides = zip(PORTS[port].strides(view.in_dram), view.rows, strict=True)
        active.update(path for path, extent in strides if extent > 1)
    return active


def _planar_operands(r: Registers, engine: Planar, shape: Shape) -> tuple[list[Shape], list[bool]]:
    """Each source's stored shape, and whether it is transposed."""
    if engine.kind == PlanarKind.POOL:
        for flag in (*(f"broadcast_{letter}" for letter in BROADCAST_AXES), "transpose"):
            r.require(f"common.pe_source_cfg.src1_{flag}", 0, "in pooling")
        r.require(PLANAR_TRANSPOSE, 0, "in pooling")
    shapes, are_transposed = [], []
    for name in ("src1",) if engine.second == Second.BIAS else ("src1", "src2"):
        prefix, seen = f"common.pe_source_cfg.{name}", list(shape)
        for letter, axis in BROADCAST_AXES.items():
            if r[f"{prefix}_broadcast_{letter}"]:
                seen[axis] = 1
        if engine.kind == PlanarKind.GAIN_OFFSET and name == "src2":
            r.require(f"{prefix}_broadcast_h", 0, "for a row of offsets and a row of gains")
            seen[ROW:] = 2, 1
        is_transposed = bool(r[f"{prefix}_transpose"])
        shapes.append(swapped(tuple(seen)) if is_transposed else tuple(seen))
        are_transposed.append(is_transposed)
    return shapes, are_transposed


def _require_known_depth(r: Registers, engine: Neural | Planar, depth: int, transposes: bool) -> None:
    for name, value in _ONE_SLICE.items():
        r.require(f"common.conv_cfg_3d.{name}", value, "for a window of one slice")
    if not r.chip.traits.writes_every_register and r.is_written("common.conv_cfg_3d.kd"):
        r.refuse("common.conv_cfg_3d.kd", "no write to the depth window")
    r.require("common.out_depth.depth", depth, "as for the input")
    if depth == 1:
        return
    if transposes:
        r.refuse(SHAPE[DEPTH], "1 with a transposition")
    if isinstance(engine, Neural) and Feature.NE_DEPTH not in r.features:
        r.refuse(SHAPE[DEPTH], "1 in an NE task")
    if isinstance(engine, Planar) and engine.kind == PlanarKind.REDUCE and Feature.REDUCE_DEPTH not in r.features:
        r.refuse(SHAPE[DEPTH], "1 in a reduction")


# By part, the modes whose codes do not all have a meaning.
_MODES = {
    parts.ALWAYS: (FIRST.dtype, RESULT.dtype),
    parts.NE: (OP_MODE, NONLINEAR, KERNEL_FORMAT),
    parts.PE: (OP, CONDITION, FINISH, SECOND_OPERAND),
}


def further_faults(chip: Generation, task: Task, first: Fault) -> Iterator[Fault]:
    """The unknown codes and bits beside `first`, in the parts that the task uses whatever else it means."""
    r = Registers(chip, task)
    active = _parts_surely_used(r)
    for fault in (*_unknown_codes(r, active), *unknown_bit_faults(chip, task, active)):
        if fault.field != first.field:
            yield fault._replace(task=first.task)


def _parts_surely_used(r: Registers) -> list[str]:
    active = [parts.ALWAYS]
    if r.holds(TASK_TYPE, "ne"):
        active += [parts.NE, parts.WINDOW]
    elif r[TASK_TYPE] in r.chip.field(TASK_TYPE).kind.codes:
        active.append(parts.PE)
    if PortType(r.name(SOURCE_TYPE)).uses_dma:
        active += [parts.SOURCE_DMA, parts.dma_of(FIRST.name)]
    if PortType(r.name(RESULT_TYPE)).uses_dma:
        active.append(parts.dma_of(RESULT.name))
    return active


def _unknown_codes(r: Registers, active: list[str]) -> Iterator[Fault]:
    for part in active:
        for path in _MODES.get(part, ()):
            try:
                r.name(path)
            except Refused as refusal:
                yield refusal.fault
