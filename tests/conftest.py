import gc
import os

import pytest
from click.testing import CliRunner

from anetools.cli import ane as command
from support.common import ABSENT, SHARED

os.environ["ANE_DEBUG"] = "1"  # an internal error fails a test, instead of passing for a refusal
gc.set_threshold(200_000)  # as the command does: with every library loaded, frequent passes slow the suite


@pytest.fixture
def shared():
    """The folder of published samples and measurements, which are read in place."""
    if not (SHARED / "samples").is_dir():
        pytest.skip(ABSENT)
    return SHARED


@pytest.fixture
def ane(tmp_path, monkeypatch):
    """Runs the command in a temporary folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, status=0, stdin=None):
        result = CliRunner().invoke(command, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke
