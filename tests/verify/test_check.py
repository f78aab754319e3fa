import json
import re
from pathlib import Path

import numpy as np
import pytest

import anetools
from anetools.verify.rules import DRIVER_FILES, PLACEMENT, RULES
from support.check_cases import one_op, relu, sliced_model
from support.programs import TANH, edit, saved, weights

DMA_SOURCE, DMA_RESULT = "tile_dma_src.src1_", "tile_dma_dst."


def conv(kernel=None, shape=(1, 4, 8, 8), **options):
    kernel = weights(4, 4, 3, 3) if kernel is None else kernel
    return saved("conv.hwx", [shape], lambda net, a: net.conv(a, kernel, **options))


def two_tasks():
    return saved("two.hwx", [(1, 2, 4, 40)], lambda net, a: net.add(net.activation(a, "relu"), 1))


def matmul():
    return saved("matmul.hwx", [(2, 8), (8, 3)], lambda net, a, b: net.matmul(a, b))


def h14(ane, *settings):
    """The tanh fixture's tensors under a copy task for H14."""
    with open("h14.yaml", "w") as file:
        file.write("""
generation: h14
inputs: {x: {shape: [1, 1, 1, 32], bar: 4}}
outputs: {y: {shape: [1, 1, 1, 32], bar: 5}}
tasks:
- common: {in_dim: {width: 32, height: 1}, out_dim: {width: 32, height: 1}, in_channels: 1, out_channels: 1,
           cfg: {task_type: pe_one_operand}, tile_cfg: {tile_height: 1}}
  l2: {src_cfg: {type: dma}, src1_channel_stride: 0x40, result_cfg: {type: dma}}
  tile_dma_src: {src1_dma_cfg: {en: true}, src1_base_lo: {bar: 4}, src1_fmt: 0x1002031}
  tile_dma_dst: {dma_cfg: {en: true}, base_lo: {bar: 5}, fmt: 0x1302031}
""")
    ane("check", "h14.yaml")
    return edit(ane, "h14.yaml", *settings)


def swapped_bars(path):
    """In the first task of a .ane file, source 1 on BAR 4 and the result on BAR 5."""
    return patched(patched(path, 0x1020, 0x24), 0x1021, 0x50)


def patched(path, offset, value):
    data = bytearray(path.read_bytes())
    data[offset] = value
    path.write_bytes(data)
    return path


