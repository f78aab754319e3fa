"""Whatever has no known meaning is refused by task, field and value; whatever has no effect is ignored."""

import re
from dataclasses import replace

import numpy as np
import pytest

import anetools
from anetools.base.errors import Refused
from anetools.emulator.session import Session
from anetools.specs.generations import by_cpusubtype
from support.handmade import COPY, edited, examples, full_path, inputs_for, output, plain, program, table
from support.mutation import exercise

EXAMPLES = examples()


def refusal(made):
    with pytest.raises(Refused) as caught:
        Session(made)
    return caught.value.fault


def assert_refused(made, fields, index=0):
    """The last of the fields is the one to be named."""
    *_, (ending, value) = fields.items()
    fault = refusal(edited(made, fields, index))
    if isinstance(ending, int):
        assert fault.task == index and fault.field.startswith(made.chip.register(ending).path)
        assert re.search("[1-9]", fault.found)
    else:
        assert (fault.task, fault.field) == (index, full_path(made.chip, ending))
        assert {str(value), f"{value:#x}" if isinstance(value, int) else ""} & set(re.findall(r"[-\w.]+", fault.found))


def each(example, ending, *values, **context):
    return [(example, context | {ending: value}) for value in values]


def ones(example, endings):
    return [(example, {ending: 1}) for ending in endings.split()]


H13_CASES = [
    *each("copy", "task_type", 7),
    *each("copy", 0x34, 1 << 7, 1 << 3, 1 << 31),
    *[("copy", {ending: 2}) for ending in ("kd", "sz", "pz", "oz", "out_depth.depth")],
    ("reduce", {"out_depth.depth": 2, "in_depth.depth": 2}),
    ("copy", {"output_transpose": 1, "out_depth.depth": 2, "in_depth.depth": 2}),
    ("copy", {"in_fmt": 3}),
    ("copy", {"out_fmt": 3}),
    ("binary", {"src2_in_fmt": 3}),
    *[
        ("binary", {f"{word}.{field}": value})
        for word in ("src1_fmt", "src2_fmt", "fmt")
        for field, value in {
            "fmt_mode": 2,
            "truncate": 1,
            "shift": 1,
            "mem_fmt": 3,
            "offset_ch": 1,
            "cmp_vec": 1,
        }.items()
    ],
    *ones("copy", " ".join(f"src1_pixel_offset_{at}.offset" for at in range(4))),
    ("l2", {"result_cfg.dma_interleave": 8}),
    ("binary", {"src2_fmt.interleave": 2}),
    *each("copy", 0x4804, 1 << 21, 1 << 27),
    *[("copy", {address: 1 << 31}) for address in (0x28, 0x2C, 0x13800, 0x17800)],
    *[("conv", {address: 1 << 31}) for address in (0x1F800, 0x1F804, 0x1F808)],
    *[("binary", {ending: 0}) for ending in ("rbe0", "rbe1", "wbe", "src1_dma_cfg.en", "tile_dma_dst.dma_cfg.en")],
    ("conv", {"kbe0": 0}),
    ("copy", {"src1_dma_cfg.en": 0, "src_cfg.type": "chained"}),
    ("copy", {"tile_dma_dst.dma_cfg.en": 0, "result_cfg.type": "chained"}),
    *ones("conv", "tbase kbase1 kbase2 kbase3 bias_dma_cfg.en post_scale_dma_cfg.en palette_dma_cfg.en"),
    ("table", {"nonlinear_lut_dma_cfg.en": 1}),
    *each("conv", "padding_mode", 1, 3),
    *each("pool", "padding_mode", 1, 3),
    *each("pool", "padding_mode", 1, 3, pool_mode="avg"),
    ("pool", {"pad_left": 3}),
    ("pool", {"out_dim.height": 4}),
    *each("copy", "op_mode", 1, 2, 5, 6, 7),
    *each("copy", "kernel_mode", 0, op_mode="max"),
    ("copy", {"kernel_mode": 0}),
    *ones("copy", "elem_mult_mode max_pool_mode matrix_bias_en ocg_size sparse_binary"),
    ("conv", {"kernel_fmt": 3}),
    ("conv", {"binary_point": 0}),
    ("conv", {"kernel_fmt": "int8", "binary_point": -4}),
    ("conv", {"arg_output_select": 0}),
    ("conv", {"right_shift": 16}),
    ("conv", {"post_scale_mode": 1, "post_scale.scale": 2}),
    ("conv", {"nonlinear_mode": 3}),
    *[("conv", {ending: 0}) for ending in ("sx", "sy", "ox", "oy", "kw", "in_dim.width", "src1_fmt.interleave")],
    ("copy", {"src1_plane_stride.stride": -64}),
    ("copy", {0x13810: 0x20}),
    *each("binary", "op", 5, 6, 7),
    ("reduce", {"pool_mode": 1}),
    ("binary", {"second_source": 1}),
    *ones("binary", "bias_scale.bias final_scale_epsilon nl_mode"),
    ("unary", {"final_scale.final_scale": 2}),
    *each("unary", 0x8800, 1 << 9, 1 << 24),
    *ones("pool", "src1_transpose output_c_to_w bias_scale.bias final_scale_epsilon op condition first_source"),
    ("pool", {"out_channels.channels": 3}),
    ("pool", {"ox": 2}),
    ("pool", {"bias_scale.scale": 0}),
    ("copy", {"op_mode": "max", "padding_mode": "negative", "max_pool_mode": 1}),
    *each("conv", "palettized_bits", 0, 9, palettized_en=1),
    ("conv", {"aligned_kernel": 1}),
    ("conv", {"coeff_dma_cfg_0.en": 0, "coeff_dma_cfg_1.en": 0, "use_prev_kernel": 1}),
    ("conv", {0xC800: 1 << 20}),
    ("conv", {"active_ne": 5}),
    *each("conv", "coeff_size_0.size", 0x80, 0x100),
    *each("sparse", "coeff_size_0.size", 0x40),
]


