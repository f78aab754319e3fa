"""Find the tasks of any binary, even of one too damaged to read as a program."""

from contextlib import suppress
from typing import NamedTuple

from anetools.base.errors import DamagedFile
from anetools.formats import MAGIC, driver, raw
from anetools.formats.hwx import macho
from anetools.formats.hwx.commands import STATE_OFFSET
from anetools.formats.stream import walk
from anetools.program.task_places import Place
from anetools.specs import driver as driver_spec
from anetools.specs import hwx
from anetools.specs.generations import Generation, by_cpusubtype, by_name


class _Extent(NamedTuple):
    """Where a container says that its task stream lies."""

    chip: Generation
    start: int
    size: int
    first_size: int | None = None  # of the first task


class Salvaged(NamedTuple):
    chip: Generation
    stream: bytes
    start: int  # of the stream in the file
    places: list[Place]  # the last may claim more than the stream holds
    is_cut: bool  # the file ends inside the stream


def salvage(data: bytes) -> Salvaged | None:
    """The tasks up to the first that is damaged. None where not even the start of their stream can be told."""
    extent = _in_hwx(data) if data.startswith(MAGIC) else _in_other_form(data)
    if not extent:
        return None
    stream, places = data[extent.start : extent.start + extent.size], list[Place]()
    try:
        for place, _ in walk(extent.chip, stream, 0, extent.first_size) if extent.chip.described else ():
            places.append(place)
    except DamagedFile as damage:
        if damage.claimed_size:
            places.append(Place(damage.offset, damage.claimed_size))
    return Salvaged(extent.chip, stream, extent.start, places, is_cut=len(stream) < extent.size)


def _in_hwx(data: bytes) -> _Extent | None:
    """The section is found by its name, since the load commands before it may be what is damaged."""
    at = data.find(hwx.TEXT.section.encode().ljust(16, b"\0"), hwx.Header.sizeof())
    if at < 0 or at + hwx.Section.sizeof() > len(data):
        return None
    header, section = macho.parse(hwx.Header, data, 0, "header"), macho.parse(hwx.Section, data, at, "section")
    extent = _Extent(by_cpusubtype(header["cpusubtype"]), section["offset"], section["size"])
    with suppress(DamagedFile):
        for command in macho.read_commands(data, header):
            thread = command.fields(hwx.Thread) if command.cmd == hwx.THREAD else None
            if thread and thread["flavor"] == hwx.LINKED_PROGRAM:
                fields = command.fields(hwx.PROGRAMS[hwx.LINKED_PROGRAM], STATE_OFFSET)
                return extent._replace(first_size=4 * fields["first_task_size"] + 4 if fields else None)
    return extent


def _in_other_form(data: bytes) -> _Extent | None:
    if raw.looks_like_raw_stream(data):
        return _Extent(by_name("h13"), 0, len(data))
    if not driver.looks_like_driver_file(data) or len(data) < driver_spec.Header.sizeof():
        return None
    header = macho.parse(driver_spec.Header, data, 0, ".ane header")
    for start in sorted(driver_spec.PAYLOAD_OFFSETS):  # the file's length would say which, if it were whole
        head = data[start : start + 64]
        if any(head):
            chip = by_name("h13" if raw.looks_like_raw_stream(head) else "h14")
            return _Extent(chip, start, header["tsk_size"], header["td_size"])
    return None