# Each rule's example, with the task, the end of the path, and what was found and expected.
EXAMPLES = {
    "unknown-mode": (lambda ane: edit(ane, relu(), "ne.mac_cfg.op_mode=5"), 0, "op_mode", "5", "bypass"),
    "unknown-bits": (
        lambda ane: edit(ane, relu(), "ne.mac_cfg.unknown_bits=0x1000000"),
        0,
        "unknown_bits",
        "0x1000000",
        "0",
    ),
    "unknown-record": (lambda ane: h14(ane, "common.in_dim.bar=4"), 0, "in_dim.bar", "relative", "plain"),
    "unknown-table": (lambda ane: edit(ane, TANH, "coefficients.table.index_mode=8"), 0, "index_mode", "8", "7"),
    "unwritten-register": (lambda ane: h14(ane, "common.cfg.task_type=ne"), 0, "ne.mac_cfg", "no write", "one"),
    "zero-extent": (lambda ane: edit(ane, relu(), "common.group_conv_cfg=0"), 0, "num_groups", "0", "1"),
    "zero-window": (lambda ane: edit(ane, relu(), "common.conv_cfg=0"), 0, "conv_cfg.kh", "0", "1"),
    "zero-format": (lambda ane: edit(ane, relu(), f"{DMA_RESULT}fmt=0"), 0, "fmt.interleave", "0", "1"),
    "zero-tile": (lambda ane: edit(ane, relu(), "common.tile_cfg.tile_height=0"), 0, "tile_height", "0", "1"),
    "shape-mismatch": (lambda ane: edit(ane, relu(), "common.out_channels.channels=64"), 0, "channels", "64", "1"),
    "format-mismatch": (
        lambda ane: edit(ane, relu(), f"{DMA_SOURCE}fmt.mem_fmt=int8"),
        0,
        "mem_fmt",
        "int8",
        "float16",
    ),
    "dma-disabled": (lambda ane: edit(ane, relu(), f"{DMA_SOURCE}dma_cfg=0"), 0, "src1_dma_cfg.en", "0", "1"),
    "unmapped-bar": (lambda ane: edit(ane, relu(), "header.bases.rbase0=9"), 0, "rbase0", "9", "5"),
    "out-of-bounds": (
        lambda ane: edit(ane, relu((1, 512, 1, 1)), "inputs.a.shape=[1, 256, 1, 1]"),
        *(0, "src1_base.addr", str(511 * 64 + 2), "16384"),
    ),
    "row-stride": (
        lambda ane: edit(ane, relu((1, 1, 8, 375)), f"{DMA_SOURCE}row_stride.stride=384"),
        *(0, "src1_row_stride.stride", "384", "768"),
    ),
    "l2-stride": (
        lambda ane: edit(ane, TANH, "l2.src1_channel_stride.stride=0x50"),
        0,
        "channel_stride.stride",
        "0x50",
        "0xa0",
    ),
    "overlapping-write": (
        lambda ane: edit(ane, two_tasks(), "l2.result_row_stride.stride=0x10"),
        *(0, "result_row_stride.stride", "0x10", "0x50"),
    ),
    "read-only-write": (lambda ane: edit(ane, relu(), "header.bases.wbase=5"), 0, "wbase", "BAR 5", "output"),
    "unwritten-output": (
        lambda ane: edit(ane, relu(), "outputs.y.shape=[1, 1, 2, 77]"),
        None,
        "outputs.y",
        "77",
        "154",
    ),
    "undefined-read": (
        lambda ane: edit(ane, two_tasks(), "tasks[1].l2.src1_base.addr=0x1000"),
        1,
        "src1_base.addr",
        "L2+0x1000",
        "0",
    ),
    "missing-table": (
        lambda ane: edit(ane, relu(), "ne.mac_cfg.nonlinear_mode=lut"),
        0,
        "nonlinear_mode",
        "lut",
        "128",
    ),
    "missing-stream": (
        lambda ane: edit(ane, conv(), "kernel_dma_src.coeff_dma_cfg_2.en=false"),
        0,
        "cfg_2.en",
        "3",
        "4",
    ),
    "stream-length": (
        lambda ane: edit(ane, conv(), "kernel_dma_src.coeff_size_0.size=0x40"),
        0,
        "size_0.size",
        "0x40",
        "0x80",
    ),
    "sparse-block": (
        lambda ane: patched(conv(shape=(1, 4, 32, 32), stride=2), 0x4280, 0x57),
        0,
        "size_0.size",
        "87",
        "88",
    ),
    "broken-chain": (lambda ane: edit(ane, relu(), "l2.src_cfg.type=chained"), 0, "src_cfg.type", "chained", "before"),
    "broken-link": (
        lambda ane: edit(ane, relu(), "container.overrides.program.task_count=2"),
        None,
        "task_count",
        "2",
        "1",
    ),
    "task-count": (
        lambda ane: edit(ane, two_tasks(), "container.overrides.program.task_count=1"),
        None,
        "task_count",
        "1",
        "2",
    ),
    "tensor-layout": (lambda ane: edit(ane, relu(), "inputs.a.dtype=float"), None, "inputs.a", "float", "float16"),
    "driver-output-bar": (
        lambda ane: swapped_bars(saved("p.ane", [(1, 8)], lambda net, a: net.add(a, 1), format="ane")),
        *(0, "wbase", "BAR 5", "BAR 4"),
    ),
    "bar-slots": (lambda ane: edit(ane, relu(), "inputs.spare={shape: [1], bar: 40}"), None, "spare.bar", "40", "32"),
    "address-window": (
        lambda ane: edit(
            ane,
            saved("p.ane", [(1, 8)], lambda net, a: net.add(a, 1), format="ane"),
            "scratch=0xf0000000",
            name="e.ane",
        ),
        None,
        "scratch",
        "4026",
        "3758096384",
    ),
    "extent-limit": (
        lambda ane: edit(
            ane,
            relu((1, 16384)),
            *(
                f"{path}=16385"
                for path in ("common.in_dim.width", "common.out_dim.width", "inputs.a.shape[3]", "outputs.y.shape[3]")
            ),
        ),
        *(0, "in_dim.width", "16385", "16384"),
    ),
    "kernel-limit": (
        lambda ane: edit(
            ane,
            conv(weights(1, 1, 1, 12), (1, 1, 1, 40), stride=2),
            "common.conv_cfg.kw=14",
            f"coefficients.weights={[1] * 14}",
        ),
        0,
        "kw",
        "14",
        "13",
    ),
    "weight-limit": (
        lambda ane: (
            np.save("w.npy", np.zeros((4097, 2048), np.float16)),
            edit(
                ane,
                conv(np.zeros((2048, 2048, 1, 1)), (1, 2048, 1, 1)),
                "common.out_channels.channels=4097",
                "outputs.y.shape[1]=4097",
                "coefficients.weights=w.npy",
            ),
        )[1],
        *(0, "weights", str(4097 * 4096), "16777216"),
    ),
    "runtime-batch": (
        lambda ane: edit(
            ane,
            matmul(),
            "common.group_conv_cfg.num_groups=2",
            "ne.kernel_cfg.group_kernel_reuse=true",
            f"{DMA_SOURCE}group_stride.stride=0",
            "outputs.y.shape=[2, 1, 2, 3]",
            f"{DMA_RESULT}group_stride.stride=0x80",
        ),
        *(0, "num_groups", "2", "1"),
    ),
    "accumulator-range": (lambda ane: conv(np.full((1, 4, 3, 3), 1000)), 0, "weights", "36000", "32768"),
    "tiny-weights": (lambda ane: conv(np.full((1, 4, 3, 3), 1e-6)), 0, "weights", "36", "36"),
    "column-slice": (lambda ane: sliced_model(), 0, "tasks[0]", "column-slice", "4094"),
    "core-ml-refusal": (lambda ane: one_op("fp32", "relu(x = x)"), None, "model", "float32", "convert it to float16"),
    "core-ml-defect": (lambda ane: one_op("fp16", "conv(x = x, weight = x)"), 0, "tasks[0]", "batched", "use batch 1"),
    "pool-scale": (
        lambda ane: edit(
            ane,
            saved("pool.hwx", [(4, 4)], lambda net, a: net.pool(a, "average", 2)),
            "pe.final_scale.final_scale=0.25",
        ),
        *(0, "final_scale", "0.25", "1"),
    ),
    "stray-coefficients": (lambda ane: patched(conv(), 0x4280 + 80, 1), 0, "padding", "1 non-zero", "too late"),
    "slice-gain": (
        lambda ane: edit(ane, relu(), "ne.mac_cfg.nonlinear_mode=none", "ne.post_scale.scale=16"),
        0,
        "scale",
        "16",
        "4094",
    ),
}


