import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import anetools
from support.programs import TANH, X, edit, saved, weights
from support.tool_cases import listed


def layer(name, kernel=None, **options):
    kernel = weights(20, 4, 3, 3) if kernel is None else kernel
    return saved(name, [(1, 4, 8, 8)], lambda net, a: net.conv(a, kernel, weights(20), **options))


def test_yaml_equals_what_it_assembles_to(ane):
    ane("asm", TANH, "-o", "tanh.hwx")
    assert ane("diff", TANH, "tanh.hwx").stdout == "no differences\n"


def test_stating_what_the_rule_gives_is_no_difference(ane):
    text = TANH.read_text().replace("- header:\n", "- header:\n      id: {eon: true}\n")
    ane("diff", TANH, "-", stdin=text)


@pytest.mark.parametrize(
    ("setting", "kind", "old", "new"),
    [
        ("ne.post_scale.scale=2.0", "functional", "1.0", "2.0"),
        ("coefficients.table.entries[8]=1.0", "functional", "0.7617", "1.0"),
        ("coefficients.table.x_high=3.0", "functional", "4.0", "3.0"),
        ("ne.mac_cfg.op_mode=5", "functional", "bypass", "5"),
        ("header.bases.rbase1=7", "binding", "0", "7"),
        ("common.tile_cfg.tile_height=2", "hint", "1", "2"),
        ("pe.bias_scale.scale=2.0", "hint", "1.0", "2.0"),  # an idle engine
        ("l2.result_base.addr=0x100", "hint", "0xa0", "0x100"),  # a staging area
        ("tile_dma_src.src1_row_stride.stride=0x100", "hint", "0xc0", "0x100"),  # an axis of extent 1
        ("ne.mac_cfg.unknown_bits=0x1000000", "unknown", "0x0", "0x1000000"),
    ],
)
def test_one_change_has_one_class(ane, setting, kind, old, new):
    assert listed(ane, TANH, edit(ane, TANH, setting)) == [(kind, f"tasks[0].{setting.partition('=')[0]}", old, new)]


def test_an_absent_write_differs_from_a_zero_write(ane):
    found = listed(ane, TANH, edit(ane, TANH, "unknown.reg_00040.unknown_bits=0"))
    assert ("unknown", "tasks[0].unknown.reg_00040", None, "0x0") in found


def test_swapped_operands_are_functional_but_moved_bars_are_not(ane):
    program = saved("sub.hwx", [(1, 8), (1, 8)], lambda net, a, b: net.sub(a, b))
    swapped = ("header.bases.rbase0=6", "header.bases.rbase1=5")
    assert {kind for kind, *_ in listed(ane, program, edit(ane, program, *swapped))} == {"functional"}
    moved = edit(ane, program, *swapped, "inputs.a.bar=6", "inputs.b.bar=5")
    assert {kind for kind, *_ in listed(ane, program, moved)} == {"binding"}
    relabelled = edit(ane, program, "inputs.a.bar=6", "inputs.b.bar=5")
    assert ("functional", "tasks[0].operation.source1.space", "a", "b") in listed(ane, program, relabelled)


def test_weights_are_summarised(ane):
    changed = weights(20, 4, 3, 3)
    changed[17, 2, 0, 1], changed[3, 0, 0, 0] = 9, changed[3, 0, 0, 0] / 2
    (difference,) = anetools.diff(anetools.load(layer("a.hwx")), anetools.load(layer("b.hwx", changed)))
    assert (difference.path, difference.kind, difference.new) == ("tasks[0].coefficients.weights", "functional", "9.0")
    change = 9 - float(weights(20, 4, 3, 3)[17, 2, 0, 1])
    assert difference.note == f"2 of 720 changed; the largest change is {change:.4g}, at [17, 2, 0, 1]"


def test_another_packing_is_not_functional(ane):
    assert {kind for kind, *_ in listed(ane, layer("a.hwx"), layer("b.hwx", sparse=True))} == {"hint"}


