"""What the H14, H16 and H17 loaders demand. The expected layouts are written out here from their description."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest

import anetools
from support.binary_cases import samples, survives, to_bytes
from support.handmade import integers


def rules(source):
    return [each.rule for each in anetools.check(anetools.load(source)) if each.rule.startswith("driver-")]


def built(chip, make, *names, shape=(8, 32)):
    net = anetools.Builder(generation=chip)
    net.output("y", make(net, *(net.input(name, shape) for name in names)))
    return net.build()


def commands(data):
    at = 32
    for _ in range(struct.unpack_from("<I", data, 16)[0]):
        cmd, size = struct.unpack_from("<II", data, at)
        yield cmd, data[at : at + size]
        at += size


def gram(net, x):
    return net.add(net.matmul(net.transpose(x), net.add(x, 1)), integers(32, 32))


def chain(net, x):
    for number in range(150):
        x = net.activation(x, "tanh", name=f"a/long/path/of/modules/that/leads/to/layer{number}")
    return x


@pytest.mark.parametrize("chip", ["h16", "h17"])
def test_the_descriptor_states_scratch(chip):
    program = built(chip, gram, "x")
    data = to_bytes(program, "hwx")
    (descriptor,) = (body for cmd, body in commands(data) if cmd == 4 and body[8] == 4)
    assert (len(descriptor), *struct.unpack_from("<I", descriptor, 12)) == (0x8C0, 0x22A)
    trailer = struct.unpack_from("<I12xQ8xQQ IIQ IIII IIQ II8x5s", descriptor, 0x848)
    size = program.scratch
    assert size and trailer == (0x8B8, size, 4, 4, 2, 8, size, 3, 8, 0x08020004, 8, 7, 8, 0x461C4000, 9, 8, b"main\0")
    assert not any(1 in task.bars.values() for task in program.descriptors)
    assert rules(data) == [] and survives(data) and anetools.load(data).container.overrides == {}


def test_layer_names_need_no_note():
    program = built("h16", chain, "x")
    data = to_bytes(program, "hwx")
    assert 0x31 not in dict(commands(data)) and rules(data) == [] and survives(data)
    assert [task.layer for task in anetools.load(data).tasks] == [task.layer for task in program.tasks]


@pytest.mark.parametrize(
    ("edits", "rule"),
    [
        ({"container.procedure": "net"}, "driver-load"),
        ({"container.ident": "ANEC v1"}, "driver-container"),
        ({"container.overrides.header.flags": 0}, "driver-load"),
        ({"container.overrides.program.debug_event_count": 0}, "driver-load"),
        ({"container.overrides.binding 6.used_size": 2}, "driver-load"),
        ({"container.omitted": ["symbol x"]}, "driver-load"),
        ({"container.commands": [{"cmd": 0x31, "zeros": 0x1000}]}, "driver-load"),
        ({"container.sections": [{"segment": "__DEBUG", "index": 0, "name": "d", "zeros": 4}]}, "driver-load"),
        ({"container.filler": [{"offset": 0x3000, "zeros": 16}]}, "driver-load"),
        ({"container.relocations": {"text section 0": [[0, 0]]}}, "driver-load"),
        ({"inputs.spare": {"shape": [1], "bar": 12}}, "driver-load"),
        ({"inputs.x.dtype": "uint8"}, "driver-surfaces"),
    ],
)
def test_each_rule_of_the_kernel_is_checked(edits, rule):
    assert set(rules(to_bytes(built("h16", gram, "x").set(edits), "hwx"))) == {rule}


def test_a_file_for_linux_that_linux_refuses_fails_the_check(ane):
    anetools.save(built("h16", gram, "x").set({"container.procedure": "net"}), "p.hwx")
    assert "[driver-load]" in ane("check", "p.hwx", status=1).stdout


def test_asm_says_when_there_are_too_many_surfaces(ane):
    anetools.save(built("h16", lambda n, a, b, c, d: n.add(n.mul(a, b), n.mul(c, d)), *"abcd"), "p.yaml")
    assert "will not load under Linux: inputs: found 4 in and 1 out" in ane("asm", "p.yaml").stderr


@samples("rebuilt/h16_mul_channel_constant_64x8x8.hwx")
def test_a_read_of_bar_1_is_found(path):
    assert rules(path) == ["driver-constants"]


def test_the_port_table_keeps_names_types_and_bars(ane):
    net = anetools.Builder(generation="h14")
    b, a = net.input("b", (8, 32)), net.input("a", (8, 32), dtype="uint8")
    net.output("y", gram(net, net.select(a, b, 0)))
    anetools.save(program := net.build(), "p.hwx")
    ane("asm", "p.hwx", "--format", "ane", "-o", "p.anec")
    ports = json.loads(Path("p.ports.json").read_text())["ports"]
    found = [(each["name"], each["direction"], each["bar_slot"], each["buffer_id"]) for each in ports]
    assert found == [("a", "input", 4, 5), ("b", "input", 5, 6), ("y", "output", 6, 4), ("scratch", "scratch", 3, 0x40)]
    assert set(anetools.load("p.anec").tensors) == set(program.tensors) and rules("p.anec") == []
    Path("p.ports.json").rename("ports.json")
    assert rules("p.anec") == []
    Path("ports.json").unlink()
    assert set(rules("p.anec")) == {"driver-binding"}


@pytest.mark.filterwarnings("ignore:.*the port table is passed over")
@pytest.mark.parametrize(
    "change",
    [
        *({"bar_slot": 1}, {"bar_slot": 5}, {"bar_slot": 9}, {"buffer_id": 3}, {"buffer_id": "5"}, {"other": 1}),
        *({"tile_bytes": 512}, {"surface_bytes": 0}, {"name": 'a"b'}, {"direction": "output"}, {"shape": [1]}),
    ],
    ids=str,
)
def test_each_rule_of_the_port_table_is_checked(ane, change):
    anetools.save(built("h14", lambda net, x: net.abs(x), "x"), "p.ane", format="ane")
    table = json.loads(Path("p.ports.json").read_text())
    table["ports"][0] |= change
    Path("p.ports.json").write_text(json.dumps(table))
    assert set(rules("p.ane")) == {"driver-ports"}


@pytest.mark.parametrize(
    ("make", "names", "problem"),
    [
        (lambda net, a, b: net.sub(a, b), "ab", None),
        (lambda net, a, b: net.add(net.abs(a), net.neg(b)), "ab", "BAR 4, which libane binds to the output"),
        (lambda net, a, b: net.sub(b, a), "ab", None),
        (lambda net, a, b: net.matmul(a, net.transpose(b)), "ab", "which libane binds to"),
        (chain, "x", "expected at most 128"),
    ],
)
def test_libanes_guess_is_checked_without_a_port_table(make, names, problem):
    found = anetools.check(anetools.load(to_bytes(built("h14", make, *names), "ane")))
    assert bool(found) == bool(problem)
    assert not found or problem in f"{found[0].found}, expected {found[0].expected}"


def test_an_h14_file_has_no_gap_between_its_tasks(ane):
    program = built("h14", chain, "x")
    anetools.save(program, "p.ane", format="ane")
    data, at = Path("p.ane").read_bytes(), 0x1010
    for _ in program.tasks:
        words = struct.unpack_from("<I", data, at)[0] >> 16 & 0x7FF
        assert words
        at += -(-words // 4) * 16
    assert at > 0x5000 and anetools.check(anetools.load("p.ane")) == []
    assert rules(to_bytes(program.set({"format": "ane", "tasks[1].offset": 0x200}), "ane")).count("driver-payload")


def test_a_table_that_is_not_ours_is_kept_under_an_implied_name(ane):
    anetools.save(built("h14", lambda net, x: net.abs(x), "x"), "p.hwx")
    Path("p.ports.json").write_text("theirs")
    ane("asm", "p.hwx", "--format", "ane", status=2)
    assert Path("p.ports.json").read_text() == "theirs" and not Path("p.ane").exists()


def test_another_compilers_h14_file_keeps_its_tensors(ane, shared):
    path = shared / "corpus/third-party/h14_add_512.hwx"
    ane("asm", path, "--format", "ane", "-o", "p.anec")
    a, b = integers(512, 1, 1), integers(512, 1, 1, seed=1)
    for program in map(anetools.load, (path, "p.anec")):
        assert {each.name: each.bar for each in program.tensors} == {"input0": 4, "input1": 6, "output0": 5}
        assert np.array_equal(anetools.run(program, {"input0": a, "input1": b})["output0"][0], a + b)
    assert survives(path.read_bytes())


def test_a_program_that_lacks_a_tensor_is_not_converted(ane):
    anetools.save(built("h14", lambda net, x: net.abs(x), "x").set({"inputs": {}}), "p.hwx")
    assert "found a DMA on BAR 4" in ane("asm", "p.hwx", "--format", "ane", status=2).stderr
