"""How a convolution becomes tasks: its pieces, its wide kernels and its compressed weights."""

import warnings

import numpy as np
import pytest

import anetools
from anetools.compiler.pipeline import compile_graph
from anetools.graph.graph import Graph
from anetools.graph.ops.boundary import Input, Output
from anetools.graph.ops.convolution import Conv, ConvTranspose
from anetools.graph.ops.filters import Quantised
from anetools.program.declared import Declared
from anetools.program.model import Program
from anetools.specs.generations import by_name
from support import op_reference
from support.large_graphs import GENERATIONS, Net, same


def convolution(net, shape, outputs, size, **options):
    weights = net.weights(outputs, shape[1] // options.get("groups", 1), *size)
    bias = net.weights(outputs, 9)[:, 0]
    return net.op("conv", net.input(*shape), weights=weights, bias=bias, padding=same(*size), **options)


@pytest.mark.parametrize(
    ("shape", "outputs", "size", "stride", "pieces"),
    [
        ((1, 512, 35, 35), 128, 3, 1, [32, 96]),
        ((1, 512, 28, 28), 1024, 1, 2, [224, 800]),
        ((1, 256, 28, 28), 256, 3, 2, [64, 192]),
        ((1, 256, 14, 14), 256, 3, 1, [32, 224]),
        ((1, 512, 7, 7), 512, 3, 1, [512]),
    ],
)
def test_a_layer_beyond_kernel_memory_is_cut_as_apple_cuts_it(shape, outputs, size, stride, pieces):
    """The figures are those of Apple's ResNet-50 for the M1, and of its 3x3 layer of 512 channels."""
    net = Net()
    operations = net.program(convolution(net, shape, outputs, (size, size), stride=stride)).decoded
    assert [each.engine.outputs for each in operations] == pieces
    assert operations[-1].result.base == 0  # the highest channels come first


@pytest.mark.parametrize("generation", ["h13", "h16"])
@pytest.mark.parametrize(
    ("shape", "outputs", "size", "options"),
    [
        ((2, 1500, 3, 50), 70, (1, 3), {}),  # by output channel, for each of a batch
        ((1, 4200, 3, 50), 96, (1, 3), {"groups": 3}),  # by group
        ((1, 3700, 3, 48), 2, (3, 3), {}),  # by input channel
        ((1, 4, 5, 41), 6, (2, 9), {}),
        ((1, 4, 5, 40), 4, (3, 12), {"groups": 4, "stride": (2, 1)}),
        ((1, 4, 5, 40), 6, (1, 10), {"stride": (1, 5)}),
        ((1, 2, 3, 70), 3, (1, 30), {}),
        ((1, 1, 1, 40001), 1, (1, 11), {}),  # by column
    ],
)
def test_pieces_and_wide_kernels_give_the_whole(generation, shape, outputs, size, options):
    net = Net(generation)
    net.verify(convolution(net, shape, outputs, size, **options))


def test_a_kernel_of_nine_columns_takes_apples_form():
    net = Net()
    (operation,) = net.program(convolution(net, (1, 1, 1, 64), 1, (1, 9))).decoded
    assert operation.engine.window[:5] == ((1, 32), (1, 9), (1, 2), (0, 4), (1, 2))


@pytest.mark.parametrize("generation", GENERATIONS)
def test_only_h17_takes_winograd_and_only_for_dense_3x3_at_stride_1(generation):
    def takes_winograd(size, side=14, **options):
        net = Net(generation)
        (operation,) = net.verify(convolution(net, (1, 4, side, side), 4, size, **options)).decoded
        return operation.engine.winograd

    assert takes_winograd((3, 3)) == (generation == "h17")
    assert not takes_winograd((3, 3), side=7)
    assert not takes_winograd((3, 3), stride=2) and not takes_winograd((3, 3), groups=4) and not takes_winograd((1, 3))


def compiled_and_run(generation, op, x):
    node = Output(Declared("y", True, None, "float16"))(op(Input(Declared("x", False, x.shape, "float16"))()))
    program = compile_graph(Graph.of([node]), Program(by_name(generation), "hwx", (), (), {}))
    assert not anetools.check(program)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", anetools.AneWarning)
        y = anetools.run(program, {"x": x})["y"].astype(float)
    return y, next(each.kernel.layout for each in program.decoded if each.kernel)


@pytest.mark.parametrize("generation", GENERATIONS)
@pytest.mark.parametrize(("dtype", "zero_points"), [("int8", [0]), ("uint8", [128]), ("uint8", [3, 100, 250])])
@pytest.mark.parametrize("stride", [1, 2])
def test_quantised_weights_stay_integers_where_the_generation_has_the_format(generation, dtype, zero_points, stride):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    codes = rng.integers(limits.min, limits.max, (6, 5, 3, 3), dtype, endpoint=True)
    unit, zero_point = rng.uniform(1e-5, 2e-3, 6), np.resize(zero_points, 6)
    weights = (codes - zero_point.reshape(-1, 1, 1, 1)) * unit.reshape(-1, 1, 1, 1)
    x, bias = rng.uniform(-1, 1, (1, 5, 7, 9)).astype(np.float16), unit * rng.uniform(-500, 500, 6)
    op = Conv(weights, bias, padding=(1,), stride=(stride,), quantised=Quantised(codes, unit, zero_point))
    y, layout = compiled_and_run(generation, op, x)
    expected = op_reference.conv(x.astype(float), weights, stride, 1, bias=bias)
    assert np.abs(y - expected).max() < 0.002 * np.abs(expected).max()
    if generation in ("h13", "h18"):  # which have no zero points
        assert layout.weights == ("float16" if len(zero_points) > 1 else "int8")
    else:
        assert (layout.weights, layout.zero_point) == (dtype, any(zero_points))


def test_integer_weights_take_raw_pixels_on_h13():
    rng = np.random.default_rng(0)
    codes, x = rng.integers(-127, 128, (8, 3, 7, 7), np.int8), rng.integers(0, 256, (1, 3, 9, 9)).astype(np.float16)
    op = Conv(codes / 1024, quantised=Quantised(codes, np.full(8, 1 / 1024), np.zeros(8)))
    y, layout = compiled_and_run("h13", op, x)
    expected = op_reference.conv(x.astype(float), codes / 1024)
    assert layout.weights == "int8" and np.abs(expected).max() * 1024 > 32768
    np.testing.assert_allclose(y, expected, rtol=0.001)


def test_a_transposed_convolution_has_a_zero_point_for_each_output():
    rng = np.random.default_rng(0)
    codes, zero_point = rng.integers(0, 256, (4, 3, 3, 3), np.uint8), rng.integers(1, 255, 6)
    weights = (codes - zero_point.reshape(2, 3).repeat(2, 0)[..., None, None]) / 512
    x = rng.uniform(-1, 1, (1, 4, 5, 6)).astype(np.float16)
    op = ConvTranspose(weights, stride=(2,), groups=2, quantised=Quantised(codes, np.full(6, 1 / 512), zero_point))
    y, layout = compiled_and_run("h16", op, x)
    assert layout.zero_point
    np.testing.assert_allclose(y, op_reference.conv_transpose(x.astype(float), weights, 2, groups=2), atol=0.002)


def test_a_bias_beyond_the_accumulator_in_units_of_the_codes_expands_the_weights():
    codes, unit = np.ones((2, 2, 1, 1), np.int8), np.array([1e-4, 0])
    op = Conv(codes * unit.reshape(-1, 1, 1, 1), np.array([8.0, 3]), quantised=Quantised(codes, unit, np.zeros(2)))
    y, layout = compiled_and_run("h16", op, np.ones((1, 2, 1, 1), np.float16))
    assert layout.weights == "float16" and y.ravel().tolist() == [8, 3]


@pytest.mark.parametrize("generation", ["h13", "h14", "h18"])
@pytest.mark.parametrize("bits", range(1, 9))
def test_a_palette_of_any_width_stays_one(generation, bits):
    rng = np.random.default_rng(bits)
    weights = rng.choice(rng.uniform(0.1, 1, 1 << bits).astype(np.float16), (20, 7, 3, 3))
    x, stride = rng.uniform(-1, 1, (1, 7, 6, 9)).astype(np.float16), 1 + bits % 2
    y, layout = compiled_and_run(generation, Conv(weights, stride=(stride,), palette_bits=bits), x)
    assert layout.palette_bits == bits
    np.testing.assert_allclose(y, op_reference.conv(x.astype(float), weights, stride), atol=0.01)
