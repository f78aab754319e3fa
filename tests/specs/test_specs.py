"""The register tables, against the published ones and against the words of compiled tasks."""

import csv
import json
from hashlib import sha256

import pytest

import anetools
from anetools.formats.yaml.migrations import former_register
from anetools.specs import coefficients, driver, hwx
from anetools.specs.fields import FILES, HEADER, Field, Register
from anetools.specs.generations import KNOWN, by_name
from anetools.specs.kinds import DMA_STRIDE, UINT
from support import macho
from support.binary_cases import samples

SUBTYPES = {"h13": 4, "h14": 5, "h15": 6, "h16": 7, "h17": 9, "h18": 10}


def published(shared, name):
    """The rows by field path. H17's table replaces whole registers of H16's."""
    lines = (shared / "reference" / f"registers-{name}.csv").read_text().splitlines()
    rows = list(csv.DictReader(line for line in lines if not line.startswith("#")))
    for row in rows:
        row["at"] = int(row["address"], 16) + HEADER * (row["block"] == "header")
        row["options"] = dict(item.split("=") for item in row["values"].split(";") if item)
    if name == "h17":
        replaced = {row["at"] for row in rows}
        rows += [row for row in published(shared, "h16").values() if row["at"] not in replaced]
    return {"{block}.{register}.{field}".format(**row): row for row in rows}


def later_codes(generation, field):
    """Codes that were worked out after the tables were published."""
    if field == "condition" and generation >= "h15":
        return {0: "none"} if generation == "h15" else {0: "none", 7: "abs"}
    return {3: "sqrt"} if field == "nl_mode" else {}


@pytest.mark.parametrize(
    ("name", "path", "place"),
    [
        ("h13", "l2.src_cfg.src2_type", (0x4804, 0x01800000)),
        ("h14", "l2.src_cfg.src2_type", (0x504, 0x01800000)),
        ("h16", "l2.src_cfg.src2_type", (0x4108, 0x3)),
        ("h14", "l2.src_cfg.src2_dependent", (0x504, 0x06000000)),
        ("h14", "ne.kernel_cfg.asym_quant_en", (0xD00, 1 << 24)),
        ("h17", "common.cfg.winograd", (0x3C, 1 << 27)),
    ],
)
def test_fields_beyond_the_published_tables(name, path, place):
    chip = by_name(name)
    assert (chip.address(path), chip.field(path).mask) == place


@pytest.mark.parametrize("name", SUBTYPES)
def test_every_field_matches_the_published_table(shared, name):
    """Version 1 of the YAML format has exactly the published fields."""
    rows, chip = published(shared, name), by_name(name)
    registers = [former_register(chip, register) for register in chip.registers.values()]
    fields = {f"{r.path}.{field.name}": (r, field) for r in registers for field in r.fields.values()}
    assert fields.keys() == rows.keys()
    for path, row in rows.items():
        (register, field), options = fields[path], row["options"]
        assert (register.address, field.lsb, field.width) == (row["at"], int(row["lsb"]), int(row["width"])), path
        assert field.kind.name == ("enum" if row["field"] == "condition" else row["kind"]), path
        assert (field.kind.unit, field.kind.bias) == (int(options.get("unit", 1)), int(options.get("bias", 0))), path
        codes = {int(code): text for code, text in options.items() if code.isdigit()}
        assert field.kind.codes == codes | later_codes(name, row["field"]), path
        stem, _, core = row["register"].rpartition("_")
        is_per_core = stem.startswith("coeff_") and core.isdigit()
        graded = rows[f"{row['block']}.{stem}_1.{row['field']}"] if is_per_core else row
        assert field.evidence == graded["evidence"], path


@pytest.mark.parametrize("name", KNOWN)
def test_no_two_fields_share_a_bit(name):
    chip = by_name(name)
    registers = [register for block in chip.blocks.values() for register in block.registers.values()]
    bits = [(r.address, f.lsb + bit) for r in registers for f in r.fields.values() for bit in range(f.width)]
    assert len(set(bits)) == len(bits) > 2000
    assert all(address % 4 == 0 and bit < 32 for address, bit in bits)
    assert chip.traits.cpusubtype == SUBTYPES[name]


@pytest.mark.parametrize("lsb", [3, 30])
def test_a_field_that_overlaps_or_leaves_the_word_fails_at_definition(lsb):
    with pytest.raises(ValueError, match="r.b overlaps"):
        Register("r", 0, Field("a", 0, 4, UINT, FILES), Field("b", lsb, 4, UINT, FILES))


def test_a_field_keeps_its_neighbours_and_refuses_what_does_not_fit():
    field = Field("stride", 6, 4, DMA_STRIDE, FILES)
    assert field.put(0xFFFF003F, -64) == 0xFFFF03FF
    assert field.get(0x200) == -512
    for value in (512, -576, 32):
        with pytest.raises(ValueError, match="expected a multiple of 64 from -0x200 to 0x1c0"):
            field.put(0, value)


def test_h13_defaults_are_frozen():
    """YAML of format 1 leaves these out, so a change would alter what existing files mean."""
    words = sorted((address, word) for address, word in by_name("h13").defaults.items() if word)
    assert sha256(repr(words).encode()).hexdigest()[:16] == "408311f46d7ccf3b"


def test_structures_have_their_published_sizes():
    schemas = (hwx.Header, hwx.Segment, hwx.Section, hwx.Binding, *hwx.PROGRAMS.values(), driver.Header)
    assert [each.sizeof() for each in schemas] == [0x20, 0x40, 80, 0x78, 0x850, 0x860, 0x6A8]
    assert coefficients.ActivationTable.sizeof() == 128


@samples("records/*.json")
def test_decoded_fields_equal_an_independent_decode(shared, path):
    record = json.loads(path.read_text())
    program = anetools.load(shared / "samples" / "rebuilt" / f"{path.stem}.hwx")
    rows = published(shared, record["generation"])
    assert program.generation == record["generation"]
    for task, stored in zip(program.descriptors, record["tasks"], strict=True):
        words = [int(word, 16) for word in stored["words"].split()]
        header, writes = macho.writes(words, SUBTYPES[program.generation])
        last = {HEADER + 4 * at: (words[at], None) for at in range(header)}
        last |= {address: (value, bar) for _, address, value, bar in writes}
        assert task.words.keys() == last.keys()
        assert task.bars == {address: bar for address, (_, bar) in last.items() if bar is not None}
        for name, row in rows.items():
            # A link field that follows its rule is not held, and is covered by the round trip.
            field = former_register(program.chip, program.chip.register(row["at"])).fields[row["field"]]
            if row["at"] in last and field.role != "link":
                width, options = int(row["width"]), row["options"]
                bits = last[row["at"]][0] >> int(row["lsb"]) & 2**width - 1
                bits -= 2**width if row["kind"] == "int" and bits >= 2 ** (width - 1) else 0
                expected = (bits + int(options.get("bias", 0))) * int(options.get("unit", 1))
                assert field.get(task.words[row["at"]]) == expected, name