@pytest.mark.parametrize(("example", "fields"), H13_CASES, ids=str)
def test_refused_on_h13(example, fields):
    assert_refused(EXAMPLES[example], fields)


def test_a_chain_of_unequal_shapes_is_refused():
    fault = refusal(edited(EXAMPLES["chain"], {"in_dim.width": 2, "out_dim.width": 2}, 1))
    assert (fault.path, fault.rule) == ("tasks[1].l2.src_cfg.type", "broken-chain")
    assert "4, 2]" in fault.found and "4, 4]" in fault.expected


@pytest.mark.parametrize(
    ("settings", "field", "found"),
    [
        ({"mode": 8}, "index_mode", "8"),
        ({"mode": 11}, "index_mode", "11"),
        *[({"symmetry": code}, "symmetry", str(code)) for code in (1, 2, 4, 5, 7)],
        *[({"mode": mode}, "symmetry", "none") for mode in (3, 4)],
        ({"scale": 65}, "index_scale", "65"),
        *[({"mode": mode, "scale": 3}, "index_scale", "3") for mode in (5, 6, 7, 9, 10)],
        ({"mode": 5, "scale": 4}, "x_low", "-1.0"),
        ({}, "padding", "01"),
    ],
)
def test_unknown_tables(settings, field, found):
    data = table((-1, 1, 0, 0), [0] * 33, **settings)
    data = data[:86] + bytes([field == "padding"]) + data[87:]
    fault = refusal(program(plain((1, 1, 1, 4)) | COPY | {"nonlinear_mode": "lut"}, (1, 1, 1, 4), streams=[data]))
    assert (fault.path, fault.found) == (f"tasks[0].coefficients.table.{field}", found)


