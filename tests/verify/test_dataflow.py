"""Bounds, undefined bytes, chains, L2 and the task manager."""

from dataclasses import replace

import numpy as np
import pytest

import anetools
from anetools.base.errors import Refused
from support.handmade import (
    BINARY,
    COPY,
    H13,
    SCRATCH,
    UNARY,
    X,
    Y,
    dram,
    edited,
    examples,
    extents,
    integers,
    l2,
    output,
    plain,
    program,
)

SHAPE = (1, 4, 4, 4)
x, KEEP, FETCH = integers(*SHAPE), plain(SHAPE) | COPY | l2("result", 0, SHAPE), plain(SHAPE) | l2("src1", 0, SHAPE)


@pytest.mark.parametrize(
    ("example", "fields", "rule", "path"),
    [
        ("copy", {"tile_dma_src.src1_base.addr": 64}, "out-of-bounds", "tasks[0].tile_dma_src.src1_base.addr"),
        ("copy", {"tile_dma_dst.plane_stride.stride": 320}, "out-of-bounds", "tasks[0].tile_dma_dst.base.addr"),
        ("binary", {"src2_plane_stride.stride": 320}, "out-of-bounds", "tasks[0].tile_dma_src.src2_base.addr"),
        ("l2", {"result_row_stride.stride": 0x100000}, "out-of-bounds", "tasks[0].l2.result_base.addr"),
        ("conv", {"coeff_base_1.addr": 0x100}, "out-of-bounds", "tasks[0].kernel_dma_src.coeff_base_1.addr"),
        ("copy", {"rbase0": 9}, "unmapped-bar", "tasks[0].header.bases.rbase0"),
        ("copy", {"wbase": X}, "read-only-write", "tasks[0].header.bases.wbase"),
        ("copy", {"tile_dma_dst.row_stride.stride": 0}, "overlapping-write", "tasks[0].tile_dma_dst.row_stride.stride"),
        ("copy", {"out_dim.height": 3}, "unwritten-output", "outputs.y"),
        ("copy", {"in_dim.width": 5, "out_dim.width": 5, "rbase0": Y}, "undefined-read", "tasks[0].tile_dma_src"),
        ("l2", {"result_base.addr": 64}, "undefined-read", "tasks[1].l2.src1_base.addr"),
        ("copy", {"nonlinear_mode": "lut"}, "missing-table", "tasks[0].ne.mac_cfg.nonlinear_mode"),
        ("conv", {"coeff_dma_cfg_1.en": 0}, "missing-stream", "tasks[0].kernel_dma_src.coeff_dma_cfg_1.en"),
    ],
)
def test_a_bad_access_is_refused_and_check_agrees(example, fields, rule, path):
    made = edited(examples()[example], fields)
    with pytest.raises(Refused) as caught:
        anetools.run(made, {tensor.name: x for tensor in made.inputs})
    assert caught.value.fault.rule == rule and caught.value.fault.path.startswith(path)
    assert (rule, caught.value.fault.path) in {(each.rule, each.path) for each in anetools.check(made)}


def test_undefined_bytes_matter_only_where_they_reach_an_output():
    wide = plain(SHAPE) | COPY | extents((1, 4, 4, 5), (1, 4, 4, 5)) | l2("result", 0, SHAPE)
    assert np.array_equal(output(program([wide, FETCH | UNARY], SHAPE), x), x)
    pool = {"task_type": "pe_pool", "second_source": "bias", "kw": 2, "in_dim.width": 5}
    with pytest.raises(Refused, match=r"tasks\[0\].*16 elements that nothing wrote, the first at x\+0x8"):
        output(program([wide, FETCH | pool], SHAPE), x)


def test_a_staging_area_holds_nothing_afterwards_but_a_kept_source_does():
    first = plain(SHAPE) | UNARY | l2("src1", 0, SHAPE) | l2("result", 0x1000, SHAPE) | {"src1_dma_cfg.en": 1}
    first |= {"src1_relu": 1}
    second = FETCH | BINARY | l2("src2", 0x1000, SHAPE)
    kept = program([first | {"src_cfg.type": "dma_kept_in_l2"}, second], SHAPE)
    assert np.array_equal(output(kept, x), x + x.clip(0))
    with pytest.raises(Refused, match="undefined-read"):
        output(edited(kept, {"src_cfg.type": "dma"}), x)


def test_a_task_reads_all_before_it_writes_in_place():
    shape = (1, 64, 40, 64)
    values, fetch = integers(*shape), plain(shape) | l2("src1", 0, shape)
    turned = fetch | UNARY | l2("result", 0, shape) | {"output_c_to_w": 1}
    made = program([plain(shape) | COPY | l2("result", 0, shape), turned, fetch | COPY], shape)
    assert np.array_equal(output(made, values), values.swapaxes(1, 3))


def test_a_chained_result_is_rounded_on_its_way():
    made = edited(edited(examples()["chain"], {"acc_bias.bias": 4096}), {"bias_scale.bias": -4096}, 1)
    assert np.array_equal(output(made, np.ones(SHAPE)), np.zeros(SHAPE))
    assert np.array_equal(output(made, np.ones(SHAPE), arithmetic="ideal"), np.ones(SHAPE))


def test_scratch_carries_a_result():
    tasks = [plain(SHAPE) | COPY | dram("result", SCRATCH, SHAPE), plain(SHAPE) | COPY | dram("src1", SCRATCH, SHAPE)]
    assert np.array_equal(output(program(tasks, SHAPE, scratch=1024), x), x)
    with pytest.raises(Refused, match="at most the 960 bytes of scratch"):
        output(program(tasks, SHAPE, scratch=960), x)


def test_links_decide_the_order_and_a_low_count_skips_the_rest():
    made = program([KEEP, FETCH | UNARY, FETCH | UNARY | {"bias_scale.bias": 1}], SHAPE)
    scattered = tuple(task._replace(offset=at) for task, at in zip(made.descriptors, (0, 0x800, 0x400), strict=True))
    assert np.array_equal(output(replace(made, descriptors=scattered), x), x + 1)
    short = replace(made, container=made.container._replace(overrides={"program": {"task_count": 2}}))
    assert np.array_equal(output(short, x), x)


def test_a_broken_link_is_refused():
    made, path = edited(examples()["l2"], {"next_pointer.offset": 0x40}), "header.next_pointer.offset"
    first = made.descriptors[0]._replace(pinned={H13.address(path): H13.field(path).mask})
    with pytest.raises(Refused, match=rf"tasks\[0\].{path}: found 0x40, expected 0x300"):
        output(replace(made, descriptors=(first, made.descriptors[1])), x)
