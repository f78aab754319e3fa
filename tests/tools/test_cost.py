"""Counts against hand calculations, the reports, and the gate. test_cost_times.py has the estimates."""

import json
from math import inf

import numpy as np
import pytest

import anetools
from anetools.isa.operation import L2, Source
from anetools.tools.cost.patterns import quantity, task_list
from anetools.tools.cost.survey import survey
from anetools.tools.cost.traffic import transfers
from anetools.tools.diff.cost_diff import compare_costs
from support.common import ROOT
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
    assert cost.bound == cost.tasks[1].bound == "weights"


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


def test_each_segment_pays_a_call_and_the_cpu_counts(ane):
    """The engine alone starts with the first task, but it waits for the second call."""
    model = interrupted_model("model.onnx")
    cost = anetools.cost(model, platform="linux")
    assert [(task.index, task.layer) for task in cost.tasks] == [(0, "first"), (1, "last")]
    assert (cost.segments, cost.times["call"], anetools.cost(model).times["call"]) == (2, 2 * 40e-6, 190e-6)
    assert [each.layer for each in cost.cpu_layers] == ["shuffle"] and cost.times["cpu"] > 0
    assert (cost.patterns[0].name, cost.patterns[0].seconds) == ("extra-calls", 40e-6)
    text = ane("cost", "model.onnx").stdout
    assert "  last\n" in text and "2 segments on the engine and, roughly, 1 layer on the CPU" in text


def onnx_chain(name, layers, width=256):
    """Of (op, name) pairs. A MatMul has constant weights, and a GatherElements runs on the CPU."""
    onnx = pytest.importorskip("onnx")
    make, real = onnx.helper, onnx.TensorProto.FLOAT
    constants = {"MatMul": np.ones((width, width), np.float32), "GatherElements": np.zeros((1, width), np.int64)}
    nodes = [
        make.make_node(op, [f"t{at}", *[op] * (op in constants)], [f"t{at + 1}"], name=layer)
        for at, (op, layer) in enumerate(layers)
    ]
    x, y = (make.make_tensor_value_info(f"t{at}", real, [1, width]) for at in (0, len(layers)))
    graph = make.make_graph(
        nodes, "chain", [x], [y], [onnx.numpy_helper.from_array(v, k) for k, v in constants.items()]
    )
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 17)]), name)
    return name


BLOCKS = [(op, f"layers.{at}.{name}") for at in range(40) for op, name in (("MatMul", "fc1"), ("MatMul", "fc2"))]


def test_a_models_report_is_a_short_answer(ane):
    """80 layers of 256 x 256 weights are 10.5 MB."""
    lines = ane("cost", onnx_chain("a.onnx", BLOCKS)).stdout.splitlines()
    assert "bound by weights: each run streams 10.5 MB of weights for 1 operation a byte" in lines[0]
    assert len(lines) < 15 and sum(line.endswith(("layers.*.fc1 x40", "layers.*.fc2 x40")) for line in lines) == 2
    assert [line.rpartition(" ")[2] for line in lines if "mending it saves" in line] == ["[uncompressed-weights]"]
    assert ane("cost", "a.onnx", "--by", "layer").stdout.count("layers.") == 80
    assert "[transposes]" not in "".join(lines) and ane("cost", "a.onnx", "--by", "task").stdout.count("conv 1x1") == 80


@pytest.mark.parametrize("stem", ["fc", "node_MatMul_"])
def test_unlike_layers_do_not_lengthen_the_summary(ane, stem):
    model = onnx_chain("a.onnx", [("MatMul", f"{stem}{at}") for at in range(40)], width=32)
    assert "28 more" in ane("cost", model).stdout
    cost = anetools.cost(model)
    assert sum(each.seconds for each in cost.modules) == pytest.approx(cost.seconds)


@pytest.mark.parametrize(("chip", "is_widened"), [("m1", True), ("m2", False)])
def test_the_report_says_where_core_ml_widens_int8_weights(ane, chip, is_widened):
    b = anetools.Builder(chip)
    b.output("y", b.linear(b.input("x", (1, 256)), np.ones((256, 256)), weight_format="int8"))
    anetools.save(b.build(), "a.hwx")
    assert ("widen int8 weights" in ane("cost", "a.hwx").stdout) == is_widened


