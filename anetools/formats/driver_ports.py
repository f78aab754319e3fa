"""Which buffer each BAR of an H14 .ane file gets: by the port table beside the file, or else by libane's guess."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from anetools.base.errors import AneError, Fault, Refused
from anetools.base.tensors import ELEMENT_SIZES, Tensor, align
from anetools.formats.bars import kernel_bars
from anetools.program.model import Program
from anetools.specs.driver import abi2
from anetools.specs.generations import CONSTANTS_BAR, SCRATCH_BAR
from anetools.specs.hwx import PAGE
from anetools.specs.ports import FIRST, RESULT, SECOND

_DIRECTIONS = ("input", "output", "scratch")


class Port(NamedTuple):
    name: str
    direction: str
    bar: int
    buffer_id: int
    size: int
    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None
    dtype: str | None = None


def ports_of(by_id: Mapping[int, Tensor], scratch: int) -> list[Port]:
    """The inputs, the outputs, then scratch, as libane lists them."""
    ports = []
    for number, tensor in sorted(by_id.items(), key=lambda each: each[1].is_output):
        name = tensor.name if _is_plain(tensor.name) else f"bar{tensor.bar}"
        direction = _DIRECTIONS[tensor.is_output]
        ports.append(Port(name, direction, tensor.bar, number, tensor.size, tensor.shape, tensor.strides, tensor.dtype))
    return ports + [Port("scratch", "scratch", SCRATCH_BAR, abi2.SCRATCH_ID, scratch)] * bool(scratch)


def _is_plain(name: str) -> bool:
    """libane's parser takes no escape."""
    return name.isprintable() and not set(name) & set('"\\')


def write_table(program_name: str, ports: Sequence[Port]) -> bytes:
    lines = []
    for port in ports:
        values = port.name, port.direction, port.bar, port.buffer_id, align(port.size, PAGE), port.size
        entry: dict[str, object] = dict(zip(abi2.PORT_KEYS, values, strict=True))
        entry |= {"shape": port.shape, "dtype": port.dtype, "strides": port.strides} if port.shape else {}
        lines.append(f"    {json.dumps(entry, ensure_ascii=False)}")
    name = program_name if _is_plain(program_name) else "program"
    return "\n".join(["{", f'  "program": "{name}",', '  "ports": [', ",\n".join(lines), "  ]", "}", ""]).encode()


def read_table(text: bytes, input_count: int) -> list[Port]:
    """Raises Refused for the first thing that libane would refuse."""
    try:
        table = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refused(Fault("driver-ports", "ports", f"no JSON ({error})", "a port table")) from None
    is_table = isinstance(table, dict) and isinstance(table.get("program"), str)
    _require(is_table and isinstance(table.get("ports"), list), "", "another form", "a text `program`, a list `ports`")
    ports = [_port(f"[{at}]", entry) for at, entry in enumerate(table["ports"])]
    names = [port.name for port in ports if port.direction != "scratch"]
    bars, ids = [port.bar for port in ports], [port.buffer_id for port in ports]
    for key, values in dict[str, Sequence[object]](bar_slot=bars, buffer_id=ids, name=names).items():
        _require(len(set(values)) == len(values), "", f"a {key} twice", "each once")
    inputs, outputs = (sum(port.direction == each for port in ports) for each in _DIRECTIONS[:2])
    _require(inputs == input_count, "", f"{inputs} inputs", f"the header's {input_count}")
    _require(outputs, "", "no output", "at least one")
    return ports


def _require(holds: object, path: str, found: object, expected: str) -> None:
    if not holds:
        raise Refused(Fault("driver-ports", f"ports{path}", str(found)[:80], expected))


