"""What `asm` accepts comes back from `disasm`."""

import re
from pathlib import Path

import pytest

import anetools
from support.common import FIXTURES
from support.programs import TANH, bytes_of, text_of

H14, DRIVER_FILE, RAW = (FIXTURES / "format-1" / f"{name}.yaml" for name in ("h14", "dense-ane", "add-raw"))
LAYERS, SHARED_BLOCKS = FIXTURES / "format-2" / "layers.yaml", FIXTURES / "format-1" / "constants.yaml"
BASE = "tasks[0].tile_dma_src.src1_base"


def test_the_halves_of_a_base_cannot_name_two_bars(ane):
    message = f"{BASE}_hi.bar: found 0, expected 4"
    assert message in ane("asm", H14, "--set", f"{BASE}_hi.bar=0", "-o", "p.hwx", status=2).stderr
    text = text_of(anetools.load(H14)).replace("src1_base_hi: {addr: 0x0, bar: 4}", "src1_base_hi: {bar: 0}")
    assert message in ane("check", "-", stdin=text, status=2).stderr


def test_a_new_bar_for_a_base_is_both_its_halves():
    program = anetools.load(bytes_of(anetools.load(H14).set({f"{BASE}_lo.bar": 7})))
    assert program.get(f"{BASE}_lo.bar") == program.get(f"{BASE}_hi.bar") == 7


@pytest.mark.parametrize("version", [4, 5, 7, 9])
def test_a_name_that_ends_like_an_outputs_symbol(version):
    tensors = {"inputs": {"x@output": {"shape": [77], "bar": 5}}, "outputs": {"y@output": {"shape": [77], "bar": 4}}}
    edited = anetools.load(TANH).set(tensors | {"container.ident": f"ANEC v1\nzin_ane_compiler v{version}.0.0\n"})
    program = anetools.load(bytes_of(edited))
    assert [tensor.name for tensor in (*program.inputs, *program.outputs)] == ["x@output", "y@output"]
    assert "overrides" not in text_of(program)


@pytest.mark.parametrize(
    ("source", "edit", "reason"),
    [
        (DRIVER_FILE, "outputs.bar4.bar=9", "states no BARs"),
        (DRIVER_FILE, "inputs.bar5.dtype=int8", "which give float16"),
        (DRIVER_FILE, "container.procedure=main", "only an .hwx"),
        (DRIVER_FILE, "tasks[0].layer=stem", "only an .hwx"),
        (RAW, "scratch=0x100", "no header"),
    ],
)
def test_an_edit_that_the_form_cannot_hold_is_refused(ane, source, edit, reason):
    error = ane("asm", source, "--set", edit, "-o", "p.bin", status=2).stderr
    assert f"{edit.partition('=')[0]}: the edit would be lost" in error and reason in error
    assert not Path("p.bin").exists()


@pytest.mark.parametrize(
    ("source", "path", "value"),
    [
        (DRIVER_FILE, "outputs.bar4.bar", 9),
        (DRIVER_FILE, "inputs.bar5.interleave", 2),
        (DRIVER_FILE, "tasks[0].layer", "stem"),
        (RAW, "scratch", 0x100),
        (RAW, "container.procedure", "main"),
    ],
)
def test_the_library_refuses_what_set_refuses_and_yaml_says_what_it_leaves_out(ane, source, path, value):
    with pytest.raises(anetools.AneError, match=re.escape(f"{path}: the edit would be lost")):
        anetools.load(source).set({path: value})
    text = text_of(anetools.load(source).set({"format": "hwx", path: value}))
    text = text.replace("format: hwx", f"format: {anetools.load(source).form}")
    assert f"{path}: left out" in ane("asm", "-", "-o", "p.bin", stdin=text).stderr


@pytest.mark.parametrize(
    ("source", "edit"),
    [
        (LAYERS, "tasks[1].offset=0x100"),
        (LAYERS, "Tasks[-1].Offset=0"),
        (LAYERS, "tasks[*].offset=0x1000"),
        (SHARED_BLOCKS, "constants.extra={zeros: 64, offset: 0x40}"),
        (RAW, "tasks[0].coefficients.offset=0x100"),
        (H14, "tasks[0].zeroed=[ne]"),
        (TANH, "container.omitted=[nothing]"),
        (TANH, "tasks[0].coefficients.bias=[1]"),
        (TANH, "constants.spare={bias: [1]}"),
        (TANH, "tasks[0].records=short"),
        (TANH, "tasks[0].overwritten=[1]"),
        (TANH, "x-note=1"),
        (LAYERS.with_stem("palettes"), "tasks[0].coefficients.indexes[0][0]=3"),
    ],
)
def test_a_value_that_would_give_way_is_refused_as_an_edit(ane, source, edit):
    assert "the edit would be lost" in ane("asm", source, "--set", edit, "-o", "p.hwx", status=2).stderr


def test_a_free_offset_is_kept_and_a_taken_one_in_yaml_is_warned_of(ane):
    moved = anetools.load(LAYERS).set({"tasks[1].offset": 0x1000})
    assert anetools.load(bytes_of(moved)).get("tasks[1].offset") == 0x1000
    text = text_of(moved).replace("offset: 0x1000", "offset: 0x100")
    assert "tasks[1].offset: left out" in ane("asm", "-", "-o", "p.hwx", stdin=text).stderr


def test_a_symbol_needs_a_stream(ane):
    ane("asm", RAW, "--format", "hwx", "-o", "add.hwx")
    assert "would be lost" in ane("asm", "add.hwx", "--set", "tasks[0].symbol=w", "-o", "p.hwx", status=2).stderr


def test_a_stated_size_that_damages_the_file_is_warned_of(ane):
    said = ane("asm", H14, "--set", "tasks[-1].header.id.task_size=0x1000", "-o", "p.hwx").stderr
    assert "cannot be read back" in said
    ane("disasm", "p.hwx", status=2)


def test_a_conversion_takes_such_an_edit(ane):
    ane("asm", DRIVER_FILE, "--set", "tasks[0].layer=stem", "--format", "hwx", "-o", "p.hwx")
    assert anetools.load("p.hwx").tasks[0].layer == "stem"
    ane("asm", DRIVER_FILE, "--set", "container.procedure=main", "--format", "hwx", "-o", "p.hwx")
    assert anetools.load("p.hwx").get("container.procedure") == "main"
    assert (
        "would be lost" in ane("asm", TANH, "--set", "tasks[0].layer=a", "--format", "ane", "-o", "p", status=2).stderr
    )


@pytest.mark.parametrize("task", ["{op: add, inputs: [x0, x1], output: y}", "{}"])
def test_more_tensors_than_bars(ane, task):
    inputs = ", ".join(f"x{n}: [8]" for n in range(28))
    text = f"inputs: {{{inputs}}}\noutputs: {{y: [8]}}\ntasks: [{task}]"
    error = ane("asm", "-", stdin=text, status=2).stderr
    assert "found 29 inputs and outputs, expected at most 28: there are BARs for 28" in error


def test_a_tensor_of_no_bytes_does_not_take_its_neighbours_bar_in_silence(ane):
    edit = "inputs.x.strides=[0, 0, 0, 2]"
    assert "0 bytes" in ane("asm", TANH, "--set", edit, "-o", "p.hwx", status=2).stderr
    with pytest.raises(anetools.AneError, match="inputs.x.bar.*0 bytes"):
        anetools.load(TANH).set({"inputs.x.shape": [1, 1, 1, 0]})
