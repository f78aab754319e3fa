"""The audit of skipped bits: whatever decoding ignores in a part that a task uses has its evidence in the specs."""

import json
import lzma
from collections import defaultdict

import pytest

import anetools
from anetools.base.errors import Refused
from anetools.isa.decode import active_parts, decode
from anetools.specs import ignored
from anetools.specs.fields import HINT, LINK
from anetools.specs.generations import KNOWN, by_name
from anetools.specs.parts import part_of
from anetools.specs.patterns import matches
from support.handmade import examples

EXAMPLES = examples()


def unexplained_bits(chip, task):
    """Flips the lowest and highest bit of each field, and every bit without a name."""
    operation = decode(chip, task)

    def is_skipped(address, bit):
        word = task.words.get(address, chip.defaults[address]) ^ 1 << bit
        try:
            return decode(chip, task._replace(words={**task.words, address: word})) == operation
        except Refused:
            return False

    active = active_parts(operation)
    for address, register in chip.registers.items():
        if part_of(register) not in active or (register.name.startswith("coeff_") and register.name[-2:] != "_0"):
            continue
        for field in register.fields.values():
            if field.role is not LINK and not ignored.why_skipped(register, field):
                highest = field.lsb + field.width - 1
                ends = {field.lsb} if field.kind.name.startswith("fp") else {field.lsb, highest}  # -0 equals 0
                yield from (f"{register.path}.{field.name}" for bit in ends if is_skipped(address, bit))
        unnamed = f"{register.path}.unknown_bits"
        if not any(matches(entry.fields, unnamed) for entry in ignored.ALWAYS_SKIPPED):
            bits = (bit for bit in range(32) if register.unclaimed >> bit & 1)
            yield from (f"{unnamed} {bit}" for bit in bits if is_skipped(address, bit))


@pytest.mark.parametrize("name", ["copy", "conv", "sparse", "table", "binary", "reduce", "pool"])
def test_no_bit_of_an_h13_task_is_skipped_without_evidence(name):
    made = EXAMPLES[name]
    assert not list(unexplained_bits(made.chip, made.descriptors[0]))


@pytest.mark.parametrize("name", ["h14_conv3x3_bias", "h14_add_c64", "h15_add_c64", "h17_exp_c64", "h18_matmul_2x256"])
def test_no_bit_of_a_later_task_is_skipped_without_evidence(shared, name):
    made = anetools.load(shared / f"samples/rebuilt/{name}.hwx")
    assert not list(unexplained_bits(made.chip, made.descriptors[-1]))


@pytest.mark.parametrize("name", KNOWN)
def test_every_hint_has_evidence(name):
    hints = [(register, field) for register, field in by_name(name).fields.values() if field.role is HINT]
    assert not [f"{r.path}.{field.name}" for r, field in hints if not ignored.why_skipped(r, field)]


def test_what_is_said_to_vary_does_in_apples_programs(shared):
    manifest = json.loads((shared / "corpus/manifest.json").read_text())
    corpus = [shared / "corpus" / entry["file"] for entry in manifest if entry["origin"] == "apple"]
    words = defaultdict(set)
    for path in [*(shared / "samples").glob("*/*.hwx"), *(shared / "samples/h13").glob("*.bin"), *corpus]:
        made = anetools.load(lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path)
        for task in made.descriptors:
            for address in made.chip.registers:
                words[made.chip, address].add(task.words.get(address, made.chip.defaults[address]))
    varies = defaultdict(bool)  # by entry and the field's name, in any register of any generation
    for (chip, address), seen in words.items():
        register = chip.register(address)
        for field in register.fields.values():
            entry = ignored.why_skipped(register, field)
            if entry and entry.basis == ignored.VARIES:
                varies[entry.fields, field.name] |= len({field.get(word) for word in seen}) > 1
    assert len(varies) > 60 and not [key for key, holds in varies.items() if not holds]
