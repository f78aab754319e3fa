"""The Linux driver's .ane file, for H13 and H14.

Its header lists tensors by slot. On H13 libane binds slot k to BAR k; on H14 a slot is only a buffer's id.
"""

from collections.abc import Callable
from dataclasses import replace

from anetools.base.errors import AneError, DamagedFile, Refused, warn
from anetools.base.tensors import Tensor, align
from anetools.formats.driver_ports import Port, ports_of, read_table, write_table
from anetools.formats.driver_tensors import MAX_TENSORS, batch_stride, listed_tensors, read_tensors, scratch_reach
from anetools.formats.hwx import macho
from anetools.formats.image import Image
from anetools.formats.rules import Fields, Learner, Observed, Rules, build
from anetools.formats.stream import Stream, read_stream, stored_stream, walk
from anetools.program.container import Patch
from anetools.program.model import Program
from anetools.specs import driver
from anetools.specs.framing import STREAM_PREFIX
from anetools.specs.generations import CONSTANTS_BAR, KNOWN, SCRATCH_BAR, TEXT_BAR, Generation, by_name

ZERO_PREFIX = Patch(0, bytes(len(STREAM_PREFIX)))
"""How an H14 payload starts: its loader refuses the prefix that Apple's compiler writes."""


def constants_alignment(chip: Generation) -> int:
    """The constants start at this boundary after the tasks. On H13 the driver itself points BAR 1 there."""
    if chip.traits.driver_file_alignment is None:
        held = " and ".join(name for name, traits in KNOWN.items() if traits.driver_file_alignment)
        raise AneError(f"format: found ane, which holds only {held}, expected hwx for {chip.name}")
    return chip.traits.driver_file_alignment


def looks_like_driver_file(data: bytes) -> bool:
    """There is no magic number, but the first three sizes are plausible only here."""
    size, first_task = int.from_bytes(data[:8], "little"), int.from_bytes(data[8:12], "little")
    tasks = int.from_bytes(data[16:24], "little")
    return 32 <= first_task <= tasks <= size < 1 << 32


def slots(program: Program) -> dict[int, Tensor]:
    """The slot that the header gives each tensor, whatever the tasks say. H14 lists only one output first."""
    inputs, outputs = (sorted(each, key=lambda tensor: tensor.bar) for each in (program.inputs, program.outputs))
    leading = len(outputs) if program.chip.traits.bars_in_header else 1
    return dict(enumerate([*outputs[:leading], *inputs, *outputs[leading:]], driver.FIRST_SLOT))


def has_ports(program: Program) -> bool:
    """Whether a port table goes with its file."""
    return program.form == "ane" and not program.chip.traits.bars_in_header


def port_table(program: Program, name: str = "program") -> bytes:
    return write_table(name, ports_of(slots(program), program.scratch))


def stated_shapes(program: Program) -> list[tuple[int, ...]]:
    """The header's shape for each slot, which differs from `slots` where a file lists its inputs in another order."""
    nchw = Rules(program.container).settle("header", nchw=_slot_tables(program, 0, driver.PAGE_SHIFT)[1])["nchw"]
    return [tuple(nchw[6 * slot : 6 * slot + 4]) for slot in range(driver.BARS)]


def payload_offset(program: Program) -> int | None:
    """None for a program in another form."""
    if program.form != "ane":
        return None
    offset = program.container.overrides.get("header", {}).get("payload_offset")
    return offset if isinstance(offset, int) else driver.PAYLOAD_OFFSETS[0]


def require_generation(program: Program) -> None:
    constants_alignment(program.chip)


def _units(size: int, shift: int) -> int:
    return align(size, 1 << shift) >> shift


def _slot_tables(program: Program, size: int, shift: int) -> tuple[list[int], list[int]]:
    """The header's `tiles` and `nchw`, for a payload of `size` bytes."""
    if len(program.tensors) > MAX_TENSORS:
        raise AneError(f"tensors: found {len(program.tensors)}, expected at most {MAX_TENSORS} in a .ane file")
    tiles, nchw = [0] * driver.BARS, [0] * (6 * driver.BARS)
    tiles[TEXT_BAR] = _units(size, shift)
    if program.chip.traits.bars_in_header:
        tiles[SCRATCH_BAR] = _units(program.scratch, shift)
    for slot, tensor in slots(program).items():
        packed = batch_stride(tensor.shape[1], tensor.interleave, tensor.strides[1])
        if tensor.shape[0] > 1 and tensor.strides[0] != packed:
            found = f"found a batch stride of {tensor.strides[0]:#x} for {tensor.name!r}"
            raise AneError(f"tensors: {found}, expected {packed:#x}, since a .ane file cannot state one")
        tiles[slot] = _units(tensor.size, shift)
        nchw[6 * slot : 6 * slot + 6] = [*tensor.shape, *tensor.strides[1:3]]
    return tiles, nchw


