"""Single operations, beside NumPy."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure import Row, best_time

import anetools

RNG = np.random.default_rng(0)

_FRESH_TANH = """
import sys, timeit, numpy, anetools
program, x = anetools.load(sys.argv[1]), numpy.load(sys.argv[2])
work = (lambda: anetools.run(program, {"x": x})) if sys.argv[3] == "anetools" else (lambda: numpy.tanh(x))
times = timeit.repeat(work, number=1, repeat=10)
print(times[0], min(times))
"""


def single(
    shape: tuple[int, ...], op: str, *arguments: object, generation: str = "h13", **options: object
) -> anetools.Program:
    """A program of one op, from x to y."""
    net = anetools.Builder(generation=generation)
    net.output("y", getattr(net, op)(net.input("x", shape), *arguments, **options))
    return net.build()


def _run_time(program: anetools.Program, x: np.ndarray) -> float:
    inputs = {"x": x.astype(np.float16)}
    return best_time(lambda: anetools.run(program, inputs))


def _fresh_tanh(folder: Path, library: str) -> np.ndarray:
    """The time of the first call and of the best, each the least of several processes."""
    command = [sys.executable, "-W", "ignore", "-c", _FRESH_TANH, folder / "tanh.hwx", folder / "x.npy", library]
    return np.array([subprocess.check_output(command, text=True).split() for _ in range(3)], float).min(axis=0)


def tanh(folder: Path) -> Iterator[Row]:
    x = RNG.uniform(-4, 4, (1, 1, 2560, 1600)).astype(np.float16)
    program = single(x.shape, "activation", "tanh")
    yield Row("tanh 2560x1600 / numpy.tanh", _run_time(program, x), best_time(lambda: np.tanh(x)), "s", 1)

    anetools.save(program, folder / "tanh.hwx")
    np.save(folder / "x.npy", x)
    (first, best), (numpy_first, numpy_best) = _fresh_tanh(folder, "anetools"), _fresh_tanh(folder, "numpy")
    yield Row("tanh from a .hwx, fresh process, best call / numpy.tanh", best, numpy_best, "s", 1)
    yield Row("tanh from a .hwx, fresh process, first call / numpy.tanh", first, numpy_first, "s", 1)


def convolution(_: Path) -> Iterator[Row]:
    x, weights = RNG.standard_normal((1, 256, 64, 64)), RNG.standard_normal((256, 256, 3, 3)) * (2 / 2304) ** 0.5
    direct = _run_time(single(x.shape, "conv", weights, padding=1), x)
    a, b = (RNG.standard_normal(shape, np.float32) for shape in ((256, 2304), (2304, 4096)))
    yield Row("3x3 convolution / float32 matmul", direct, best_time(lambda: a @ b), "s", 1 / 0.30)

    winograd = single(x.shape, "conv", weights, padding=1, generation="h17")
    assert any(task.fields.get("common.cfg.winograd") for task in winograd.tasks)
    yield Row("Winograd convolution / direct", _run_time(winograd, x), direct, "s", 1.2)


def norms(_: Path) -> Iterator[Row]:
    x = RNG.standard_normal((2048, 4096), np.float32)
    gain, offset = RNG.uniform(0.5, 1.5, (2, 4096)).astype(np.float32)

    def softmax() -> np.ndarray:
        powers = np.exp(x - x.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def layer_norm() -> np.ndarray:
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain + offset

    yield Row("softmax 2048x4096 / NumPy", _run_time(single(x.shape, "softmax"), x), best_time(softmax), "s", 1)
    program = single(x.shape, "layer_norm", gain, offset)
    yield Row("layer norm 2048x4096 / NumPy", _run_time(program, x), best_time(layer_norm), "s", 1)
