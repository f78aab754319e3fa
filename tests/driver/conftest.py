import shutil
import sys
from pathlib import Path

import pytest

from support.driver_clients import difference_file


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and cc")
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def device(ane, cache, capfd, monkeypatch):
    """Runs a command under `ane device`. Gives the lines that the command printed, and what we said."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    Path("sub.ane").write_bytes(difference_file())

    def run(*command, options=(), status=0, complaint=""):
        said = ane("device", *options, "--", *command, status=status).stderr
        printed = capfd.readouterr()
        assert complaint in printed.err and bool(complaint) == bool(printed.err)
        return printed.out.splitlines(), said

    return run
