"""coremltools' own op tests, through our `predict`."""

import json
import os
import subprocess
import sys

import pytest

from support.common import ROOT
from support.coremltools_ops import SUITE


@pytest.mark.large
@pytest.mark.parametrize(
    "count, options",
    [(2000, []), (350, ["--each=2"]), (350, ["--each=2", "--partition=engine"])],
    ids=["at random", "two of each test", "on the engine"],
)
def test_none_is_wrong_and_few_are_refused(count, options, tmp_path):
    pytest.importorskip("torch")
    command = [sys.executable, "-m", "pytest", "-p", "support.coremltools_ops", "--pyargs", SUITE, "-c", os.devnull]
    command += ["-p", "no:cacheprovider", "-q", "--tb=no", "--verdicts=verdicts.jsonl", f"--cases={count}", *options]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), "TMPDIR": str(tmp_path)}
    subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
    cases = list(map(json.loads, (tmp_path / "verdicts.jsonl").read_text().splitlines()))
    assert len(cases) == count
    assert [each for each in cases if each["verdict"] == "wrong"] == []
    refused = [each for each in cases if each["verdict"] == "refused" and "data-dependent shape" not in each["why"]]
    assert len(refused) < 0.02 * count, refused
