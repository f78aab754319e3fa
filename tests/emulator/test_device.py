"""The device: buffers in one address space, a BAR table, a first descriptor and a count."""

import mmap
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import anetools
from anetools import Device
from anetools.emulator import context
from anetools.emulator.address_space import OutOfAddresses
from anetools.emulator.executor import Executor
from anetools.formats.stream import write_stream
from anetools.program.buffers import tensor_view
from anetools.verify import addressing
from support.common import FIXTURES, ROOT, blocks
from support.handmade import inputs_for, integers

PAGE = 0x4000
SHAPE = (1, 4, 4, 32)
Y, X = 4, 5  # the BARs that the compiler gives


def filled(device, data):
    buffer = device.allocate(max(len(data), 1))
    buffer.data[: len(data)] = np.frombuffer(data, np.uint8)
    return buffer


def loaded(made, inputs, **options):
    """A device with a program's buffers, which are by BAR."""
    device = Device(**options)
    buffers = {
        bar: filled(device, bytes(data)) for bar, data in ({0: write_stream(made).data} | made.constants).items()
    }
    buffers[3] = device.allocate(made.scratch + 1)
    for tensor in made.tensors:
        buffers[tensor.bar] = device.allocate(tensor.size)
        if not tensor.is_output:
            elements = np.asarray(inputs[tensor.name], tensor.dtype)[:, None]
            addressing.store(buffers[tensor.bar].data, tensor_view(tensor), elements)
    return device, buffers, {bar: buffer.address for bar, buffer in buffers.items()}


def built(body):
    net = anetools.Builder()
    net.output("y", body(net, net.input("x", SHAPE)))
    return net.build()


def adding(*numbers):
    """A task for each number. An op with a `set` is not fused."""

    def body(net, x):
        for number in numbers:
            x = net.add(x, 1)
            net.set(x, {"pe.bias_scale.bias": number})
        return x

    return built(body)


def halves(buffer, count=512):
    return buffer.data.view(np.float16)[:count]


def rules(submission):
    return [(each.rule, each.task) for each in submission.findings]


@pytest.mark.filterwarnings("ignore::anetools.AneWarning")
@pytest.mark.parametrize(
    "body",
    [
        lambda net, x: net.add(net.conv(x, integers(4, 4, 3, 3), integers(4), padding=1), x),
        lambda net, x: net.softmax(x, "w"),
        lambda net, x: net.transpose(net.activation(x, "gelu"), (0, 3, 2, 1)),
    ],
)
def test_a_submission_gives_the_bits_of_a_run(body):
    made = built(body)
    inputs = inputs_for(made)
    device, buffers, bars = loaded(made, inputs)
    submission = device.submit(bars, bars[0], len(made.descriptors))
    [y] = made.outputs
    found = addressing.load(buffers[y.bar].data, tensor_view(y), y.dtype)[:, 0]
    assert found.tobytes() == anetools.run(made, inputs)["y"].tobytes()
    assert not submission.findings and not submission.hung


def test_buffers_are_whole_pages_side_by_side_and_a_gap_is_used_again():
    device = Device()
    first, second, third = (device.allocate(size) for size in (1, PAGE + 1, PAGE))
    assert [(each.address, each.size) for each in (first, second, third)] == [
        (PAGE, PAGE),
        (2 * PAGE, 2 * PAGE),
        (4 * PAGE, PAGE),
    ]
    first.data[-1], second.data[0] = 7, 9
    assert device.read(first.end - 1, 2) == b"\x07\x09"
    device.free(second)
    assert device.read(first.end - 1, 2) == b"\x07\x00"
    assert [device.allocate(size).address for size in (3 * PAGE, PAGE)] == [5 * PAGE, 2 * PAGE]
    with pytest.raises(OutOfAddresses):
        device.allocate(0xE0000000)
    with pytest.raises(anetools.AneError, match="freed"):
        device.free(second)


def test_a_buffer_may_be_the_callers_mapping():
    x = integers(*SHAPE)
    device, _, bars = loaded(adding(0), {"x": x})
    with mmap.mmap(-1, PAGE) as mapping:
        mapping[:] = b"\xff" * PAGE
        buffer = device.allocate(100, mapping)
        device.submit(bars | {Y: buffer.address}, bars[0], 1)
        assert mapping[:] == x.astype("<f2").tobytes().ljust(PAGE, b"\xff")
        device.free(buffer)


