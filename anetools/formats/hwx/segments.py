"""The segments of an .hwx file: which there are, and at what addresses and file offsets."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from anetools.base.tensors import Bytes, Tensor, align, in_order
from anetools.formats.rules import Fields, Relocations, Rules, build
from anetools.program.model import Program
from anetools.specs import hwx
from anetools.specs.generations import CONSTANTS_BAR, SCRATCH_BAR, TEXT_BAR


@dataclass
class PlannedSection:
    role: hwx.SectionRole
    content: Bytes | int  # or only a size, when it is not in the file
    bar: int | None = None
    key: str = ""
    number: int = 0
    relocations: Relocations = ()
    fields: Fields = field(default_factory=dict)

    @property
    def address(self) -> int:
        return int(self.fields["addr"])


@dataclass
class PlannedSegment:
    key: str
    role: hwx.SectionRole
    sections: list[PlannedSection]
    fields: Fields = field(default_factory=dict)

    @property
    def command_size(self) -> int:
        return hwx.Command.sizeof() + hwx.Segment.sizeof() + len(self.sections) * hwx.Section.sizeof()


def window_order(program: Program, style: hwx.Style) -> list[Tensor]:
    if style.sorted_windows:
        return sorted(program.tensors, key=lambda tensor: tensor.name.encode())
    return list(in_order(program.tensors))


def plan_segments(program: Program, style: hwx.Style, text: bytes) -> list[PlannedSegment]:
    """Every segment, in the compiler's order."""

    def single(key: str, role: hwx.SectionRole, content: Bytes | int, bar: int) -> PlannedSegment:
        return PlannedSegment(key, role, [PlannedSection(role, content, bar)])

    tasks = single("text", hwx.TEXT, text, TEXT_BAR)
    tasks.sections.append(PlannedSection(hwx.CONSTANTS, program.constants.get(CONSTANTS_BAR, b""), CONSTANTS_BAR))
    scratch = [single("scratch", hwx.SCRATCH, program.scratch, SCRATCH_BAR)] if program.scratch else []
    windows = [
        single(f"window {t.bar}", hwx.OUTPUT_WINDOW if t.is_output else hwx.INPUT_WINDOW, t.size, t.bar)
        for t in window_order(program, style)
    ]
    kernels = []
    for number, bar in enumerate(sorted(program.constants.keys() - {CONSTANTS_BAR})):
        role = hwx.KERNEL._replace(segment=hwx.KERNEL.segment.format(number), section=hwx.KERNEL.section.format(number))
        kernels.append(single(f"kernel {bar}", role, program.constants[bar], bar))
    known = [tasks, *scratch, *windows] if style.text_first else [*scratch, *windows, tasks]
    guard = PlannedSegment("guard", hwx.SectionRole("__PAGEZERO", 0, 4, "", 0, 0), [])
    segments = {segment.key: segment for segment in (guard, *known, *kernels)}

    for each in sorted(program.container.sections, key=lambda each: each.index_in_segment):
        role = hwx.DEBUG._replace(segment=each.segment.partition("#")[0], section=each.name)
        segment = segments.setdefault(each.segment, PlannedSegment(each.segment, role, []))
        segment.sections.insert(each.index_in_segment, PlannedSection(role, each.content))
    leading = ("guard", hwx.DEBUG.segment) if not style.text_first else ("guard",)
    return sorted(segments.values(), key=lambda segment: segment.key not in leading)


def _name(text: str) -> bytes:
    return text.encode()[:16]


def assign_addresses(segments: Sequence[PlannedSegment], rules: Rules) -> None:
    address, number = hwx.FIRST_ADDRESS, 0
    for segment in segments:
        is_guard = segment.key == "guard"
        fields = rules.settle(segment.key, segname=_name(segment.role.segment), vmaddr=0 if is_guard else address)
        end = fields["vmaddr"]
        for index, section in enumerate(segment.sections):
            number += 1
            section.key, section.number = f"{segment.key} section {index}", number
            names = {"sectname": _name(section.role.section), "segname": fields["segname"]}
            found = rules.settle(section.key, **names, align=section.role.align, reserved=b"")
            size = section.content if isinstance(section.content, int) else len(section.content)
            start = align(end, 1 << min(found["align"], 32)) if index else end
            section.fields = found | rules.settle(section.key, addr=start, size=size)
            end = max(end, section.address + section.fields["size"])
        size = hwx.PAGE if is_guard else align(end - fields["vmaddr"], hwx.PAGE)
        segment.fields = fields | rules.settle(segment.key, vmsize=size)
        if not is_guard:
            address = segment.fields["vmaddr"] + segment.fields["vmsize"]


def assign_offsets(segments: Sequence[PlannedSegment], rules: Rules, end: int) -> int:
    """Place the relocations and then the segments after the tables, which end at `end`. Returns the file's size."""
    for section in (section for segment in segments for section in segment.sections):
        count = len(section.relocations)
        flags = section.role.flags | (hwx.RELOCATED if count else 0)
        section.fields |= rules.settle(section.key, reloff=align(end, 8) if count else 0, nreloc=count, flags=flags)
        if count:
            end = max(end, section.fields["reloff"] + count * hwx.RELOCATION.size)
    for segment in segments:
        fields, role = segment.fields, segment.role
        in_file = any(not isinstance(section.content, int) for section in segment.sections)
        relocated = any(section.relocations for section in segment.sections)
        fields |= rules.settle(
            segment.key,
            fileoff=align(end, hwx.PAGE) if in_file else 0,
            filesize=fields["vmsize"] if in_file else 0,
            maxprot=role.protection,
            initprot=role.protection,
            flags=0 if relocated else role.segment_flags,
        )
        for section in segment.sections:
            offset = fields["fileoff"] + section.address - fields["vmaddr"]
            section.fields |= rules.settle(section.key, offset=0 if isinstance(section.content, int) else offset)
        if fields["filesize"]:
            end = max(end, fields["fileoff"] + fields["filesize"])
    return end


def segment_body(segment: PlannedSegment) -> bytes:
    head = build(hwx.Segment, segment.key, segment.fields | {"nsects": len(segment.sections)})
    return head + b"".join(build(hwx.Section, section.key, section.fields) for section in segment.sections)