def test_every_rule_has_an_example():
    """Those of placement are in test_placement.py, and those of driver files with the containers' tests."""
    assert {*EXAMPLES, *PLACEMENT, *DRIVER_FILES} == RULES.keys()


@pytest.mark.parametrize("rule", EXAMPLES)
def test_rule_fires_with_task_field_and_both_numbers(ane, rule):
    make, task, field, found, expected = EXAMPLES[rule]
    program = make(ane)
    report = json.loads(ane("check", program, "--json", status=int(RULES[rule].severity == "error")).stdout)
    finding = next(each for each in report["findings"] if each["rule"] == rule)
    assert finding["severity"] == RULES[rule].severity
    assert finding["task"] == task and finding["path"].endswith(field)
    assert found in finding["found"] and expected in finding["expected"]

    others = [argument for each in report["findings"] for argument in ("--ignore", each["rule"])]
    assert f"0 errors, 0 warnings, {len(report['findings'])} ignored" in ane("check", program, *others).stdout


@pytest.mark.parametrize("register", ["ne.mac_cfg", "l2.result_cfg", f"{DMA_SOURCE}fmt", f"{DMA_SOURCE}dma_cfg"])
def test_the_other_zero_words_that_hang_an_m1(ane, register):
    assert "error: tasks[0]" in ane("check", edit(ane, relu(), f"{register}=0"), status=1).stdout


