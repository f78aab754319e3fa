"""The placement rules, on Apple's programs and at their edges."""

import pytest

import anetools
from anetools.verify.placement import HANGS, hazards
from anetools.verify.rules import PLACEMENT
from support.apple_programs import apple_programs
from support.common import needs_shared
from support.large_graphs import Net

SOURCE_STRIDE, DMA_DIRECT = "l2.src1_channel_stride.stride", "tile_dma_dst.dma_cfg.l2_buffer_mode"


def rules_after(program, edits, task=0):
    edited = program.set({f"tasks[{task}].{path}": value for path, value in edits.items()})
    return {finding.rule for finding in anetools.check(edited)}


def relu(*shape):
    net = Net()
    return net.program(net.op("activation", net.input(*shape), function="relu"))


def add(generation="h13", shape=(1, 2, 4, 100)):
    net = Net(generation)
    return net.program(net.op("add", net.input(*shape), net.input(*shape)))


def conv(shape=(1, 4, 16, 16), outputs=4, size=(3, 3), **options):
    net = Net()
    return net.program(net.op("conv", net.input(*shape), weights=net.weights(outputs, shape[1], *size), **options))


def chain(generation="h13", shape=(4, 40)):
    """An NE task, one that reads another input, and a PE task that reads both results."""
    net = Net(generation)
    first, second = (net.op("activation", net.input(*shape), function="tanh") for _ in range(2))
    return net.program(net.op("add", first, second))


def product():
    net = Net()
    return net.program(net.op("matmul", net.op("activation", net.input(4, 32), function="relu"), net.input(32, 8)))


def two_products():
    """The second one's coefficients take the scratch that the first one's had."""
    net = Net()
    right = net.input(32, 32)
    return net.program(net.op("matmul", net.op("matmul", net.input(32, 32), right), right))


def shifts(shift):
    return {f"common.cfg.sh_{name}": shift for name in ("min", "pref", "max")}


def wider_than_kernel_memory():
    """Streams that are right for 128 positions, in a task of one row more."""
    program = conv((1, 4096, 2, 128), 256, (1, 1), stride=(2, 1), sparse=False)
    return program.set({"outputs.y.shape[2]": 2, "outputs.y.strides": [131072, 512, 256, 2]})


# A clean program, the task to edit, its edits, and the end of the path at fault.
EXAMPLES = {
    "zero-tile": (add, 0, {"common.tile_cfg.tile_height": 0}, "tile_height"),
    "ne-patch": (conv, 0, {"common.patch_cfg": 4}, "patch_width"),
    "l2-stride": (add, 0, {"l2.src2_channel_stride.stride": 0xC0}, "src2_channel_stride.stride"),
    "buffer-mode": (add, 0, {DMA_DIRECT: False}, "dma_cfg.l2_buffer_mode"),
    "pe-direct-result": (add, 0, {"common.patch_cfg.patch_width": 4}, "result_cfg.l2_buffer_mode"),
    "dram-dependency": (
        lambda: chain(shape=(1100, 1024)),
        *(2, {"tile_dma_src.src1_dma_cfg.dependency_mode": 0}, "dependency_mode"),
    ),
    "source-routing": (add, 0, {"common.cfg.source_routing": "src1"}, "source_routing"),
    "tile-height": (add, 0, {"common.tile_cfg.tile_height": 5}, "tile_height"),
    "patch-width": (lambda: add("h14"), 0, {"common.patch_cfg.patch_width": 9}, "patch_width"),
    "strip-width": (conv, 0, shifts(0), "sh_max"),
    "small-source": (conv, 0, {"common.cfg.small_source_mode": 1}, "small_source_mode"),
    "ne-direct-result": (conv, 0, shifts(4), "result_cfg.l2_buffer_mode"),
    "staging-stride": (conv, 0, {"l2.src1_row_stride.stride": 0x70}, "src1_row_stride.stride"),
    "staging-bounds": (conv, 0, {"l2.result_base.addr": 0x1FFF00}, "result_base.addr"),
    "staging-overlap": (add, 0, {"l2.src2_base.addr": 0x100}, "src2_base.addr"),
    "staging-clobber": (chain, 1, {"l2.src1_base.addr": 0}, "src1_base.addr"),
    "accumulators": (lambda: conv(outputs=256), 0, {"common.cfg.acc_double_buf_en": True}, "ocg_size"),
    "core-share": (lambda: relu(2, 4, 40), 0, {"common.cfg.active_ne": 2}, "active_ne"),
    "kernel-memory": (
        wider_than_kernel_memory,
        *(0, {"common.out_dim.height": 2, "tile_dma_dst.plane_stride.stride": 512}, "coeff_size_0.size"),
    ),
    "kernel-width": (lambda: conv(size=(1, 10), stride=(1, 2), sparse=False), 0, {"common.conv_cfg.sx": 1}, "kw"),
    "l2-dependency": (chain, 2, {"l2.src_cfg.alias_conv_result": False}, "alias_conv_result"),
    "weights-dependency": (product, 1, {"header.flags.tde": False}, "tde"),
    "weights-overwrite": (two_products, 2, {"tile_dma_dst.dma_cfg.unknown_19": False}, "unknown_19"),
    "dram-flags": (add, 0, {"header.flags.dst_loc": False}, "dst_loc"),
    "live-outs": (lambda: chain("h16"), 1, {"header.live_outs.mask": 0}, "live_outs.mask"),
    "first-task": (add, 0, {"l2.result_cfg.alias_planar_src": False}, "alias_planar_src"),
    "last-task": (lambda: add("h15"), 0, {"kernel_dma_src.master_cfg.last_task": False}, "last_task"),
    "text-boundary": (chain, 2, {"offset": 0x3F00}, "offset"),
}


