"""A change that breaks a program passes no filter by class."""

import json
import random

import pytest

import anetools
from anetools.formats.stream import write_stream
from anetools.program.digest import digested
from anetools.tools.diff.difference import KINDS
from support.programs import TANH, bytes_of, edit, weights
from support.tool_cases import listed

GATE = ("--ignore", "hint", "--ignore", "metadata")


@pytest.mark.parametrize(
    ("setting", "rule"),
    [
        ("tile_dma_dst.dma_cfg.en=false", "dma-disabled"),
        ("common.tile_cfg.tile_height=0", "zero-tile"),
        ("l2.src1_channel_stride.stride=0x10", "l2-stride"),
        ("kernel_dma_src.coeff_size_0.size=0x40", "stream-length"),
    ],
)
def test_the_gate_fails_on_a_hint_that_breaks_the_program(ane, setting, rule):
    broken = edit(ane, TANH, setting)
    ane("disasm", TANH, "--digest", "-o", "base.yaml")
    for old in (TANH, "base.yaml"):
        assert f"adds the error {rule}" in ane("diff", old, broken, *GATE, status=1).stdout
    assert f"mends the error {rule}" in ane("diff", broken, TANH, *GATE, status=1).stdout


def test_a_harmless_hint_beside_it_stays_a_hint(ane):
    broken = edit(ane, TANH, "common.tile_cfg.tile_height=0", "pe.bias_scale.scale=2")
    assert [each[:2] for each in listed(ane, TANH, broken)] == [
        ("functional", "tasks[0].common.tile_cfg.tile_height"),
        ("hint", "tasks[0].pe.bias_scale.scale"),
    ]
    ane("diff", TANH, broken, "--ignore", "hint", "--ignore", "tasks[0].common")


def test_an_error_on_both_sides_is_no_difference(ane):
    broken = edit(ane, TANH, "common.tile_cfg.tile_height=0", name="broken.hwx")
    ane("disasm", broken, "--digest", "-o", "base.yaml")
    other = edit(ane, broken, "pe.bias_scale.scale=2")
    for old in (broken, "base.yaml"):
        assert json.loads(ane("diff", old, other, *GATE, "--json").stdout)["ignored"] == 1


def test_scratch_that_no_run_may_take_is_not_just_a_binding():
    program = anetools.load(TANH)
    with anetools.limits(memory=1 << 24):
        assert anetools.diff(program, program.set({"scratch": 1 << 25}), ignore="binding")
        assert not anetools.diff(program, program.set({"scratch": 1 << 14}), ignore="binding")


def layer(generation):
    net = anetools.Builder(generation=generation)
    x = net.input("x", (1, 4, 2, 8))
    net.output("y", net.add(x, net.conv(x, weights(4, 4, 1, 1), activation="tanh")))
    return anetools.load(bytes_of(net.build()))


def mutants(program, count):
    """Each has one word of one descriptor changed, be that a header word, a record or a value."""
    data, rng = bytes_of(program), random.Random(0)
    words = write_stream(program).data
    start = data.index(bytes(words))
    used = [at for at in range(0, len(words), 4) if any(words[at : at + 4])]
    for at in rng.sample(used, min(count, len(used))):
        word = int.from_bytes(words[at : at + 4], "little")
        word = rng.choice([0, word ^ 1 << rng.randrange(32), word & word - 1])
        try:
            yield anetools.load(data[: start + at] + word.to_bytes(4, "little") + data[start + at + 4 :])
        except anetools.AneError:
            continue


def is_broken(program):
    try:
        anetools.run(program, {"x": weights(1, 4, 2, 8)})
    except anetools.AneError:
        return True
    return any(each.severity == "error" for each in anetools.check(program))


@pytest.mark.filterwarnings("ignore::anetools.AneWarning")
@pytest.mark.parametrize("generation", ["h13", "h14"])
def test_no_broken_mutant_passes_a_filter_by_class(generation):
    program = layer(generation)
    baseline = digested(program)
    broken = list(filter(is_broken, mutants(program, 60)))
    assert len(broken) > 15 and not is_broken(program)
    for mutant in broken:
        assert anetools.diff(program, mutant, ignore=KINDS)
        assert anetools.diff(baseline, mutant, only="functional")
