import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import anetools
from anetools.cli import ane as group
from anetools.specs import generations
from support.programs import TANH, X, saved, weights

ANE = Path(sys.executable).with_name("ane")
TWO_BY_TWO = """
inputs: {a: [1, 4], b: [1, 4]}
outputs: [sum, less]
tasks:
- {op: add, inputs: [a, b], output: sum}
- {op: sub, inputs: [a, b], output: less}
"""


def report(ane, *arguments, **options):
    return json.loads(ane(*arguments, "--json", **options).stdout)


def test_the_tanh_fixture(ane):
    ane("asm", TANH, "-o", "tanh.hwx")
    words = np.frombuffer(Path("tanh.hwx").read_bytes(), np.uint16, 64, 0x4280)
    assert (words[4:37].view(np.float16) == np.tanh(np.arange(33) / 8).astype(np.float16)).all()
    assert [*words[:4], *words[37:43]] == [0, 0x4400, 0, 0x3C00, 0, 0, 0, 0x3C00, 3, 0x60] and not words[43:].any()
    assert (
        ane("run", TANH, "--input", X, "-o", "y.npy").stdout
        == "y: float16 [1, 1, 1, 77], min -1, max 1, mean 0\ngrade: exact\n"
    )
    assert np.abs(np.load("y.npy") - np.tanh(np.load(X).astype(float))).max() < 1e-3


def test_several_inputs_and_outputs(ane):
    Path("p.yaml").write_text(TWO_BY_TWO)
    np.savez("both.npz", a=[5, 6, 7, 8], b=np.ones(4, bool))
    np.save("a=1.npy", [1.0, 2, 3, 4])
    ane("run", "p.yaml", "--input", "both.npz", "-o", "out.npz")
    assert {name: y.ravel().tolist() for name, y in np.load("out.npz").items()} == {
        "sum": [6, 7, 8, 9],
        "less": [4, 5, 6, 7],
    }
    ane("run", "p.yaml", "--input", "b=a=1.npy", "--input", "a=both.npz", "-o", "out.npz")
    assert np.load("out.npz")["less"].ravel().tolist() == [4] * 4
    assert (
        "expected an .npz for: sum, less" in ane("run", "p.yaml", "--input", "both.npz", "-o", "y.npy", status=2).stderr
    )
    assert "NAME=FILE" in ane("run", "p.yaml", "--input", X, status=2).stderr
    assert "no array for b" in ane("run", "p.yaml", "--input", "a=both.npz", status=2).stderr
    assert "expected one of: a, b" in ane("run", "p.yaml", "--input", f"c={X}", status=2).stderr


def test_a_wrong_shape_names_both_and_overflow_gets_a_note(ane):
    np.save("column.npy", np.zeros((77, 1)))
    assert "found shape (77, 1), expected (1, 1, 1, 77)" in ane("run", TANH, "--input", "column.npy", status=2).stderr
    np.save("large.npy", np.full(77, 1e6))
    assert "77 values overflow float16" in ane("run", TANH, "--input", "large.npy").stderr


def test_expect_and_its_tolerances(ane):
    program = saved("double.hwx", [(1, 77)], lambda net, a: net.mul(a, 2))
    reference = 2 * np.load(X).astype(np.float32)
    np.save("same.npy", reference)
    ane("run", program, "--input", X, "--expect", "same.npy")
    reference[..., 42] += 3 / 1024  # three steps of fp16 above 1
    np.save("off.npy", reference)
    arguments = ("run", program, "--input", X, "--expect", "off.npy")
    assert "at [0, 0, 0, 42]: found 1, expected 1.00293" in ane(*arguments, status=1).stdout
    for option, enough, too_little in (("--ulp", 3, 2), ("--atol", 0.003, 0.002), ("--rtol", 0.003, 0.002)):
        ane(*arguments, option, enough)
        assert report(ane, *arguments, option, too_little, status=1)["expect"]["y"]["mismatches"] == 1
    np.save("nan.npy", reference * np.nan)
    ane("run", program, "--input", X, "--expect", "nan.npy", "--ulp", 10**6, status=1)


@pytest.mark.parametrize(
    ("x", "reference", "options", "status"),
    [
        (60000, 120000, "", 0),  # both are infinite in fp16
        (60000, 65504, "--ulp 1", 1),
        (32752, np.inf, "--ulp 1", 1),
        (60000, 120000, "--arithmetic ideal", 0),
        (60000, 9e9, "--arithmetic ideal", 1),
    ],
)
def test_expect_at_the_end_of_the_range(ane, x, reference, options, status):
    program = saved("double.hwx", [(1,)], lambda net, a: net.add(a, a))
    np.save("x.npy", [x])
    np.save("y.npy", [reference])
    ane("run", program, "--input", "x.npy", "--expect", "y.npy", *options.split(), status=status)


def test_two_files_for_one_case_are_refused(ane):
    os.mkdir("in")
    np.save("in/a.npy", np.zeros(77))
    np.savez("in/a.npz", x=np.zeros(77))
    assert "found a.npy and a.npz" in ane("run", TANH, "--input", "in", status=2).stderr


