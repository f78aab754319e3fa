"""What helps in writing and running tasks by hand."""

import re
from pathlib import Path

import numpy as np
import pytest

import anetools
from support.programs import TANH, X, bytes_of, saved, text_of


def addition(generation):
    net = anetools.Builder(generation)
    net.output("y", net.add(net.input("a", (1, 8)), net.input("b", (1, 8))))
    return anetools.load(bytes_of(net.build()))


def without_second_format(program, version):
    text = re.sub(r"^ *(src2_fmt|channel_cfg): .*\n", "", text_of(program) + "\n", flags=re.M)
    return text.replace("ane: 3\n", version).encode()


@pytest.mark.parametrize("version", ["ane: 3\n", ""])
@pytest.mark.parametrize("generation", ["h13", "h14", "h16"])
def test_a_second_source_takes_the_format_of_the_first(generation, version):
    program = addition(generation)
    assert bytes_of(anetools.load(without_second_format(program, version))) == bytes_of(program)


@pytest.mark.parametrize("generation", ["h13", "h14"])
def test_released_versions_keep_their_defaults_and_come_back(generation):
    program = anetools.load(without_second_format(addition(generation), "ane: 2\n"))
    assert bytes_of(program) != bytes_of(addition(generation))
    assert bytes_of(anetools.load(text_of(program).encode())) == bytes_of(program)


def test_a_stated_type_holds_and_an_edit_that_adds_a_source_needs_none():
    mixed = addition("h13").set({"tasks[0].common.channel_cfg.src2_in_fmt": "uint8"})
    assert anetools.load(text_of(mixed).encode()).get("tasks[0].common.channel_cfg.src2_in_fmt") == "uint8"
    net = anetools.Builder()
    net.output("y", net.add(net.input("a", (1, 8)), 1))
    edited = net.build().set(
        {"tasks[0].common.cfg.task_type": "pe_two_operands", "tasks[0].l2.src_cfg.src2_type": "dma"}
    )
    assert edited.get("tasks[0].tile_dma_src.src2_fmt.mem_fmt") == "float16"


def test_check_gives_all_the_faults_of_a_task_at_once():
    program = anetools.load(without_second_format(addition("h13"), "ane: 2\n"))
    program = program.set(
        {
            "tasks[0].header.bases.rbe1": False,
            "tasks[0].pe.pe_cfg.second_source": "bias",
            "tasks[0].common.cfg.source_routing": "src1",
            "tasks[0].common.out_dim.width": 7,
        }
    )
    fields = {finding.path.rpartition(".")[2] for finding in anetools.check(program)}
    assert fields == {"rbe1", "second_source", "source_routing", "width", "src2_in_fmt", "mem_fmt", "truncate"}


def test_a_table_goes_by_its_name(ane):
    ane("asm", TANH, "--set", "tasks[0].coefficients.table=sigmoid", "-o", "p.hwx")
    x = np.load(X).astype(float)
    assert np.allclose(anetools.run("p.hwx", {"x": x})["y"].ravel(), 1 / (1 + np.exp(-x.ravel())), atol=4e-3)
    message = ane("asm", TANH, "--set", "tasks[0].coefficients.table=sigmod", "-o", "q.hwx", status=2).stderr
    assert "did you mean 'sigmoid'" in message


def test_inputs_are_saved_as_buffers_which_check_and_diff_pass_over(ane):
    Path("build").mkdir()
    saved("build/p.bin", [(3, 5)], lambda net, a: net.add(a, a), format="raw")
    saved("build/p.hwx", [(3, 5)], lambda net, a: net.add(a, a))
    x = np.arange(15.0).reshape(3, 5)
    np.save("x.npy", x)
    ane("run", "build/p.hwx", "--input", "x.npy", "--save-inputs", "build")
    assert Path("build/a.bin").read_bytes() == np.pad(x, [(0, 0), (0, 27)]).astype("<f2").tobytes()
    Path("build/zeros.bin").write_bytes(bytes(4096))
    assert re.findall(r'"file": "build/(.*?)"', ane("check", "build", "--json").stdout) == ["p.bin", "p.hwx"]
    assert "2 .bin files without tasks: build/a.bin, build/zeros.bin" in ane("diff", "build", "build").stderr

    stream = Path("build/p.bin").read_bytes()
    Path("build/p.bin").write_bytes(bytes(64) + stream[64:])
    assert "error: build/p.bin" in ane("check", "build", status=2).stderr
    assert "p.bin" in ane("diff", "build", "build", status=2).stderr
