import os
import re
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner

from anetools.cli import ane as command

ROOT = Path(__file__).resolve().parents[1]
FIXTURES = ROOT / "fixtures"
SHARED = (ROOT / os.environ.get("ANE_SHARED", "../shared")).resolve()
ABSENT = f"the published samples are not at {SHARED}; set ANE_SHARED"
needs_shared = pytest.mark.skipif(not (SHARED / "samples").is_dir(), reason=ABSENT)

os.environ["ANE_DEBUG"] = "1"  # an internal error fails a test, instead of passing for a refusal


def blocks(page, language):
    """The fenced code of a Markdown page."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@contextmanager
def peak_under(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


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
