"""Estimates against hand calculations, and against the published timings."""

import json
import runpy
from functools import partial
from importlib import import_module
from itertools import pairwise
from statistics import median

import numpy as np
import pytest

import anetools
from anetools.specs.generations import KNOWN
from anetools.specs.rates import RATE_NAMES
from anetools.tools.cost.estimate import stated_error
from anetools.tools.cost.timing import FITTED
from support.common import ROOT
from support.mil import Mil


def conv(chip="h13", outputs=64, side=32, weights=None, dtype="float16", **keys):
    b = anetools.Builder(chip)
    weights = np.ones((outputs, 64, 3, 3)) if weights is None else weights
    b.output("y", b.conv(b.input("x", (1, 64, side, side), dtype=dtype), weights, padding=1, dtype=dtype, **keys))
    return b.build()


def compute(program):
    """What the lanes take, where they are what the task waits for."""
    cost = anetools.cost(program)
    assert cost.bound == "compute"
    return cost.times["compute"]


@pytest.fixture
def benchmark(shared, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return import_module("latencies")


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(ROOT / "examples" / "conv_vs_decode.py"))


@pytest.mark.parametrize(
    ("platform", "floor", "copies"),
    [
        ("engine", 0, 0),
        ("linux", 40e-6, 0),
        ("macos", 190e-6, 2 / 7.5e9),
        ("macos-m1", 190e-6, 1 / FITTED.copy_in + 1 / FITTED.m1_copy_out),
        ("macos-m1-max", 190e-6, 1 / FITTED.copy_in + 1 / FITTED.m1_max_copy_out),
    ],
)
def test_time_follows_the_formula(platform, floor, copies):
    weights, image = 64 * 64 * 9 * 2, 64 * 32 * 32 * 2
    task = 44 / 1.14e9 + 2 * 64 * 64 * 9 * 1024 / 11e12 + weights / 37.99e9
    assert anetools.cost(conv(), platform=platform).seconds == pytest.approx(task + floor + image * copies)


@pytest.mark.parametrize(("chip", "rate", "floor"), [("h14", 15.8e12, 130e-6), ("h16", 18.5e12, 90e-6)])
def test_a_chip_has_its_own_rates(chip, rate, floor):
    assert compute(conv(chip)) == pytest.approx(2 * 64 * 64 * 9 * 1024 / rate)
    assert anetools.cost(conv(chip), platform="macos").times["call"] == floor


def test_weights_hide_one_pass_over_the_lanes_and_more_passes_hide_tile_dma():
    def times(positions, channels):
        b = anetools.Builder()
        b.output("y", b.conv(b.input("x", (1, channels, 1, positions)), np.ones((channels, channels, 1, 1))))
        return {cause: seconds for cause, seconds in anetools.cost(b.build()).times.items() if seconds}

    assert times(32, 512).keys() == {"weights", "activations", "overhead"}
    assert times(128, 512).keys() == {"weights", "compute", "overhead"}


def test_a_borrowed_rate_says_whose_it_is():
    assert {getattr(KNOWN["h18"].rates, name).borrowed_from for name in RATE_NAMES} == {"M5", "M1"}
    for rate in (getattr(chip.rates, name) for chip in KNOWN.values() for name in RATE_NAMES):
        assert rate.source and (rate.borrowed_from or "") in rate.source


def test_winograd_takes_four_products_for_six():
    program = conv("h17", 128, 64)
    assert program.decoded[0].engine.winograd
    assert compute(program) == pytest.approx(2 * 128 * 64 * 9 * 4096 * 4 / 6 / 19.6e12)


def test_int8_is_faster_only_with_an_int8_input():
    fp16 = compute(conv("h16"))
    assert compute(conv("h16", weight_format="int8")) == fp16
    assert compute(conv("h16", weight_format="int8", dtype="int8")) == pytest.approx(fp16 * 18.5 / 36)


@pytest.mark.parametrize("sparse", [False, True])
def test_zeros_are_skipped(sparse):
    weights = np.ones((256, 64, 3, 3))
    weights[:, ::4] = 0
    assert compute(conv(weights=weights, sparse=sparse)) == pytest.approx(compute(conv(outputs=256)) * 0.75, rel=0.02)


def test_idle_cores_and_lanes_take_as_long_as_busy_ones():
    assert compute(conv(outputs=17)) == pytest.approx(compute(conv(outputs=32)))
    few, more = (anetools.cost(conv(side=side)).times["compute"] for side in (2, 4))
    assert few == pytest.approx(more)


def test_the_pe_takes_time_for_its_bytes():
    b = anetools.Builder()
    x = b.activation(b.input("x", (256, 256)), "tanh")
    b.output("y", b.activation(b.mul(x, b.activation(x, "sigmoid")), "exp"))
    (task,) = (each for each in anetools.cost(b.build()).tasks if each.summary.startswith("mul"))
    assert task.times["planar"] == pytest.approx(3 * 256 * 256 * 2 / FITTED.l2_rate)


