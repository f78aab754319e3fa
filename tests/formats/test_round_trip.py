"""Files come back byte for byte, through YAML that states only what cannot be derived."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from support import macho
from support.binary_cases import own_files, samples, source

DERIVED = {"tid", "lnid", "eon", "tbe", "ene", "next_size", "task_size"}
# Apple's compiler stored these programs' tables in another order than their tasks use them.
REORDERED = {"atan_2560x1600.bin", "ceil_2560x1600.bin"}


def check_every_route(ane, path):
    text = ane("disasm", path).stdout
    assert ane("asm", "-", "-o", "-", stdin=text).stdout_bytes == path.read_bytes()
    for options in ([], ["--all"]):
        ane("disasm", path, "-o", "p.yaml", *options)
        ane("asm", "p.yaml", "-o", "p.out")
        assert Path("p.out").read_bytes() == path.read_bytes()
    document = yaml.load(text, yaml.CBaseLoader)  # much faster on weights; every scalar stays text
    return text, document


@samples("h13/*", "rebuilt/*")
def test_a_sample_comes_back_without_blobs_or_derived_values(ane, path):
    text, document = check_every_route(ane, path)
    container = document.get("container", {})
    assert container.keys() <= {"ident", "procedure", "overrides"} | ({"commands"} if "v5" in path.name else set())
    assert container.get("overrides") in (None, {"program": {"cache_size": "0xc00000"}})
    assert not any("offset" in each for each in document.get("constants", {}).values())
    for index, task in enumerate(document["tasks"]):
        assert f"  # {index}: " in text
        assert "common" in task and not task.keys() & {"words", "unknown", "offset"}
        assert "next_pointer" not in task["header"]
        assert not DERIVED & {field for register in task["header"].values() for field in register}
        if "coefficients" in task:
            assert ("offset" in task["coefficients"]) <= (path.name in REORDERED)
            streams = (
                fields for name, fields in task.get("kernel_dma_src", {}).items() if name.startswith("coeff_base")
            )
            assert not any(streams)


@pytest.mark.parametrize("name", own_files())
def test_our_own_programs_come_back(ane, name):
    Path(name).write_bytes(own_files()[name])
    check_every_route(ane, Path(name))


def test_a_simple_program_fits_on_a_screen(ane, shared):
    assert len(ane("disasm", shared / "samples/h13/relu_w77.hwx").stdout.splitlines()) <= 90


def test_the_tanh_table_lies_where_the_compiler_puts_it():
    data = own_files()["tanh.hwx"]
    assert macho.valid(data).const.offset == 0x4280
    assert data[0x4288 : 0x4288 + 66] == np.tanh(np.arange(33) / 8).astype("<f2").tobytes()
    assert "container" not in source(data)


@samples("h13/*.hwx")
def test_the_validator_of_these_tests_accepts_the_compilers_files(path):
    assert macho.valid(path.read_bytes()).tasks
