"""The PE's sums and finishes against their rules, worked out for one value at a time, and the accumulator's start."""

import numpy as np
import pytest

from anetools.numerics import mac, reduction
from anetools.numerics.reduction import Finish
from support.probes import Chip
from support.scalars import r11, store


def tree(values):
    values = list(values)
    while len(values) > 1:
        values += [0.0] * (-len(values) % 3)
        values = [r11(r11(a + b) + c) for a, b, c in zip(values[::3], values[1::3], values[2::3], strict=True)]
    return values[0]


def pieces(row, length):
    return [row[start : start + length] for start in range(0, len(row), length)]


def m1_row(plane):
    (row,) = plane
    patched = len(row) // 512 * 512
    return sum(map(tree, pieces(row[:patched], 32) + pieces(row[patched:], 8)))


def m4_row(plane):
    return sum(tree(map(tree, pieces(unit, 8))) for unit in pieces(plane[0], 32))


def blocks(plane):
    """Of up to four rows by eight columns."""
    return [block for band in pieces(plane, 4) for block in zip(*(pieces(row, 8) for row in band), strict=True)]


def m1_plane(plane):
    return sum(tree(x for row in block for x in row + [0.0] * (16 - len(row))) for block in blocks(plane))


def m4_plane(plane):
    return sum(tree(map(tree, block)) for block in blocks(plane))


RULES = {"M1": (m1_row, m1_plane), "M2": (m1_row, m1_plane), "M3": (m1_row, m1_plane)}
RULES |= dict.fromkeys(("M4", "M5", "M6"), (m4_row, m4_plane))


@pytest.mark.parametrize("chip", RULES)
@pytest.mark.parametrize("plane", [(1, 45), (1, 768), (1, 1100), (7, 7), (10, 21), (37, 1)], ids=str)
def test_the_unit_of_each_chip_and_plane(chip, plane):
    x = np.random.default_rng(plane).normal(size=(12, *plane)).astype(np.float16)
    found = Chip(chip)(lambda b, x: b.reduce(x, "sum", (-2, -1)), x)
    rule = RULES[chip][plane[0] > 1]
    assert found.ravel().tolist() == [store(rule(each.tolist())) for each in x]


def test_a_square_inside_a_sum_is_not_limited_to_fp16():
    assert Chip("M1")(lambda b, x: b.reduce(b.square(x), "mean"), [1024] + [0] * 63).item() == 16384


def test_the_finishes_are_straight_lines_within_a_few_last_places():
    z = np.outer(1 + np.arange(1024) / 1024, 2.0 ** np.arange(-30, 30, 3))
    for kind, true in ((Finish.RECIPROCAL, 1 / z), (Finish.RSQRT, z**-0.5)):
        assert 2.0**-11 < np.abs(reduction.finish(kind, z) / true - 1).max() < 2.0**-9.5
    assert reduction.finish(Finish.RSQRT, np.ones(1)) == 1 - 2.0**-11


@pytest.mark.parametrize(
    ("kind", "expected"),
    [(Finish.RECIPROCAL, [np.inf, np.inf, -0.25]), (Finish.RSQRT, [np.inf, np.inf, 0]), (Finish.SQRT, [0, 0, 0])],
)
def test_a_finish_of_zero_or_less_is_as_the_tables_give(kind, expected):
    for finish in (reduction.finish, reduction.true_finish):
        assert finish(kind, np.array([0.0, -0.0, -4.0])).tolist() == expected


def test_the_bias_is_the_accumulators_first_value():
    def dot(terms, bias):
        return Chip("M1")(lambda b, x: b.linear(x, 1, bias), terms).item()

    assert dot([16384, 16384], -16384) == 16384
    assert dot([16384, -16384], 16384) == np.inf


@pytest.mark.parametrize(
    ("terms", "expected"),
    [([2**30, 2**30 - 1], 2**31 - 1), ([-(2**30)] * 2, -(2**31)), ([2**30] * 2, None), ([2**30, 2**30, -5], None)],
)
def test_a_sum_of_integers_has_32_bits(terms, expected):
    z, overflowed = mac.accumulate_integers(np.array(terms, float)[:, None], np.ones((1, len(terms))), np.zeros(1))
    assert overflowed.item() == (expected is None)
    assert store(z.item() * 2.0**-39) == np.inf if expected is None else z.item() == expected
