"""Bytes to Program and back: .hwx, the Linux driver's .ane, and raw task streams."""

from collections.abc import Callable

from anetools.base.errors import AneError, DamagedFile
from anetools.formats import driver, raw
from anetools.formats.hwx import writer as hwx_writer
from anetools.formats.hwx.reader import read_hwx
from anetools.formats.image import Image
from anetools.formats.rules import Rules
from anetools.formats.stream import write_stream
from anetools.program.model import Program
from anetools.specs import hwx
from anetools.specs.generations import CONSTANTS_BAR

MAGIC = hwx.MAGIC.to_bytes(4, "little")
_LAYOUTS = {"hwx": hwx_writer.lay_out, "ane": driver.lay_out, "raw": raw.lay_out}


def read(data: bytes, port_table: Callable[[], bytes] = bytes) -> Program:
    """Parse any binary form, told from the content. Only an H14 .ane file asks for the port table beside it."""
    if data.startswith(MAGIC):
        return read_hwx(data)
    if raw.looks_like_raw_stream(data):
        return raw.read_raw_stream(data)
    if driver.looks_like_driver_file(data):
        return driver.read_driver_file(data, port_table)
    found = f"{len(data)} bytes that start with {data[:8].hex(' ')}" if data else "an empty file"
    raise DamagedFile(0, "header", f"found {found}, expected an .hwx, a .ane, an H13 task stream or YAML")


def resembles_a_program(head: bytes, file_size: int) -> bool:
    """By a file's first bytes, which may be damaged. A driver file has no magic number, so its size must fit."""
    is_driver_file = driver.looks_like_driver_file(head) and int.from_bytes(head[:8], "little") < file_size
    return head.startswith(MAGIC) or raw.looks_like_raw_stream(head) or raw.has_task_records(head) or is_driver_file


def write(program: Program) -> Image:
    """The program in its own form."""
    if program.form == "ane":
        driver.require_generation(program)
    if program.form == "raw" and program.generation != "h13":
        raise AneError(f"generation: found {program.generation}, expected h13, the only one in raw form")
    if program.form != "hwx":
        if program.constants.keys() - {CONSTANTS_BAR}:
            raise AneError(f"constants: found a kernel segment, expected only BAR 1 in {program.form} form")
        if program.descriptors and (offset := program.descriptors[0].offset):
            raise AneError(f"tasks[0].offset: found {offset:#x}, expected 0 in {program.form} form")
    rules = Rules(program.container)
    image = _LAYOUTS[program.form](program, write_stream(program), rules)
    rules.finish()
    return image.with_leftovers(program.container)
