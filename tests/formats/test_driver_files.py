"""Driver files as each libane sees them. The expected layouts are written out here from the formats' descriptions."""

import random
import struct
from pathlib import Path

import numpy as np
import pytest

import anetools
from anetools.verify.driver_files import driver_faults
from support import macho
from support.binary_cases import assemble, h14_file, outputs, own_files, samples, source, survives, to_bytes
from support.driver_clients import header_of, omarchy_inputs
from support.driver_damage import exercise


def rules(data):
    return [fault.rule for fault in driver_faults(anetools.load(data))]


def h14_anec(hwx):
    """What the public converter makes of an .hwx with one output."""
    file = macho.valid(hwx)
    names = sorted(file.bindings, key=lambda name: (not file.bindings[name].is_output, file.bar_of(name)))
    text = bytes(16) + file.text.data[16:]
    payload = text.ljust(macho.align(len(text), 64), b"\0") + file.const.data
    tiles, nchw = [-(-len(payload) // 0x4000)] + [0] * 31, [0] * 192
    for slot, name in enumerate(names, 4):
        binding = file.bindings[name]
        tiles[slot] = -(-binding.shape[0] * binding.strides[0] // 0x4000)
        nchw[6 * slot : 6 * slot + 6] = *binding.shape, *binding.strides[1:3]
    sizes = len(payload), 4 * len(file.tasks[0][1]), len(file.tasks), len(text), file.const.size, len(names) - 1, 1
    return struct.pack("<QIIQQII32I192Q", *sizes, *tiles, *nchw).ljust(0x1000, b"\0") + payload


def test_an_h14_file_is_read_and_written():
    data = h14_anec(h14_file())
    assert assemble(source(h14_file()), "ane") == data
    document = source(data)
    assert (document["generation"], document["format"], "container" in document) == ("h14", "ane", False)
    assert survives(data) and rules(data) == ["driver-binding"]  # its one task writes nothing


def test_an_h14_payload_with_apples_prefix_is_kept_and_found():
    data = bytearray(h14_anec(h14_file()))
    data[0x1000] = 1
    assert anetools.load(bytes(data)).generation == "h14"
    assert survives(bytes(data)) and rules(bytes(data)) == ["driver-payload", "driver-binding"]


@samples("rebuilt/h14_add_*", "rebuilt/h14_matvec_256.hwx", "rebuilt/h14_softmax*")
@pytest.mark.filterwarnings("ignore::anetools.AneWarning")
def test_an_h14_sample_computes_the_same_from_its_driver_file(path):
    hwx = path.read_bytes()
    data = h14_anec(hwx)
    assert to_bytes(anetools.load(hwx), "ane") == data
    assert outputs(data) == outputs(hwx) == outputs(to_bytes(anetools.load(data), "hwx"))


@samples("rebuilt/h14_add_broadcast_2x64x8x8.hwx")
def test_h14_inputs_of_different_sizes_find_their_bars_in_any_order(path):
    data = bytearray(h14_anec(path.read_bytes()))
    for first, size in ((0x28 + 4 * 5, 4), (0xA8 + 48 * 5, 48)):
        data[first : first + 2 * size] = data[first + size : first + 2 * size] + data[first : first + size]
    found, expected = ([each[1:] for each in anetools.load(file).tensors] for file in (bytes(data), path))
    assert found == expected and survives(bytes(data))


def test_h14_lists_further_outputs_after_the_inputs():
    document = source(h14_file())
    document["outputs"]["z"] = {"shape": [1, 1, 1, 9], "bar": 6}
    data = assemble(document, "ane")
    header = header_of(data)
    assert (header.src_count, header.dst_count, header.nchw[6][3]) == (1, 1, 9)
    assert len(anetools.load(data).outputs) == 2


def test_tile_counts_may_be_in_units_of_512_bytes():
    document = source(own_files()["tanh.ane"]) | {"scratch": 0x8000}
    in_pages = assemble(document)
    tiles = [-(-header_of(in_pages).size // 512), 0, 0, 64, 1, 1]
    data = in_pages[:0x28] + struct.pack("<6I", *tiles) + in_pages[0x40:]
    assert anetools.load(data).scratch == 0x8000
    assert source(data)["container"] == {"overrides": {"header": {"tile_shift": 9}}}
    assert survives(data) and outputs(data) == outputs(in_pages)


def rectifier(shape, **layout):
    net = anetools.Builder()
    net.output("y", net.activation(net.input("x", shape, **layout), "relu"))
    return net.build()


@pytest.mark.parametrize(
    ("shape", "layout", "field"),
    [
        ((1, 3, 2, 40), {"dtype": "uint8"}, "dtype"),
        ((1, 3, 2, 40), {"interleave": 3}, "interleave"),
        ((1, 3, 2, 40), {"strides": (960, 320, 128, 2)}, "strides"),
        ((1, 4, 3, 32), {"strides": (768, 64, 256, 2)}, "strides"),
    ],
)
def test_what_libane_cannot_tile_is_not_converted_and_is_found(ane, shape, layout, field):
    anetools.save(rectifier(shape, **layout), "p.hwx")
    assert f"inputs.x.{field}: " in ane("asm", "p.hwx", "--format", "ane", status=2).stderr
    assert not Path("p.ane").exists()

    Path("p.yaml").write_text(ane("disasm", "p.hwx").stdout.replace("format: hwx", "format: ane"))
    assert "[driver-tiling]; it is written as it stands" in ane("asm", "p.yaml").stderr
    assert rules(Path("p.ane").read_bytes()) == ["driver-tiling"]


@pytest.mark.parametrize(("offset", "reader"), [("0x1000", "omarchy's libane;"), ("0x800", "for eiln's")])
def test_the_payload_offset_and_its_readers_are_shown(ane, offset, reader):
    Path("p.hwx").write_bytes(own_files()["tanh.hwx"])
    assert reader in ane("asm", "p.hwx", "--format", "ane", "--payload-offset", offset).stdout
    assert f"at {offset}\n" in ane("info", "p.ane").stdout


def test_spare_rows_after_a_plane_can_be_tiled(tmp_path):
    anetools.save(rectifier((1, 3, 2, 40), strides=(1152, 384, 128, 2)), tmp_path / "p.ane", format="ane")
    assert header_of((tmp_path / "p.ane").read_bytes()).nchw[5] == (1, 3, 2, 40, 384, 128)


def difference(**bars):
    net = anetools.Builder()
    a, b, _ = (net.input(name, (1,), **({"bar": bars[name]} if bars else {})) for name in "abc")
    net.output("y", net.sub(a, b))
    return net.build()


def test_ops_for_the_driver_are_renumbered(ane):
    inputs = ", ".join(f"{name}: {{shape: [1], bar: {bar}}}" for bar, name in enumerate("abc", 6))
    text = f"format: ane\ninputs: {{{inputs}}}\noutputs: [y]\ntasks: [{{op: sub, inputs: [a, b], output: y}}]"
    Path("p.yaml").write_text(text)
    assert "warning" not in ane("asm", "p.yaml").stderr
    (y,) = anetools.run(anetools.load("p.ane"), {"bar5": [10], "bar6": [1], "bar7": [100]}).values()
    assert y.item() == 9
    Path("p.yaml").write_text(text.replace("bar: 8", "dtype: uint8"))
    assert "[driver-tiling]" in ane("asm", "p.yaml", status=2).stderr


def test_register_level_yaml_keeps_its_bars_with_a_warning(ane):
    anetools.save(difference(a=6, b=7, c=8), "p.yaml")
    Path("p.yaml").write_text(Path("p.yaml").read_text().replace("format: hwx", "format: ane"))
    assert "found BAR 6, expected BAR 5" in ane("asm", "p.yaml").stderr
    bases = macho.u32(Path("p.ane").read_bytes(), 0x1000 + 32)
    assert {bases & 31, bases >> 6 & 31} == {6, 7}
    assert "[driver-input-bar]" in ane("check", "p.yaml", status=1).stdout


@pytest.mark.parametrize("names", ["wx", "xw", "abwx"])
def test_an_input_that_only_kernel_dma_reads_keeps_its_place(names):
    """On BAR 7, that libane also takes the coefficients' BAR for a longer header."""
    net, shapes = anetools.Builder(), {"w": (5, 8), "x": (8, 3), "a": (5, 3), "b": (5, 3)}
    values = {name: net.input(name, shapes[name]) for name in names}
    y = net.matmul(values["w"], values["x"])
    net.output("y", net.add(y, net.mul(values["a"], values["b"])) if "a" in names else y)
    program = net.build()
    data = to_bytes(program, "ane")
    assert omarchy_inputs(data) == list(range(5, 5 + len(names))) and rules(data) == []
    arrays = {name: np.arange(np.prod(shapes[name])).reshape(shapes[name]) % 4 for name in names}
    (found,) = anetools.run(
        anetools.load(data), {f"bar{5 + at}": arrays[name] for at, name in enumerate(names)}
    ).values()
    assert np.array_equal(found[0, 0], arrays["w"] @ arrays["x"] + arrays.get("a", 0) * arrays.get("b", 0))
    assert not anetools.diff(program, anetools.load(data), only=["functional"])


def test_an_unread_input_is_warned_of_where_no_port_is_spare():
    net = anetools.Builder()
    _, a, b = (net.input(name, (32,)) for name in ("unread", "a", "b"))
    net.output("y", net.add(a, b))
    data = to_bytes(net.build(), "ane")
    assert omarchy_inputs(data) == [6, 7, 5] and rules(data) == ["driver-input-order"]


def test_an_idle_word_on_a_second_source_is_found_and_mended():
    net = anetools.Builder()
    a, b = net.input("a", (32,)), net.input("b", (32,))
    net.output("y", net.sub(b, a))
    good = to_bytes(net.build(), "ane")
    assert omarchy_inputs(good) == [5, 6] and rules(good) == []
    at = 0x1000 + 0x16C + 4  # the value of register 0x13804
    idle = good[:at] + struct.pack("<I", 0x8880) + good[at + 4 :]
    assert omarchy_inputs(idle) == [6, 5] and rules(idle) == ["driver-input-order"]
    mended = assemble(source(assemble(source(idle), "hwx")), "ane")
    assert omarchy_inputs(mended) == [5, 6] and np.array_equal(outputs(mended), outputs(good))


def test_a_damaged_file_is_refused_or_comes_back_exactly():
    rng = random.Random(0)
    assert {exercise(rng.randbytes(1 + 8 * rng.randint(1, 3))) for _ in range(60)} == {True, False}