def test_a_read_past_a_buffer_goes_on_into_the_next():
    x = integers(*SHAPE)
    device, buffers, bars = loaded(adding(0), {"x": x})
    before, after = device.allocate(PAGE), device.allocate(PAGE)
    before.data.view(np.float16)[:], after.data.view(np.float16)[:] = 1, 2
    assert rules(device.submit(bars | {X: after.address - 64}, bars[0], 1)) == [("out-of-bounds", 0)]
    assert halves(buffers[Y]).tolist() == [1] * 32 + [2] * 480


def test_an_unbound_bar_reads_as_zero_and_loses_writes():
    device, buffers, bars = loaded(adding(0), {"x": np.ones(SHAPE)})
    halves(buffers[Y])[:] = 5
    assert rules(device.submit({0: bars[0], X: bars[X]}, bars[0], 1)) == [("unmapped-bar", 0)]
    assert (halves(buffers[Y]) == 5).all()
    assert rules(device.submit({0: bars[0], Y: bars[Y]}, bars[0], 1)) == [("unmapped-bar", 0)]
    assert not halves(buffers[Y]).any()


def test_the_first_task_comes_from_its_own_buffer_and_the_count_decides_the_rest():
    made = adding(1, 10)
    device, buffers, bars = loaded(made, {"x": np.zeros(SHAPE)})
    bootstrap = filled(device, write_stream(adding(3, 10)).data[:0x274])
    for count, total, found in ((1, 0, [("task-count", None)]), (2, 13, []), (3, 13, [("task-count", None)])):
        assert rules(device.submit(bars, bootstrap.address, count, 0x274)) == found
        assert (halves(buffers[Y]) == total).all()
    assert len(device.fetch(bars, bootstrap.address, 2).descriptors) == 2


def test_l2_lasts_between_submissions():
    x = integers(*SHAPE)
    device, buffers, bars = loaded(adding(1, 10), {"x": x})
    device.submit(bars, bars[0], 1)
    device.submit(bars, bars[0] + 0x300, 1)
    assert np.array_equal(halves(buffers[Y]), x.ravel() + 11)


def test_what_cannot_be_modelled_is_refused_before_any_task_runs():
    made = adding(1, 2).set({"tasks[1].pe.pe_cfg.op": 7})
    device, buffers, bars = loaded(made, {"x": np.ones(SHAPE)})
    with pytest.raises(anetools.AneError, match=r"tasks\[1\].pe.pe_cfg.op"):
        device.submit(bars, bars[0], 2)
    assert not buffers[Y].data.any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda device: Device("h99"), "generation"),
        (lambda device: device.allocate(0), "size: found 0"),
        (lambda device: device.allocate(PAGE, bytes(PAGE)), "read-only"),
        (lambda device: device.allocate(PAGE + 1, bytearray(PAGE)), "whole pages"),
        (lambda device: device.submit([PAGE], PAGE, 1), "bars: found a list"),
        (lambda device: device.submit({}, 0, 1), "inside a buffer"),
        (lambda device: device.submit({}, PAGE, 0), "count: found 0"),
        (lambda device: device.submit({}, PAGE, 1, 8), "broken-link"),
    ],
)
def test_bad_arguments_are_named(call, message):
    device = Device()
    device.allocate(PAGE)
    with pytest.raises(anetools.AneError, match=message):
        call(device)


def test_a_task_that_is_known_to_hang_runs_nothing():
    made = built(lambda net, x: net.activation(x, "relu")).set({"tasks[0].common.tile_cfg.tile_height": 0})
    device, buffers, bars = loaded(made, {"x": np.ones(SHAPE)})
    submission = device.submit(bars, bars[0], 1)
    assert submission.hung and ("zero-tile", 0) in rules(submission) and not buffers[Y].data.any()


ZEROED = ("common.conv_cfg", "common.group_conv_cfg", "l2.result_cfg", "ne.mac_cfg", "tile_dma_dst.fmt")