def test_the_library_takes_one_string_for_a_list_of_them(tmp_path):
    np.save(tmp_path / "w.npy", np.ones(4))
    text = f"inputs: {{x: [4]}}\noutputs: [y]\ntasks: [{{op: mul, inputs: [x, {tmp_path}/w.npy], output: y}}]".encode()
    with pytest.raises(anetools.AneError, match="expected a path inside"):
        anetools.load(text, allow_dirs=str(tmp_path / "other"))
    program = anetools.load(text, allow_dirs=str(tmp_path))
    assert {each.kind for each in anetools.diff(program, anetools.load(TANH), only="functional")} == {"functional"}
    assert anetools.check(program, ignore="slice-gain") == []


@pytest.mark.parametrize(("inputs", "message"), [(np.zeros(77), "a mapping"), ({"x": [[1], [1, 2]]}, "different")])
def test_the_library_explains_wrong_arguments(inputs, message):
    with pytest.raises(anetools.AneError, match=message):
        anetools.run(anetools.load(TANH), inputs)
    with pytest.raises(anetools.AneError, match="expected a Program"):
        anetools.run(None, inputs)


def test_converting_a_raw_stream_names_what_was_inferred(ane):
    program = saved("p.bin", [(4, 8)], lambda net, a: net.slice(a, "h", 0, 2), format="raw")
    assert "bar5 [1, 1, 2, 8]" in ane("asm", program, "--format", "hwx").stderr


def test_check_finds_a_tensor_of_another_type_than_its_dma(ane):
    ane("asm", TANH, "--set", "inputs.x.dtype=int8", "--set", "inputs.x.strides=[192, 192, 192, 1]", "-o", "p.hwx")
    assert "expected int8, as x has" in ane("check", "p.hwx", status=1).stdout


def test_trace_dump_and_stop_on_inf(ane):
    def unfused(net, a):
        total = net.linear(a, np.ones((1, 33)))
        net.set(total, {"tasks[-1].ne.mac_cfg.nonlinear_mode": "none"})  # an op with a `set` keeps its own tasks
        return net.activation(total, "tanh")

    program = saved("sum.hwx", [(1, 33)], unfused)
    np.save("x.npy", np.full(33, 1000))
    trace = report(ane, "run", program, "--input", "x.npy", "--drift", "--dump", "tasks")["trace"]
    assert [(each["inf"], each["overflows"], each["clamps"]) for each in trace] == [(0, 0, 0), (1, 1, 0), (0, 0, 1)]
    assert [each["drift"]["max_abs"] for each in trace] == [0, "inf", 0]
    assert [np.load(f"tasks/task_000{n}.npy").max() for n in range(3)] == [1000, np.inf, 1]
    output = ane("run", program, "--input", "x.npy", "--stop-on", "inf", "-o", "y.npy", status=1).stdout
    assert "task 1, stage accumulator, element [0, 0, 0, 0]: the sum reaches 33000 at term 33 of 33" in output
    assert not Path("y.npy").exists()
    ideal = report(ane, "run", program, "--input", "x.npy", "--arithmetic", "ideal", "--trace", "--stop-on", "inf")
    assert ideal["trace"][1]["max"] == 33000


def test_a_folder_and_a_stack_of_inputs(ane):
    program, stack = saved("p.hwx", [(1, 4)], lambda net, a: net.add(a, 1)), np.arange(12).reshape(3, 4)
    os.mkdir("in")
    for at, row in enumerate(stack):
        np.save(f"in/case {at}.npy", row)
    assert [each["case"] for each in report(ane, "run", program, "--input", "in", "-o", "out")["cases"]] == [
        "case 0",
        "case 1",
        "case 2",
    ]
    assert np.load("out/case 2.npy").ravel().tolist() == [9, 10, 11, 12]
    ane("run", program, "--input", "in", "--expect", "out")
    np.save("stack.npy", stack)
    assert "--stack" in ane("run", program, "--input", "stack.npy", status=2).stderr
    ane("run", program, "--input", "stack.npy", "--stack", "-o", "y.npy")
    assert (np.load("y.npy") == stack.reshape(3, 1, 1, 1, 4) + 1).all()


def test_a_bad_case_leaves_no_output_half_done(ane):
    os.mkdir("in")
    np.save("in/1.npy", np.zeros(77))
    np.save("in/2.npy", np.zeros(5))
    assert "case 2" in ane("run", TANH, "--input", "in", "-o", "out", status=2).stderr
    assert not list(Path().glob("out/*")) and not list(Path().glob("out/.*"))


def test_layout_states_what_a_raw_stream_does_not_settle(ane):
    program = saved("p.bin", [(4, 8)], lambda net, a: net.slice(a, "h", 0, 2), format="raw")
    np.save("x.npy", x := weights(4, 8))
    assert "--layout" in ane("run", program, "--input", "x.npy", status=2).stderr
    ane("run", program, "--input", "x.npy", "--layout", "bar5=4,8", "-o", "y.npy")
    assert (np.load("y.npy").squeeze() == x[:2]).all()
    ane("run", program, "--input", "x.npy", "--layout", "x=4,8", status=2)


