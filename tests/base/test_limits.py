"""Each limit refuses before the memory is spent, and can be raised. Array paths stay in their folder."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest

import anetools
from anetools.base.files import read_bounded
from support.common import FIXTURES, peak_under
from support.yaml_cases import OPS, TANH

WITH_FILE = OPS.replace("[1.0, 0.25]", "b.npy")
ALIAS_BOMB = "x-0: &a0 [0, 0]\n" + "".join(f"x-{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}0]\n" for n in range(12))
MERGE_BOMB = "x-0: &a0 {k: 0}\n" + "".join(
    f"x-{n + 1}: &a{n + 1} {{p: {{<<: *a{n}}}, q: {{<<: *a{n}}}}}\n" for n in range(30)
)


def header(shape, dtype="<f2"):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": dtype, "fortran_order": False, "shape": shape})
    return stream.getvalue()


def refusal_in_little_memory(ane, text):
    Path("p.yaml").write_text(text)
    ane("asm", FIXTURES / "tanh.yaml", "-o", "-")  # so that imports do not count
    with peak_under(30 << 20):
        return ane("asm", "p.yaml", status=2).stderr


@pytest.mark.parametrize(
    ("name", "low"),
    [("file_size", 1000), ("tasks", 2), ("yaml_size", 100), ("yaml_depth", 3), ("yaml_expansion", 1)]
    + [("array_size", 15), ("memory", 10), ("work", 10)],
)
def test_each_limit_refuses_and_can_be_raised(ane, name, low):
    np.save("b.npy", [1.0, 0.25])
    np.save("x.npy", np.ones((2, 4, 4), np.float16))
    Path("p.yaml").write_text("x-a: &a [1, 2]\nx-b: *a\n" + WITH_FILE)
    command = ("run", "p.yaml", "--input", "x.npy") if name in ("memory", "work") else ("asm", "p.yaml")
    assert f"--limit {name}=N" in ane(*command, "--limit", f"{name}={low}", status=2).stderr
    with anetools.limits(**{name: low}):
        ane(*command, status=2)
        ane(*command, "--limit", f"{name}=1G")


def test_an_unknown_limit():
    with pytest.raises(anetools.AneError, match="did you mean 'tasks'"), anetools.limits(task=1):
        pass


BOMBS = {
    "aliases": (ALIAS_BOMB + TANH, "yaml_expansion"),
    "merges": (MERGE_BOMB + TANH, "yaml_expansion"),
    "flow nesting": ("tasks: " + "[" * 100_000, "yaml_depth"),
    "block nesting": ("tasks:\n" + "- " * 100_000, "yaml_depth"),
    "tasks": ("tasks:\n  # first\n" + "  - {}\n" * 50_001 + "never: [parsed", "tasks"),
    "tasks in json": ('{"tasks": [' + "{}, " * 50_000 + "{}]}", "tasks"),
    "tasks in a flow list": ("tasks: [" + "{b: ']'}, " * 50_001 + "never parsed", "tasks"),
    "zeros": (TANH + "constants: {a: {zeros: 0x10000000000}}", "file_size"),
    "repeat": (TANH + "constants: {a: {repeat: ab, size: 0x10000000000}}", "file_size"),
    "repeats": (TANH + "constants: {a: &a {repeat: ab, size: 0x70000000}, b: *a}", "file_size"),
    "block offset": (TANH + "constants: {a: {repeat: ab, size: 0x40000000, offset: 0xf0000000}}", "file_size"),
    "task offset": (TANH + "    offset: 0xf0000000\n", "file_size"),
    "trailer": (TANH + "container: {trailer: {zeros: 0x10000000000}}", "file_size"),
    "patch offset": (TANH + "container: {patches: [{offset: 0x10000000000, hex: ab}]}", "file_size"),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_small_text_that_asks_for_much(ane, bomb):
    text, name = BOMBS[bomb]
    assert f"over the {name} limit" in refusal_in_little_memory(ane, text)


def test_lists_beside_the_tasks_do_not_count_as_tasks(ane):
    ane("asm", "-", "--limit", "tasks=1", stdin=TANH + "x-notes:\n" + "  - a\n" * 5)
    task = """{op: add, inputs: [x, 1], output: "} {"} # {} {}\n"""
    ane(
        "asm",
        "-",
        "--limit",
        "tasks=1",
        stdin=f"inputs: {{x: [1]}}\noutputs: ['}} {{']\ntasks: [{task}]\nx-a: [{{}}, {{}}]",
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (header((1 << 40,)), "array_size limit"),
        (header((1 << 31,), "|u1"), "file_size limit"),
        (header((2,)) + b"\0", "found a damaged array file"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "found a damaged array file: EOF: reading array header"),
    ],
)
@pytest.mark.parametrize("is_zipped", [False, True])
def test_an_array_is_judged_by_its_header(ane, content, cause, is_zipped):
    Path("b.npy").write_bytes(content)
    with zipfile.ZipFile("b.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write("b.npy")
    assert cause in refusal_in_little_memory(ane, WITH_FILE.replace("b.npy", "b.npz" if is_zipped else "b.npy"))


def test_weights_of_the_wrong_shape_are_not_read(ane):
    Path("w.npy").write_bytes(header((1 << 29,)))
    text = (FIXTURES / "format-1" / "dense-ane.yaml").read_text().replace("dense-ane.npz:tasks.0.weights", "w.npy")
    assert "found shape [536870912], expected [4, 8, 3, 3]" in refusal_in_little_memory(ane, text)


class Endless(io.RawIOBase):
    def __init__(self, byte):
        self.byte = byte

    def read(self, size):
        return self.byte * size


@pytest.mark.parametrize(
    ("byte", "cause"), [(b"a: b\n", "yaml_size"), (b"y", "no key"), (b"\xce\xfa", "file_size"), (b"\0", "zero bytes")]
)
def test_an_endless_pipe(byte, cause):
    with anetools.limits(yaml_size=40 << 20, file_size=40 << 20), pytest.raises(anetools.AneError, match=cause):
        read_bounded(Endless(byte))


def test_a_long_pipe_arrives_whole():
    data = np.random.default_rng(0).bytes(18 << 20)
    assert read_bounded(io.BytesIO(data)) == data


@pytest.mark.parametrize("reference", ["../b.npy", "..\\b.npy", "{root}/b.npy", "link.npy", "up/b.npy", "../in2/b.npy"])
def test_array_paths_stay_in_the_folder(ane, tmp_path, reference):
    for folder in ("in", "in2"):
        Path(folder).mkdir()
    for path in ("b.npy", "in2/b.npy"):
        np.save(path, [1.0, 0.25])
    Path("in/link.npy").symlink_to(tmp_path / "b.npy")
    Path("in/up").symlink_to(tmp_path)
    Path("in/p.yaml").write_text(WITH_FILE.replace("b.npy", reference.format(root=tmp_path)))
    assert "--allow-dir" in ane("asm", "in/p.yaml", status=2).stderr
    with pytest.raises(anetools.AneError, match="expected a path inside"):
        anetools.load("in/p.yaml")
    assert (
        ane("asm", "in/p.yaml", "--allow-dir", ".", "-o", "-").stdout_bytes == ane("asm", "-", stdin=OPS).stdout_bytes
    )
    assert anetools.load("in/p.yaml", allow_dirs=[tmp_path]).outputs[0].name == "y"
