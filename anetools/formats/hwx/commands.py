"""The load commands that describe a program: window names, the program descriptor and tensor bindings."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from anetools.base.errors import AneError
from anetools.base.tensors import Tensor, align
from anetools.formats.image import Image
from anetools.formats.rules import Fields, Rules, build, decode, zero_fields
from anetools.formats.stream import Stream
from anetools.program.model import Program
from anetools.specs import hwx
from anetools.specs.generations import TEXT_BAR, Generation

BODY_OFFSET = hwx.Command.sizeof()
STATE_OFFSET = BODY_OFFSET + hwx.Thread.sizeof()
_OUTPUT_SUFFIX = "@output"


class Body(NamedTuple):
    """A command without its number and size."""

    cmd: int
    data: bytes


def _with_strings(key: str, fixed: bytes, strings: Sequence[tuple[int, bytes]]) -> bytes:
    image = Image()
    image.add(0, fixed, key)
    for offset, text in dict(strings).items():
        if b"\0" in text or offset < BODY_OFFSET:
            raise AneError(f"{key}: found the name {text!r} at {offset:#x}, expected one without NUL, after the state")
        image.add(offset - BODY_OFFSET, text + b"\0", f"a name in {key}")
    return image.tobytes()


def _thread(key: str, flavor: int, count: int, state: bytes, strings: Sequence[tuple[int, bytes]]) -> Body:
    return Body(
        hwx.THREAD, _with_strings(key, build(hwx.Thread, key, {"flavor": flavor, "count": count}) + state, strings)
    )


def tensor_name(symbol: bytes) -> str:
    return decode(symbol).removesuffix(_OUTPUT_SUFFIX)


def symbol_name(tensor: Tensor, style: hwx.Style, rules: Rules) -> bytes:
    suffix = style.output_suffix if tensor.is_output else ""
    if tensor.name.endswith(_OUTPUT_SUFFIX):  # reading takes one off, whatever the version
        suffix = _OUTPUT_SUFFIX
    rule = (tensor.name + suffix).encode()
    stated: bytes = rules.settle(f"binding {tensor.bar}", symbol=rule)["symbol"]
    # A stated spelling belongs to the name that it was read as, and gives way when the tensor is renamed.
    mark = f"#{tensor.bar}"
    return stated if tensor.name.replace(mark, "") == tensor_name(stated).replace(mark, "") else rule


def window(tensor: Tensor, symbol: bytes, address: int, style: hwx.Style, rules: Rules) -> Body:
    key = f"name {tensor.bar}"
    cmd = rules.settle(key, cmd=style.window_command)["cmd"]
    if cmd not in hwx.WINDOWS:
        raise AneError(f"container.overrides.{key}.cmd: found {cmd:#x}, expected 0x6 or 0x40")
    schema = hwx.WINDOWS[cmd]
    fields = rules.settle(key, name_offset=BODY_OFFSET + schema.sizeof(), unknown_0c=0, address=address)
    if fields["address"] >> 8 * schema.address.sizeof():
        raise AneError(
            f"tensor {tensor.name!r}: found it at {fields['address']:#x}, behind the scratch and the other tensors,"
            " expected under 4 GiB, where this generation's addresses end"
        )
    return Body(cmd, _with_strings(key, build(schema, key, fields), [(fields["name_offset"], symbol)]))


def binding(tensor: Tensor, symbol: bytes, procedure: bytes, style: hwx.Style, rules: Rules) -> Body:
    key = f"binding {tensor.bar}"
    full_name = symbol.removesuffix(b"@output") + (b"@output" if tensor.is_output else b"")
    head = rules.settle(key, count=style.binding_words, tensor=full_name)
    fields = rules.settle(key, procedure_offset=STATE_OFFSET + 4 * head["count"])
    fields |= rules.settle(key, tensor_offset=fields["procedure_offset"] + len(procedure) + 1)
    used = tensor.strides[0]
    if tensor.is_output and style.exact_used_size and tensor.elements and tensor.interleave == 1:
        used = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.strides, strict=True)) + tensor.strides[3]
    rule = zero_fields(hwx.Binding) | {
        "unknown_10": 3,
        "element_type": hwx.TYPE_NUMBERS.get(tensor.dtype, 0),
        "depth": 1,
        "size": tensor.strides[0],
        "symbol_offset": fields["tensor_offset"] + len(head["tensor"]) + 1,
        "used_size": used,
    }
    fields |= rules.settle(key, **rule)
    fields |= {"shape": tensor.shape, "strides": tensor.strides, "interleave": tensor.interleave}
    fields["direction"] = hwx.OUTPUT if tensor.is_output else hwx.INPUT
    names = {"procedure_offset": procedure, "tensor_offset": head["tensor"], "symbol_offset": symbol}
    strings = [(fields[offset], name) for offset, name in names.items()]
    return _thread(key, hwx.BINDING, head["count"], build(hwx.Binding, key, fields), strings)


def descriptor(
    program: Program, stream: Stream, addresses: Mapping[int, int], procedure: bytes, style: hwx.Style, rules: Rules
) -> Body:
    """The program descriptor. `addresses` gives each BAR's."""
    key, chip = "program", program.chip
    flavor = rules.settle(key, flavor=hwx.LINKED_PROGRAM if chip.traits.linked_tasks else hwx.SIZED_PROGRAM)["flavor"]
    if flavor not in hwx.PROGRAMS:
        raise AneError(f"container.overrides.program.flavor: found {flavor}, expected 1 or 4")
    schema, spacing = hwx.PROGRAMS[flavor], hwx.BAR_SPACING[flavor]
    bars, unlisted = [0] * 256, rules.settle(key, unlisted_bars=0)["unlisted_bars"]
    for bar, address in addresses.items():
        if bar * spacing >= len(bars):
            raise AneError(f"BAR: found {bar}, expected 0 to {len(bars) // spacing - 1}")
        bars[bar * spacing] = 0 if unlisted >> bar & 1 else address

    def over_tasks(path: str) -> list[int]:
        return [task.get(chip, path) for task in program.descriptors]

    scratch = program.scratch if style.for_linux else 0
    rule: Fields = zero_fields(schema) | {"bars": bars, "task_count": len(program.descriptors), "cache_size": scratch}
    rule["log_event_count"] = sum(map(int.bit_count, over_tasks("header.log_events.mask")))
    rule["debug_event_count"] = sum(map(int.bit_count, over_tasks("header.debug_log_events.mask")))
    rule["debug_event_count"] += len(program.descriptors) * chip.traits.quirks.debug_events_per_task
    first = stream.places[0] if stream.places else None
    if flavor == hwx.LINKED_PROGRAM:
        rule["entry"] = addresses[TEXT_BAR] + (first.offset if first else 0)
        rule |= {"first_task_size": first.size // 4 - 1 if first else 0, "unknown_824": 0xFFFF}
    else:
        end = stream.end + 4 * rules.settle(key, padding_words=0)["padding_words"]
        rule |= {"entry": addresses[TEXT_BAR], "text_words": min(end, len(stream.data)) // 4, "unknown_820": 4}
        rule |= {"unknown_838": (1 << 64) - 1, "unknown_844": 0xFFFF}

    arguments = descriptor_arguments(chip, scratch, max(over_tasks("header.size.exe_cycles"), default=0))
    arguments = rules.settle(key, arguments=arguments if style.arguments else b"")["arguments"]
    count = (schema.sizeof() + len(arguments)) // 4
    fields = rules.settle(key, **rule, name_offset=STATE_OFFSET + 4 * count)
    count = rules.settle(key, count=count)["count"]
    return _thread(key, flavor, count, build(schema, key, fields) + arguments, [(fields["name_offset"], procedure)])


def descriptor_arguments(chip: Generation, scratch: int, cycles: int) -> bytes:
    listed = [(hwx.SCRATCH_TAG, scratch), hwx.SCRATCH_ARGUMENT] if scratch else []
    listed += [hwx.H16_ARGUMENT] if chip.traits.kernel_segment else []
    listed.append((hwx.MAX_CYCLES_TAG, cycles))
    built = (build(hwx.Argument, "program", {"tag": tag, "size": 8, "payload": value}) for tag, value in listed)
    return len(listed).to_bytes(8, "little") + b"".join(built)


def command(key: str, body: Body, rules: Rules) -> bytes:
    least = BODY_OFFSET + len(body.data)
    size = rules.settle(key, cmdsize=align(least, 8))["cmdsize"]
    if not least <= size < 1 << 24:
        raise AneError(f"container.overrides.{key}.cmdsize: found {size:#x}, expected {least:#x} to 0xffffff")
    return (build(hwx.Command, key, {"cmd": body.cmd, "cmdsize": size}) + body.data).ljust(size, b"\0")
