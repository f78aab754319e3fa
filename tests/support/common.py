"""Where the tests' files lie, and helpers that tests of any part use."""

import os
import re
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

FIXTURES = ROOT / "fixtures"

SHARED = (ROOT / os.environ.get("ANE_SHARED", "../shared")).resolve()

ABSENT = f"the published samples are not at {SHARED}; set ANE_SHARED"

needs_shared = pytest.mark.skipif(not (SHARED / "samples").is_dir(), reason=ABSENT)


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
