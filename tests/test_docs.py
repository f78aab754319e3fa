import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.common import FIXTURES, ROOT, blocks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES, tmp_path / "fixtures")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "docs/walk-through.md"], ids=["README", "walk-through"])
def test_the_commands_of_a_page_print_what_it_shows(page, clone):
    for text in blocks(page, "yaml"):
        Path(text.splitlines()[0].removeprefix("# ")).write_text(text)
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.M)
    assert len(steps) >= 8
    for command, shown in steps:
        result = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert (result.stdout, result.returncode) == (shown, int("difference:" in shown)), command
    for text in blocks(page, "python")[:1]:  # the later one downloads a model
        exec(text, {})


def test_the_examples_of_the_library_page_run(clone, capsys):
    for text in blocks(ROOT / "docs/library.md", "python"):
        Path("example.py").write_text(text)
        runpy.run_path("example.py")
    assert capsys.readouterr().out.startswith("(1, 1, 1, 77)\ntasks[0].")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}, anchor


def test_the_generated_tables_are_current():
    generator = runpy.run_path(str(ROOT / "docs/generate.py"))
    texts = {page.name: page.read_text() for page in PAGES if page.parent == ROOT / "docs"}
    assert [name for name, text in texts.items() if generator["filled"](text) != text] == [], "run `make docs`"
    assert set(re.findall(r"<!--generated:(.*?)-->", "".join(texts.values()))) == set(generator["TABLES"])
