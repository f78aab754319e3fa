"""Where intermediates lie: clear of each other, and of the staging of every task that they outlive."""

import numpy as np
import pytest

from anetools.compiler.placement.buffers import Space
from anetools.isa.operation import L2
from anetools.specs.generations import L2_SIZE
from support.large_graphs import Net


def test_a_buffer_keeps_its_place_during_the_last_step_that_uses_it():
    space = Space(0)
    assert space.take(100, last_step=1) == 0
    space.advance(1)
    assert space.take(100, last_step=2) == 100
    space.advance(2)
    assert space.take(100, last_step=3) == 0


def test_live_buffers_never_overlap_and_freed_ones_merge():
    rng, space, live = np.random.default_rng(0), Space(64), []
    for step in range(500):
        space.advance(step)
        live = [each for each in live if each[2] >= step]
        size, last = int(rng.integers(1, 100)), step + int(rng.integers(20))
        start = space.take(size, last)
        assert start >= 64 and all(start + size <= first or end <= start for first, end, _ in live)
        live.append((start, start + size, last))
        assert space.top == max(end for _, end, _ in live)
    space.advance(1000)
    assert space.take(1 << 20, 1000) == 64


def test_a_buffer_that_would_pass_the_ceiling_takes_no_room():
    space = Space(0)
    assert space.take(101, 5, ceiling=100) is None
    assert space.take(100, 5, ceiling=100) == 0


@pytest.mark.parametrize("side", [16, 400])  # in L2, and in scratch
def test_a_convolution_does_not_overwrite_its_input(side):
    net = Net()
    x = net.input(1, 8, side, side)
    for _ in range(3):
        x = net.op("conv", x, weights=net.weights(8, 8, 3, 3), padding=1)
    _, middle, _ = net.program(x).decoded
    assert (middle.result.space == L2) == (side == 16)
    assert middle.result.space == middle.sources[0].view.space
    assert not middle.result.meets(middle.sources[0].view)


@pytest.mark.parametrize(("rows", "stays"), [(96, True), (127, False)])
def test_an_intermediate_that_would_leave_no_room_for_staging_goes_to_scratch(rows, stays):
    net = Net()
    x = net.op("conv", net.input(1, 64, rows, 128), weights=net.weights(64, 64, 3, 3), padding=1)
    assert 2 * np.prod(x.shape) < L2_SIZE
    first, _ = net.program(net.op("conv", x, weights=net.weights(64, 64, 3, 3), padding=1)).decoded
    assert (first.result.space == L2) == stays
