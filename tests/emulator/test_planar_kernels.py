"""The PE's compiled kernels give the bits of the NumPy definitions, for every kind of value and layout."""

import numpy as np
import pytest

from anetools.emulator.formula import Formula
from anetools.emulator.replay import library
from anetools.emulator.replay.moves import look_up, move, narrowed
from anetools.emulator.replay.planar import Total, combine, pool_extreme, reduce
from anetools.isa.operation import Gather, PlanarOp, Window
from anetools.numerics import reduction
from anetools.numerics.arithmetic import round_11_bits, store
from anetools.numerics.fp16 import every_fp16, widen
from anetools.numerics.reduction import Finish
from anetools.specs.generations import KNOWN
from support.operands import LAYOUTS, allocate, any_words, assert_written, lay_out, run_kernels, spread, windows

UNITS = sorted({unit for each in KNOWN.values() for unit in each.arithmetic if unit})


def elements(formula, operands):
    assert formula.fits_float32
    return formula.apply(list(map(widen, operands)), round_11_bits)


def check_combine(formula, operands, layout="dense"):
    out, memory = allocate(operands[0].shape, layout)
    run_kernels(combine, formula, operands, out)
    expected = elements(formula, operands)
    assert_written(out, memory, store(expected))
    return expected


def random_formula(rng, tensors):
    first, second, scale = (float(rng.choice([1, -1, widen(any_words(rng, 1))[0]])) for _ in range(3))
    low, high = [(-np.inf, np.inf), (-np.inf, np.inf), (0.0, np.inf), (0.0, 6.0)][rng.integers(4)]
    second = second if tensors == 1 else float(rng.choice([1, -1]))
    return Formula(list(PlanarOp)[rng.integers(5)], first, second, scale, rng.random() < 0.2, low, high)


def random_operands(rng, shape, numbers):
    """One to three tensors in any layout. All but the first may be broadcast."""
    shapes = [shape, *(tuple(np.where(rng.random(5) < 0.3, 1, shape)) for _ in range(rng.integers(3)))]
    return [np.broadcast_to(lay_out(numbers(rng, each), rng.choice(LAYOUTS)), shape) for each in shapes]


@pytest.mark.parametrize("op", PlanarOp)
@pytest.mark.parametrize("factors", [(1, 1, 1), (-1, -1, -1), (0.5, 1, 0.25), (0.3, -1, 1e-3), (2**-24, 1, 2**-24)])
def test_every_word(op, factors):
    a = np.broadcast_to(every_fp16(), (1, 1, 2, 2, 1 << 16))
    b = any_words(np.random.default_rng(7), a.shape)
    expected = check_combine(Formula(op, *np.float16(factors).tolist()), [a, b])
    assert ((expected != 0) & (abs(expected) < 2.0**-14)).any()


def test_add_just_short_of_a_tie():
    b, a = np.meshgrid(every_fp16(), np.float16([1, -1, 1025, 2047, 32768]))
    exact = widen(a) + widen(b)
    assert (exact.astype(np.float32) != exact).any(), "float32 holds every sum"
    assert (round_11_bits(exact) != round_11_bits(np.nextafter(exact, 0))).any(), "no tie"
    check_combine(Formula(PlanarOp.ADD), [a[None, None, None], b[None, None, None]])


def test_constants_beyond_fp16_are_left_to_numpy():
    assert not any(Formula(PlanarOp.ADD, scale=scale).fits_float32 for scale in (0.3, 2.0**17, 2.0**-25))


