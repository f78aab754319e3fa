"""A Program to YAML, line by line: PyYAML's emitter is about 40 times slower."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from anetools.base.errors import printable
from anetools.formats.yaml.schema.arrays import SIDECAR_KEY
from anetools.formats.yaml.schema.nodes import Lazy
from anetools.formats.yaml.schema.program import CPU_KEY, frame_values, task_and_constant_values
from anetools.formats.yaml.schema.shown_registers import UNKNOWN_BITS, RegisterLister, register_values
from anetools.formats.yaml.spelling import Sidecar, array_text, cells, flow, key, quote
from anetools.isa.summary import summarise
from anetools.program.blocks import Entry, Relocatable
from anetools.program.buffers import names_of
from anetools.program.digest import digested
from anetools.program.model import CpuSteps, Program
from anetools.program.stream_fields import derived_mask
from anetools.program.task_places import linked_words

_ENTRIES_A_ROW, _WORDS_A_ROW = 11, 8
_INLINE_IN_CONTAINER = ("ident", "order", "trailer")


def yaml_lines(
    program: Program,
    sidecar: Sidecar | None = None,
    everything: bool = False,
    digest: bool = False,
    chosen: range | None = None,
) -> Iterator[str]:
    """Without a sidecar the text is self-contained. `everything` adds the fields that are at their defaults.

    With only some tasks `chosen`, the text has just the blocks that those use, and says that it is partial.
    """
    every = range(len(program.descriptors))
    chosen = every if chosen is None else chosen
    names = names_of(program)
    relocatable = (
        program.relocatable
        if chosen == every
        else Relocatable(program.unlinked(chosen).entries[chosen.start : chosen.stop])
    )
    shown = digested(program, relocatable) if digest else program
    relocatable = shown.digest or relocatable
    values = frame_values(shown)
    container = values.pop("container", {})
    for name, value in values.items():
        if isinstance(value, dict):
            yield f"{name}:"
            yield from (f"{key(tensor, '  ')} {flow(fields)}" for tensor, fields in value.items())
        else:
            yield f"{name}: {flow(value)}"
        if name == "ane" and chosen != every:
            yield f'partial: "tasks {chosen.start}:{chosen.stop} of {len(every)}"  # so `ane asm` refuses this text'

    values = task_and_constant_values(shown, relocatable, RegisterLister(program.chip, everything, flow))
    yield "tasks:"
    if program.chip.described:
        for index, task in zip(chosen, values["tasks"], strict=True):
            yield f"  # {index}: {printable(summarise(program.decoded[index], names))}"
            yield from _task_lines(task.expand(), index, sidecar)
            if everything:
                yield from _derived_comments(program, task.item, index)
    else:
        yield f"  # The registers of {program.generation} are unknown, so this is the whole task stream."
        yield from _word_lines(values["tasks"][0])
    yield from _constant_lines(values["constants"], sidecar)
    if chosen == every:
        yield from _container_lines(container, sidecar)
        if digest and program.cpu_steps:
            yield from _cpu_lines(program.cpu_steps)


def _cpu_lines(steps: CpuSteps) -> Iterator[str]:
    yield from (f"{CPU_KEY}:", "  ports:")
    yield from (f"{key(path, '    ')} {quote(text)}" for path, text in steps.ports.items())
    yield "  nodes:" if steps.nodes else "  nodes: []"
    yield from (f"    - {flow(node)}" for node in steps.nodes)


def sidecar_line(name: str, checksum: str) -> str:
    return f'{SIDECAR_KEY}: {{{quote(name)}: "{checksum}"}}'


def _task_lines(values: dict[str, Any], index: int, sidecar: Sidecar | None) -> Iterator[str]:
    coefficients = values.pop("coefficients", None)
    lines = []
    for name, value in values.items():
        if isinstance(value, dict):  # a block, whose registers are text already
            lines.append(f"{name}:")
            lines += [f"  {register}: {text}" for register, text in value.items()]
        else:
            lines.append(f"{name}: {flow(value)}")
    yield "  - " + ("\n    ".join(lines) or "{}")
    if isinstance(coefficients, Lazy):
        yield "    coefficients:"
        yield from _coefficient_lines(coefficients.expand(), f"tasks.{index}", "      ", sidecar)
    elif coefficients:
        yield f"    coefficients: {flow(coefficients)}"


def _coefficient_lines(values: Mapping[str, Any], name: str, indent: str, sidecar: Sidecar | None) -> Iterator[str]:
    """`name` starts the names of its arrays in the sidecar."""
    for part, value in values.items():
        if part == "table":
            yield f"{indent}table:"
            for field, each in value.items():
                start = f"{indent}  {field}: "
                yield _wrapped(start, cells(each), _ENTRIES_A_ROW) if field == "entries" else start + flow(each)
        elif isinstance(value, int | list):
            yield f"{indent}{part}: {flow(value)}"
        else:
            yield f"{indent}{part}:{array_text(value, f'{name}.{part}', sidecar, indent + '  ')}"


def _wrapped(start: str, items: Sequence[str], per_row: int) -> str:
    """A long list, in rows that line up."""
    rows = (", ".join(items[at : at + per_row]) for at in range(0, len(items), per_row))
    return f"{start}[" + f",\n{' ' * len(start)} ".join(rows) + "]"


def _derived_comments(program: Program, entry: Entry, index: int) -> Iterator[str]:
    """Stating these would pin them, and an edit would then leave them stale."""
    chip = program.chip
    for address, word in linked_words(chip, program.descriptors[index], index, program.places).items():
        mask = derived_mask(chip, address, entry.coefficients is not None) & ~entry.task.pinned.get(address, 0)
        register = chip.register(address)
        fields = register_values(register, word, mask)
        fields.pop(UNKNOWN_BITS, None)
        if fields:
            yield f"    # derived {register.path}: {flow(fields)}"


def _word_lines(values: Mapping[str, Any]) -> Iterator[str]:
    yield _wrapped("  - words: ", [f"{word:#010x}" for word in values["words"]], _WORDS_A_ROW)
    if "bytes" in values:
        yield f"    bytes: {flow(values['bytes'])}"


def _constant_lines(blocks: Mapping[str, Lazy], sidecar: Sidecar | None) -> Iterator[str]:
    if blocks:
        yield "constants:"
    for name, block in blocks.items():
        if block.item.layout:
            yield key(name, "  ")
            yield from _coefficient_lines(block.expand(), f"constants.{name}", "    ", sidecar)
        else:
            yield f"{key(name, '  ')} {flow(block.expand(), f'constants.{name}', sidecar)}"


def _container_lines(values: Mapping[str, Any], sidecar: Sidecar | None) -> Iterator[str]:
    if values:
        yield "container:"
    for name, value in values.items():
        if isinstance(value, str) or name in _INLINE_IN_CONTAINER:
            yield f"  {name}: {flow(value, name, sidecar)}"
            continue
        yield f"  {name}:"
        if isinstance(value, list):
            yield from (f"    - {flow(item, f'{name}.{at}', sidecar)}" for at, item in enumerate(value))
        else:
            yield from (f"{key(structure, '    ')} {flow(fields)}" for structure, fields in value.items())