def test_a_saving_is_what_the_mended_program_gains(example):
    before, after = (anetools.cost(example["decoding_step"](bits=bits)) for bits in (16, 4))
    assert before.patterns[0].name == "uncompressed-weights"
    assert before.patterns[0].seconds == pytest.approx(before.seconds - after.seconds, rel=0.05)


@pytest.mark.parametrize("chip", ["m1", "m5"])
def test_convolution_is_bound_by_compute_and_decoding_by_weights(example, chip):
    assert anetools.cost(example["convolution"](chip)).bound == "compute"
    for cached in (64, 1024):
        cost = anetools.cost(example["decoding_step"](chip, cached))
        assert (cost.bound, cost.multiply_adds) == ("weights", 12 * 768**2 + 2 * 768 * (cached + 1))


@pytest.mark.parametrize("chip", ["h15", "h16"])
def test_resnet_is_faster_in_w8a8(benchmark, chip):
    """Apple publishes 1.6 and 1.9 times, on an A16 and an A17 Pro."""
    (part,) = benchmark.networks.NETWORKS["ResNet-50"].parts
    fp16, w8a8 = (anetools.cost(part.compiled(chip, each), platform="macos").seconds for each in ("fp16", "W8A8"))
    assert 1.4 < fp16 / w8a8 < 2.2


@pytest.mark.parametrize("chip", ["h13", "h15", "h16", "h17"])
def test_palettes_in_groups_of_8_halve_a_decoding_step(tmp_path, chip):
    """One token through the widths of SmolLM2's MLP. A core has one palette, so the groups make many small tasks."""
    rng, widths = np.random.default_rng(0), (576, 1536, 576)

    def seconds(**form):
        mil, x = Mil(tmp_path), "x"
        for inputs, outputs in pairwise(widths):
            weights = mil.compressed(rng, (outputs, inputs), **form)[0]
            x = mil.add((1, outputs), f"linear(x = {x}, weight = {weights})")
        return anetools.cost(mil.load((1, widths[0]), chip)).seconds

    assert seconds() > 2 * seconds(group=8)


@pytest.mark.parametrize("chip", ["h13", "h17"])
def test_the_layout_of_ane_transformers_is_the_faster(benchmark, chip):
    networks = benchmark.networks
    blocks = (partial(each, tokens=256, width=384) for each in (networks.encoder_block, networks.channels_first_block))
    pytorch, apple = (anetools.cost(networks.Part(each).compiled(chip, "fp16")).seconds for each in blocks)
    assert apple < pytorch


def test_the_published_rates_are_those_of_the_records(shared):
    names = {"fp16 rate": ("fp16", 1e12), "W8A8 rate": ("int8", 1e12), "weight stream": ("weights", 1e9)}
    chips = json.loads((shared / "silicon" / "latencies.json").read_text())["chips"]
    compared = [(chip, each) for chip in ("h14", "h16", "h17") for each in chips[chip] if each["quantity"] in names]
    assert len(compared) == 6
    for chip, each in compared:
        name, unit = names[each["quantity"]]
        assert getattr(KNOWN[chip].rates, name).value == pytest.approx(each["value"] * unit)


def test_single_layers_are_within_a_fifth(benchmark):
    errors = [abs(each.ratio() - 1) for each in benchmark.single_layers()]
    assert len(errors) == 55 and median(errors) <= 0.208


@pytest.mark.large
def test_the_stated_errors_are_the_held_out_ones(benchmark):
    timings = [*benchmark.whole_networks(), *benchmark.single_layers()]
    errors = benchmark.errors_by_group(timings, benchmark.held_out_ratios(timings))
    errors["h18"] = errors.pop("whole networks")  # which has no timings of its own
    assert median(errors["h18"]) < 0.25
    del errors["single layers"]
    for group, each in errors.items():
        platform, chip = ("macos", group) if group in KNOWN else (group, "h13")
        stated = stated_error(platform, KNOWN[chip].rates)
        assert stated == (pytest.approx(median(each), abs=0.05), len(each)), group


@pytest.mark.large
def test_the_workloads_have_the_published_sizes(benchmark):
    sized = [each for each in benchmark.measurements() if "derived" in each]
    assert sized
    for each in sized:
        cost, derived = anetools.cost(benchmark.workloads.compiled(each["workload"]), platform="macos"), each["derived"]
        second_input = derived["weight_bytes"] if each["workload"]["op"] == "batched_matmul" else 0
        expected = derived["flops"], derived["input_bytes"] + second_input + derived["output_bytes"]
        assert (2 * cost.multiply_adds, cost.host_bytes) == expected, each["id"]


@pytest.mark.parametrize(("name", "published"), [("ResNet-50", 4.09e9), ("MobileNetV2-1.0", 0.30e9)])
def test_the_networks_have_the_published_work(benchmark, name, published):
    (part,) = benchmark.networks.NETWORKS[name].parts
    assert anetools.cost(part.compiled("h13", "fp16")).multiply_adds == pytest.approx(published, rel=0.01)