@pytest.mark.parametrize("rule", PLACEMENT)
def test_a_rule_fires_at_its_task_and_field(rule):
    make, task, edits, field = EXAMPLES[rule]
    edited = make().set({f"tasks[{task}].{path}": value for path, value in edits.items()})
    (finding,) = (each for each in anetools.check(edited) if each.rule == rule)
    assert finding.task == task and finding.path.endswith(field)


@needs_shared
def test_no_program_of_apples_has_an_error_or_breaks_a_placement_rule():
    programs = apple_programs()
    found = {
        (name, finding.rule)
        for name, program in programs.items()
        for finding in anetools.check(program)
        if finding.severity == "error" or finding.rule in PLACEMENT
    }
    assert len(programs) >= 156 and not found


@needs_shared
@pytest.mark.parametrize(
    ("name", "task", "path", "value", "rule"),
    [
        # Apple packs its areas tightly, so 16 bytes less, or one more row, is too much.
        ("relu_w77.hwx", 0, SOURCE_STRIDE, 0x90, "l2-stride"),
        ("relu_w77.hwx", 0, "common.patch_cfg", 4, "ne-patch"),
        ("relu_w77.hwx", 0, "l2.result_base.addr", 0x90, "staging-overlap"),
        ("h13_gpt2_add_32_768.hwx", 0, "l2.src2_base.addr", 0x7FF0, "staging-overlap"),
        ("h13_bilinear2x_c1_128x128.hwx", 0, SOURCE_STRIDE, 0x80, "staging-stride"),
        ("h13_pointwise_depthwise_pointwise_c256_56x56.hwx", 2, "common.tile_cfg.tile_height", 33, "staging-overlap"),
        ("h13_gpt2_linear_32_768_768_forward.hwx", 2, "l2.src1_base.addr", 0x1000, "staging-clobber"),
        ("h13_gpt2_linear_32_768_768_forward.hwx", 3, "l2.src_cfg.alias_conv_result", False, "l2-dependency"),
        ("h13_gpt2_attention_qk_forward.hwx", 3, "header.dependency.dtid", 0, "weights-dependency"),
        ("h14_softmax_64x8x8.hwx", 1, "header.live_outs.mask", 0, "live-outs"),
    ],
)
def test_one_edit_of_apples_program_breaks_a_rule(name, task, path, value, rule):
    assert rule in rules_after(apple_programs()[name], {path: value}, task)


def test_a_staging_area_may_end_exactly_at_the_end_of_l2():
    program = relu(1, 4, 8, 32)  # 2048 bytes
    assert not rules_after(program, {"l2.src1_base.addr": 0x200000 - 2048})
    assert rules_after(program, {"l2.src1_base.addr": 0x200000 - 2032}) == {"staging-bounds"}


def test_a_staged_row_need_only_hold_one_strip():
    program = relu(1, 1, 1, 1000)
    assert not rules_after(program, {**shifts(2), SOURCE_STRIDE: 64})
    assert rules_after(program, {SOURCE_STRIDE: 240}) == {"l2-stride"}


def test_a_wait_in_a_task_between_the_writer_and_the_reader_serves():
    net = Net()
    x = net.input(4, 40)
    program = net.program(net.op("add", net.op("activation", x, function="tanh"), net.op("mul", x, x)))
    assert [task.fields["l2.src_cfg.alias_conv_result"] for task in program.tasks] == [True, True, False]
    assert rules_after(program, {"l2.src_cfg.alias_conv_result": False}, 1) == {"l2-dependency"}
    assert not rules_after(program, {"l2.src_cfg.alias_conv_result": False, "l2.src_cfg.dependent": 1}, 1)


@pytest.mark.parametrize(
    ("rows", "edit", "expected"),
    [
        (1, {"common.tile_cfg.tile_height": 0}, [("zero-tile", True)]),
        (1, {"common.patch_cfg": 4}, [("ne-patch", True)]),
        (1, {SOURCE_STRIDE: 0x90}, [("l2-stride", True)]),
        (1, {DMA_DIRECT: False}, []),  # an M1 ran this
        (4, {DMA_DIRECT: False}, [("buffer-mode", True)]),
        (4, {"l2.src1_base.addr": 0x1FFFF0}, [("staging-bounds", False)]),
        (4, {"header.log_events.mask": 0}, []),
    ],
)
def test_hazards_are_what_would_hang_a_device_or_corrupt_its_result(rows, edit, expected):
    program = relu(rows, 77).set({f"tasks[0].{path}": value for path, value in edit.items()})
    assert [(fault.rule, fault.rule in HANGS) for fault in hazards(program)] == expected
