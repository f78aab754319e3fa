"""Pools of every size, from tasks within the PE's 5 by 5 and stride 2."""

import numpy as np
import pytest

import anetools
from anetools.isa.operation import Planar
from support.large_graphs import Net


@pytest.mark.parametrize("generation", ["h13", "h16"])
@pytest.mark.parametrize(
    ("function", "count_padding"), [("max", True), ("min", True), ("sum", True), ("average", True), ("average", False)]
)
@pytest.mark.parametrize(
    ("size", "stride", "padding"),
    [(2, 2, 0), (3, 3, 1), (5, 4, 2), (7, 1, 3), (13, 1, 6), ((2, 11), (1, 6), (1, 0, 10, 3)), ((19, 24), 1, 0)],
)
def test_a_pool_is_right(generation, function, count_padding, size, stride, padding):
    net = Net(generation)
    options = {"size": size, "stride": stride, "padding": padding, "count_padding": count_padding}
    y = net.op("pool", net.input(2, 3, 19, 24), function=function, **options)
    program = net.verify(y, tolerance=0 if function in ("max", "min") else 0.004)
    for operation in program.decoded:
        if isinstance(operation.engine, Planar) and (window := operation.engine.window):
            assert max(window.size) <= 5 and max(window.stride) <= 2
            assert min(window.overhang(window.size, operation.extent)) >= 0  # no input beyond the last window


@pytest.mark.filterwarnings("ignore:the result rests on")
@pytest.mark.parametrize("size", [3, 7, 31])
@pytest.mark.parametrize("value", [0.001, 4000])
def test_a_mean_keeps_small_and_large_values(size, value):
    b = anetools.Builder()
    b.output("y", b.pool(b.input("x", (2, 32, 32)), "average", size))
    y = anetools.run(b.build(), {"x": np.full((2, 32, 32), value, np.float16)})["y"]
    np.testing.assert_allclose(y, value, rtol=0.002, atol=2**-14)  # the accumulator's step, over weights of 1/4
