"""The NE's compiled kernels give the bits of the NumPy definitions, for every kind of value and layout."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

from anetools.emulator.replay import library
from anetools.emulator.replay.moves import look_up
from anetools.emulator.replay.neural import Convolution, Winograd, in_blocks, read_out, sums_in_order
from anetools.numerics import mac, winograd
from anetools.numerics.arithmetic import store
from anetools.numerics.fp16 import widen
from support.common import ROOT
from support.operands import LAYOUTS, allocate, any_words, assert_written, lay_out, run_kernels, spread, windows


@dataclass
class Layer:
    groups: int
    outputs: int
    channels: int
    image: tuple[int, int]
    out_size: tuple[int, int]
    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)

    @property
    def shapes(self):
        """Of the input and of the weights."""
        return (self.groups, self.channels, *self.image), (
            self.groups,
            self.outputs,
            self.channels,
            *self.size,
        )

    def operands(self, x, weights):
        """As `mac.accumulate` takes them."""
        inputs = windows(widen(x), self.size, self.stride, self.padding, self.out_size, 0)
        inputs = inputs.transpose(0, 1, 4, 5, 2, 3).reshape(self.groups, -1, np.prod(self.out_size))
        return inputs, widen(weights).reshape(self.groups, self.outputs, -1)

    def check(self, x, weights, bias=0.0, scale=1.0, *, relu=False, drops=True, layouts=("dense", "dense")):
        """Compare the kernels with the definition, and give the read-out and where it overflowed."""
        bias, scale = (np.broadcast_to(values, weights.shape[:2]) for values in (bias, scale))
        z, overflowed = mac.accumulate(*self.operands(x, weights), bias, drops)
        expected = store(np.maximum(z * scale[..., None], 0 if relu else -np.inf))
        operands = self.operands(x, weights)
        assert library.is_available()
        np.testing.assert_array_equal(sums_in_order(*operands, bias, drops), mac.sums(*operands, bias, drops))

        out, memory = allocate((self.groups, self.outputs, *self.out_size), layouts[1])
        ends, laid_out = read_out(bias, scale, relu), lay_out(x, layouts[0]) if layouts[0] else x
        convolution = ends and Convolution(in_blocks(weights), ends, self.stride, self.padding, drops)
        if convolution and run_kernels(convolution.record, laid_out, out):
            assert not overflowed.any()
            assert_written(out, memory, expected.reshape(out.shape))
        else:  # they may give up only on large numbers
            assert max(abs(bias).max(), abs(widen(x)).max() * abs(operands[1]).sum(axis=-1).max()) > 2000 or not (
                np.isfinite(x).all() and np.isfinite(weights).all()
            )
        return z, overflowed


LAYERS = {
    "3x3": Layer(1, 10, 33, (9, 13), (9, 13), (3, 3), padding=(1, 1)),
    "stem": Layer(1, 8, 3, (9, 141), (5, 71), (7, 7), (2, 2), (3, 3)),
    "depthwise": Layer(9, 1, 1, (11, 70), (11, 70), (3, 3), padding=(1, 1)),
    "matrix product": Layer(2, 7, 70, (1, 200), (1, 200)),
    "many outputs": Layer(1, 530, 20, (4, 5), (4, 5)),
    "matrix times vector": Layer(2, 150, 300, (1, 1), (1, 1)),
    "few outputs of a vector": Layer(60, 3, 600, (1, 1), (1, 1)),
    "two positions": Layer(3, 70, 9, (3, 4), (1, 2), (3, 3), (1, 2), (0, 1)),
}
each_layer = pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)


def steps(layer, x, weights):
    """Every product in grid steps, and whether it is dropped: [G, O, terms, positions]."""
    inputs, weights = layer.operands(x, weights)
    a, w = inputs[:, None], weights[..., None]
    return a * w * mac.GRID, mac.exponents(a) + mac.exponents(w) < mac.DROP_BELOW


@each_layer
def test_ties_go_away_from_zero(layer):
    rng = np.random.default_rng(1)
    x, weights = (spread(rng, shape, -8, -7, bits=2) for shape in layer.shapes)
    products, dropped = steps(layer, x, weights)
    assert {-1.0, 1.0} <= set(np.sign(products[~dropped & (products % 1 == 0.5)]))
    layer.check(x, weights)


@each_layer
@pytest.mark.parametrize("exponents", [((-11, -6), (-11, -6)), ((-20, -13), (-5, 0)), ((-5, 0), (-20, -13))])
def test_small_products_are_dropped(layer, exponents):
    rng = np.random.default_rng(2)
    x, weights = (spread(rng, shape, *limits) for shape, limits in zip(layer.shapes, exponents, strict=True))
    products, dropped = steps(layer, x, weights)
    assert (abs(products[dropped]) >= 0.5).any() and (abs(products[~dropped]) >= 0.5).any()
    z, _ = layer.check(x, weights)
    assert ((z != 0) & (abs(z) < 2.0**-14)).any()
    assert (layer.check(x, weights, drops=False)[0] != z).any()


@each_layer
def test_a_rare_small_product_is_dropped_among_ordinary_ones(layer):
    """Most terms then go without the drop rule. The sums are small enough to show every step."""
    rng = np.random.default_rng(8)
    x, weights = (spread(rng, shape, -8, -7) for shape in layer.shapes)
    for values in (x, weights):
        values[rng.random(values.shape) < 0.02] /= 4
        values[rng.random(values.shape) < 0.02] = 0
    products, dropped = steps(layer, x, weights)
    assert 0 < np.mean(dropped & (abs(products) >= 0.5)) < 0.05
    layer.check(x, weights)


@each_layer
@pytest.mark.parametrize("peak", [60, 68, 1000, 30000])
def test_large_sums_cancel_exactly(layer, peak):
    """The bias takes the sum away again, so an error of one step would show in the result."""
    rng = np.random.default_rng(3)
    weights = abs(spread(rng, layer.shapes[1], -1, -1))
    weights[:] = weights[:1, :1]
    x = np.full(layer.shapes[0], peak / widen(weights[0, 0]).sum(), np.float16)
    bias = -steps(layer, x, weights)[0].sum(axis=2).max() / mac.GRID
    z, overflowed = layer.check(x, weights, bias)
    assert -bias > peak / 2 and abs(z).min() < 2.0**-8 and not overflowed.any()


@each_layer
@pytest.mark.parametrize("bias", [0, -2000])
def test_sums_that_only_just_overflow_unless_the_bias_starts_them_lower(layer, bias):
    x_shape, weights_shape = layer.shapes
    x, weights = np.ones(x_shape, np.float16), np.ones(weights_shape, np.float16)
    x *= 33000 / np.prod(weights_shape[2:])
    assert 2**31 < steps(layer, x, weights)[0].sum(axis=2).max() < 1.01 * 2**31
    assert layer.check(x, weights, bias)[1].any() == (bias == 0)


@each_layer
def test_overflow_is_sticky(layer):
    rng = np.random.default_rng(4)
    size = (2**15 / np.sqrt(np.prod(layer.shapes[1][2:]))) ** 0.5
    x, weights = (rng.normal(0, size, shape).astype(np.float16) for shape in layer.shapes)
    z, overflowed = layer.check(x, weights, scale=0.25)
    back_in_range = abs(steps(layer, x, weights)[0].sum(axis=2)) < 2**30
    assert (overflowed & back_in_range).any() and not overflowed.all()
    assert {-1.0, 1.0} == set(np.sign(z[overflowed]))


@each_layer
def test_infinities_and_nans(layer):
    rng = np.random.default_rng(5)
    for wild in (0, 1):
        operands = [spread(rng, shape, -24, -8) for shape in layer.shapes]
        operands[wild] = any_words(rng, layer.shapes[wild])
        operands[wild].flat[:3] = np.inf, -np.inf, -np.nan
        assert not layer.check(*operands)[1].all()
    assert layer.check(*(any_words(rng, shape) for shape in layer.shapes))[1].any()


@pytest.mark.parametrize("width", [1, 40])
def test_the_ends_of_the_range(width):
    step = 1 / mac.GRID
    bias = np.array([[32768 - step, 32768, -32768, -32768 - step, 1e300, -1e300, step / 2, -step / 2]])
    layer = Layer(1, 8, 1, (1, width), (1, width))
    _, overflowed = layer.check(*(np.zeros(shape, np.float16) for shape in layer.shapes), bias, 0.5)
    assert overflowed[0, :, 0].tolist() == [0, 1, 0, 1, 1, 1, 0, 0]


@pytest.mark.parametrize("seed", range(150))
def test_random_layers(seed):
    rng = np.random.default_rng(seed)

    def pair(low, high):
        return tuple(rng.integers(low, np.add(high, 1), 2).tolist())

    image, out_size = (pair(1, rng.choice([2, 9, 90]) * np.array([0.2, 1]) + 1) for _ in range(2))
    layer = Layer(*pair(1, (3, 13)), rng.integers(1, 12), image, out_size, pair(1, 5), pair(1, 3), pair(0, 5))
    x, weights = (spread(rng, shape, -12, rng.integers(-6, 8)) for shape in layer.shapes)
    bias = rng.normal(size=weights.shape[:2])
    scale = widen(spread(rng, bias.shape, -2, 2)) * 2.0 ** rng.choice([-60, -20, 0, 0, 0, 12, 60], bias.shape)
    layer.check(x, weights, bias, scale, relu=seed % 3 == 0, layouts=tuple(rng.choice(LAYOUTS, 2)))


@each_layer
@pytest.mark.parametrize("axis", range(4))
def test_broadcast_input(layer, axis):
    rng = np.random.default_rng(6)
    x, weights = (spread(rng, shape, -9, 0) for shape in layer.shapes)
    layer.check(np.broadcast_to(x.take([0], axis), x.shape), weights, layouts=(None, "padded"))


@pytest.mark.parametrize("seed", range(60))
def test_winograds_form(seed):
    rng = np.random.default_rng(seed)
    groups, outputs, channels, taps, down = rng.integers(1, [3, 14, 40, 4, 3]).tolist()
    image, out_size = (tuple(rng.integers(1, [6, 40]).tolist()) for _ in range(2))
    padding = tuple(rng.integers(0, 3, 2).tolist())
    shapes = (groups, channels, *image), (groups, outputs, channels, taps, 3)
    x, weights = (spread(rng, shape, -16, rng.integers(-6, 9)) for shape in shapes)
    x = any_words(rng, x.shape) if seed % 10 == 0 else x
    bias, scale = widen(spread(rng, (2, groups, outputs), -3, 0))
    bias *= rng.choice([1, 8000])

    taken = windows(widen(x), (taps, 4), (down, 2), padding, (out_size[0], -(-out_size[1] // 2)), 0)
    z, overflowed = (each[..., : out_size[1]] for each in winograd.accumulate(np.moveaxis(taken, 1, 3), weights, bias))
    relu = seed % 3 == 0
    out, memory = allocate((groups, outputs, *out_size), rng.choice(LAYOUTS))
    np.testing.assert_array_equal(
        winograd.accumulate(np.moveaxis(taken, 1, 3), weights, bias, sums_in_order)[0][..., : out_size[1]], z
    )
    convolution = Winograd.of(weights, read_out(bias, scale, relu), (down, 1), padding)
    if run_kernels(convolution.record, lay_out(x, rng.choice(LAYOUTS)), out):
        assert not overflowed.any()
        assert_written(out, memory, store(np.maximum(z * scale[..., None, None], 0 if relu else -np.inf)))
    else:
        assert abs(bias).max() + abs(widen(x)).max() * abs(widen(weights)).sum(axis=(2, 3, 4)).max() > 4000


def test_scales_and_biases_beyond_float32_and_int32_are_left_to_numpy():
    ones = np.ones((1, 1))
    assert read_out(ones, ones * 2.0**-40, False)
    assert not any(read_out(ones * bias, ones * scale, False) for bias, scale in ((0, 0.3), (0, 2.0**200), (32768, 1)))


def test_shapes_that_do_not_fit_are_refused():
    small, large = np.zeros((1, 2, 3, 4), np.float16), np.zeros((1, 3, 3, 4), np.float16)
    ones = np.ones((1, 2))
    convolution = Convolution(in_blocks(np.zeros((1, 2, 2, 1, 1), np.float16)), read_out(ones, ones, False))
    with pytest.raises(ValueError, match="do not fit"):
        run_kernels(convolution.record, small, large)
    with pytest.raises(ValueError, match="shapes differ"):
        run_kernels(look_up, np.zeros(1 << 16, np.int32), small, large)


def check_shared_layer(seed):
    """A layer with enough work to be shared among threads."""
    layer = Layer(1, 64, 16, (8, 48), (8, 48), (3, 3), padding=(1, 1))
    rng = np.random.default_rng(seed)
    layer.check(*(spread(rng, shape, -9, 0) for shape in layer.shapes))


def test_several_callers_at_once():
    with ThreadPoolExecutor(3) as callers:
        list(callers.map(check_shared_layer, range(6)))


def run_python(code, **environment):
    prelude = f"import os, runpy, sys; sys.path.append({str(ROOT / 'tests')!r})\n"
    prelude += f"globals().update(runpy.run_path({__file__!r}))\n"
    subprocess.run([sys.executable, "-c", prelude + code], env=os.environ | environment, check=True, timeout=300)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_after_a_fork():
    code = "check_shared_layer(0)\nif os.fork(): assert os.wait()[1] == 0\nelse: check_shared_layer(1)"
    run_python(code, NUMBA_NUM_THREADS="3")


@pytest.mark.parametrize("name", ["generic", pytest.param("avx2", marks=pytest.mark.large)])
def test_other_cpus(name):
    """One without vector extensions, and one without masks. Each has its own code, in every kernel."""
    features = {"generic": "", "avx2": "+avx2,+fma,+f16c,+bmi"}[name]
    if not set(filter(None, features.split(","))) <= set(library.cpu()[1].split(",")):
        pytest.skip("this CPU cannot run it")
    planar = ROOT / "tests" / "emulator" / "test_planar_kernels.py"
    code = f"planar = runpy.run_path({str(planar)!r})\nplanar['test_every_word']('mul', (1, 1, 1))\n"
    code += "for seed in range(12):\n test_random_layers(seed)\n"
    code += " planar['test_elementwise_layouts'](seed); planar['test_reductions'](seed)\n"
    code += "for name in 'stem', 'matrix times vector': test_ties_go_away_from_zero(LAYERS[name])"
    run_python(code, NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES=features)
