"""What a session refuses, assumes and warns of, and the memory that it gives a run."""

import gc
import warnings
import weakref

import numpy as np
import pytest

import anetools
from anetools.base.errors import Refused
from anetools.isa import strided
from anetools.verify import addressing
from support.handmade import BINARY, COPY, H13, UNARY, X, dram, edited, integers, l2, output, plain, program
from support.running import prepared, started

SHAPE = (1, 4, 4, 4)
x = integers(*SHAPE)
L2_END = 2 << 20
FROM_CHAIN = {"src2_type": "chained", "src2_in_fmt": "float16"}


def with_unknown_bit(made):
    """The lowest bit of mac_cfg that no field claims, in every task."""
    register = H13.fields["ne.mac_cfg.op_mode"][0]
    bit = register.unclaimed & -register.unclaimed
    return made.set({"tasks[*].ne.mac_cfg.unknown_bits": bit}), bit.bit_length() - 1


def test_unknown_bits_are_refused_unless_they_are_assumed_idle():
    made, bit = with_unknown_bit(program([plain(SHAPE) | COPY] * 2, SHAPE))
    with pytest.warns(anetools.AneWarning, match=rf"guessed.*ne.mac_cfg.*bit {bit}.*tasks\[0\] and 1 more"):
        assert np.array_equal(anetools.run(made, {"x": x}, assume_idle=True)["y"], x)
    with pytest.raises(Refused, match=r"in 2 tasks.*--assume-idle"):  # although its session is kept
        anetools.run(made, {"x": x})
    with pytest.raises(Refused, match="strict"):
        anetools.run(made, {"x": x}, assume_idle=True, strict=True)
    with pytest.raises(Refused, match="unknown-mode") as caught:
        anetools.run(edited(made, {"nonlinear_mode": 3}), {"x": x}, assume_idle=True)
    assert "assume-idle" not in str(caught.value)


def test_a_refusal_lists_each_cause_once_with_its_count():
    odd = plain(SHAPE) | COPY | {"nonlinear_mode": 3}
    tasks = [plain(SHAPE) | COPY, odd, plain(SHAPE) | COPY | {"rbase0": 9}, odd | {"op_mode": 7}, odd]
    with pytest.raises(Refused) as caught:
        prepared(program(tasks, SHAPE))
    head, *lines = str(caught.value).splitlines()
    assert "3 causes" in head and len(lines) == 3
    assert "tasks[1].ne.mac_cfg.nonlinear_mode" in lines[0] and lines[0].endswith("in 3 tasks")
    assert "unmapped-bar" in lines[1] and "tasks[3].ne.mac_cfg.op_mode" in lines[2]


def test_a_run_goes_on_with_a_warning_where_a_device_would_hang():
    net = anetools.Builder()
    net.output("y", net.activation(net.input("x", SHAPE), "relu"))
    with warnings.catch_warnings(action="error"):
        anetools.run(net.build(), {"x": x})
    hanging = net.build().set({"tasks[0].common.tile_cfg.tile_height": 0})
    with pytest.warns(anetools.AneWarning, match="a device would hang.*tile_height"):
        assert np.array_equal(anetools.run(hanging, {"x": x})["y"], x.clip(0))


@pytest.mark.parametrize("arithmetic", ["exact", "ideal"])
def test_l2_wraps(arithmetic):
    """The tensor's second half lies at address 0, where a plain view finds it."""
    half = (1, 2, 4, 4)
    by_channel = {"l2.result_channel_stride.stride": 64, "l2.result_row_stride.stride": 16}
    keep = plain(SHAPE) | COPY | l2("result", L2_END - 128, SHAPE) | by_channel
    reads = {"l2.src1_channel_stride.stride": 64, "l2.src1_row_stride.stride": 16}
    whole = program([keep, plain(SHAPE) | COPY | l2("src1", L2_END - 128, SHAPE) | reads], SHAPE)
    assert np.array_equal(output(whole, x, arithmetic=arithmetic), x)
    tail = program([keep, plain(half) | COPY | l2("src1", 0, half) | reads], SHAPE, half)
    assert np.array_equal(output(tail, x, arithmetic=arithmetic), x[:, 2:])
    with pytest.raises(Refused, match=r"nothing wrote, the first at L2\+0x80"):
        prepared(edited(whole, {"l2.src1_base.addr": L2_END - 64}, 1))


