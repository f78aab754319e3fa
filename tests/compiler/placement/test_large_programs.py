"""Programs beyond L2 and kernel memory break no placement rule, and compute what NumPy does."""

import pytest

from support.large_graphs import GENERATIONS, Net, random_graph, same


def conv(net, x, outputs, *size, **options):
    weights = net.weights(outputs, x.shape[1], *size)
    return net.op("conv", x, weights=weights, bias=net.weights(outputs, 9)[:, 0], padding=same(*size), **options)


def residual_block(net, shape):
    x = net.input(*shape)
    return net.op("add", conv(net, conv(net, x, shape[1], 3, 3), shape[1], 3, 3), x)


def small_block(net):
    x = net.input(1, 16, 32, 32)
    return net.op("activation", net.op("add", conv(net, x, 16, 3, 3), x), function="tanh")


def pool(function, size, side=56, **options):
    return lambda net: net.op("pool", net.input(1, 64, side, side), function=function, size=size, **options)


# Each of these broke a rule when staging had a fixed place and size.
QUICK = {
    "linear 256": lambda net: net.op("linear", net.input(64, 256), weights=net.weights(256, 256)),
    "linear 1024": lambda net: net.op("linear", net.input(64, 1024), weights=net.weights(1024, 1024)),
    "1x1 conv": lambda net: conv(net, net.input(1, 256, 14, 14), 512, 1, 1),
    "softmax": lambda net: net.op("softmax", net.input(12, 128, 128)),
    "max pool": pool("max", 3, 112, stride=2, padding=1),
    "average pool": pool("average", 3, stride=1, padding=1),
    "average of the inside": pool("average", 3, stride=2, padding=1, count_padding=False),
    "sum pool": pool("sum", 2),
    "large average": pool("average", 7),
    "small block": small_block,
    "matmul": lambda net: net.op("matmul", net.input(8, 64), net.input(64, 32)),
    "1x11 conv": lambda net: conv(net, net.input(1, 8, 4, 150), 8, 1, 11),
}
SLOW = {
    "3x3 conv": lambda net: conv(net, net.input(1, 256, 56, 56), 256, 3, 3),
    "large softmax": lambda net: net.op("softmax", net.input(1600, 2560)),
    "large add": lambda net: net.op("add", net.input(1600, 2560), net.input(1600, 2560)),
    "residual block": lambda net: residual_block(net, (1, 64, 224, 224)),
    # No tile of all their channels fits L2.
    "add of many channels": lambda net: net.op("add", net.input(1, 40000, 1, 40), net.input(1, 40000, 1, 40)),
    "pool of many channels": lambda net: net.op("pool", net.input(1, 9000, 6, 40), function="max", size=5),
    "conv of many channels": lambda net: conv(net, net.input(1, 12000, 4, 40), 3, 3, 3),
}


@pytest.mark.parametrize("generation", ["h13", "h14", "h17"])
@pytest.mark.parametrize("name", QUICK)
def test_a_layer_is_placed_and_right(name, generation):
    net = Net(generation)
    net.verify(QUICK[name](net), tolerance=0.01)


@pytest.mark.parametrize("generation", ["h13", "h16"])
@pytest.mark.parametrize("name", SLOW)
def test_a_large_layer_is_placed(name, generation):
    net = Net(generation)
    net.program(SLOW[name](net))


@pytest.mark.large
@pytest.mark.parametrize("generation", GENERATIONS)
@pytest.mark.parametrize("name", QUICK | SLOW)
def test_a_layer_is_right_on_every_generation(name, generation):
    net = Net(generation)
    net.verify((QUICK | SLOW)[name](net), tolerance=0.01)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_graph_is_placed_and_right(seed):
    net = Net(GENERATIONS[seed % 6], seed)
    net.verify(random_graph(net, 60_000, 1_000_000), tolerance=0.01)


@pytest.mark.parametrize("seed", range(100, 112))
def test_a_random_graph_beyond_l2_is_placed(seed):
    net = Net(GENERATIONS[seed % 6], seed)
    net.program(random_graph(net, 2_000_000, 2_000_000))


@pytest.mark.large
@pytest.mark.parametrize("seed", range(100, 136))
def test_a_random_graph_beyond_l2_is_right(seed):
    net = Net(GENERATIONS[seed % 6], seed)
    net.verify(random_graph(net, 2_000_000, 2_000_000), tolerance=0.01)
