"""Counts against hand calculations, and estimates against the formula and the published timings."""

import json
import runpy
from math import inf
from statistics import median

import numpy as np
import pytest

import anetools
from anetools.isa.operation import L2, Source
from anetools.tools.cost.patterns import task_list
from anetools.tools.cost.rates import PLATFORMS
from anetools.tools.cost.survey import survey
from anetools.tools.cost.traffic import transfers
from anetools.tools.diff.run_diff import compare_costs
from support.common import ROOT, needs_shared
from support.tool_cases import corpus_program, interrupted_model


def ones(*shape):
    return np.ones(shape, np.float16)


def built(function, *shapes):
    b = anetools.Builder()
    b.output("y", function(b, *(b.input(f"x{at}", shape) for at, shape in enumerate(shapes))))
    return b.build()


def conv(inputs=32, outputs=32, side=32, size=3, **options):
    weights = ones(outputs, inputs // options.get("groups", 1), size, size)
    return built(lambda b, x: b.conv(x, weights, padding=size // 2, **options), (1, inputs, side, side))


def two_steps(*shape):
    return built(lambda b, x: b.activation(b.activation(x, "tanh"), "sigmoid"), shape)


def counts(cost):
    return cost.multiply_adds, cost.cores, cost.kernel_dma_bytes, cost.tile_dma_bytes, cost.l2_bytes, cost.padding_bytes


def patterns(program):
    return {each.name: each.tasks for each in anetools.cost(program).patterns}


@pytest.fixture
def sample(shared):
    return lambda name: anetools.load(shared / "samples" / name)


@pytest.mark.parametrize("generation", ["h13", "h14"])
def test_convolution_sample(sample, generation):
    """64 to 64 channels of 16x16. A core has 4 channels' weights and biases; a row of 32 bytes takes 64."""
    cost = anetools.cost(sample(f"rebuilt/{generation}_conv3x3_bias.hwx"))
    image, stream = 64 * 16 * 16 * 2, 4 * 64 * 9 * 2 + 64
    assert counts(cost) == (64 * 64 * 9 * 16 * 16, 16, 16 * stream, 4 * image, 2 * image, 2 * image)


@pytest.mark.parametrize("generation", ["h13", "h14", "h16"])
def test_matvec_sample(sample, generation):
    """One task transposes the vector into L2, and the next multiplies."""
    cost = anetools.cost(sample(f"rebuilt/{generation}_matvec_256.hwx"))
    assert counts(cost) == (256 * 256, 16, 256 * 256 * 2, 2 * 512, 4 * 512, 0)
    assert [task.multiply_adds for task in cost.tasks] == [0, 256 * 256]
    assert cost.bound == "overhead" and cost.tasks[1].bound == "weights"


def test_softmax_sample(sample):
    """Maximum, subtraction, a chained exponential into scratch, sum, and product."""
    program = sample("h13/softmax_2560x1600.bin")
    cost, image, column = anetools.cost(program), 2560 * 1600 * 2, 2560 * 2
    assert [task.tile_dma_bytes for task in cost.tasks] == [image, image, image, image, 2 * image]
    assert counts(cost) == (0, 1, 128, 6 * image, 8 * image + 4 * column, 0)
    assert cost.bound == "activations"
    assert patterns(program) == {"dram-intermediate": (2,)}


def test_runtime_matmul_sample_loads_every_round(sample):
    program = sample("rebuilt/h16_runtime_matmul_256_template.hwx")
    cost = anetools.cost(program)
    assert (cost.multiply_adds, cost.kernel_dma_bytes) == (256**3, 256 * 256 * 2)
    assert patterns(program) == {"dram-intermediate": (0,), "runtime-weights": (1,)}


def test_every_sample_has_a_cost(shared):
    files = [path for folder in ("h13", "rebuilt") for path in (shared / "samples" / folder).iterdir()]
    assert files
    for path in files:
        cost = anetools.cost(anetools.load(path))
        assert cost.tile_dma_bytes > cost.padding_bytes >= 0, path


def test_own_convolution():
    """Rows of 20 elements are 40 bytes, padded to 64."""
    cost, rows = anetools.cost(conv(16, 32, side=20)), (16 + 32) * 20
    assert counts(cost) == (32 * 16 * 9 * 400, 16, 32 * 16 * 9 * 2, rows * 64, rows * 40, rows * 24)
    assert cost.operations_per_byte == 2 * 32 * 16 * 9 * 400 / (32 * 16 * 9 * 2 + rows * 64)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"stride": 2}, 32 * 32 * 9 * 16 * 16),
        ({"groups": 4}, 32 * 8 * 9 * 32 * 32),
        ({"groups": 32}, 32 * 9 * 32 * 32),
    ],
)
def test_multiply_adds_under_stride_and_groups(options, expected):
    assert anetools.cost(conv(**options)).multiply_adds == expected