@pytest.mark.parametrize(
    ("length", "packets", "found"),
    [(1, b"\0", "1 bytes of packets"), (3, bytes(3), "block of 3 bytes"), (4, b"\2\0\x3c\0", "spare slot")],
)
def test_sparse_blocks_that_do_not_fit(length, packets, found):
    fields = plain((1, 8, 1, 1), (1, 1, 1, 1)) | {"op_mode": "conv", "kernel_mode": 0, "kernel_cfg.sparse_fmt": 1}
    stream = (length.to_bytes(3, "little") + packets).ljust(64, b"\0")
    fault = refusal(program(fields | {"unicast_en": 0}, (1, 8, 1, 1), (1, 1, 1, 1), streams=[stream]))
    assert (fault.path, fault.rule) == ("tasks[0].kernel_dma_src.coeff_size_0.size", "sparse-block")
    assert found in fault.found


@pytest.mark.parametrize("cpusubtype", [1, 3, 8, 11])
def test_an_unknown_generation_is_refused_by_name(cpusubtype):
    assert f"cpusubtype {cpusubtype}" in refusal(replace(EXAMPLES["copy"], chip=by_cpusubtype(cpusubtype))).found


CONV14, ADD16, ALIGNED14 = "h14_conv3x3_bias", "h16_add_c64", "h14_batched_matvec_16x128"
TABLE16, CONV16 = "h16_rsqrt_c64", "h16_conv3x3_template"
LATER_CASES = [
    (CONV14, {0x1180: 1}),
    (ADD16, {"src1_base_hi.addr": 1 << 32}),
    (ADD16, {"src1_dma_cfg.en": 0}),
    (ADD16, {"src2_dma_cfg.en": 0}),
    (CONV14, {"tile_dma_dst.dma_cfg.en": 0}),
    (CONV14, {"in_fmt": 3}),
    (ADD16, {"src1_fmt.mem_fmt": "uint8"}),
    (CONV14, {"out_depth.depth": 2, "in_depth.depth": 2}),
    (ADD16, {"out_depth.depth": 2}),
    (ADD16, {"kd": 1}),
    *ones(CONV14, "bias_dma_cfg.en post_scale_dma_cfg.en palette_dma_cfg.en"),
    *each(CONV14, 0xD00, *(1 << bit for bit in range(17, 28))),
    (ALIGNED14, {"mac_cfg.bias_mode": 1, "aligned_kernel": 1}),
    (ALIGNED14, {"kernel_cfg.sparse_fmt": 1, "aligned_kernel": 1}),
    (ALIGNED14, {"kw": 3, "aligned_kernel": 1}),
    (ALIGNED14, {"fill_lower_ne": 0}),
    (ALIGNED14, {"coeff_size_0.size": 0x40}),
    (CONV14, {"fill_lower_ne": 1}),
    (TABLE16, {"nonlinear_lut_dma_cfg.en": 0}),
    (TABLE16, {"nonlinear_lut_size.size": 0x40}),
    *ones(CONV16, "fat_tile_en wu_stack_log2"),
    (TABLE16, {0x40: 1 << 6}),
    *each(CONV16, 0x3C, *(1 << bit for bit in (22, 23, 24, 25, 26, 27, 30))),
    ("h16_depthwise3x3_template", {"ocg_size": 1}),
    (TABLE16, {"op_mode": 2}),
    (CONV14, {"small_source_mode": 0, "ocg_size": 0, "kernel_cfg.sparse_fmt": 1}),
    *each(ADD16, "condition", 1, 6),
    *each("h15_add_c64", "condition", 1, 7),
    *ones("h17_add_c64", "winograd"),
    *ones("h17_matmul_8x256", "winograd"),
]


@pytest.mark.parametrize(("name", "fields"), LATER_CASES, ids=str)
def test_refused_on_later_generations(shared, name, fields):
    assert_refused(anetools.load(shared / f"samples/rebuilt/{name}.hwx"), fields)


@pytest.mark.parametrize("register", ["ne.mac_cfg", "ne.post_scale", "tile_dma_src.src1_fmt", "tile_dma_dst.fmt"])
def test_a_register_without_a_known_default_must_be_written(shared, register):
    made = anetools.load(shared / f"samples/rebuilt/{CONV14}.hwx")
    words = {at: word for at, word in made.descriptors[0].words.items() if made.chip.register(at).path != register}
    fault = refusal(replace(made, descriptors=(made.descriptors[0]._replace(words=words, records=None),)))
    assert (fault.path, fault.found) == (f"tasks[0].{register}", "no write")


