"""Awkward numbers in awkward layouts, for holding the compiled kernels to their definitions."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from anetools.emulator.replay import library
from anetools.emulator.replay.tape import Tape

LAYOUTS = ("dense", "padded", "transposed", "alternate", "sparse")
UNTOUCHED = 0x7E55  # a NaN, which arithmetic never produces


def run_kernels(record, *arguments):
    """Record some work and run it. Tells whether the kernels were sure of their results."""
    assert library.is_available()
    tape = Tape()
    record(tape, *arguments)
    return tape.run_now()


def allocate(shape, layout):
    """A tensor in a layout, and the words of the memory around and under it."""
    step = {"alternate": 2, "sparse": 3}.get(layout, 1)
    *outer, width = shape[::-1] if layout == "transposed" else shape
    pitch = width if layout == "dense" else -(-width * step // 32) * 32
    memory = np.full((*outer, pitch), UNTOUCHED, np.uint16)
    tensor = memory.view(np.float16)[..., : width * step : step]
    return tensor.T if layout == "transposed" else tensor, memory


def lay_out(values, layout):
    tensor, _ = allocate(values.shape, layout)
    tensor[...] = values
    tensor.flags.writeable = False
    return tensor


def assert_written(out, memory, expected):
    np.testing.assert_array_equal(out.view(np.uint16), expected.view(np.uint16))
    out.view(np.uint16)[...] = UNTOUCHED
    assert (memory == UNTOUCHED).all()


def any_words(rng, shape):
    """Words of every class, with more zeros, infinities and NaNs than chance would give."""
    special = rng.choice([0, 0x8000, 1, 0x83FF, 0x7BFF, 0x7C00, 0xFC00, 0x7C01, 0xFE00], shape)
    words = np.where(rng.random(shape) < 0.1, special, rng.integers(0, 1 << 16, shape))
    return words.astype(np.uint16).view(np.float16)


def spread(rng, shape, low, high, bits=11):
    """Numbers of either sign with so many significant bits, and exponents from low to high."""
    significands = rng.integers(1 << bits - 1, 1 << bits, shape) / (1 << bits - 1)
    signs = rng.choice([-1, 1], shape)
    return (signs * significands * 2.0 ** rng.integers(low, high + 1, shape)).astype(np.float16)


def windows(numbers, size, stride, padding, out_size, outside):
    """[..., Ho, Wo, Kh, Kw] from [..., H, W]."""
    edges = [(p, o * s + k) for p, o, s, k in zip(padding, out_size, stride, size, strict=True)]
    padded = np.pad(numbers, [(0, 0)] * (numbers.ndim - 2) + edges, constant_values=outside)
    every = sliding_window_view(padded, size, axis=(-2, -1))[..., :: stride[0], :: stride[1], :, :]
    return every[..., : out_size[0], : out_size[1], :, :]
