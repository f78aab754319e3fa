"""What `diff` makes of weights, sums, forms, baselines, models and runs."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import anetools
from support.common import FIXTURES
from support.programs import TANH, bytes_of, edit, saved, weights
from support.tool_cases import corpus_program, interrupted_model, listed

KERNEL = weights(6, 4, 3, 3)


def built(make, shape=(1, 4, 8, 8), generation="h13"):
    net = anetools.Builder(generation=generation)
    net.output("y", make(net, net.input("x", shape)))
    return net.build()


def conv(kernel, **options):
    return built(lambda net, x: net.conv(x, kernel, **options))


@pytest.mark.parametrize(
    ("kernel", "said"),
    [
        (KERNEL[[0, 1, 5, 3, 4, 2]], "the same output channels in another order: 2 of 6 moved, such as 5 to 2"),
        (KERNEL[:, ::-1], "the same input channels in another order: 4 of 4 moved, such as 3 to 0"),
        (KERNEL[::-1, ::-1], "the same output and input channels in another order: of the outputs, 6 of 6 moved"),
        (KERNEL[:, :, ::-1], "144 of 216 changed"),
    ],
)
def test_channels_in_another_order_are_said_to_be(kernel, said):
    (difference,) = anetools.diff(conv(KERNEL), conv(kernel))
    assert (difference.kind, difference.layer) == ("functional", "y") and difference.note.startswith(said)


def shifted(program, by):
    """With its constants that many bytes late."""
    data = bytes(program.constants[1])
    return replace(program, constants={1: bytes(by) + data[:-by]})


def test_weights_that_lie_late_are_not_absent():
    program = conv(np.full((3, 4, 1, 1), 2))
    found = anetools.diff(program, shifted(program, 12))
    assert [(each.kind, each.path.rpartition(".")[2], each.old, each.new) for each in found] == [
        ("functional", "weights", "2.0", "0.0"),
        ("hint", "padding", "zeros", "12 non-zero bytes"),
    ]
    assert "the same coefficients lie 12 bytes later" in found[0].note


def test_sparse_weights_that_no_longer_unpack_are_not_absent():
    program = conv(np.full((3, 4, 1, 1), 2), sparse=True)
    (found,) = (each for each in anetools.diff(program, shifted(program, 12)) if each.path.endswith("coefficients"))
    assert (found.kind, found.old, found.new) == ("functional", "weights", "bytes that do not unpack")
    assert "12 bytes later" in found.note


@pytest.mark.parametrize(("function", "kind"), [("sum", "functional"), ("max", "hint")])
def test_the_patch_width_decides_only_a_sum(function, kind):
    program = built(lambda net, x: net.reduce(x, function, axes=(2, 3)), (1, 4, 8, 64))
    path = "tasks[0].common.patch_cfg.patch_width"
    other = program.set({path: 5 if program.get(path) == 4 else 4})
    assert [(each.path, each.kind) for each in anetools.diff(program, other)] == [(path, kind)]


def test_the_plane_of_a_sum_is_functional_though_it_holds_the_same_elements():
    flat, square = (built(lambda net, x: net.reduce(x, "sum", axes=(2, 3)), (1, 4, *s)) for s in ((1, 64), (2, 32)))
    assert "tasks[0].common.in_dim.height" in [each.path for each in anetools.diff(flat, square, only="functional")]


def test_winograd_is_functional():
    program = built(lambda net, x: net.conv(x, weights(32, 32, 3, 3), padding=1), (1, 32, 32, 32), "h17")
    path = "tasks[0].common.cfg.winograd"
    other = program.set({path: not program.get(path)})
    assert [(each.path, each.kind) for each in anetools.diff(program, other)] == [(path, "functional")]


@pytest.mark.parametrize(
    ("name", "path", "kind"),
    [
        ("h16_conv1x1_uint8_zero_point.hwx", "tasks[0].coefficients.zero_point", "functional"),
        ("h16_conv1x1_int8_channel_scale.hwx", "tasks[0].coefficients.weights", "functional"),
        ("h13_palette6_per_core_64to256.hwx", "tasks[0].coefficients.weights", "functional"),
    ],
)
def test_compressed_weights_are_compared_as_values(shared, name, path, kind):
    program = corpus_program(name)
    array = np.array(program.get(path))
    array[0] = np.roll(array[0], 1, axis=0) if array.ndim > 1 else array[0] ^ 1
    assert (path, kind) in [(each.path, each.kind) for each in anetools.diff(program, program.set({path: array}))]


def test_an_hwx_equals_its_ane_but_for_what_that_cannot_state(ane):
    net = anetools.Builder()
    x = net.input("x", (1, 2, 1, 8), strides=(0x400, 0x40, 0x40, 2))
    net.input("z", (1, 2, 1, 8))
    net.output("y", net.activation(x, "relu"))
    anetools.save(net.build(), "a.hwx")
    ane("asm", "a.hwx", "--format", "ane", "-o", "a.ane")
    unread_bytes = edit(ane, "a.hwx", "inputs.z.dtype=int8", "inputs.z.strides=[0x80, 0x40, 0x40, 1]")
    ane("diff", unread_bytes, "a.ane")
    ane("diff", "a.ane", unread_bytes)
    assert ("functional", "inputs.z.dtype", "float16", "int8") in listed(ane, "a.hwx", unread_bytes)
    wider = edit(ane, "a.hwx", "inputs.x.strides=[0x800, 0x40, 0x40, 2]")
    assert [each[:2] for each in listed(ane, "a.hwx", wider)] == [("binding", "inputs.x.strides")]


def test_an_hwx_that_has_lost_its_names_differs_only_in_those(ane):
    ane("asm", TANH, "--format", "ane", "-o", "a.ane")
    ane("asm", "a.ane", "--format", "hwx", "-o", "back.hwx")
    assert sorted(listed(ane, "back.hwx", TANH)) == [
        ("metadata", "inputs.x.name", "bar5", "x"),
        ("metadata", "outputs.y.name", "bar4", "y"),
    ]


@pytest.mark.parametrize("digest", sorted((FIXTURES / "format-1-digests").glob("*.yaml")), ids=lambda path: path.stem)
def test_a_digest_of_format_1_equals_its_binary(digest):
    """That version held these coefficients as plain bytes."""
    source = anetools.load(FIXTURES / "format-2" / digest.name).set({"tasks[*].layer": ""})
    program = anetools.load(bytes_of(source))
    assert not anetools.diff(digest, program) and not anetools.diff(program, digest)
    flipped = {bar: bytes(byte ^ 1 for byte in data) for bar, data in program.constants.items()}
    assert anetools.diff(digest, replace(program, constants=flipped), ignore=["hint", "metadata"])


@pytest.mark.parametrize("wrong", [None, 3, b"", [], "absent.hwx"])
def test_what_is_no_program_is_refused(wrong):
    with pytest.raises(anetools.AneError, match="new: found|absent.hwx: No such"):
        anetools.diff(TANH, wrong)


@pytest.mark.parametrize("wrong", [None, 3, b"hint", [None]])
def test_what_is_no_filter_is_refused(wrong):
    with pytest.raises(anetools.AneError, match="ignore: found"):
        anetools.diff(TANH, str(TANH), ignore=wrong)


def test_models_differ_in_any_of_their_programs_and_on_the_host(ane):
    old = interrupted_model("old.onnx")
    assert "equal on every input" in ane("diff", old, interrupted_model("same.onnx"), "--run", "--cost").stdout
    found = anetools.diff(old, interrupted_model("tanh.onnx", last="Tanh"))
    assert {(each.path.partition(".")[0], each.layer) for each in found} == {("tasks[1]", "last")}
    other_order = interrupted_model("order.onnx", order=(3, 0, 1, 2))
    report = json.loads(ane("diff", old, other_order, "--run", "--json", status=1).stdout)
    assert [(each["path"][:10], each["layer"]) for each in report["differences"]] == [("host.nodes", "shuffle")]
    assert (report["divergence"]["task"], report["run"]["y"]["mismatches"]) == (1, 32)


def chain(name, *functions):
    def make(net, a):
        for at, function in enumerate(functions):
            a = net.activation(a, function, name=f"{function}{at}")
        return a

    return saved(name, [(1, 32)], make)


def test_run_names_the_first_task_that_diverges(ane):
    old = chain("old.hwx", "tanh", "exp2", "sigmoid", "tanh")
    last = ane("diff", old, chain("new.hwx", "tanh", "exp2", "gelu", "tanh"), "--run", status=1).stdout.splitlines()[-1]
    assert last.startswith("run: the first task to diverge is tasks[2], in layer gelu2 (gelu, ")
    longer = chain("longer.hwx", "tanh", "gelu", "exp2", "sigmoid", "tanh")
    found = json.loads(ane("diff", old, longer, "--run", "--json", status=1).stdout)["divergence"]
    assert (found["task"], found["old_task"], found["unmatched"]) == (2, 1, 1)


def test_a_folder_of_inputs_is_tried_until_one_tells_them_apart(ane):
    old, new = (saved(f"{n}.hwx", [(1, 8)], lambda net, a, n=n: net.min(a, n)) for n in (5, 6))
    os.mkdir("inputs")
    for value in (1, 2):
        np.save(f"inputs/{value}.npy", np.full((1, 8), value))
    first_line = ane("diff", old, new, "-i", "inputs", status=1).stdout.splitlines()[0]
    assert first_line == "the outputs are equal on every input tried (2)"
    np.save("inputs/7.npy", np.full((1, 8), 7))
    text = ane("diff", old, new, "-i", "inputs", status=1).stdout
    assert "every input" not in text and "this is input 3" in text


@pytest.mark.parametrize("files", [20, 400])
def test_markdown_for_folders_fits_in_a_comment(ane, files):
    for folder, function in (("old", "tanh"), ("new", "sigmoid")):
        os.mkdir(folder)
        data = chain("a.hwx", function).read_bytes()
        for number in range(files if folder == "new" or files < 100 else 1):
            Path(folder, f"{'é' * 100}{number}.hwx").write_bytes(data)
    text = ane("diff", "old", "new", "--markdown", status=1).stdout
    assert 20_000 < len(text.encode()) < 65_536 and "more" in text and "not shown" in text
    assert text.endswith(f"{files} programs compared, {files} with differences\n")
    assert text.count("###") == files or files > 100


def test_a_runs_warning_says_which_side_it_is_of(ane):
    loud = ("tasks[0].ne.mac_cfg.nonlinear_mode=none", "tasks[0].ne.post_scale.scale=60000")
    ane("asm", TANH, "--set", loud[0], "--set", loud[1], "-o", "loud.hwx")
    warned = ane("diff", TANH, "loud.hwx", "--run", status=1).stderr
    assert "the new side: overflow" in warned and "old side" not in warned


def onnx_file(name, body, constants=""):
    head = '<ir_version: 8, opset_import: ["": 17]> net (float[4] x, int64[4] i) => (float[4] y)'
    onnx.save(onnx.parser.parse_model(f"{head} <{constants}> {{{body}}}"), name)
    return name


def embedding(name, last=3):
    return onnx_file(name, "e = Gather(table, i) y = Add(e, x)", f"float[4] table = {{0, 1, 2, {last}}}")


def test_a_digest_holds_what_a_model_does_on_the_cpu(ane):
    ane("disasm", embedding("m.onnx"), "--digest", "-o", "base.yaml")
    ane("diff", "base.yaml", "m.onnx")
    [found] = anetools.diff("base.yaml", embedding("new.onnx", last=9))
    assert found.kind == "functional" and found.path.startswith("host.nodes[0].operands")
    ane("disasm", "new.onnx", "--digest", "-o", "new.yaml")
    assert anetools.diff("base.yaml", "new.yaml") == [found]
    ane("asm", "m.onnx")
    assert [(each.path, each.kind) for each in anetools.diff("m.hwx", "new.onnx")] == [("host", "unknown")]
    ane("diff", "m.hwx", "m.onnx", "--ignore", "host")


def test_models_count_in_folders_that_also_hold_programs(ane):
    for folder, last in (("old", 3), ("new", 9)):
        os.mkdir(folder)
        ane("asm", embedding(f"{folder}/m.onnx", last))
    assert "2 programs compared, 1 with differences" in ane("diff", "old", "new", status=1).stdout
    os.remove("old/m.onnx")
    files = json.loads(ane("diff", "old", "new", "--ignore", "host", "--json").stdout)["files"]
    assert [(each["old"], each["new"]) for each in files] == [("old/m.hwx", "new/m.hwx"), ("old/m.hwx", "new/m.onnx")]


def test_cpu_results_that_are_wired_to_swapped_inputs(ane):
    tables = "float[4] p = {0, 1, 2, 3}, float[4] q = {9, 8, 7, 6}"
    for name, (first, second) in {"old.onnx": "ab", "new.onnx": "ba"}.items():
        nodes = f"[{first}] {first} = Gather(p, i) [{second}] {second} = Gather(q, i)"
        onnx_file(name, f"{nodes} d = Sub(a, b) y = Add(d, x)", tables)
    assert "functional" in ane("diff", "old.onnx", "new.onnx", status=1).stdout
    assert "elements differ" in ane("diff", "old.onnx", "new.onnx", "--run", status=1).stdout


def test_compared_runs_share_their_random_draws(ane):
    onnx_file("m.onnx", "r = RandomUniformLike(x) y = Add(r, x)")
    assert "equal on every input" in ane("diff", "m.onnx", "m.onnx", "--run").stdout
