""".hwx to Program: give each structure its purpose, and keep the rest as foreign."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

from construct import Struct

from anetools.base.errors import DamagedFile
from anetools.base.tensors import Bytes, Tensor, in_order
from anetools.formats.bars import dma_bars
from anetools.formats.hwx import macho
from anetools.formats.hwx import procedures as hwx_procedures
from anetools.formats.hwx import relocations as hwx_relocations
from anetools.formats.hwx import symbols as hwx_symbols
from anetools.formats.hwx.commands import BODY_OFFSET, STATE_OFFSET, tensor_name
from anetools.formats.hwx.layers import named_by_note, named_by_strings
from anetools.formats.hwx.macho import Command, Section, Segment
from anetools.formats.hwx.writer import lay_out
from anetools.formats.rules import Fields, Learner, Observed, Relocations, Symbol, decode
from anetools.formats.stream import Stream, read_stream, stored_stream, walk
from anetools.isa.kernel_dma import core_streams
from anetools.isa.task import Task
from anetools.program.container import FOR_LINUX, Container, ForeignCommand, ForeignSection, Patch, own_ident
from anetools.program.model import Program
from anetools.specs import hwx
from anetools.specs.framing import STREAM_PREFIX
from anetools.specs.generations import CONSTANTS_BAR, SCRATCH_BAR, by_cpusubtype


def read_hwx(data: bytes) -> Program:
    return _Reader(data).read()


def thread_state(command: Command, schemas: dict[int, Struct], *names: str) -> Fields | None:
    """A thread command's state and its strings, where it has one of these flavors and is well formed."""
    head = command.fields(hwx.Thread) if command.cmd == hwx.THREAD else None
    if not head or head["flavor"] not in schemas:
        return None
    schema, end = schemas[head["flavor"]], STATE_OFFSET + 4 * head["count"]
    fields = command.fields(schema, STATE_OFFSET)
    if fields and "name_offset" in fields and end > len(command.data):  # mil-hwx-compiler's H14 count is too high
        end = fields["name_offset"] // 4 * 4
    if not fields or not STATE_OFFSET + schema.sizeof() <= end <= len(command.data):
        return None
    strings = {name: command.string(fields[f"{name}_offset"], end) for name in names}
    if None in strings.values():
        return None
    spans = sorted({(fields[f"{name}_offset"], len(text or b"")) for name, text in strings.items()})
    if any(start + length >= following for (start, length), (following, _) in pairwise(spans)):
        return None
    return head | fields | strings | {"arguments": command.data[STATE_OFFSET + schema.sizeof() : end]}


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        header = macho.parse(hwx.Header, data, 0, "header")
        self.chip = by_cpusubtype(header["cpusubtype"])
        self.commands = macho.read_commands(data, header)
        self.segments = macho.read_segments(data, self.commands)
        self.fields = {"header": header}
        self.keys: dict[int, str] = {}  # by command offset
        self.relocations: dict[str, Relocations] = {}
        self.foreign: list[ForeignSection] = []

    def read(self) -> Program:
        program = self._claim_first("program", lambda command: thread_state(command, hwx.PROGRAMS, "name"))
        ident = self._claim_first("ident", _ident).get("text", b"")
        table = self._claim_first("symtab", lambda c: c.fields(hwx.Symtab) if c.cmd == hwx.SYMTAB else None)
        symbols = macho.read_symbols(self.data, table) if table else []
        procedure = program.get("name", b"net")
        if program:
            program["procedure"] = procedure
        bars = program["bars"][:: hwx.BAR_SPACING[program["flavor"]]] if program else []
        bar_at = {address: bar for bar, address in reversed(list(enumerate(bars))) if address and bar > SCRATCH_BAR}

        text, constants = self._claim_text(bars[CONSTANTS_BAR] if bars else None)
        stream, tasks, filler = self._tasks(text, program)
        if program:
            unlisted = self._unlisted_bars(tasks, procedure, bars)
            program["unlisted_bars"] = sum(1 << bar for bar in unlisted.values())
            bar_at |= unlisted
        tensors = in_order(self._claim_tensors(procedure, bar_at))
        kernels, scratch = self._claim_buffers(bar_at, bars[SCRATCH_BAR] if bars else 0)
        self._claim_foreign_segments()
        if not ident.endswith(FOR_LINUX):
            tasks = self._claim_layers(tasks)
        elif table:
            tasks = named_by_strings(tasks, self._strings()) or tasks
        foreign = [command for command in self.commands if command.offset not in self.keys]
        for index, command in enumerate(foreign):
            self._claim(command.offset, f"command {index}", {"cmdsize": len(command.data)})
        if table:
            self._describe_symbols(symbols, tensors)

        container = Container(
            ident=None if ident == own_ident(self.chip) else ident,
            procedure=decode(procedure),
            sections=tuple(self.foreign),
            commands=tuple(ForeignCommand(each.cmd, each.data[BODY_OFFSET:]) for each in foreign),
        )
        sections = [section.fields for segment in self.segments.values() for section in segment.sections]
        hwx_procedures.note_quoted_sections(container.commands, sections)
        stored = kernels | {CONSTANTS_BAR: constants}
        homes = {bar: (each.number, each.fields["addr"]) for bar, each in stored.items()}
        tasks = tuple(self._with_symbols(tasks, symbols, homes))
        buffers = {bar: _content(section) for bar, section in stored.items()}
        result = Program(self.chip, "hwx", tensors, tasks, buffers, scratch, filler, container)
        self.fields["relocated"] = hwx_relocations.registers_of(result, stream, text.relocations)
        order = [self.keys[command.offset] for command in self.commands]
        learner = Learner(container, Observed(self.fields, order, symbols, self.relocations))
        image = lay_out(result, stream, learner)
        return replace(result, container=image.leftovers(self.data, learner.container))

    def _claim(self, offset: int, key: str, fields: Fields) -> None:
        self.keys[offset], self.fields[key] = key, fields

    def _claim_first(self, key: str, read: Callable[[Command], Fields | None]) -> Fields:
        for command in self.commands:
            if fields := read(command):
                self._claim(command.offset, key, fields)
                return fields
        return {}

    def _claim_segment(self, offset: int, key: str, *known: Section) -> None:
        segment = self.segments[offset]
        self._claim(offset, key, segment.fields)
        for index, section in enumerate(segment.sections):
            self.fields[f"{key} section {index}"] = section.fields
            self.relocations[f"{key} section {index}"] = section.relocations
            if not any(section is each for each in known):
                self.foreign.append(ForeignSection(key, index, section.name, section.content))

    def _unclaimed(self) -> list[tuple[int, Segment]]:
        return [(offset, each) for offset, each in self.segments.items() if offset not in self.keys]

    def _claim_text(self, constants_address: int | None) -> tuple[Section, Section]:
        for offset, segment in self._unclaimed():
            stored = [section for section in segment.sections if not isinstance(section.content, int)]
            for at, text in enumerate(stored):
                if text.name == hwx.TEXT.section:
                    later = stored[at + 1 :]
                    matches = [each for each in later if each.fields["addr"] == constants_address]
                    matches += [each for each in later if each.name == hwx.CONSTANTS.section]
                    if not matches:
                        raise DamagedFile(offset, "segment __TEXT", "found no __const section after __text")
                    self._claim_segment(offset, "text", text, matches[0])
                    return text, matches[0]
        raise DamagedFile(hwx.Header.sizeof(), "load commands", "found no __text section, expected one")

    def _windows(self) -> Iterator[tuple[bytes, int, Fields]]:
        """Each window command's symbol, offset and fields."""
        for command in self.commands:
            if (schema := hwx.WINDOWS.get(command.cmd)) and (fields := command.fields(schema)):
                symbol = command.string(fields["name_offset"], BODY_OFFSET + schema.sizeof())
                if symbol is not None:
                    yield symbol, command.offset, fields

    def _bindings(self, procedure: bytes) -> Iterator[tuple[Command, Fields]]:
        for command in self.commands:
            found = thread_state(command, {hwx.BINDING: hwx.Binding}, "procedure", "tensor", "symbol")
            if found and found["procedure"] == procedure and found["direction"] in (hwx.INPUT, hwx.OUTPUT):
                yield command, found

    def _unlisted_bars(self, tasks: tuple[Task, ...], procedure: bytes, bars: list[int]) -> dict[int, int]:
        """By address, the BAR of each tensor that the BAR table leaves out.

        In rising order, such outputs take the BARs that tasks write, and such inputs those that they only read.
        """
        addresses = {symbol: fields["address"] for symbol, _, fields in self._windows()}
        missing: dict[int, list[int]] = {hwx.INPUT: [], hwx.OUTPUT: []}
        for _, found in self._bindings(procedure):
            if (address := addresses.get(found["symbol"])) and address not in bars:
                missing[found["direction"]].append(address)
        if not any(missing.values()):
            return {}
        read, written = dma_bars(self.chip, tasks)
        unlisted: dict[int, int] = {}
        for direction, used in ((hwx.INPUT, read - written), (hwx.OUTPUT, written)):
            free = sorted(bar for bar in used if SCRATCH_BAR < bar < len(bars) and not bars[bar])
            if len(free) == len(missing[direction]):
                unlisted |= dict(zip(sorted(missing[direction]), free, strict=True))
        return unlisted

    def _claim_tensors(self, procedure: bytes, bar_at: dict[int, int]) -> Iterator[Tensor]:
        """A tensor is a binding of our procedure, a window name, a segment and a BAR that all agree."""
        windows: dict[bytes, tuple[int, Fields]] = {}
        for symbol, offset, fields in self._windows():
            if fields["address"] in bar_at:
                windows.setdefault(symbol, (offset, fields))
        buffers = {s.sections[0].fields["addr"]: at for at, s in self._unclaimed() if _is_buffer(s, stored=False)}
        names: set[str] = set()
        for command, found in self._bindings(procedure):
            offset, window = windows.get(found["symbol"], (0, {"address": None}))
            if window["address"] not in buffers:
                continue
            segment, bar = buffers.pop(window["address"]), bar_at.pop(window["address"])
            self._claim(command.offset, f"binding {bar}", found)
            self._claim(offset, f"name {bar}", window)
            self._claim_segment(segment, f"window {bar}", self.segments[segment].sections[0])
            name = tensor_name(found["symbol"])
            while name in names:
                name += f"#{bar}"
            names.add(name)
            dtype, is_output = hwx.TYPE_NAMES.get(found["element_type"], "void"), found["direction"] == hwx.OUTPUT
            yield Tensor(
                name, tuple(found["shape"]), dtype, tuple(found["strides"]), bar, is_output, found["interleave"]
            )

    def _claim_buffers(self, bar_at: dict[int, int], scratch_address: int) -> tuple[dict[int, Section], int]:
        """The kernel segments by BAR, and the size of scratch."""
        kernels, scratch = {}, 0
        for offset, segment in self._unclaimed():
            if not segment.sections:
                if segment.fields["vmaddr"] == 0 and "guard" not in self.fields:
                    self._claim_segment(offset, "guard")
                continue
            first = segment.sections[0]
            if _is_buffer(segment, stored=True) and first.fields["addr"] in bar_at:
                bar = bar_at.pop(first.fields["addr"])
                kernels[bar] = first
                self._claim_segment(offset, f"kernel {bar}", first)
            elif not scratch and first.fields["addr"] == scratch_address and _is_buffer(segment, stored=False):
                if not first.fields["size"]:  # the writer would leave it out, so it stays foreign
                    continue
                scratch = first.fields["size"]
                self._claim_segment(offset, "scratch", first)
        return kernels, scratch

    def _claim_layers(self, tasks: tuple[Task, ...]) -> tuple[Task, ...]:
        for command in self.commands:
            if named := named_by_note(tasks, command):
                self._claim(command.offset, "layers", {})
                return named
        return tasks

    def _claim_foreign_segments(self) -> None:
        for offset, segment in self._unclaimed():
            if segment.sections:
                # Only a name with two underscores is sure not to be one of our own keys.
                is_free = segment.name.startswith("__") and segment.name not in self.fields and " " not in segment.name
                self._claim_segment(offset, segment.name if is_free else f"{segment.name}#{offset:x}")

    def _strings(self) -> bytes:
        table = self.fields["symtab"]
        return self.data[table["stroff"] : table["stroff"] + table["strsize"]]

    def _describe_symbols(self, symbols: list[Symbol], tensors: tuple[Tensor, ...]) -> None:
        """Note the few numbers that differ between compilers and would otherwise make many symbols foreign."""
        by_name = {symbol.name: symbol for symbol in symbols}
        table = self.fields["symtab"]
        strings = self._strings()
        table["string_padding"] = max(len(strings) - len(strings.rstrip(b"\0")) - 1, 0)
        table["catalog"] = next(
            (n for n, name in enumerate(hwx_symbols.CATALOG) if name not in by_name), len(hwx.TYPES)
        )
        shapes = (re.match(rb"(.*?):t(\d{1,9})=ar1;", s.name, re.DOTALL) for s in symbols if s.type == hwx.SHAPE_SYMBOL)
        numbers = {shape[1]: int(shape[2]) for shape in shapes if shape}
        for tensor in tensors:
            binding = self.fields[f"binding {tensor.bar}"]
            if binding["symbol"] in numbers:
                binding["shape_type"] = numbers[binding["symbol"]]
            if binding["symbol"] in by_name and not tensor.is_output:
                table.setdefault("input_desc", by_name[binding["symbol"]].desc)

    def _tasks(self, section: Section, program: Fields) -> tuple[Stream, tuple[Task, ...], tuple[Patch, ...]]:
        text, base, chip = bytes(_content(section)), section.fields["offset"], self.chip
        start = program.get("entry", 0) - section.fields["addr"]
        start = start if 0 <= start < len(text) else 0
        if start % 4:
            raise DamagedFile(base + start, "tasks[0]", "found an entry point inside a word, expected a multiple of 4")
        size = 4 * program["first_task_size"] + 4 if "first_task_size" in program else None
        own = text[: start + 4 * program["text_words"]] if program.get("text_words") else text
        first = start if chip.traits.linked_tasks else start + len(STREAM_PREFIX)
        found = list(walk(chip, own, first, size, base)) if chip.described else []
        tasks, filler = read_stream(chip, text, found, base)
        stream = stored_stream(chip, text, found)
        program["padding_words"] = max(len(own) - stream.end, 0) // 4
        return stream, tasks, filler

    def _with_symbols(
        self, tasks: tuple[Task, ...], symbols: list[Symbol], homes: dict[int, tuple[int, int]]
    ) -> Iterator[Task]:
        """Give each task the name of its coefficient symbols, which open the table in task order."""
        at = 0
        for task in tasks:
            is_candidate = at < len(symbols) and symbols[at].type == hwx.DEFINED_SYMBOL
            if is_candidate and (streams := core_streams(self.chip, task)[1]):
                name = re.sub(f"_ne_{streams[0].core}\\Z", "_ne_{core}", decode(symbols[at].name))
                named = task._replace(symbol=name)
                made = list(hwx_symbols.coefficient_symbols(self.chip, named, homes))
                if made and made == symbols[at : at + len(made)]:
                    task, at = named, at + len(made)
            yield task


def _ident(command: Command) -> Fields | None:
    text = command.string(BODY_OFFSET, BODY_OFFSET) if command.cmd == hwx.IDENT else None
    return None if text is None else {"text": text, "cmdsize": len(command.data)}


def _is_buffer(segment: Segment, stored: bool) -> bool:
    return bool(segment.sections) and isinstance(segment.sections[0].content, int) != stored


def _content(section: Section) -> Bytes:
    return b"" if isinstance(section.content, int) else section.content
