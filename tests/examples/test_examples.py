"""The small examples, run as their first lines say."""

import re
import runpy

import numpy as np
import pytest

from support.common import ROOT

EXAMPLES = ROOT / "examples"
OVERFLOW = ("run", EXAMPLES / "overflow.yaml", "--input", EXAMPLES / "overflow.npy")


@pytest.fixture
def printed(tmp_path, monkeypatch, capsys):
    def run(name):
        monkeypatch.chdir(tmp_path)
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_convolution_agrees_with_numpy(printed, tmp_path):
    assert float(printed("convolution.py").split()[-1]) < 0.003
    assert (tmp_path / "convolution.hwx").is_file()


def test_the_custom_table_stays_within_its_reported_error(printed):
    text = printed("custom_table.py")
    worst, rows = float(text.splitlines()[0].split()[-1]), re.findall(r"= +(\S+), table +(\S+)", text)
    assert len(rows) == 5 and worst < 0.005
    assert all(abs(float(exact) - float(found)) <= worst + 1e-4 for exact, found in rows)


def test_32_terms_of_1000_fit_and_33_overflow(ane):
    ane(*OVERFLOW, "-o", "out.npz")
    with np.load("out.npz") as outputs:
        assert (outputs["sum_of_32"].item(), outputs["sum_of_33"].item()) == (32000, np.inf)


def test_one_command_names_the_task_that_overflows_and_why(ane):
    report = ane(*OVERFLOW, "--stop-on", "inf", status=1).output
    assert all(part in report for part in ("task 3", "linear -> sum_of_33, line 12", "accumulator", "32768"))