def test_a_write_past_the_end_of_scratch(ane):
    shape = (1, 1, 375, 3008)  # 2,256,000 bytes, too many for L2
    program = saved("big.hwx", [shape], lambda net, a: net.add(net.activation(a, "relu"), 1))
    output = ane("check", edit(ane, program, "scratch=2310144", f"{DMA_RESULT}base.addr=4560000"), status=1).stdout
    assert re.search(
        r"tasks\[0\].tile_dma_dst.base.addr .*write of 2256000 bytes at 4560000.* 2310144 bytes of scratch", output
    )


def test_scratch_read_before_it_is_written(ane):
    program = edit(ane, relu(), "scratch=0x4000", "header.bases.rbase0=3")
    assert re.search(r"tasks\[0\].* scratch\+0x0.*undefined-read", ane("check", program, status=1).stdout)


def test_a_link_to_nowhere_in_yaml_is_a_finding(ane):
    ane("disasm", two_tasks(), "-o", "two.yaml")
    with open("two.yaml") as file:
        text = file.read().replace("  header:\n", "  header:\n      next_pointer: {offset: 0x900}\n", 1)
    output = ane("check", "-", stdin=text, status=1).stdout
    assert "tasks[0].header.next_pointer.offset (layer activation_0): found 0x900, expected 0x300" in output
    assert "[broken-link]" in output


def test_idle_engines_and_axes_of_extent_one_are_skipped(ane):
    garbage = (
        "pe.pe_cfg=0xffffffff",
        f"{DMA_SOURCE}row_stride.stride=-64",
        "tile_dma_src.src2_fmt=0xffffffff",
    )
    assert anetools.check(anetools.load(edit(ane, relu(), *garbage))) == []


def test_a_finding_on_an_op_gives_its_line_and_output(ane):
    text = "inputs: {x: [1, 8]}\noutputs: [y]\ntasks:\n- {op: activation, function: relu, input: x, output: y,\n"
    text += "   set: {common.tile_cfg.tile_height: 0}}\n"
    assert "(activation -> y, line 4)" in ane("check", "-", stdin=text, status=1).stdout


def test_a_misspelt_rule_is_refused():
    with pytest.raises(anetools.AneError, match="did you mean 'row-stride'"):
        anetools.check(anetools.load(TANH), ignore=["row-strde"])


def test_the_public_converter_breaks_v7_files_only(ane, shared):
    output = ane("check", shared / "samples/h13/mul_c64_v7.ane", status=1).stdout
    assert "tasks[0].header.bases.wbase: found BAR 6, expected BAR 4" in output
    ane("check", shared / "samples/h13/mul_c64_v5.ane")


@pytest.mark.parametrize("form", ["hwx", "ane", "raw"])
@pytest.mark.parametrize(
    ("link", "status", "message"),
    [
        (0, 1, "tasks[0].header.next_pointer.offset: found 0x0, expected the offset of the next task"),
        (0x90000, 2, "tasks[0].header.next_pointer.offset: found a broken link to 0x90000"),
        (0x200, 2, "the link or size in tasks[0].header"),
    ],
)
def test_a_link_broken_in_a_binary_is_named(ane, form, link, status, message):
    ane("asm", two_tasks(), "--format", form, "-o", "whole")
    data, at = Path("whole").read_bytes(), {"hwx": 0x4000, "ane": 0x1000, "raw": 0}[form] + 28
    assert data[at : at + 4] == (0x300).to_bytes(4, "little")
    broken = data[:at] + link.to_bytes(4, "little") + data[at + 4 :]
    lines = ane("check", "-", stdin=broken, status=status).output.splitlines()
    assert any(message in line and line.endswith("[broken-link]") for line in lines), lines
