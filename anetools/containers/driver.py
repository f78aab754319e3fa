"""The Linux driver's .ane file."""

from dataclasses import replace

from anetools.containers.hwx import macho
from anetools.containers.image import Image
from anetools.containers.rules import Fields, Learner, Observed, Rules, build
from anetools.containers.stream import Stream, read_stream, stored_stream, walk
from anetools.errors import AneError, DamagedFile
from anetools.isa.task import Task
from anetools.program.model import Program
from anetools.specs import driver
from anetools.specs.generations import CONSTANTS_BAR, SCRATCH_BAR, TEXT_BAR, Generation, by_name
from anetools.specs.hwx import PAGE
from anetools.specs.ports import DUAL_SOURCE, FIRST, RESULT, RESULT_TYPE, SECOND, SOURCE_TYPE
from anetools.tensors import ELEMENT_SIZES, Tensor, align, in_order

# For each port, the field that is 1 or 2 when its tile DMA runs.
_DMA_SWITCHES = {FIRST: SOURCE_TYPE, SECOND: DUAL_SOURCE, RESULT: RESULT_TYPE}
_MOST_TENSORS = driver.BARS - driver.FIRST_SLOT


def looks_like_driver_file(data: bytes) -> bool:
    """There is no magic number, but the first three sizes are plausible only here."""
    size, first_task = int.from_bytes(data[:8], "little"), int.from_bytes(data[8:12], "little")
    tasks = int.from_bytes(data[16:24], "little")
    return 40 <= first_task <= tasks <= size < 1 << 32


def slots(program: Program) -> dict[int, Tensor]:
    """The BAR that the header gives each tensor: the outputs first, whatever the tasks say."""
    ordered = sorted(program.tensors, key=lambda tensor: (not tensor.is_output, tensor.bar))
    return dict(enumerate(ordered, driver.FIRST_SLOT))