@pytest.mark.parametrize(
    ("path", "value"),
    [
        *((register, 0) for register in (*ZEROED, "tile_dma_src.src1_dma_cfg", "tile_dma_src.src1_fmt")),
        ("common.group_conv_cfg.num_groups", 0),
        ("ne.mac_cfg.nonlinear_mode", "lut"),
        ("common.out_channels.channels", 64),
    ],
)
@pytest.mark.filterwarnings("ignore::anetools.AneWarning")
def test_an_invalid_task_that_hung_an_m1_is_a_hang_and_no_refusal(path, value):
    made = anetools.load(FIXTURES / "tanh.yaml").set({"tasks[0].ne.mac_cfg.nonlinear_mode": "relu"})
    device, _, bars = loaded(made.set({f"tasks[0].{path}": value}), {"x": np.ones((1, 1, 1, 77))})
    submission = device.submit(bars, bars[0], 1)
    assert submission.hung and submission.findings


@pytest.mark.parametrize("path", ["ne.mac_cfg.arg_output_select", "tile_dma_dst.dma_cfg.en", "common.in_dim.width"])
def test_a_zero_that_nobody_saw_hang_is_refused(path):
    made = built(lambda net, x: net.activation(x, "relu")).set({f"tasks[0].{path}": 0})
    device, _, bars = loaded(made, {"x": np.ones(SHAPE)})
    with pytest.raises(anetools.AneError, match=path):
        device.submit(bars, bars[0], 1)


@pytest.mark.parametrize("generation", ["h13", "h14", "h16"])
def test_a_compiled_program_with_runtime_weights_and_a_table(generation):
    net = anetools.Builder(generation=generation)
    net.output("y", net.activation(net.matmul(net.input("a", (8, 32)), net.input("b", (32, 32))), "tanh"))
    made, inputs = net.build(), {"a": integers(1, 1, 8, 32) / 16, "b": integers(1, 1, 32, 32) / 16}
    device, buffers, bars = loaded(made, inputs, generation=generation)
    submission = device.submit(bars, bars[0] + made.places[0].offset, len(made.descriptors))
    found = halves(buffers[made.outputs[0].bar], 256).reshape(8, 32)
    assert not submission.findings
    assert np.allclose(found, np.tanh(inputs["a"] @ inputs["b"])[0, 0], atol=0.005)


def test_the_examples_of_the_manual_run(tmp_path, monkeypatch, capsys):
    shutil.copytree(FIXTURES, tmp_path / "fixtures")
    monkeypatch.chdir(tmp_path)
    for text in blocks(ROOT / "docs/running.md", "python"):
        Path("example.py").write_text(text)
        runpy.run_path("example.py")
    assert capsys.readouterr().out.endswith(f"{np.float16(np.tanh(0.5))!s} []\n")


def test_a_device_goes_by_its_chips_name_too():
    anetools.Device("m4")
    with pytest.raises(anetools.AneError, match="expected one of: h13.*m5"):
        anetools.Device(["h13"])


@pytest.mark.parametrize("seconds_left", [0, np.inf], ids=["replayed", "stepped"])
def test_a_program_is_planned_again_only_when_its_bytes_change(seconds_left, monkeypatch):
    monkeypatch.setattr(context.POLICY, "seconds_left", seconds_left)
    plans, plan = [], Executor.__init__
    monkeypatch.setattr(Executor, "__init__", lambda *arguments: plans.append(1) or plan(*arguments))

    def scaling(weight, bias, addend):
        weights = np.eye(4).reshape(4, 4, 1, 1) * weight
        return built(lambda net, x: net.add(net.activation(net.conv(x, weights, np.full(4, bias)), "relu"), addend))

    made = scaling(2, 1, 3)
    device, buffers, bars = loaded(made, {"x": np.ones(SHAPE)})

    def result(bars=bars):
        assert not device.submit(bars, bars[0], len(made.descriptors)).findings
        return set(np.frombuffer(device.read(bars[Y], 1024), np.float16).tolist()), len(plans)

    assert result() == ({6}, 1)
    halves(buffers[X])[:] = 2
    assert result(bars | {Y: device.allocate(1024).address}) == ({8}, 1)
    for bar, data in (1, scaling(3, 2, 3).constants[1]), (0, write_stream(scaling(3, 2, 4)).data):
        buffers[bar].data[: len(data)] = np.frombuffer(data, np.uint8)
        assert result() == (({11}, 2) if bar else ({12}, 3))
    assert result(bars | {Y: bars[X] + 64})[0] == {12}, "a task reads its operand before it writes over it"