@pytest.mark.parametrize("at", [1, 20, 38])
def test_an_inserted_task_is_one_change(ane, at):
    def chain(net, a):
        for step in range(40):
            a = net.conv(a, weights(2, 2, 1, 1, seed=step)) if step % 2 else net.max(a, step)
        return a

    ane("disasm", saved("old.hwx", [(1, 2, 1, 8)], chain), "-o", "old.yaml")
    text = Path("old.yaml").read_text()
    extra = "  - coefficients:" + TANH.read_text().partition("    coefficients:")[2]
    extra += "    " + TANH.read_text().partition("  - ")[2].partition("    coefficients:")[0]
    Path("new.yaml").write_text(text.replace(f"  # {at}: ", f"{extra}  # {at}: "))
    ((kind, path, old, new),) = listed(ane, "old.hwx", "new.yaml")
    assert (kind, path, old) == ("functional", f"tasks[{at}]", None) and new.startswith("tanh")
    assert [(path, new) for _, path, _, new in listed(ane, "new.yaml", "old.hwx")] == [(f"tasks[{at}]", None)]


def test_filters_count_what_they_leave_out(ane):
    other = edit(ane, TANH, "ne.post_scale.scale=2", "common.tile_cfg.tile_height=2", "container.procedure=main")
    assert [kind for kind, *_ in listed(ane, TANH, other)] == ["functional", "hint", "metadata"]
    assert [kind for kind, *_ in listed(ane, TANH, other, "--ignore", "hint", "--ignore", "container")] == [
        "functional"
    ]
    assert [kind for kind, *_ in listed(ane, TANH, other, "--only", "tasks[*].common")] == ["hint"]
    assert (
        ane("diff", TANH, other, "--ignore", "tasks[0]", "--ignore", "metadata").stdout == "no differences; 3 ignored\n"
    )
    ane("diff", TANH, other, "--only", "tasks[0].n")  # a name must be whole
    assert ane("diff", TANH, other, "--stat", status=1).stdout.splitlines()[:2] == [
        "     2  tasks[0]",
        "     1  container",
    ]


@pytest.mark.parametrize("form", ["ane", "raw"])
def test_across_forms_it_compares_what_both_hold(ane, form):
    ane("asm", TANH, "--format", form, "-o", "other")
    assert "only what both can hold" in ane("diff", TANH, "other", "--run").stdout
    changed = edit(ane, "other", "ne.post_scale.scale=2", name="changed")
    assert listed(ane, TANH, changed) == [("functional", "tasks[0].ne.post_scale.scale", "1.0", "2.0")]


def test_folders(ane):
    for folder in ("old/deep", "new/deep"):
        os.makedirs(folder)
        ane("asm", TANH, "-o", f"{folder}/same.hwx")
    shutil.copy(TANH, "old/model.yaml")
    ane("asm", TANH, "-o", "new/model.hwx")
    assert "2 programs compared, 0 with differences" in ane("diff", "old", "new").stdout
    edit(ane, TANH, "ne.post_scale.scale=2", name="new/model.hwx")
    layer("new/added.hwx")
    files = json.loads(ane("diff", "old", "new", "--json", status=1).stdout)["files"]
    assert [(each["new"], each["equal"]) for each in files] == [
        ("new/added.hwx", False),
        ("new/deep/same.hwx", True),
        ("new/model.hwx", False),
    ]
    ane("diff", "old", TANH, status=2)


def test_run_says_by_how_much_outputs_differ(ane):
    old, new = (saved(f"{n}.hwx", [(1, 77)], lambda net, a, n=n: net.add(a, n)) for n in (1, 3))
    report = json.loads(ane("diff", old, new, "--input", X, "--ignore", "*", "--json", status=1).stdout)
    assert (report["run"]["y"]["mismatches"], report["run"]["y"]["max_abs_error"]) == (77, 2)
    assert "run: y: the outputs are equal" in ane("diff", old, old, "--run").stdout