def _batch_stride(channels: int, interleave: int, plane: int) -> int:
    return -(-channels // max(interleave, 1)) * plane


def lay_out(program: Program, stream: Stream, rules: Rules) -> Image:
    if len(program.tensors) > _MOST_TENSORS:
        raise AneError(f"tensors: found {len(program.tensors)}, expected at most {_MOST_TENSORS} in a .ane file")
    constants = program.constants.get(CONSTANTS_BAR, b"")
    constants_at = align(len(stream.data), driver.CONSTANTS_ALIGNMENT)
    size = constants_at + len(constants)
    tiles, nchw = [0] * driver.BARS, [0] * (6 * driver.BARS)
    tiles[TEXT_BAR], tiles[SCRATCH_BAR] = -(-size // PAGE), -(-program.scratch // PAGE)
    for slot, tensor in slots(program).items():
        packed = _batch_stride(tensor.shape[1], tensor.interleave, tensor.strides[1])
        if tensor.shape[0] > 1 and tensor.strides[0] != packed:
            found = f"found a batch stride of {tensor.strides[0]:#x} for {tensor.name!r}"
            raise AneError(f"tensors: {found}, expected {packed:#x}, since a .ane file cannot state one")
        tiles[slot] = -(-tensor.size // PAGE)
        nchw[6 * slot : 6 * slot + 6] = [*tensor.shape, *tensor.strides[1:3]]
    header = rules.settle("header", payload_offset=driver.PAYLOAD_OFFSETS[0], tiles=tiles, nchw=nchw)
    if header["payload_offset"] not in driver.PAYLOAD_OFFSETS:
        raise AneError(f"payload offset: found {header['payload_offset']:#x}, expected 0x1000 or 0x800")
    header |= {"size": size, "tsk_size": len(stream.data), "krn_size": len(constants)}
    header |= {"td_size": stream.places[0].size, "src_count": len(program.inputs), "dst_count": len(program.outputs)}
    header["td_count"] = rules.settle("program", task_count=len(program.descriptors))["task_count"]
    image, start = Image(), header["payload_offset"]
    image.add(0, build(driver.Header, "header", header), "header")
    image.add(start, stream.data, "the tasks")
    image.add(start + constants_at, constants, "the constants")
    image.extend_to(start + size)
    return image


def read_driver_file(data: bytes) -> Program:
    header, chip = macho.parse(driver.Header, data, 0, ".ane header"), by_name("h13")
    start = header["payload_offset"] = len(data) - header["size"]
    if start not in driver.PAYLOAD_OFFSETS:
        expected = " or ".join(f"{header['size'] + offset:#x}" for offset in driver.PAYLOAD_OFFSETS)
        raise DamagedFile(len(data), ".ane payload", f"found the end of the file, expected it at {expected}")
    constants_at = align(header["tsk_size"], driver.CONSTANTS_ALIGNMENT)
    if constants_at + header["krn_size"] != header["size"]:
        problem = (
            f"found {header['size']:#x}, expected {constants_at + header['krn_size']:#x} for its tasks and constants"
        )
        raise DamagedFile(0, ".ane header.size", problem)
    text = data[start : start + header["tsk_size"]]
    if header["td_size"] % 4:
        raise DamagedFile(8, ".ane header.td_size", f"found {header['td_size']:#x}, expected a multiple of 4")
    found = list(walk(chip, text, 0, header["td_size"], start))
    tasks, filler = read_stream(chip, text, found, start)
    constants = {CONSTANTS_BAR: memoryview(data)[start + constants_at :]}
    scratch = header["tiles"][SCRATCH_BAR] * PAGE
    program = Program(chip, "ane", _tensors(chip, header, tasks), tasks, constants, scratch, filler)
    learner = Learner(program.container, Observed({"header": header, "program": {"task_count": header["td_count"]}}))
    image = lay_out(program, stored_stream(chip, text, found), learner)
    return replace(program, container=image.leftovers(data, learner.container))


def _tensors(chip: Generation, header: Fields, tasks: tuple[Task, ...]) -> tuple[Tensor, ...]:
    """The header has no names or types, and its order of BARs is wrong in files from the public converter."""
    outputs, count = header["dst_count"], header["src_count"] + header["dst_count"]
    if count > _MOST_TENSORS:
        raise DamagedFile(0x20, ".ane header.src_count", f"found {count} tensors, expected at most {_MOST_TENSORS}")
    bars = range(driver.FIRST_SLOT, driver.FIRST_SLOT + count)
    written, formats = set(), {}
    for task in tasks:
        for port, switch in _DMA_SWITCHES.items():
            if task.get(chip, switch) in (1, 2):
                bar = task.get(chip, port.selector)
                dtype = chip.field(port.dtype).kind.codes.get(task.get(chip, port.dtype), "float16")
                formats[bar] = dtype, max(task.get(chip, f"{port.dma_format}.interleave"), 1)
                if port is RESULT and bar in bars:
                    written.add(bar)
    order = sorted(bars, key=lambda bar: bar not in written) if len(written) == outputs else bars
    tensors = []
    for slot, bar in zip(bars, order, strict=True):
        *shape, plane, row = header["nchw"][6 * slot : 6 * slot + 6]
        dtype, interleave = formats.get(bar, ("float16", 1))
        strides = (_batch_stride(shape[1], interleave, plane), plane, row, ELEMENT_SIZES[dtype])
        if max(shape) >> 32 or strides[0] >> 64:
            problem = (
                f"found the shape {shape} with planes of {plane:#x} bytes, expected 32-bit extents and a 64-bit size"
            )
            raise DamagedFile(driver.SHAPES_OFFSET + 6 * 8 * slot, f".ane header.nchw of slot {slot}", problem)
        tensors.append(Tensor(f"bar{bar}", tuple(shape), dtype, strides, bar, slot - bars[0] < outputs, interleave))
    return in_order(tensors)
