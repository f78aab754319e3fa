"""Registers to Operations, for the rules that Apple's larger programs show. Raw words are those of the programs."""

import json

import pytest

import anetools
from anetools.base.errors import Refused
from anetools.isa.canonical import canonical
from anetools.isa.coefficients.known_luts import KNOWN_LUTS, lut_name
from anetools.isa.decode import decode, further_faults
from anetools.isa.operation import CHAIN, L2, View
from anetools.isa.summary import Names, action
from anetools.numerics.lut import parse_table, table_bytes
from support.handmade import COPY, H13, Z, edited, examples, plain, program, table, with_fields

EXAMPLES, NAMES = examples(), Names(())
INF = float("inf")


def decoded(example, fields):
    return decode(H13, edited(EXAMPLES[example], fields).descriptors[0])


@pytest.mark.parametrize(
    ("word", "space", "is_kept"),
    [(0x00000142, L2, False), (0x00800142, Z, True), (0x01000142, Z, False), (0x05800142, CHAIN, False)],
)
def test_the_four_types_of_source_2(word, space, is_kept):
    task = EXAMPLES["binary"].descriptors[0]
    operation = decode(H13, task._replace(words={**task.words, 0x4804: word}))
    second = operation.sources[1]
    assert (second.view.space, second.kept is not None, operation.faults) == (space, is_kept, ())


def test_source_2_takes_its_interleave_from_source_1s_word_and_keeps_a_plain_copy():
    fields = {"src_cfg.type": "l2_resident", "src_cfg.dma_interleave": 8, "src1_fmt.interleave": 8}
    first, second = decoded("binary", fields | {"src2_type": "dma_kept_in_l2"}).sources
    assert (first.view.interleave, second.view.interleave, second.kept.interleave) == (1, 8, 1)


def test_result_type_1_writes_dram():
    assert decoded("copy", {"result_cfg.type": 1}) == decoded("copy", {})


def test_a_view_that_wraps_meets_what_lies_at_the_start_of_l2():
    wrapping, low, middle = (View(L2, base, (1, 1, 1, 1, 32), (0, 0, 0, 0)) for base in (0x1FFFF0, 0x20, 0x30))
    assert wrapping.spans == ((0x1FFFF0, 0x200000), (0, 0x30))
    assert wrapping.meets(low) and low.meets(wrapping) and not wrapping.meets(middle)


@pytest.mark.parametrize(
    ("example", "fields", "summary"),
    [
        ("pool", {"pool_mode": 0}, "average pool 3x3 stride 2x2"),
        ("pool", {"pool_mode": 1, "pre_scale.pre_scale": 9}, "average pool 3x3 stride 2x2 counting padding * 9"),
        ("pool", {"pool_mode": 3, "padding_mode": "positive"}, "min pool 3x3 stride 2x2"),
        ("reduce", {"pool_mode": 0, "nl_mode": 3}, "reduce sum then sqrt"),
        ("copy", {"op_mode": "max", "max_pool_mode": 1, "padding_mode": "positive"}, "min over channels"),
        ("reduce", {"op": "sum_sqr"}, "reduce sum of square"),
        ("binary", {"first_source": 1}, "subtract"),
        ("binary", {"first_source": 1, "second_source": "negated_src2"}, "add"),
    ],
)
def test_modes(example, fields, summary):
    assert action(decoded(example, fields), NAMES) == summary


@pytest.mark.parametrize(
    ("example", "pool_mode", "matters"), [("reduce", 0, True), ("reduce", 2, False), ("unary", 0, False)]
)
def test_the_patch_decides_values_only_in_a_sum(example, pool_mode, matters):
    narrow, wide = (canonical(decoded(example, {"pool_mode": pool_mode, "patch_width": n}), NAMES) for n in (4, 9))
    assert (narrow != wide) == matters


