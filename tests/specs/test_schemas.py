"""The fast paths against the construct schemas, and the descriptions against the tables."""

import construct as cs
import numpy as np
import pytest

from anetools.isa.coefficients import packing
from anetools.isa.coefficients.known_luts import KNOWN_LUTS
from anetools.isa.coefficients.layout import Layout
from anetools.isa.registers import Registers
from anetools.isa.task import Task
from anetools.specs.descriptions import TABLES, description
from anetools.specs.generations import KNOWN, by_name
from anetools.specs.patterns import matches
from anetools.specs.register_schema import block_addresses, register_file_schema, register_schema
from anetools.specs.stream_schema import StreamFormat, stream_schema


@pytest.mark.parametrize("name", KNOWN)
def test_reading_and_writing_fields_agrees_with_the_register_file_schema(name):
    chip, rng = by_name(name), np.random.default_rng(0)
    addresses = [address for block in chip.blocks.values() for address in block_addresses(block)]
    for _ in range(4):
        data = rng.bytes(4 * len(addresses))
        words = dict(zip(addresses, np.frombuffer(data, "<u4").tolist(), strict=True))
        parsed, fast = register_file_schema(chip).parse(data), Registers(chip, Task(words))
        assert register_file_schema(chip).build(parsed) == data
        for path, (register, field) in chip.fields.items():
            value, word = int(parsed[register.block][register.name][field.name]), words[register.address]
            assert fast[path] == field.get(word) == value, path
            assert field.put(word ^ field.mask, value) == word, path


def test_the_register_schema_gives_names_and_bytes():
    chip = by_name("h13")
    mac = register_schema(chip.register(0xC804)).parse(bytes.fromhex("0c1c1280"))
    assert (mac.op_mode, mac.nonlinear_mode, mac.binary_point, mac.unclaimed_23) == ("bypass", "lut", -4, 0x100)
    stride = register_schema(chip.register(0x1380C))
    assert stride.build({"stride": 0xC0, "unclaimed_0": 0}) == b"\xc0\0\0\0"
    with pytest.raises(cs.ValidationError, match="multiple of 64"):
        stride.build({"stride": 0xC1, "unclaimed_0": 0})


def random_coefficients(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    dtype = pick("float16", "int8", "uint8")
    layout = Layout(
        groups=pick(1, 2),
        outputs=pick(3, 11),
        fan_in=pick(1, 3),
        cores=2,
        block_size=pick(1, 4),
        size=pick((1, 1), (2, 3)),
        weights=dtype,
        palette_bits=seed % 12 if seed % 12 <= 8 else 0,
        sparse_slots=pick(0, 2, 4),
        mask_bits=pick(8, 16),
        table=pick(False, True),
        scale=pick(False, True),
        bias=pick(False, True),
        zero_point=dtype != "float16" and pick(False, True),
    )
    palette = rng.permutation(1 << (layout.palette_bits or 7)).astype(dtype)
    weights = rng.choice(palette, layout.weight_shape(layout.size))
    weights[rng.random(weights.shape) < 0.4] = 0
    arrays = {name: rng.integers(1, 99, layout.lane_shape).astype(layout.dtype(name)) for name in layout.lane_arrays}
    table = KNOWN_LUTS["tanh"] if layout.table else None
    return layout, packing.Coefficients(table, palette if layout.palette_bits else None, weights=weights, **arrays)


def block_weights(layout, block, lanes, palette):
    """A parsed block's weights as [lane, term]."""

    def value(number):
        return palette[number] if palette else number

    if not layout.sparse_slots:
        return [[value(term[lane]) for term in block.weights.value] for lane in range(lanes)]
    slots = []
    for packet in block.packets.value:
        present = iter(packet.present)
        slots += [value(next(present)) if packet.mask >> bit & 1 else 0 for bit in range(layout.mask_bits)]
    step = lanes + -lanes % layout.sparse_slots
    return [slots[lane::step][: layout.reduction_length] for lane in range(lanes)]


def without_bytes(parsed):
    """So that building starts from the values."""
    if isinstance(parsed, dict):
        return {key: without_bytes(each) for key, each in parsed.items() if key not in ("data", "_io")}
    return list(map(without_bytes, parsed)) if isinstance(parsed, list) else parsed


@pytest.mark.parametrize("seed", range(60))
def test_packing_agrees_with_the_stream_schema(seed):
    layout, coefficients = random_coefficients(seed)
    bits = {name: packing.bits_of(array) for name, array in coefficients.arrays().items()}
    streams = list(packing.pack(layout, coefficients))
    for blocks, stream in zip(layout.blocks, streams, strict=True):
        schema = stream_schema(
            StreamFormat(
                groups=layout.groups,
                lanes=[block.channels for block in blocks],
                terms=layout.reduction_length,
                weight_bits=8 * coefficients.weights.itemsize,
                lane_arrays=layout.lane_arrays,
                table=layout.table,
                palette_bits=layout.palette_bits,
                sparse_slots=layout.sparse_slots,
                mask_bits=layout.mask_bits,
            )
        )
        parsed = schema.parse(stream)
        assert schema.build(without_bytes(parsed)) == stream
        assert not layout.table or tuple(parsed.table.value.entries) == coefficients.table.entries
        for group, parsed_blocks in enumerate(parsed.groups):
            for (first, lanes), block in zip(blocks, parsed_blocks, strict=True):
                channels = slice(group * layout.outputs + first, group * layout.outputs + first + lanes)
                for name in layout.lane_arrays:
                    assert list(block[name].value) == bits[name][channels].tolist()
                expected = bits["weights"][channels].reshape(lanes, -1).tolist()
                assert block_weights(layout, block, lanes, layout.palette_bits and parsed.palette.value) == expected
    np.testing.assert_equal(packing.unpack(layout, streams).arrays(), coefficients.arrays())


def test_every_field_has_one_line_and_every_line_a_field():
    registers = [register for name in KNOWN for register in by_name(name).registers.values()]
    for register in registers:
        for name in register.fields:
            line = description(register, name)
            assert 5 < len(line) <= 110 and not {"\n", "|"} & set(line)
    for pattern, fields in TABLES.items():
        assert fields.keys() <= {name for r in registers if matches(pattern, r.path) for name in r.fields}, pattern