def test_a_cost_threshold_decides_the_status(ane):
    small, large = (saved(f"{n}.hwx", [(1, 256, n, 32)], lambda net, a: net.add(a, 1)) for n in (100, 200))
    assert "over the threshold" in ane("diff", small, large, "--cost", "--threshold", 10, status=1).stdout
    assert "within the threshold" in ane("diff", large, small, "--cost", "--threshold", 10).stdout


def test_a_digest_stands_for_its_program(ane):
    ane("disasm", layer("a.hwx"), "--digest", "-o", "base.yaml")
    assert sorted(os.listdir()) == ["a.hwx", "base.yaml"] and len(Path("base.yaml").read_bytes()) < 3000
    ane("diff", "base.yaml", "a.hwx")
    changed = weights(20, 4, 3, 3)
    changed[19, 3, 2, 2] = np.nextafter(changed[19, 3, 2, 2], np.float16(2))
    assert [each[:2] for each in listed(ane, "base.yaml", layer("b.hwx", changed))] == [
        ("functional", "tasks[0].coefficients.weights")
    ]
    for command in ("asm", "run", "check"):
        assert "digest" in ane(command, "base.yaml", status=2).stderr


def test_names_stay_text_in_markdown_and_the_terminal(ane):
    name = "a|b`<img>\n\x1b[31m[/b]"
    Path("named.yaml").write_text(TANH.read_text().replace("  x: ", f"  {json.dumps(name)}: "))
    assert "a|b`<img>\\n\\x1b[31m[/b]" in ane("diff", TANH, "named.yaml", status=1).stdout
    rows = [
        row for row in ane("diff", TANH, "named.yaml", "--markdown", status=1).stdout.splitlines() if "<img>" in row
    ]
    assert rows and all(row.replace("\\|", "").count("|") == 6 and "`` " in row and "\x1b" not in row for row in rows)


