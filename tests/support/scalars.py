"""The chip's rounding for one number at a time, apart from the code under test."""

import math


def half_away(v):
    return math.copysign(math.floor(abs(v) + 0.5), v)


def r11(v):
    step = 2.0 ** (math.frexp(v)[1] - 11)
    return half_away(v / step) * step


def store(v):
    y = r11(v)
    y = half_away(y * 2**24) / 2**24 if abs(y) < 2**-14 else y
    return math.copysign(math.inf, y) if abs(y) > 65504 else y