@pytest.mark.parametrize("name", ["../x", "[/b]", "$a$", "a|b", "two\nlines", "\x1b[2J"])
def test_names_stay_text(ane, tmp_path, name):
    os.mkdir("inner")
    os.chdir("inner")
    Path("p.yaml").write_text(TANH.read_text().replace("  y: ", f"  {json.dumps(name)}: "))
    shown = name.encode("unicode_escape").decode()
    for arguments in (("info",), ("run", "--input", X, "--trace", "--dump", "dump", "-o", "out.npz")):
        output = ane(arguments[0], "p.yaml", *arguments[1:]).stdout
        assert f"-> {shown}\n" in output and "\x1b" not in output
    assert list(np.load("out.npz")) == [name.replace("../", "%2E%2E%2F")]
    assert os.listdir("dump") == ["task_0000.npy"]
    assert os.listdir(tmp_path) == ["inner"]


def test_info(ane):
    info = report(ane, "info", TANH)
    assert (info["generation"], info["compiler"], info["scratch"]) == ("h13", "anetools", 0)
    assert [(each["name"], each["bar"]) for each in info["inputs"] + info["outputs"]] == [("x", 5), ("y", 4)]
    assert [each["summary"] for each in info["tasks"]] == ["tanh, x 1x1x77 -> y"]


def test_info_and_extract_on_every_generation(ane, shared):
    for entry in json.loads((shared / "samples/manifest.json").read_text()):
        if entry["format"] == "hwx":
            info = report(ane, "info", shared / "samples" / entry["path"])
            assert (info["generation"], len(info["tasks"])) == (entry["generation"], entry["tasks"])
            assert [each["bar"] for each in info["outputs"]] == [each["bank"] for each in entry["outputs"]]
            assert not any("not understood" in each["summary"] for each in info["tasks"])
    for generation in generations.KNOWN:
        (path,) = sorted(shared.glob(f"samples/rebuilt/{generation}_mat*256.hwx"))[-1:]
        ane("extract", path, "-o", "w.npz")
        assert np.load("w.npz")["tasks.1.weights"].shape == (256, 256, 1, 1)


def test_extract_gives_logical_order(ane):
    kernel, bias = weights(24, 3, 3, 3), weights(24)
    program = saved("p.hwx", [(1, 3, 9, 9)], lambda net, a: net.conv(a, kernel, bias, stride=2, activation="tanh"))
    ane("extract", program)
    arrays = np.load("p.weights.npz")
    assert (arrays["tasks.0.weights"] == kernel).all() and (arrays["tasks.0.bias"] == bias).all()
    assert (arrays["tasks.0.table"] == np.tanh(np.arange(33) / 8).astype(np.float16)).all()
    ane("extract", program)
    np.savez("p.weights.npz", mine=1)
    ane("extract", program, status=2)
    assert list(np.load("p.weights.npz")) == ["mine"]


def test_help_version_and_completion(ane):
    for name in group.list_commands(None):
        assert f"ane {name}" in ane(name, "--help").stdout.partition("Example")[2]
    assert ane("--version").stdout == f"anetools {anetools.__version__}\n"
    assert "_ANE_COMPLETE=bash_complete" in ane("completion", "bash").stdout
    typed = {"_ANE_COMPLETE": "bash_complete", "COMP_WORDS": "ane run --ari", "COMP_CWORD": "2"}
    assert (
        subprocess.run([ANE], env=os.environ | typed, capture_output=True, text=True).stdout == "plain,--arithmetic\n"
    )


@pytest.mark.parametrize("command", ["disasm", "asm", "run", "check", "info", "cost", "extract"])
def test_trouble_is_status_2(ane, command):
    assert ane(command, "missing.hwx", status=2).stderr == "error: missing.hwx: No such file or directory\n"


@pytest.mark.parametrize(("variables", "is_coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_only_on_a_terminal(variables, is_coloured):
    ours, theirs = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"} | variables
    subprocess.run([ANE, "diff", TANH, TANH], stdout=theirs, env=environment, check=True)
    assert (b"\x1b[" in os.read(ours, 1000)) == is_coloured
    os.close(ours), os.close(theirs)


def test_a_small_run_loads_neither_numba_nor_rich():
    code = f"import sys, anetools.cli as cli\ntry: cli.ane(['run', {str(TANH)!r}, '--input', {str(X)!r}])\n"
    code += "except SystemExit as done: print(done.code, sorted({'numba', 'rich', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.endswith("0 []\n")


def test_the_public_api():
    types = "Activation AneError AneWarning Audit Builder Cost Device Difference Finding Model Plan Program"
    types += " State Tensor Value"
    functions = "audit check cost diff limits load plan run save trace"
    assert anetools.__all__ == [*types.split(), *functions.split()]
    assert all(callable(getattr(anetools, name)) for name in anetools.__all__)