def test_chips_stand_side_by_side(ane):
    arguments = "cost", onnx_chain("a.onnx", BLOCKS[:4]), "--generation", "m1", "--generation", "m5"
    reports = json.loads(ane(*arguments, "--json").stdout)["generations"]
    assert [each["rates"]["weights"]["value"] for each in reports] == [37.99e9, 145e9]
    rows = [line.split() for line in ane(*arguments).stdout.splitlines()]
    assert [*(f"{each['seconds'] * 1e6:.1f}" for each in reports), "total"] in rows


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("MM", "MG", "more layers run on the CPU: 1 GatherElements"),
        ("MM", "GG", "more layers run on the CPU: 2 GatherElements"),
        ("MMG", "MGM", "the engine is called 2 times, up from 1"),
        ("MGM", "MMG", None),
        ("GG", "GM", None),
    ],
)
def test_the_gate_fails_when_work_leaves_the_engine(ane, old, new, reason):
    ops = {"M": "MatMul", "G": "GatherElements"}
    files = [onnx_chain(f"{each}.onnx", [(ops[op], f"n{at}") for at, op in enumerate(each)]) for each in (old, new)]
    text = ane("diff", *files, "--cost", "--threshold", 1e9, status=int(bool(reason))).stdout
    assert f"{reason}; that fails at any threshold" in text if reason else "fails" not in text


def test_a_model_wholly_on_the_cpu_has_a_cost_and_no_plot(ane):
    model = onnx_chain("a.onnx", [("GatherElements", "only")])
    assert "bound by cpu" in ane("cost", model).stdout
    assert "wholly on the CPU" in ane("plot", model, "-o", "a.svg", status=2).stderr


@pytest.mark.parametrize("given", [None, 3, b"", [], "absent.hwx"])
def test_what_is_no_program_is_refused(given):
    with pytest.raises(anetools.AneError, match="expected a Program|absent.hwx: No such"):
        anetools.cost(given)


def test_task_list():
    assert task_list([4]) == "task 4"
    assert task_list([0, 1, 2, 5, 7, 8]) == "tasks 0-2, 5, 7-8"
    assert task_list([0, 2, 4, 5], most_runs=2) == "tasks 0, 2 and 2 more"


def test_quantity():
    assert [quantity(each, "B") for each in (0, 999, 999.7, 269.4e6)] == ["0 B", "999 B", "1 kB", "269 MB"]
    assert (quantity(8.178e9, "operations"), quantity(12, "elements")) == ("8.18 G operations", "12 elements")


def test_an_unknown_platform_is_refused():
    for platform in ("ios", ["linux"], None):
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
    assert "not published" not in text


def test_json_report_is_documented(ane):
    anetools.save(conv(outputs=3), "a.hwx")
    report = json.loads(ane("cost", "a.hwx", "--json").stdout)
    assert report["seconds"] == anetools.cost(conv(outputs=3)).seconds == report["tasks"][0]["seconds"]
    manual = (ROOT / "docs" / "cost.md").read_text()
    for key in (*report, *report["times"], *report["tasks"][0], *report["patterns"][0], *report["modules"][0]):
        assert f"`{key}`" in manual


def test_a_later_generation_says_whose_rates_they_are(ane, shared):
    assert "activations from the M1's" in ane("cost", shared / "samples/rebuilt/h16_matvec_256.hwx").stdout


def test_cost_changes():
    changes = {each.name: each[1:] for each in compare_costs(conv(), conv(outputs=64, side=16), "engine").changes}
    assert changes["multiply_adds"] == (32 * 32 * 9 * 1024, 64 * 32 * 9 * 256, -50)
    assert changes["padding_bytes"] == (0, 96 * 16 * 32, inf)
    assert {each.percent for each in compare_costs(conv(), conv(), "linux").changes} == {0}


def test_threshold_fails_only_growth_beyond_it(ane):
    """Twice the outputs take over half as long again, which is little beside a call's floor."""
    anetools.save(conv(), "old.hwx")
    anetools.save(conv(outputs=64), "new.hwx")
    ane("diff", "old.hwx", "new.hwx", "--cost", "--threshold", 50, status=1)
    ane("diff", "old.hwx", "new.hwx", "--cost", "--threshold", 100)
    ane("diff", "old.hwx", "new.hwx", "--cost", "--threshold", 10, "--platform", "linux")
    ane("diff", "new.hwx", "old.hwx", "--cost", "--threshold", 0)
