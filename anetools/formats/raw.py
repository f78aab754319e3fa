"""A raw H13 dump: the task stream, then any constants."""

from dataclasses import replace

from anetools.base.errors import DamagedFile
from anetools.base.tensors import align
from anetools.formats.image import Image
from anetools.formats.rules import Rules
from anetools.formats.stream import Stream, read_stream, stored_stream, walk
from anetools.isa.kernel_dma import constant_streams
from anetools.isa.task import Task
from anetools.program.model import Program
from anetools.specs import framing
from anetools.specs.coefficients import STREAM_ALIGNMENT
from anetools.specs.fields import HEADER
from anetools.specs.generations import CONSTANTS_BAR, Generation, by_name

_ENOUGH_RECORDS = 4


def looks_like_raw_stream(data: bytes) -> bool:
    """Whether a record for a run of known registers follows the first header."""
    chip = by_name("h13")

    def word(offset: int) -> int:
        return int.from_bytes(data[offset : offset + 4], "little")

    at = 4 * (chip.header_words + framing.is_extended(chip, word(chip.address("header.flags.tde") - HEADER)))
    return framing.LINKED_COUNT.get(word(at)) > 1 and framing.LINKED_ADDRESS.get(word(at)) in chip.registers


def has_task_records(data: bytes) -> bool:
    """Whether most of a task's blocks are there, wherever they lie. Some record words are common fp16 pairs too."""
    words = {data[at : at + 4] for at in range(0, len(data), 4)}
    return sum(record.to_bytes(4, "little") in words for record in framing.FULL_RECORDS) >= _ENOUGH_RECORDS


def lay_out(program: Program, stream: Stream, rules: Rules) -> Image:
    image = Image()
    image.add(0, stream.data, "the tasks")
    image.constants_at[CONSTANTS_BAR] = start = align(len(stream.data), STREAM_ALIGNMENT)
    image.add(start, program.constants.get(CONSTANTS_BAR, b""), "the constants")
    return image


def read_raw_stream(data: bytes) -> Program:
    chip = by_name("h13")
    found = list(walk(chip, data))
    text = data[: max(place.offset + place.size for place, _ in found)]
    tasks, filler = read_stream(chip, text, found)
    constants = memoryview(data)[align(len(text), STREAM_ALIGNMENT) :]
    is_padding = len(data) % STREAM_ALIGNMENT == 0 and data.count(0, len(text)) == len(data) - len(text)
    if len(data) > len(text) and not is_padding:
        _refuse_cut_coefficients(chip, tasks, len(constants), len(data))
    program = Program(chip, "raw", (), tasks, {CONSTANTS_BAR: constants}, filler=filler)
    image = lay_out(program, stored_stream(chip, text, found), Rules(program.container))
    return replace(program, container=image.leftovers(data, program.container))


def _refuse_cut_coefficients(chip: Generation, tasks: tuple[Task, ...], present: int, file_size: int) -> None:
    """Nothing states a dump's length, but one that holds any of its constants has to hold all that tasks read."""
    for index, task in enumerate(tasks):
        end = max((stream.offset + stream.size for stream in constant_streams(chip, task)), default=0)
        if end > present:
            problem = f"found {present:#x} bytes before the file ends, expected {end:#x}"
            raise DamagedFile(file_size, f"the coefficients of tasks[{index}]", problem)
