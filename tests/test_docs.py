import inspect
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import anetools
from anetools.cli import ane
from support.common import FIXTURES, ROOT, blocks

README, WALK_THROUGH = ROOT / "README.md", ROOT / "docs/walk-through.md"
DOWNLOADED = "minilm.onnx", "flan-t5.onnx"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES, tmp_path / "fixtures")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


def run_console(page, downloaded=None):
    """Runs the page's commands on a downloaded model, or else all the others. The output must be what it shows."""
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.M)
    steps = [step for step in steps if next((x for x in DOWNLOADED if x in step[0]), None) == downloaded]
    assert steps
    for command, shown in steps:
        result = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert (result.stdout, result.returncode) == (shown, int("difference:" in shown)), command


def test_the_readme_prints_what_it_shows(clone):
    run_console(README)
    (example,) = blocks(README, "python")
    exec(example, names := {})
    assert names["y"].shape == (1, 4)


def test_the_walk_through_prints_what_it_shows(clone):
    for text in blocks(WALK_THROUGH, "yaml"):
        Path(text.splitlines()[0].removeprefix("# ")).write_text(text)
    run_console(WALK_THROUGH)


@pytest.mark.models
def test_the_readme_on_minilm(clone):
    from huggingface_hub import hf_hub_download

    Path("minilm.onnx").symlink_to(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    run_console(README, "minilm.onnx")


@pytest.mark.models
def test_the_walk_through_on_t5(clone):
    (export,) = blocks(WALK_THROUGH, "python")
    subprocess.run([sys.executable, "-c", export], check=True)
    run_console(WALK_THROUGH, "flan-t5.onnx")


def test_the_manual_names_every_command_and_option_and_no_other():
    commands = [ane.get_command(None, name) for name in ane.list_commands(None)]
    options = {name for each in commands for option in each.params for name in option.opts if name.startswith("--")}
    text = "".join(page.read_text() for page in PAGES)
    assert {each.name for each in commands} == set(re.findall(r"(?:`|^|\$ )ane ([a-z]+)", text, re.M))
    assert options <= set(re.findall(r"--[a-z-]+", text))
    assert set(re.findall(r"`(--[a-z-]+)", text)) <= options | {"--help", "--version"}


def test_the_library_page_has_the_public_names_and_their_parameters():
    text = (ROOT / "docs/library.md").read_text()
    assert set(anetools.__all__) - {"__version__"} <= set(re.findall(r"`(\w+)[`(]", text))
    for name, listed in re.findall(r"^\| `([a-z]+)\((.*)\)` \|", text, re.M):
        actual = list(inspect.signature(getattr(anetools, name)).parameters)
        stated = re.findall(r"(?:^|, )\**(\w+)", listed)
        assert set(stated) <= set(actual) if listed.endswith("...") else stated == actual, name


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


def test_the_edits_of_the_yaml_page_run(clone):
    subprocess.run(blocks(ROOT / "docs/yaml.md", "sh")[0], shell=True, check=True)
    assert anetools.load("a.hwx").tasks[0].summary.startswith("sigmoid")
    assert anetools.load("b.hwx").inputs[0].shape == (1, 1, 2, 77)
    assert anetools.load("c.ane").get("tasks[0].coefficients.weights[3][0][1][1]") == 0.5


def test_the_example_op_of_the_architecture_page_compiles():
    exec(blocks(ROOT / "docs/architecture.md", "python")[0], names := {})
    net = anetools.Builder()
    (y,) = net._apply(names["Scaled"], [net.input("x", (2,))], None, {"factor": 3})
    net.output("y", y)
    assert anetools.run(net.build(), {"x": [1, -2]}, strict=True)["y"].ravel().tolist() == [3, -6]