def test_own_matvec():
    cost = anetools.cost(built(lambda b, x: b.linear(x, ones(512, 128)), (1, 128)))
    assert counts(cost)[:4] == (512 * 128, 16, 512 * 128 * 2, (128 + 512) * 2)


def test_an_intermediate_in_l2_needs_no_dma():
    size = 4 * 32 * 2
    assert counts(anetools.cost(two_steps(4, 32)))[3:] == (2 * size, 4 * size, 0)


def test_a_task_without_dram_traffic_has_no_intensity():
    program = built(lambda b, x: b.activation(b.add(b.activation(x, "tanh"), 2), "sigmoid"), (4, 32))
    assert [task.operations_per_byte for task in anetools.cost(program).tasks] == [0, None, 0]


@pytest.mark.parametrize(
    ("platform", "floor", "copy_rate"),
    [("engine", 0, inf), ("linux", 40e-6, inf), ("macos-m1", 190e-6, 2e9), ("macos-m1-max", 190e-6, 7e9)],
)
def test_time_follows_the_formula(platform, floor, copy_rate):
    weights, images = 32 * 32 * 9 * 2, 2 * 32 * 32 * 32 * 2
    engine = 2.8e-6 + 2 * 32 * 32 * 9 * 1024 / 11e12 + weights / 37.99e9 + images / 59.08e9
    assert anetools.cost(conv(), platform=platform).seconds == pytest.approx(engine + floor + images / copy_rate)


def test_the_form_does_not_change_the_cost(tmp_path):
    program = conv(side=20)
    for name in ("hwx", "ane", "raw"):
        anetools.save(program, tmp_path / name, format=name)
        assert anetools.cost(anetools.load(tmp_path / name), platform="macos-m1").seconds == pytest.approx(
            anetools.cost(program, platform="macos-m1").seconds
        )


@pytest.mark.parametrize(
    ("name", "costly", "tasks", "cheap"),
    [
        ("idle-cores", lambda: conv(outputs=15), (0,), lambda: conv(outputs=16)),
        ("row-padding", lambda: conv(side=23), (0,), lambda: conv(side=24)),
        ("dram-intermediate", lambda: two_steps(1024, 2048), (0,), lambda: two_steps(64, 2048)),
        ("large-weights", lambda: conv(1056, 512, 1, size=1), (0,), lambda: conv(1024, 512, 1, size=1)),
        ("runtime-weights", lambda: built(anetools.Builder.matmul, (32, 32), (32, 32)), (1,), conv),
    ],
)
def test_patterns(name, costly, tasks, cheap):
    assert patterns(costly())[name] == tasks
    assert name not in patterns(cheap())


def test_weights_made_on_the_chip_pass_through_dram():
    program = built(lambda b, x, y: b.matmul(b.add(x, 1), y), (16, 32), (32, 32))
    assert patterns(program) == {"dram-intermediate": (0,), "runtime-weights": (1,)}


def test_interleaved_writes_keep_their_writers():
    """The two halves of each row come from different tasks, whose spans overlap."""
    program = built(lambda b, x, y: b.mul(b.concat([x, y], -1), 2), (4, 32), (4, 64))
    read = {each.writer: each.size for each in survey(program).transfers if each.reader == 2}
    assert read == {0: 4 * 64, 1: 4 * 128}


def test_a_read_after_the_wrap_of_l2_finds_its_writer():
    """Two rows from 64 bytes before the end: the second one lies at address 0."""
    operation, end = two_steps(2, 32).decoded[1], 2 << 20
    rows = operation.result._replace(space=L2, base=end - 64, strides=(0, 0, 0, 64))
    second_row = Source(rows._replace(base=0, shape=(1, 1, 1, 1, 32)))
    readers = [operation._replace(sources=(source,)) for source in (second_row, Source(rows))]
    found = transfers([operation._replace(result=rows), *readers])
    assert [each[:4] for each in found if each.reader and each.space == L2] == [(0, 1, L2, 64), (0, 2, L2, 128)]


