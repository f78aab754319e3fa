"""The recipes of docs/ci.md, as the page gives them, under real git."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.common import ROOT, blocks
from support.programs import TANH, edit

pytestmark = pytest.mark.skipif(not (shutil.which("git") and shutil.which("sh")), reason="git or sh is not installed")
TEXTCONV, DIFFTOOL, BASELINE = blocks(ROOT / "docs/ci.md", "sh")


def shell(script):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull}
    result = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


def commit():
    shell("git add -A; git commit -m change")


@pytest.fixture(autouse=True)
def repository(ane):
    shell("git init; git config user.name test; git config user.email test@example.invalid")


def test_the_log_shows_fields_and_goes_past_damaged_revisions(ane):
    shell(TEXTCONV)
    ane("asm", TANH, "--format", "ane", "-o", "my model.anec")
    whole = Path("my model.anec").read_bytes()
    for data in (b"", whole[:100], whole):
        Path("my model.anec").write_bytes(data)
        commit()
    edit(ane, "my model.anec", "common.in_dim.width=78", name="my model.anec")
    commit()
    log = shell("git log -p")
    assert "-      in_dim: {width: 77, height: 1}\n+      in_dim: {width: 78, height: 1}\n" in log
    assert "found an empty file" in log and log.count("+error: ") >= 1


def test_difftool_takes_added_and_deleted_files(ane):
    ane("asm", TANH, "-o", "gone.hwx")
    commit()
    os.remove("gone.hwx")
    ane("asm", TANH, "--format", "ane", "-o", "new.ane")
    commit()
    shown = shell(DIFFTOOL)
    assert "(removed)" in shown and "(added)" in shown
    ane("diff", os.devnull, "absent.hwx", status=2)


def test_a_first_baseline_passes_its_gate(ane):
    os.mkdir("build")
    ane("asm", TANH, "-o", "build/model.hwx")
    assert "baselines: found no such folder" in ane("diff", "baselines", "build", status=2).stderr
    shell(BASELINE)
    ane("diff", "baselines", "build", "--ignore", "metadata", "--markdown")