def _port(path: str, entry: Any) -> Port:
    _require(isinstance(entry, dict), path, type(entry).__name__, "an object")
    for key in entry:
        _require(key in (*abi2.PORT_KEYS, *abi2.OPTIONAL_PORT_KEYS), path, f"the key {key!r}", "only libane's keys")
    entry = {"buffer_id": entry.get("channel")} | entry
    name, direction, *numbers = (entry.get(key) for key in abi2.PORT_KEYS)
    _require(isinstance(name, str) and _is_plain(name), f"{path}.name", repr(name), "text without an escape")
    _require(direction in _DIRECTIONS, f"{path}.direction", repr(direction), "input, output or scratch")
    for key, number in zip(abi2.PORT_KEYS[2:], numbers, strict=True):
        _require(_is_count(number), f"{path}.{key}", repr(number), "a whole number")
    bar, number, tile, size = numbers
    _require(bar in abi2.PORT_BARS, f"{path}.bar_slot", bar, f"{abi2.PORT_BARS[0]} to {abi2.PORT_BARS[-1]}")
    if direction == "scratch":
        _require(number == abi2.SCRATCH_ID, f"{path}.buffer_id", number, f"{abi2.SCRATCH_ID} for scratch")
    else:
        _require(number in abi2.PORT_IDS, f"{path}.buffer_id", number, "under 32, and neither 2 nor 3")
    _require(size, f"{path}.surface_bytes", size, "at least 1")
    _require(size <= tile and not tile % PAGE, f"{path}.tile_bytes", tile, f"whole pages that hold its {size} bytes")
    shape, strides = _four_counts(entry.get("shape")), _four_counts(entry.get("strides"))
    _require(shape or "shape" not in entry, f"{path}.shape", entry.get("shape"), "four numbers")
    dtype = str(entry.get("dtype"))
    return Port(name, direction, bar, number, size, shape, strides, dtype if dtype in ELEMENT_SIZES else None)


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 1 << 32


def _four_counts(value: object) -> tuple[int, ...] | None:
    return tuple(value) if isinstance(value, list) and len(value) == 4 and all(map(_is_count, value)) else None


def port_faults(program: Program, ports: Sequence[Port]) -> Iterator[Fault]:
    """Each relative record must name a bound BAR, at an offset inside its buffer."""
    chip, sizes = program.chip, {port.bar: port.size for port in ports}
    for tensor in program.tensors:
        if align(sizes.get(tensor.bar, tensor.size), PAGE) < tensor.size:
            yield Fault("driver-ports", "ports", f"{sizes[tensor.bar]} bytes for {tensor.name}", f"{tensor.size}")
    sizes[CONSTANTS_BAR] = len(program.constants.get(CONSTANTS_BAR, b""))
    for index, task in enumerate(program.descriptors):
        for address, bar in task.bars.items():
            if address - 4 not in task.bars and task.words[address] >= sizes.get(bar, 0):
                expected = f"under its {sizes[bar]:#x} bytes" if bar in sizes else "a BAR that has a port"
                found = f"offset {task.words[address]:#x} of BAR {bar}"
                yield Fault("driver-ports", chip.register(address).path, found, expected, index)


def guessed_ids(program: Program) -> dict[int, int]:
    """The buffer id that libane gives each BAR without a table. It goes by the registers that name the BAR."""
    chip = program.chip
    first, second, result = (chip.address(port.dma_base) for port in (FIRST, SECOND, RESULT))
    sources, unwritten = ({at: set[int]() for at in (first, second)} for _ in range(2))
    written: dict[int, int] = {}  # each BAR's highest offset
    for task in program.descriptors:
        for at in sources:
            if (bar := task.bars.get(at, 0)) > CONSTANTS_BAR:
                sources[at].add(bar)
                unwritten[at] |= {bar} - written.keys()
        if result in task.bars:
            written[task.bars[result]] = max(written.get(task.bars[result], 0), task.words[result])

    is_reversed = min(unwritten[second], default=abi2.BARS) < max(unwritten[first], default=0)
    is_simple = not is_reversed and len(sources[first]) < 2
    ranked = list(dict.fromkeys([*sorted(unwritten[second], reverse=True), *sorted(unwritten[first])]))

    def source_id(at: int, bar: int) -> int:
        if is_reversed:
            return abi2.FIRST_INPUT_ID + ranked.index(bar) if bar in ranked else abi2.SCRATCH_ID
        if is_simple and bar <= SCRATCH_BAR:
            raise AneError(f"a source on BAR {bar}, which libane refuses")
        return abi2.FIRST_INPUT_ID + (at == second) if is_simple else bar

    pairs = {(bar, source_id(at, bar)) for at, bars in sources.items() for bar in bars}
    pairs |= {(bar, abi2.CONSTANTS_ID) for task in program.descriptors for bar in kernel_bars(chip, task)}
    output_size = max((align(tensor.size, PAGE) for tensor in program.outputs), default=0)
    for bar, offset in written.items():
        pairs.add((bar, abi2.OUTPUT_ID if is_simple or offset < output_size else abi2.SCRATCH_ID))
    ids: dict[int, int] = {}
    for bar, number in sorted(pairs):
        ids[bar] = abi2.SCRATCH_ID if bar in ids else number
    return ids
