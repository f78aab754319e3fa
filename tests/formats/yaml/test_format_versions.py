"""A released format version is frozen: never edit fixtures/format-* to make these pass."""

from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

import anetools
from support import macho
from support.common import FIXTURES
from support.programs import bytes_of, text_of
from support.yaml_cases import TANH

FROZEN, RETIRED = FIXTURES / "format-1", FIXTURES / "format-1-retired"
SUMS = {
    sums.parent / name: digest
    for sums in sorted(FIXTURES.glob("format-*/SHA256SUMS"))
    for digest, name in map(str.split, sums.read_text().splitlines())
}
PAGE = 0x4000


@pytest.mark.parametrize("path", SUMS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_assembles_to_the_same_bytes_and_again_as_the_current_version(ane, path):
    ane("asm", path.with_suffix(".yaml"), "-o", path.name)
    data = Path(path.name).read_bytes()
    assert sha256(data).hexdigest() == SUMS[path]
    text = text_of(anetools.load(path.with_suffix(".yaml")))
    assert text.startswith("ane: 3\n") and bytes_of(anetools.load(text.encode())) == data


def test_every_file_has_a_sum():
    digests = set(FIXTURES.glob("format-*-digests/*.yaml"))  # which do not assemble; diff's tests read them
    assert {path.with_suffix(".yaml") for path in SUMS} == set(FIXTURES.glob("format-*/*.yaml")) - digests != set()


def crossings(text):
    tasks = macho.valid(bytes_of(anetools.load(text.encode()))).tasks
    return [at for at, words in tasks if at // PAGE != (at + 4 * len(words) - 1) // PAGE]


@pytest.mark.parametrize("name", ["pages-h13", "pages-h14"])
def test_only_version_1_lays_a_task_across_a_page_boundary(name):
    text = (RETIRED / f"{name}.yaml").read_text()
    assert crossings(text) == crossings(text.replace("ane: 1\n", "")) != []
    assert text_of(anetools.load(text.encode())).count("    offset: ") == 1
    current = text.replace("ane: 1", "ane: 2")
    assert not crossings(current)
    assert "offset: " not in text_of(anetools.load(bytes_of(anetools.load(current.encode()))))


def test_names_of_either_version_are_read_in_both():
    old = (RETIRED / "names-h13.yaml").read_text()
    assert anetools.load(old.encode()).get("tasks[*].l2.src_cfg.src2_type") == ["dma", "chained"]
    with pytest.raises(anetools.AneError, match="found 'dual_source', expected one of: .*src2_type"):
        anetools.load(old.encode()).get("tasks[0].l2.src_cfg.dual_source")
    new = text_of(anetools.load(old.encode()))
    assert "dual_source" not in new and "unknown_bits" not in new
    for text in (old.replace("ane: 1", "ane: 2"), new.replace("ane: 3", "ane: 1")):
        assert bytes_of(anetools.load(text.encode())) == bytes_of(anetools.load(old.encode()))


@pytest.mark.filterwarnings("ignore::anetools.AneWarning")  # that its rules are inferred
def test_the_h14_program_keeps_its_meaning():
    x = np.arange(-8.0, 8.0).reshape(2, 8)
    expected = np.maximum(np.array([[1, 2], [0.25, -1]]) @ x + [[0.5], [-1]], 0)
    y = anetools.run(anetools.load(FROZEN / "h14.yaml"), {"x": x.reshape(1, 2, 1, 8)})["y"]
    assert np.array_equal(y.reshape(2, 8), expected)


def test_a_newer_version_is_refused_before_its_unknown_keys(ane):
    text = "new_key: 1\n" + TANH.replace("ane: 1", "ane: 4")
    assert "line 4: ane: found format version 4, expected at most 3" in ane("asm", "-", stdin=text, status=2).stderr


@pytest.mark.parametrize(
    ("name", "array", "values"),
    [("zero-points-h16", "zero_point", [1, -2, 3, 0]), ("palettes", "palette", [[0.5, 1, 1, -2], [3, 0.25, 3, -1]])],
)
def test_extract_gives_the_arrays_of_version_2(ane, name, array, values):
    ane("asm", FIXTURES / "format-2" / f"{name}.yaml", "-o", "p.hwx")
    ane("extract", "p.hwx")
    assert np.load("p.weights.npz")[f"tasks.0.{array}"].tolist() == values


@pytest.mark.parametrize(("version", "second_core"), [(2, 1), (3, 2)])
def test_only_version_3_spreads_the_streams_of_stacked_cores(version, second_core):
    net = anetools.Builder("h16")
    net.output("y", net.conv(net.input("x", (1, 8, 4, 4)), np.ones((2, 8))))
    stacked = {"tasks[0].common.cfg.active_ne": 1, "tasks[0].common.ne_cfg.wu_stack_log2": 1}
    text = text_of(net.build().set(stacked)).replace("ane: 3", f"ane: {version}")
    fields = anetools.load(text.encode()).tasks[0].fields
    assert [core for core in range(4) if fields.get(f"kernel_dma_src.coeff_dma_cfg_{core}.en")] == [0, second_core]