def test_apples_resnet_has_the_published_work_and_every_read_has_a_writer(shared):
    """ResNet-50 is published as 4.09 G multiply-adds."""
    surveyed = survey(corpus_program("h13_resnet50.hwx.xz"))
    assert sum(task.multiply_adds for task in surveyed.tasks) == pytest.approx(4.09e9, rel=0.02)
    on_chip = [each for each in surveyed.transfers if not each.in_dram]
    assert on_chip and all(each.writer is not None for each in on_chip)


def test_a_palette_shrinks_what_kernel_dma_loads(shared):
    """16 cores, each with a palette of 128 bytes and 16 channels of 64 six-bit indexes."""
    cost = anetools.cost(corpus_program("h13_palette6_per_core_64to256.hwx"))
    assert cost.kernel_dma_bytes == 16 * (128 + 16 * 64 * 6 // 8)


def test_winograd_takes_four_products_for_six():
    b = anetools.Builder(generation="h17")
    b.output("y", b.conv(b.input("x", (1, 32, 32, 32)), ones(32, 32, 3, 3), padding=1))
    cost, direct = anetools.cost(b.build()), 32 * 32 * 9 * 1024
    assert (cost.multiply_adds, cost.times["compute"]) == (direct, pytest.approx(2 * direct * 4 / 6 / 11e12))


@pytest.mark.parametrize(("inputs", "is_slow"), [(4096, True), (4032, True), (4000, False), (32, False)])
def test_a_share_of_weights_near_a_mebibyte_is_pointed_out(inputs, is_slow):
    """Each core has 128 of the 2048 outputs, so 64 inputs are 16 KiB of its share."""
    program = built(lambda b, x: b.linear(x, ones(2048, inputs)), (1, inputs))
    assert ("slow-weight-share" in patterns(program)) == is_slow


def test_one_task_with_such_a_share_needs_no_layer():
    program = conv(outputs=16, size=1).set({"tasks[0].layer": "", "tasks[0].kernel_dma_src.coeff_size_3.size": 2 << 20})
    assert patterns(program)["slow-weight-share"] == (0,)


def test_ranges_of_tasks_add_up_to_the_whole(ane):
    anetools.save(two_steps(4, 32), "a.hwx")
    whole, first, second = (
        json.loads(ane("cost", "a.hwx", "--json", "--platform", "macos-m1", "--tasks", tasks).stdout)
        for tasks in (":", ":1", "-1:")
    )
    assert [task["index"] for task in second["tasks"]] == [1] and "task 1, of 2" in second["notes"][-1]
    for key in ("seconds", "tile_dma_bytes", "host_bytes"):
        assert first[key] + second[key] == pytest.approx(whole[key])
    assert "0:2" in ane("cost", "a.hwx", "--tasks", "2:", status=2).stderr


def test_a_model_costs_all_its_programs(ane):
    cost = anetools.cost(interrupted_model("model.onnx"), platform="linux")
    assert [(task.index, task.layer) for task in cost.tasks] == [(0, "first"), (1, "last")]
    assert cost.times["call"] == 2 * 40e-6
    text = ane("cost", "model.onnx").stdout
    assert " last " in text and "2 programs on the engine, and not its 1 layer on the host" in text


@pytest.mark.parametrize("given", [None, 3, b"", [], "absent.hwx"])
def test_what_is_no_program_is_refused(given):
    with pytest.raises(anetools.AneError, match="expected a Program|absent.hwx: No such"):
        anetools.cost(given)


def test_task_list():
    assert task_list([4]) == "task 4"
    assert task_list([0, 1, 2, 5, 7, 8]) == "tasks 0-2, 5, 7-8"
    assert task_list([0, 2, 4, 5], most_runs=2) == "tasks 0, 2 and 2 more"


def test_an_unknown_platform_is_refused():
    for platform in ("macos", ["linux"], None):
        with pytest.raises(anetools.AneError, match="platform: found .*, expected one of: engine, linux"):
            anetools.cost(conv(), platform=platform)


def test_a_task_that_is_not_understood_is_refused(ane):
    b = anetools.Builder()
    y = b.activation(b.add(b.input("x", (32,)), 1), "relu")
    b.set(y, {"ne.mac_cfg.nonlinear_mode": 3})
    b.output("y", y)
    anetools.save(b.build(), "odd.hwx")
    anetools.save(conv(), "conv.hwx")
    assert "odd.hwx: tasks[1].ne.mac_cfg.nonlinear_mode: found 3" in ane("cost", "odd.hwx", status=2).stderr
    assert "the new program: tasks[1]" in ane("diff", "conv.hwx", "odd.hwx", "--cost", status=2).stderr


def test_an_undescribed_generation_is_refused(ane, tmp_path):
    anetools.save(conv(), "old.hwx")
    data = (tmp_path / "old.hwx").read_bytes()
    (tmp_path / "old.hwx").write_bytes(data[:8] + (3).to_bytes(4, "little") + data[12:])  # the cpusubtype
    assert "generation: found h12" in ane("cost", "old.hwx", status=2).stderr


def test_limits_bound_the_dataflow(ane):
    anetools.save(two_steps(1024, 2048), "big.hwx")
    assert "to follow the dataflow" in ane("cost", "big.hwx", "--limit", "memory=1k", status=2).stderr


def test_text_report(ane):
    anetools.save(conv(outputs=3), "a.hwx")
    text = ane("cost", "a.hwx", "--platform", "linux").stdout
    assert f"{3 * 32 * 9 * 1024:,}" in text and "task 0: as few as 3 of 16 cores" in text
    assert "estimated time (linux)" in text and "call 40.0" in text and "median error of" in text
    assert "rates are the M1's" not in text


def test_json_report_is_documented(ane):
    anetools.save(conv(outputs=3), "a.hwx")
    report = json.loads(ane("cost", "a.hwx", "--json").stdout)
    assert report["seconds"] == anetools.cost(conv(outputs=3)).seconds == report["tasks"][0]["seconds"]
    manual = (ROOT / "docs" / "cost.md").read_text()
    for key in (*report, *report["times"], *report["tasks"][0], *report["patterns"][0]):
        assert f"`{key}`" in manual


def test_a_later_generation_says_whose_rates_they_are(ane, shared):
    assert "the rates are the M1's" in ane("cost", shared / "samples/rebuilt/h16_matvec_256.hwx").stdout


def test_cost_changes():
    changes = {each.name: each[1:] for each in compare_costs(conv(), conv(outputs=64, side=16), "engine")}
    assert changes["multiply_adds"] == (32 * 32 * 9 * 1024, 64 * 32 * 9 * 256, -50)
    assert changes["padding_bytes"] == (0, 96 * 16 * 32, inf)
    assert {each.percent for each in compare_costs(conv(), conv(), "linux")} == {0}


def test_threshold_fails_only_growth_beyond_it(ane):
    """Twice the outputs take 10.5 us in place of 7.2, which is little beside a call's floor."""
    anetools.save(conv(), "old.hwx")
    anetools.save(conv(outputs=64), "new.hwx")
    ane("diff", "old.hwx", "new.hwx", "--cost", "--threshold", 40, status=1)
    ane("diff", "old.hwx", "new.hwx", "--cost", "--threshold", 50)
    ane("diff", "old.hwx", "new.hwx", "--cost", "--threshold", 10, "--platform", "linux")
    ane("diff", "new.hwx", "old.hwx", "--cost", "--threshold", 0)


def test_convolution_is_bound_by_compute_and_decoding_by_weights():
    example = runpy.run_path(str(ROOT / "examples" / "conv_vs_decode.py"))
    assert anetools.cost(example["convolution"]()).bound == "compute"
    for cached in (64, 1024):
        cost = anetools.cost(example["decoding_step"](cached))
        assert (cost.bound, cost.multiply_adds) == ("weights", 12 * 768**2 + 2 * 768 * (cached + 1))


@needs_shared
def test_the_stated_errors_are_the_measured_ones():
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "timings.py"))
    results = list(benchmark["compare"](json.loads(benchmark["TIMINGS"].read_text())["measurements"]))
    assert median(each.error for each in results) <= 0.25
    for name, stated in PLATFORMS.items():
        errors = [each.error for each in results if name in ("engine", each.platform)]
        assert (median(errors), len(errors)) == (pytest.approx(stated.median_error, abs=0.01), stated.timings), name


@needs_shared
def test_the_workloads_have_the_published_sizes():
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "timings.py"))
    sized = [each for each in json.loads(benchmark["TIMINGS"].read_text())["measurements"] if "derived" in each]
    assert sized
    for each in sized:
        cost, derived = anetools.cost(benchmark["assembled"](each["workload"]), platform="macos-m1"), each["derived"]
        second_input = derived["weight_bytes"] if each["workload"]["op"] == "batched_matmul" else 0
        expected = derived["flops"], derived["input_bytes"] + second_input + derived["output_bytes"]
        assert (2 * cost.multiply_adds, cost.host_bytes) == expected, each["id"]
