"""Our packer and unpacker against the tests' own packer."""

import numpy as np
import pytest

from anetools import AneError
from anetools.base.errors import Refused
from anetools.isa.coefficients import packing
from anetools.isa.coefficients.layout import Layout
from anetools.isa.coefficients.packing import Coefficients, padding_fault
from support.handmade import integers, pack


def random_case(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    layout = Layout(
        groups=pick(1, 1, 3),
        outputs=int(rng.integers(1, 40)),
        fan_in=pick(1, 3, 8),
        cores=pick(1, 4, 16),
        block_size=pick(1, 2, 8),
        size=pick((1, 1), (3, 3), (2, 5)),
        stride=pick((1, 1), (2, 2), (1, 3)),
        phases=pick((1, 1), (1, 1), (2, 2)),
        weights=pick("float16", "int8", "uint8"),
        palette_bits=pick(0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8),
        sparse_slots=pick(0, 2, 4),
        scale=pick(False, True),
        bias=pick(False, True),
    )
    highest = min(9, (1 << (layout.palette_bits or 8)) - 1)
    weights = integers(*layout.weight_shape(layout.size), seed=seed, low=0, high=highest).astype(layout.weights)
    palette = np.arange(1 << layout.palette_bits)[::-1].astype(layout.weights) if layout.palette_bits else None
    channels, phases = len(weights), np.prod(layout.phases)
    scale, bias = (integers(channels, seed=at) if on else None for at, on in enumerate((layout.scale, layout.bias)))
    streams = pack(
        weights.reshape(channels, phases, *weights.shape[-3:]),
        layout.cores,
        layout.block_size,
        groups=layout.groups,
        stride=layout.stride,
        slots=layout.sparse_slots,
        bias=bias,
        scale=scale,
        palette=palette,
    )
    scale, bias = (
        None if each is None else each.repeat(phases).astype(np.float16).reshape(layout.lane_shape)
        for each in (scale, bias)
    )
    return layout, Coefficients(None, palette, scale, bias, weights), streams


@pytest.mark.parametrize("seed", range(120))
def test_both_directions_agree_with_an_independent_packer(seed):
    layout, coefficients, streams = random_case(seed)
    assert list(packing.pack(layout, coefficients)) == streams
    np.testing.assert_equal(packing.unpack(layout, streams).arrays(), coefficients.arrays())
    # Cut short, a stream with a short palette may still fit as one without the palette's padding.
    for wrong in [streams[0] + bytes(64)] + [streams[0][:-64]] * (layout.palette_bits in (0, 6, 7, 8)):
        with pytest.raises(Refused, match="coeff_size_0"):
            packing.unpack(layout, [wrong, *streams[1:]])


def test_masks_of_sixteen_bits():
    layout = Layout(1, 1, 1, 1, 1, (3, 3), (2, 2), weights="float16", sparse_slots=4, mask_bits=16, bias=True)
    words = [0x1111, 1, 3, 7, 9, 0x0101, 2, 8, 0x0011, 4, 6, 0x0001, 5]
    stream = (b"\x0a\x00" + b"\x1a\x00\x00" + np.array(words, "<u2").tobytes()).ljust(64, b"\0")
    found = packing.unpack(layout, [stream])
    assert found.weights.view(np.uint16).ravel().tolist() == list(range(1, 10))
    assert list(packing.pack(layout, found)) == [stream]


def test_a_short_palette_may_come_without_its_padding():
    layout, palette = Layout(1, 1, 4, 1, 1, weights="float16", palette_bits=4), np.arange(16, dtype=np.float16)
    stream = (palette.tobytes() + b"\x21\xf3").ljust(64, b"\0")
    assert packing.unpack(layout, [stream]).weights.ravel().tolist() == [1, 2, 3, 15]
    with pytest.raises(AneError, match="found 0.5, expected only values that the palette holds"):
        list(packing.pack(layout, Coefficients(palette=palette, weights=np.full((1, 4, 1, 1), 0.5, np.float16))))


def test_each_core_may_have_its_own_palette():
    layout = Layout(1, 2, 4, cores=2, block_size=1, weights="float16", palette_bits=6)
    palettes = np.arange(128, dtype=np.float16).reshape(2, 64)
    indexes = (1 | 2 << 6 | 33 << 12 | 63 << 18).to_bytes(64, "little")
    streams = [palette.tobytes() + indexes for palette in palettes]
    found = packing.unpack(layout, streams)
    assert found.weights.reshape(2, 4).tolist() == [[1, 2, 33, 63], [65, 66, 97, 127]]
    assert np.array_equal(found.palette, palettes) and list(packing.pack(layout, found)) == streams


def test_zero_points_follow_the_scales_and_biases():
    layout = Layout(1, 2, 2, cores=1, block_size=2, weights="int8", scale=True, bias=True, zero_point=True)
    stream = bytes.fromhex("003c 0040  0042 0044  05 fb  01 02 03 04").ljust(64, b"\0")
    found = packing.unpack(layout, [stream])
    arrays = {name: array.ravel().tolist() for name, array in found.arrays().items()}
    assert arrays == {"scale": [1, 2], "bias": [3, 4], "zero_point": [5, -5], "weights": [1, 3, 2, 4]}
    assert list(packing.pack(layout, found)) == [stream]


def test_weights_that_lie_late_are_found_in_the_padding_and_kept():
    layout, row = Layout(1, 2, 3, cores=2, block_size=1, weights="float16"), np.full(3, 3, "<f2").tobytes()
    assert padding_fault(packing.unpack(layout, [row.ljust(64, b"\0")] * 2)) is None
    late = [(bytes(12) + row).ljust(64, b"\0")] * 2
    found = packing.unpack(layout, late)
    assert not found.weights.any() and list(packing.pack(layout, found)) == late
    fault = padding_fault(found)
    assert "6 non-zero bytes" in fault.found and "core 0, while every weight is 0" in fault.found


def test_a_palette_with_equal_entries_keeps_its_indexes():
    layout = Layout(1, 1, 4, 1, 1, weights="float16", palette_bits=2)
    palette = np.array([1, 2, 1, 3], "<f2").tobytes().ljust(64, b"\0")
    first, repeated = (palette + bytes([byte]).ljust(64, b"\0") for byte in (0b11_00_01_00, 0b11_10_01_00))
    assert packing.unpack(layout, [first]).indexes is None
    found = packing.unpack(layout, [repeated])
    assert found.weights.ravel().tolist() == [1, 2, 1, 3] and list(packing.pack(layout, found)) == [repeated]
    edited = found._replace(weights=np.full_like(found.weights, 1))  # an index gives way to its weight
    assert next(packing.pack(layout, edited))[64] == 0b00_10_00_00


def test_a_table_stream_that_is_cut_short_is_refused():
    with pytest.raises(Refused, match="expected 0x80"):
        packing.unpack(Layout(1, 1, 1, 1, 1, table=True, aligned=True), [bytes(64)])
