"""What `check` takes: paths, folders and models."""

import json
from pathlib import Path

import pytest

import anetools
from support.check_cases import relu, sliced_model
from support.programs import edit, saved


def test_a_slice_is_noted_only_at_a_column_offset_and_for_the_m1_and_m2(ane):
    (finding,) = anetools.check(anetools.load(sliced_model(), generation="m2"))
    assert (finding.rule, finding.layer) == ("column-slice", "cut")
    assert not anetools.check(anetools.load(sliced_model(), generation="m4"))
    assert not anetools.check(sliced_model("[0, 0, 0, 0]", "[1, 2, 4, 8]"))


def test_the_library_takes_a_path_and_refuses_anything_else(ane):
    broken = edit(ane, relu(), "common.tile_cfg.tile_height=0")
    assert [finding.rule for finding in anetools.check(str(broken))] == ["zero-tile"]
    for wrong, message in (("absent.hwx", "absent.hwx"), (None, "found NoneType"), (b"bytes", "found bytes")):
        with pytest.raises(anetools.AneError, match=message):
            anetools.check(wrong)


def test_a_finding_in_a_saved_program_shows_its_layer(ane):
    named = saved("named.hwx", [(1, 8)], lambda net, a: net.activation(a, "relu", name="gate"))
    broken = edit(ane, named, "common.tile_cfg.tile_height=0")
    assert "tile_height (layer gate): found 0" in ane("check", broken, status=1).stdout
    assert json.loads(ane("check", broken, "--json", status=1).stdout)["findings"][0]["layer"] == "gate"


def test_several_files_and_folders(ane):
    Path("build/deep/weights").mkdir(parents=True)
    Path("build/notes.txt").write_text("no program")
    Path("build/deep/weights/weight.bin").write_bytes(b"no program")
    edit(ane, relu(), "common.tile_cfg.tile_height=0", name="build/deep/bad.hwx")
    sliced_model().rename("build/slice.mil")
    lines = ane("check", "build", "relu.hwx", status=1).stdout.splitlines()
    assert lines[0].startswith(f"{Path('build/deep/bad.hwx')}: error: tasks[0].common.tile_cfg.tile_height")
    assert lines[1].startswith(f"{Path('build/slice.mil')}: warning: ")
    assert lines[2:] == ["1 error, 1 warning in 3 files on h13"]
    ane("check", "build", "relu.hwx", "--ignore", "zero-tile")

    result = ane("check", "absent.hwx", "build/deep", "--json", status=2)
    report = json.loads(result.stdout)
    assert (report["errors"], report["unreadable"]) == (1, 1) and "absent.hwx" in result.stderr
    assert [[*each] for each in report["files"]] == [
        ["file", "unreadable"],
        ["file", "generation", "errors", "warnings", "ignored", "findings"],
    ]
    assert "found no program" in ane("check", "build/deep/weights", status=2).stderr


@pytest.mark.large
def test_a_product_too_large_to_run_can_be_checked():
    net = anetools.Builder()
    net.output("y", net.matmul(net.input("a", (16384, 16384)), net.input("b", (16384, 16384))))
    assert anetools.check(net.build()) == []
