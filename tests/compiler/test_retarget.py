"""Programs of our own, moved to another chip. Apple's are moved in tests/emulator, beside their expected values."""

from pathlib import Path

import numpy as np
import pytest

import anetools
from anetools.isa.operation import L2
from support.handmade import correlate
from support.op_models import execute
from support.programs import TANH, bytes_of, moved, saved

RANDOM = np.random.default_rng(0)


def small(*shape):
    return RANDOM.integers(-1, 2, shape).astype(np.float16)


def built(generation, make, *arrays):
    net = anetools.Builder(generation)
    net.output("y", make(net, *(net.input(name, each.shape) for name, each in zip("ab", arrays, strict=False))))
    return net.build()


def result(program, *arrays):
    return execute(program, dict(zip("ab", arrays, strict=False)))["y"]


def test_weights_that_become_dense_are_cut_to_fit_kernel_memory():
    x, weights = small(1, 301, 12, 12), np.zeros((120, 301, 3, 3), np.float16)
    weights[:, ::10] = small(120, 31, 3, 3)
    program = built("h13", lambda net, a: net.conv(a, weights, padding=1, sparse=True), x)
    # Our compiler leaves room for dense weights, as Apple's does not.
    weights = np.concatenate([weights, -weights])
    program = program.set(
        {
            "outputs.y.shape": [1, 240, 12, 12],
            "tasks[0].common.out_channels": 240,
            "tasks[0].coefficients.weights": weights,
        }
    )
    later = moved(program, "h14")
    assert len(later.tasks) > len(program.tasks)
    assert np.array_equal(result(later, x)[0], correlate(x[0], weights, None, 1, (1, 1), (12, 12)))


def test_a_batch_as_depth_becomes_a_task_for_each_element():
    x, weights = small(3, 2, 1, 5), small(4, 2, 1, 1)
    program = built("h13", lambda net, a: net.conv(a, weights, batch_as_depth=True), x)
    later = moved(program, "h16")
    assert (len(program.tasks), len(later.tasks)) == (1, 3)
    assert np.array_equal(result(later, x), np.einsum("nchw,oc->nohw", x, weights[..., 0, 0]))


@pytest.mark.parametrize(("first", "second"), [("h13", "h14"), ("h16", "h13"), ("h14", "h17")])
@pytest.mark.parametrize("rows", [5, 64, 203])
def test_a_product_of_tensors_finds_its_blocks(first, second, rows):
    a, b = small(1, 2, rows, 24), small(1, 2, 24, 9)
    program = built(first, lambda net, a, b: net.matmul(a, b), a, b)
    assert np.array_equal(result(moved(program, second), a, b), a @ b)


def test_a_tensor_that_wraps_around_l2_is_placed_whole():
    x = small(1, 4, 8, 32)
    program = built("h13", lambda net, a: net.transpose(net.add(a, a), (0, 3, 2, 1)), x)
    assert [each.result.space for each in program.decoded[:-1]] == [L2]
    end = (2 << 20) - 0x400
    program = program.set({"tasks[0].l2.result_base.addr": end, "tasks[1].l2.src1_base.addr": end})
    assert program.decoded[0].result.wraps
    later = anetools.load(bytes_of(program), generation="h16")
    assert not later.decoded[0].result.wraps
    assert np.array_equal(result(later, x), 2 * x.transpose(0, 3, 2, 1))


def test_a_constant_is_rounded_aloud_or_refused():
    x = small(1, 1, 1, 8)
    program = built("h16", lambda net, a: net.add(a, a), x)
    with pytest.warns(anetools.AneWarning, match=r"tasks\[0\].*0\.1.* becomes 0\.0999"):
        moved(program.set({"tasks[0].pe.scale.scale": 0.1}), "h13")
    with pytest.raises(anetools.AneError, match=r"tasks\[0\].*found 1e-09"):
        moved(program.set({"tasks[0].pe.scale.scale": 1e-9}), "h13")


def test_a_task_without_a_form_on_the_chip_is_named(ane):
    x = small(1, 1, 1, 8)
    program = built("h14", lambda net, a: net.add(net.transpose(a, (0, 3, 2, 1)), 1, activation="relu"), x)
    last = len(program.tasks) - 1
    anetools.save(program.set({f"tasks[{last}].pe.output_clamp.high": 6}), "clamp.hwx")
    message = ane("asm", "clamp.hwx", "--generation", "m4", "-o", "out.hwx", status=2).stderr
    assert f"tasks[{last}]" in message and "h16 has no such field" in message
    assert not Path("out.hwx").exists()


def test_a_program_that_cannot_run_is_not_moved():
    broken = anetools.load(TANH).set({"tasks[0].tile_dma_src.src1_base.addr": 1 << 20})
    with pytest.raises(anetools.AneError, match=r"tasks\[0\].*out-of-bounds"):
        anetools.load(bytes_of(broken), generation="h14")


def test_a_placement_that_breaks_a_rule_is_refused(monkeypatch):
    from anetools.compiler.placement import allocation

    data, orders = bytes_of(built("h13", lambda net, a: net.softmax(a), small(1, 4, 8, 32))), allocation.orders
    impatient = {"waits_for_neural": False, "waits_for_planar": False}
    monkeypatch.setattr(allocation, "orders", lambda *given: [each._replace(**impatient) for each in orders(*given)])
    with pytest.raises(anetools.AneError, match=r"cannot move.*\[l2-dependency\]"):
        anetools.load(data, generation="h14")


def test_tensors_keep_their_order_and_tasks_their_layers():
    net = anetools.Builder()
    net.output("y", net.sub(net.input("z", (8,)), net.input("a", (8,))))
    program = anetools.load(bytes_of(net.build()))
    later = anetools.load(bytes_of(moved(program, "h16")))
    assert [each.name for each in later.inputs] == ["z", "a"]
    assert [each.layer for each in later.tasks] == [each.layer for each in program.tasks]


def test_asm_leaves_the_original_alone_and_every_command_moves(ane):
    original = saved("p.hwx", [(1, 8)], lambda net, a: net.add(a, a)).read_bytes()
    ane("asm", "p.hwx", "--generation", "m2")
    assert (Path("p.hwx").read_bytes(), anetools.load("p.h14.hwx").generation) == (original, "h14")
    assert "h16" in ane("info", "p.hwx", "--generation", "a17").stdout
    assert bytes_of(anetools.load(original, generation="m1")) == original


@pytest.mark.parametrize(("generation", "form"), [("h14", "ane"), ("h16", "hwx")])
def test_a_driver_file_stays_one_where_the_chip_has_them(tmp_path, generation, form):
    path = saved(tmp_path / "p.ane", [(1, 8), (1, 8)], lambda net, a, b: net.sub(a, b), format="ane")
    anetools.save(anetools.load(path, generation=generation), tmp_path / "moved")
    later, a, b = anetools.load(tmp_path / "moved"), small(1, 1, 1, 8), small(1, 1, 1, 8)
    assert (later.form, anetools.check(later)) == (form, [])
    (y,) = anetools.run(later, {each.name: x for each, x in zip(later.inputs, (a, b), strict=True)}).values()
    assert np.array_equal(y, a - b)