def test_source_2_may_be_chained():
    chained = plain(SHAPE) | UNARY | {"bias_scale.bias": 1, "result_cfg.type": "chained", "dma_cfg.en": 0}
    made = program([chained, plain(SHAPE) | BINARY | FROM_CHAIN], SHAPE)
    assert np.array_equal(output(made, x), 2 * x + 1)
    with pytest.raises(Refused, match="src2_type.*broken-chain"):
        prepared(program(plain(SHAPE) | BINARY | FROM_CHAIN, SHAPE))


@pytest.mark.parametrize("interleave", [1, 4])
def test_source_2_keeps_a_plain_copy_in_l2_over_whatever_was_there(interleave):
    stale = plain(SHAPE) | UNARY | {"bias_scale.bias": 100} | l2("result", 0, SHAPE)
    both = (
        dram("src1", X, SHAPE, interleave=interleave)
        | l2("src2", 0, SHAPE)
        | dram("src2", X, SHAPE, "float16", interleave)
    )
    keep = plain(SHAPE) | BINARY | both | {"src2_type": "dma_kept_in_l2"} | l2("result", 0x1000, SHAPE)
    add = plain(SHAPE) | BINARY | l2("src1", 0x1000, SHAPE) | l2("src2", 0, SHAPE)
    made = program(
        [stale | dram("src1", X, SHAPE, interleave=interleave), keep, add], SHAPE, interleaves=(interleave, 1)
    )
    assert np.array_equal(output(made, x), 3 * x)


def test_a_view_can_be_read_and_replaced_between_tasks():
    made = program([plain(SHAPE) | COPY | l2("result", 0, SHAPE), plain(SHAPE) | COPY | l2("src1", 0, SHAPE)], SHAPE)
    given = x.astype(np.float16)
    run = started(made, {"x": given})
    operation = next(run.steps()).operation
    run.write(operation.result, run.read(operation.result) + 1)
    run.write(operation.sources[0].view, 0)
    assert np.array_equal(run.finish()["y"], x + 1) and np.array_equal(given, x)


@pytest.mark.parametrize("generation", ["h13", "h14"])
def test_runtime_weights_are_gathered_as_their_blocks_lie(generation):
    net = anetools.Builder(generation=generation)
    net.output("y", net.matmul(net.input("a", (1, 2, 37, 24)), net.input("b", (1, 2, 24, 40))))
    buffer = np.random.default_rng(0).integers(0, 256, 1 << 16, np.uint8)
    kernels = [each.kernel for each in net.build().decoded if each.kernel]
    assert kernels
    for kernel in kernels:
        found = addressing.load_weights(buffer, kernel, "uint16").reshape(kernel.layout.groups, -1, 24)
        for group, outputs, view in strided.matrix_blocks(kernel):
            assert np.array_equal(found[group, outputs], strided.load(buffer, view, "uint16")[0, 0, 0].T)


def test_check_is_not_bound_by_the_work_of_a_run():
    net = anetools.Builder()
    net.output("y", net.matmul(net.input("a", (256, 256)), net.input("b", (256, 256))))
    with anetools.limits(work=256**3 // 4):
        assert anetools.check(net.build()) == []
        with pytest.raises(anetools.AneError, match="work limit"):
            prepared(net.build())


def test_a_program_that_has_run_can_be_collected():
    made = program(plain(SHAPE) | COPY, SHAPE)
    output(made, x)
    alive = weakref.ref(made)
    del made
    gc.collect()
    assert alive() is None
