"""The table unit against its definition, worked out for one value at a time."""

import math

import numpy as np
import pytest

from anetools.numerics.fp16 import converted, every_fp16
from anetools.numerics.lut import parse_table
from anetools.numerics.lut_unit import can_overflow
from support.handmade import COPY, output, plain, program, table
from support.scalars import r11, store


def number(v):
    return 65536.0 if math.isnan(v) else min(max(float(v), -65536.0), 65536.0)


def magnitude(a, bounds, entries, lines, scale, mode):
    if a >= bounds[1] or a <= bounds[0]:
        return store(bounds[3] if a >= bounds[1] else bounds[2])
    if mode in (3, 4):
        return store(a - math.floor(a) if mode == 3 else math.floor(a))
    (m, e), anchor, k, added = math.frexp(a), 0, 0, 0
    if mode <= 2:
        anchor, u = 16 * mode, a * 2.0**scale
        if u > 0 and u >= 32 - anchor:
            return store(r11(lines[2] * a) + lines[3])
        if u < 0 and u <= -anchor:
            return store(r11(lines[0] * a) + lines[1])
    elif mode in (5, 6):
        m, e = (2 * m, (e - 1) // 2) if e % 2 else (m, e // 2)
        u, k = m * 16, e if mode == 5 else -e
    elif mode == 10:
        u, k = (a - math.floor(a)) * 32, math.floor(a)
        if a < 0 and u:
            anchor, u = 32, -32 * (k + 1 - a)
    else:
        u, k, added = m * 64 - 32, -e * (mode == 7), e * (mode == 9)
    i, g = math.floor(abs(u)), (u > 0) - (u < 0)
    near, far = entries[anchor + g * i], entries[anchor + g * (i + 1)]
    bracket = near + r11((abs(u) - i) * r11(far - near))
    return store(r11(bracket) + added if mode == 9 else bracket * 2.0**k)


def through(data, x):
    shape = (1, 1, 1, len(x))
    return output(program(plain(shape) | COPY | {"nonlinear_mode": "lut"}, shape, streams=[data]), x).ravel()


LINEAR = [(mode, scale, symmetry) for mode in (0, 1, 2) for scale, symmetry in ((2, 0), (-1, 3), (3, 6), (64, 0))]
SPLITTING = [(3, 0, 3), (4, 5, 3), (5, 4, 6), (6, 4, 6), (7, 6, 3), (9, 6, 6), (10, 5, 0)]


@pytest.mark.parametrize(("mode", "scale", "symmetry"), LINEAR + SPLITTING)
def test_every_mode(mode, scale, symmetry):
    rng = np.random.default_rng([mode, symmetry])
    entries, lines, limits = (rng.normal(size=n).astype(np.float16).tolist() for n in (33, 4, 2))
    bounds = [*{10: (-25, 16), **dict.fromkeys((5, 6, 7, 9), (0, 65536))}.get(mode, (-100, 200)), *limits]
    edges = [0, 0x8000, 1, 0x8001, 0x7BFF, 0x7C00, 0xFC00, 0x7E00, 0xFE00]
    x = np.array([*edges, *range(0, 1 << 16, 128), *rng.integers(1 << 16, size=2000)], np.uint16).view(np.float16)
    expected = []
    for value in map(number, x):
        y = magnitude(abs(value) if symmetry else value, bounds, entries, lines, scale, mode)
        expected.append({0: y, 3: -y, 6: 0.0}[symmetry] + 0.0 if value < 0 else y + 0.0)
    data = table([np.inf if n == 65536 else n for n in bounds], entries, lines, scale, mode, symmetry)
    bits = np.array(expected, np.float16).view(np.uint16)
    assert np.array_equal(through(data, x).view(np.uint16), bits)
    # A tensor this long takes the short cut through a list of all 65,536 results.
    assert np.array_equal(through(data, np.tile(x, 4)).view(np.uint16), np.tile(bits, 4))


def test_one_entry_gives_a_triangle():
    x = np.arange(0, 256) / 64
    y = through(table((0, 4, 0, 0), np.arange(33) == 8, scale=3, symmetry=3), x)
    assert np.array_equal(y, np.maximum(1 - 8 * abs(x - 1), 0))


def test_each_core_has_its_own_table():
    shape, streams = (1, 4, 1, 1), [table((0, 0, 0, value), [0] * 33) for value in (5, 7)]
    made = program(plain(shape) | COPY | {"nonlinear_mode": "lut"}, shape, streams=streams)
    assert output(made, np.ones(shape)).ravel().tolist() == [5, 7, 5, 7]


@pytest.mark.parametrize(
    ("bounds", "lines", "overflows"),
    [
        ((-4, 4, -1, 1), (9, 9, 9, 9), False),
        ((-4, np.inf, 0, np.inf), (0, 0, 1, -0.004), False),
        ((-4, np.inf, 0, np.inf), (0, 0, 1.01, 0), True),
        ((-np.inf, 4, 0, 1), (2, 0, 0, 0), True),
        ((-4, 4, 0, np.inf), (0, 0, 0, 0), True),
    ],
)
def test_whether_a_table_can_overflow(bounds, lines, overflows):
    data, x = table(bounds, np.linspace(-1, 1, 33), lines, scale=3, mode=1), every_fp16()[::3]
    assert can_overflow(parse_table(data)) == np.isinf(through(data, x[np.isfinite(x)])).any() == overflows


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_the_quick_conversion_of_every_fp16(real):
    every = every_fp16()
    for numbers in (every[np.isfinite(every)].reshape(2, -1).T, every[:0x7C01], every[0x8000:0xFC01]):
        assert converted(numbers, real).tobytes() == numbers.astype(real).tobytes()