def test_relative_records(shared):
    made = anetools.load(shared / f"samples/rebuilt/{ADD16}.hwx")
    [task], base = made.descriptors, made.chip.address("tile_dma_src.src1_base.addr")
    for bars, field, found in [
        ({at: bar for at, bar in task.bars.items() if at not in (base, base + 4)}, "src1_base_lo.bar", "no BAR"),
        ({**task.bars, base: 20, base + 4: 20}, "src1_base_lo.bar", "BAR 20"),
        ({**task.bars, made.chip.address("pe.pe_cfg.op"): 4}, "pe_cfg.bar", "a relative write"),
    ]:
        fault = refusal(replace(made, descriptors=(task._replace(bars=bars, records=None),)))
        assert (fault.task, fault.found) == (0, found) and fault.field.endswith(field)


def test_result_type_1_leaves_nothing_in_l2(shared):
    made = anetools.load(shared / "samples/rebuilt/h15_mul_scalar_c64.hwx")
    made = edited(replace(made, descriptors=made.descriptors * 2), {"result_cfg.type": 1, "result_base.addr": 0})
    fault = refusal(edited(made, {"src1_cfg.type": 0, "src1_dma_cfg.en": 0, "l2.src1_base.addr": 0}, 1))
    assert (fault.path, fault.rule) == ("tasks[1].l2.src1_base.addr", "undefined-read")


def whole(first, last):
    return dict.fromkeys(range(first, last + 4, 4), 0xFFFFFFFF)


HINTS = whole(0x38, 0x3C) | {0x28: 0x7FFF, 0x2C: 0x1FF, 0x34: 0x04877703, 0x4804: 0x06500FFC, 0x4830: 0x00500FF8}
HINTS |= {0x13800: 0xFFFF0, 0x13804: 0xFFFF0, 0x13840: 0x100, 0x17800: 0x0FCC03F0}
HINTS |= dict.fromkeys(range(0x1F808, 0x1F848, 4), 0x100003F0)
STAGING, SECOND_SOURCE = (
    whole(0x4808, 0x482C) | whole(0x4834, 0x4844),
    whole(0x1381C, 0x1382C) | whole(0x1383C, 0x1383C),
)
UNUSED_STRIDES = whole(0x13814, 0x13818) | whole(0x17810, 0x17814)
IDLE_PE, IDLE_NE = whole(0x8800, 0x880C) | whole(0x30, 0x30), whole(0xC800, 0xC810) | whole(0x1F800, 0x1F8F4)


@pytest.mark.parametrize(
    ("example", "masks"),
    [
        *[(name, HINTS | STAGING | UNUSED_STRIDES | SECOND_SOURCE | IDLE_PE) for name in ("copy", "conv", "table")],
        *[(name, HINTS | STAGING | UNUSED_STRIDES | IDLE_NE | whole(0x1C, 0x1C)) for name in ("unary", "binary")],
        ("conv", {0x34: 4} | whole(0x1F850, 0x1F884) | whole(0x1F890, 0x1F8C4)),
        ("l2", whole(0x17804, 0x17818)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_garbage_in_what_a_task_does_not_use_changes_nothing(example, masks):
    made, rng = EXAMPLES[example], np.random.default_rng(0)
    inputs = inputs_for(made)
    for _ in range(8):
        garbage = {address: int(rng.integers(1 << 32)) & mask for address, mask in masks.items()}
        assert np.array_equal(output(edited(made, garbage), **inputs), output(made, **inputs))


def test_a_mutated_program_runs_or_is_refused():
    rng = np.random.default_rng(0)
    ran = [exercise(rng.bytes(2 + 4 * int(rng.integers(1, 6)))) for _ in range(300)]
    assert 30 < sum(ran) < 270