def test_each_unknown_bit_is_its_own_fault_and_leaves_the_meaning_readable():
    operation = decoded("conv", {0x34: 1 << 31 | 1 << 3, "context_switch_in": 1, "context_switch_out": 1})
    assert operation._replace(faults=()) == decoded("conv", {})
    assert all(fault.is_unknown_bit for fault in operation.faults)
    assert [(fault.field.removeprefix("common.cfg."), fault.found) for fault in operation.faults] == [
        ("context_switch_in", "1"),
        ("context_switch_out", "1"),
        ("unknown_bits", "0x8 (bit 3)"),
        ("unknown_bits", "0x80000000 (bit 31)"),
    ]


def test_a_task_that_does_not_decode_gives_its_other_causes():
    fields = {"op_mode": 7, "nonlinear_mode": 3, "matrix_bias_en": 1, "pe_cfg.op": 7}
    task = with_fields(H13, EXAMPLES["copy"].descriptors[0], fields)
    with pytest.raises(Refused) as caught:
        decode(H13, task)
    faults = [caught.value.fault, *further_faults(H13, task, caught.value.fault)]
    assert [fault.field.rpartition(".")[2] for fault in faults] == ["op_mode", "nonlinear_mode", "matrix_bias_en"]


@pytest.mark.parametrize(
    ("name", "fields", "summary"),
    [
        ("tanh", {}, "tanh"),
        ("exp2", {"post_scale.scale": 1.442695}, "exp"),
        ("rsqrt", {"acc_bias.bias": 0.5}, "copy + 0.5 then rsqrt"),
    ],
)
def test_a_known_table_goes_by_name(name, fields, summary):
    shape, data = (1, 1, 1, 4), table_bytes(KNOWN_LUTS[name])
    made = program(plain(shape) | COPY | {"nonlinear_mode": "lut"} | fields, shape, streams=[data])
    operation = decode(H13, made.descriptors[0])
    assert action(operation, Names((), (), {1: data})) == summary
    assert "table activation" in action(operation, Names((), (), {1: data[:10] + b"\1" + data[11:]}))


@pytest.mark.parametrize(
    ("bounds", "lines", "name"),
    [
        ((0, 6, 0, 6), (1, 0, 1, 0), "relu6"),
        ((-1, INF, -1, INF), (1, 0, 1, 0), "clamp(-1, inf)"),
        ((-INF, INF, -INF, INF), (0.125, 0, 1, 0), "leaky_relu(0.125)"),
        ((0, 6, 0, 5), (1, 0, 1, 0), None),
        ((-1, 1, -1, 1), (1, 0.5, 1, 0), None),
    ],
)
def test_names_of_tables_made_of_lines(bounds, lines, name):
    assert lut_name(parse_table(table(bounds, [0] * 33, lines, scale=64, mode=1))) == name


def test_apples_tables_go_by_name(shared):
    for file, name in {
        "samples/h13/sigmoid_w77": "sigmoid",
        "corpus/h13_hard_sigmoid_times_x_c1": "hard_sigmoid",
    }.items():
        made = anetools.load(shared / f"{file}.hwx")
        names = Names((), (), made.constants)
        assert any(action(operation, names).endswith(name) for operation in made.decoded)


def test_the_corpus_decodes_without_a_fault(shared):
    """Compressed programs are left to the tests that run them."""
    entries = json.loads((shared / "corpus/manifest.json").read_text())
    files = [entry["file"] for entry in entries if entry["file"].endswith(".hwx")]
    assert len(files) > 70
    for file in files:
        for operation in anetools.load(shared / "corpus" / file).decoded:
            assert getattr(operation, "faults", operation) == (), file


def test_the_clamp_and_unwritten_source_formats_of_h14(shared):
    hardswish = anetools.load(shared / "corpus/h14_hardswish_c1.hwx")
    assert hardswish.decoded[0].engine.clamp == (0, 6)
    [fault] = edited(hardswish, {"output_relu": 0}).decoded[0].faults
    assert (fault.field, fault.is_unknown_bit) == ("pe.output_clamp.high", True)
    condition = anetools.load(shared / "corpus/h14_select_c64.hwx").decoded[0].sources[0].view
    assert (condition.dtype, condition.interleave) == ("uint8", 1)