@pytest.mark.parametrize("seed", range(100))
def test_elementwise_layouts(seed):
    rng = np.random.default_rng(seed)
    long_axes = rng.choice([1, 7, 64]), rng.choice([1, 7, 150, 600])
    shape = tuple(rng.permutation([*rng.choice([1, 1, 2], 3), *long_axes]).tolist())
    operands = random_operands(rng, shape, any_words)
    check_combine(random_formula(rng, len(operands)), operands, rng.choice(LAYOUTS))

    table = rng.permutation(1 << 16).astype(np.uint16)
    out, memory = allocate(shape, rng.choice(LAYOUTS))
    run_kernels(look_up, table.astype(np.int32), operands[-1], out)
    assert_written(out, memory, table[operands[-1].view(np.uint16)])

    run_kernels(move, operands[-1], out, seed % 2)
    assert_written(out, memory, store(widen(operands[-1])) if seed % 2 else operands[-1])


def test_inputs_are_narrowed_as_numpy_does():
    assert library.is_available()
    halves = every_fp16()[np.isfinite(every_fp16())].astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    x = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), np.float32([1e-40, 65519])])
    np.testing.assert_array_equal(narrowed(x[::-1]).view(np.uint16), x[::-1].astype(np.float16).view(np.uint16))
    assert all(narrowed(np.float32([0, 1, value])) is None for value in (65520, -np.inf, np.nan))


@pytest.mark.parametrize("seed", range(150))
def test_reductions(seed):
    rng = np.random.default_rng(seed)
    plane = rng.choice([1, 1, 3, 4, 9]), rng.choice([1, 5, 32, 77, 512, 1100])
    shape = (*rng.integers(1, [3, 3, 9]).tolist(), *map(int, plane))
    operands = random_operands(rng, shape, any_words if seed % 3 == 0 else lambda rng, each: spread(rng, each, -3, 3))
    formula, unit = random_formula(rng, len(operands)), UNITS[seed % len(UNITS)]
    expected = elements(formula, operands)
    sums = reduction.unit_sums(expected, unit)
    for gather, totals in (Gather.SUM, sums.sum), (Gather.MAX, expected.max), (Gather.MIN, expected.min):
        scale, epsilon = float(rng.choice([1, 1 / 77, 2.0**-20])), float(rng.choice([0, 1e-5]))
        regions, finish = [(slice(0, shape[-1]), unit)] if gather == Gather.SUM else [], list(Finish)[rng.integers(4)]
        z = round_11_bits(round_11_bits(totals(axis=(1, 3, 4), keepdims=True) * scale) + epsilon)
        out, memory = allocate(z.shape, rng.choice(LAYOUTS))
        run_kernels(reduce, formula, operands, Total(gather, regions, scale, epsilon, finish), out)
        assert_written(out, memory, store(reduction.finish(finish, z)))


@pytest.mark.parametrize("finish", Finish)
def test_the_finish_of_every_word(finish):
    x, (out, memory) = every_fp16().reshape(1, 1, -1, 1, 1), allocate((1, 1, 1 << 16, 1, 1), "dense")
    run_kernels(reduce, Formula(PlanarOp.ADD, second=0.0), [x], Total(Gather.MAX, [], finish=finish), out)
    assert_written(out, memory, store(reduction.finish(finish, widen(x))))


@pytest.mark.parametrize("seed", range(60))
def test_pool_extreme(seed):
    rng = np.random.default_rng(seed)
    image, size, stride = rng.integers(1, [12, 200]), rng.integers(1, 6, 2), rng.integers(1, 4, 2)
    padding, maximum = rng.integers(0, size), seed % 2 == 0
    out_size = (image + padding - 1) // stride + 1
    size, stride, padding = (tuple(pair.tolist()) for pair in (size, stride, padding))
    x = any_words(rng, (3, *image))
    x.flat[0] = -np.nan
    every = windows(widen(x), size, stride, padding, out_size, -np.inf if maximum else np.inf)
    out, memory = allocate((3, *out_size), rng.choice(LAYOUTS))
    window, gather = Window(out.shape[1:], size, stride, padding), Gather.MAX if maximum else Gather.MIN
    run_kernels(pool_extreme, lay_out(x, rng.choice(LAYOUTS)), window, gather, out)
    assert_written(out, memory, store((np.max if maximum else np.min)(every, axis=(-2, -1))))