def lay_out(program: Program, stream: Stream, rules: Rules) -> Image:
    constants = program.constants.get(CONSTANTS_BAR, b"")
    constants_at = align(len(stream.data), constants_alignment(program.chip))
    size = constants_at + len(constants)
    shift = rules.settle("header", tile_shift=driver.PAGE_SHIFT)["tile_shift"]
    if shift not in (driver.PAGE_SHIFT, driver.SMALL_TILE_SHIFT):
        raise AneError(f"container.overrides.header.tile_shift: found {shift}, expected 14 or 9")
    tiles, nchw = _slot_tables(program, size, shift)
    header = rules.settle("header", payload_offset=driver.PAYLOAD_OFFSETS[0], tiles=tiles, nchw=nchw)
    if header["payload_offset"] not in driver.PAYLOAD_OFFSETS:
        raise AneError(f"payload offset: found {header['payload_offset']:#x}, expected 0x1000 or 0x800")
    header |= {"size": size, "tsk_size": len(stream.data), "krn_size": len(constants)}
    header |= {"td_size": stream.places[0].size, "src_count": len(program.inputs), "dst_count": len(program.outputs)}
    header["td_count"] = rules.settle("program", task_count=len(program.descriptors))["task_count"]
    text = stream.data
    if not program.chip.traits.bars_in_header:
        header |= rules.settle("header", dst_count=1)
        if all(patch.offset for patch in program.filler):
            text = bytes(ZERO_PREFIX.data) + text[len(STREAM_PREFIX) :]
    image, start = Image(), header["payload_offset"]
    image.add(0, build(driver.Header, "header", header), "header")
    image.add(start, text, "the tasks")
    image.add(start + constants_at, constants, "the constants")
    image.constants_at[CONSTANTS_BAR] = start + constants_at
    image.extend_to(start + size)
    return image


def read_header(data: bytes) -> Fields:
    """With the two things that no field states: `payload_offset` and `tile_shift`."""
    header = macho.parse(driver.Header, data, 0, ".ane header")
    header["payload_offset"] = len(data) - header["size"]
    if header["payload_offset"] not in driver.PAYLOAD_OFFSETS:
        expected = " or ".join(f"{header['size'] + offset:#x}" for offset in driver.PAYLOAD_OFFSETS)
        raise DamagedFile(len(data), ".ane payload", f"found the end of the file, expected it at {expected}")
    # In pages, slot 0 would be 32 times as large as the payload that it is to hold.
    stated, size = header["tiles"][TEXT_BAR], header["size"]
    is_small = stated > _units(size, driver.PAGE_SHIFT) and stated >= _units(size, driver.SMALL_TILE_SHIFT)
    header["tile_shift"] = driver.SMALL_TILE_SHIFT if is_small else driver.PAGE_SHIFT
    return header


def _generation(text: bytes, first_size: int) -> Generation:
    """An H14 stream has a prefix, and then a task that states its own size."""
    h14, at = by_name("h14"), len(STREAM_PREFIX)
    own_size = h14.field("header.id.task_size").get(int.from_bytes(text[at : at + 4], "little"))
    return h14 if text[:at] in (ZERO_PREFIX.data, STREAM_PREFIX) and own_size == first_size else by_name("h13")


def _usable_ports(table: bytes, header: Fields) -> list[Port]:
    try:
        return read_table(table, header["src_count"]) if table else []
    except Refused as refusal:
        warn(f"the port table is passed over: {refusal}")
        return []


def read_driver_file(data: bytes, table: Callable[[], bytes] = bytes) -> Program:
    """`table` gives the port table, which only H14 has, or nothing."""
    header = read_header(data)
    start = header["payload_offset"]
    text = data[start : start + header["tsk_size"]]
    chip = _generation(text, header["td_size"])
    constants_at = align(header["tsk_size"], constants_alignment(chip))
    if (size := constants_at + header["krn_size"]) != header["size"]:
        problem = f"found {header['size']:#x}, expected {size:#x} for its tasks and constants"
        raise DamagedFile(0, ".ane header.size", problem)
    if header["td_size"] % 4:
        raise DamagedFile(8, ".ane header.td_size", f"found {header['td_size']:#x}, expected a multiple of 4")
    found = list(walk(chip, text, 0, header["td_size"], start))
    tasks, filler = read_stream(chip, text, found, start)
    if not chip.traits.bars_in_header:  # here the zero prefix is the rule, and Apple's the departure
        filler = (Patch(0, STREAM_PREFIX), *filler) if text.startswith(STREAM_PREFIX) else filler[1:]
    program = Program(chip, "ane", (), tasks, {CONSTANTS_BAR: memoryview(data)[start + constants_at :]}, 0, filler)
    scratch = (
        header["tiles"][SCRATCH_BAR] << header["tile_shift"] if chip.traits.bars_in_header else scratch_reach(program)
    )
    program = replace(program, scratch=scratch, port_table=table() if has_ports(program) else None)
    if ports := _usable_ports(program.port_table or b"", header):
        scratch = next((port.size for port in ports if port.bar == SCRATCH_BAR and port.direction == "scratch"), 0)
        program = replace(program, tensors=listed_tensors(program, header, ports), scratch=scratch)
    else:
        program = replace(program, tensors=read_tensors(program, header))
    learner = Learner(program.container, Observed({"header": header, "program": {"task_count": header["td_count"]}}))
    image = lay_out(program, stored_stream(chip, text, found), learner)
    return replace(program, container=image.leftovers(data, learner.container))