def flip_bits(data, count, seed):
    """Half of the flips fall near bytes that are not zero, since most of a file is padding."""
    rng, used = np.random.default_rng(seed), np.flatnonzero(np.frombuffer(data, np.uint8))
    offsets = [
        *rng.integers(0, len(data), count // 2),
        *(rng.choice(used, count // 2) & -4) + rng.integers(0, 4, count // 2),
    ]
    for offset in offsets:
        flipped = bytearray(data)
        flipped[offset] ^= 1 << rng.integers(8)
        yield offset, bytes(flipped)


def assert_no_flip_is_missed(ane, path, count):
    original, parsed = anetools.load(path), 0
    ane("disasm", path, "--digest", "-o", "base.yaml")
    for number, (offset, data) in enumerate(flip_bits(Path(path).read_bytes(), count, 0)):
        try:
            flipped = anetools.load(data)
        except anetools.AneError:
            continue
        parsed += 1
        differences = anetools.diff(original, flipped)
        assert differences and differences[0].path != "bytes", (path, offset)
        if number % 4 == 0:
            ane("diff", "base.yaml", "-", stdin=data, status=1)
    assert parsed > count // 2


@pytest.mark.parametrize("form", ["hwx", "ane", "raw"])
def test_no_flipped_bit_of_our_own_is_missed(ane, form):
    program = saved(
        "own",
        [(1, 4, 8, 8)],
        lambda net, a: net.add(net.conv(a, weights(4, 4, 3, 3), stride=2, activation="tanh"), weights(4, 1, 1)),
        format=form,
    )
    assert_no_flip_is_missed(ane, program, 80)


SAMPLES = "h13/sigmoid_w77.hwx h13/mul_c64_v9.hwx h13/mul_c64_v7.ane h13/ceil_2560x1600.bin rebuilt/h14_pow_c64.hwx"


@pytest.mark.parametrize("name", [*SAMPLES.split(), "rebuilt/h16_mul_channel_constant_64x8x8.hwx"])
def test_no_flipped_bit_of_a_sample_is_missed(ane, shared, name):
    assert_no_flip_is_missed(ane, shared / "samples" / name, 80)


def test_two_compilers_lead_with_the_moved_output(ane, shared):
    v5, v7 = (shared / f"samples/h13/mul_c64_{version}.hwx" for version in ("v5", "v7"))
    lines = ane("diff", v5, v7, "--run", status=1).stdout.splitlines()
    assert lines[0] == "the outputs are equal on every input tried (1)"
    assert lines[1].split(None, 1) == ["binding", "tasks[0].header.bases.wbase: 4 -> 6"]
    assert "no functional difference" in lines[-2] and lines[-1] == "run: probs: the outputs are equal"


def test_across_generations_it_compares_what_tasks_do(ane, shared):
    h13, h14 = (shared / f"samples/rebuilt/{generation}_conv3x3_bias.hwx" for generation in ("h13", "h14"))
    assert "no functional difference" in ane("diff", h13, h14, status=1).stdout
    ane("diff", h13, h14, "--only", "functional")
    changed = edit(ane, h14, "ne.mac_cfg.nonlinear_mode=relu", "coefficients.bias[63]=5")
    assert [each[1] for each in listed(ane, h13, changed, "--only", "functional")] == [
        "tasks[0].operation.activation",
        "tasks[0].coefficients.bias",
    ]


def test_a_raw_digest_knows_its_tensors(ane):
    program = saved("sub.hwx", [(1, 8), (1, 8)], lambda net, a, b: net.sub(a, b))
    bars = ("header.bases.wbase=6", "header.bases.rbase0=4", "header.bases.rbase1=5")
    moved = edit(ane, program, *bars, "outputs.y.bar=6", "inputs.a.bar=4", "inputs.b.bar=5")
    ane("asm", moved, "--format", "raw", "-o", "moved.bin")
    ane("disasm", "moved.bin", "--digest", "-o", "base.yaml")
    assert {kind for kind, *_ in listed(ane, "base.yaml", program)} == {"binding"}


def test_a_misspelt_filter_is_refused(ane):
    assert "did you mean 'functional'?" in ane("diff", TANH, TANH, "--only", "functionl", status=2).stderr
    other = edit(ane, TANH, "ne.post_scale.scale=2")
    assert not ane("diff", TANH, other, "--only", "*.scale", "--ignore", "container.ident", status=1).stderr


def test_a_threshold_of_nan_is_refused(ane):
    assert "expected a percentage" in ane("diff", TANH, TANH, "--threshold", "nan", status=2).stderr


def test_folders_report_each_run_and_name_the_pair_that_cannot_run(ane):
    for folder in ("old", "new"):
        os.mkdir(folder)
        ane("asm", TANH, "-o", f"{folder}/model.hwx")
    assert "run: y: the outputs are equal" in ane("diff", "old", "new", "--run").stdout
    layer("new/model.hwx")
    assert "old/model.hwx against new/model.hwx: --run" in ane("diff", "old", "new", "--run", status=2).stderr


def test_an_unknown_generation_is_not_compared_with_a_known_one(ane):
    ane("asm", TANH, "-o", "known.hwx")
    data = Path("known.hwx").read_bytes()
    Path("later.hwx").write_bytes(data[:8] + bytes([77]) + data[9:])
    assert [each[:2] for each in listed(ane, "known.hwx", "later.hwx")] == [
        ("unknown", "tasks"),
        ("metadata", "generation"),
    ]
    assert "the tasks are not compared" in ane("diff", "later.hwx", "known.hwx", status=1).stdout
    assert "later.hwx: generation" in ane("extract", "later.hwx", status=2).stderr


def test_a_repeated_task_in_h14_yaml_is_one_change_against_the_binary(ane, shared):
    sample = shared / "samples/rebuilt/h14_layer_norm_64x8x8.hwx"
    head, *tasks = re.split(r"(?m)^(?=  # \d+: )", ane("disasm", sample).stdout)
    Path("new.yaml").write_text("".join([head, tasks[1], *tasks]))
    assert [each[:3] for each in listed(ane, sample, "new.yaml")] == [("functional", "tasks[0]", None)]
