"""Whole `ane` processes: how they start, and how they scale."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml
from measure import ANE, ROOT, Row, Usage, best_time, process
from speed_operations import RNG, single

import anetools

FIXTURES = ROOT / "fixtures"


def start(folder: Path) -> Iterator[Row]:
    anetools.save(anetools.load(FIXTURES / "tanh.yaml"), folder / "tanh.hwx")
    imports = process(sys.executable, "-c", "import click, construct, yaml, numpy", repeats=15).seconds
    disasm = process(ANE, "disasm", folder / "tanh.hwx", repeats=15).seconds
    run = process(ANE, "run", FIXTURES / "tanh.yaml", "--input", FIXTURES / "x.npy", repeats=15).seconds
    yield Row("ane disasm, small file / imports", disasm, imports, "s", 1.3)
    yield Row("ane run, tanh fixture / imports", run, imports, "s", 2)


def _many_tasks(count: int, changed: bool) -> anetools.Program:
    """Convolutions with weights of their own, sums, tables and products in turn."""
    net, rng = anetools.Builder(), np.random.default_rng(1)
    x = net.input("x", (1, 16, 8, 8))
    for block in range(count // 4):
        y = net.conv(x, rng.standard_normal((16, 16, 3, 3)) / 12, rng.standard_normal(16), padding=1, activation="relu")
        x = net.mul(net.activation(net.add(x, y), "tanh"), 0.25 if changed and block == count // 8 else 0.5)
    net.output("y", x)
    return net.build()


def _much_weight(megabytes: int, changed: bool) -> anetools.Program:
    """Linear layers of 4096 inputs, 50 MB each."""
    net, rng = anetools.Builder(), np.random.default_rng(1)
    x = net.input("x", (1, 4096))
    for layer in range(megabytes // 50):
        weights = rng.integers(0x1000, 0x3000, (6104, 4096), np.uint16).view(np.float16)
        weights[0, 0] += changed
        net.output(f"y{layer}", net.linear(x, weights))
    return net.build()


def _three_commands(folder: Path, old: anetools.Program, new: anetools.Program, repeats: int) -> dict[str, Usage]:
    anetools.save(old, folder / "old.hwx")
    anetools.save(new, folder / "new.hwx")
    return {
        "disasm": process(ANE, "disasm", folder / "old.hwx", "-o", folder / "old.yaml", repeats=repeats),
        "asm": process(ANE, "asm", folder / "old.yaml", "-o", folder / "again.hwx", repeats=repeats),
        "diff": process(ANE, "diff", folder / "old.hwx", folder / "new.hwx", repeats=repeats),
    }


def _scaling(what: str, small: dict[str, Usage], large: dict[str, Usage]) -> Iterator[Row]:
    for name in small:
        yield Row(f"ane {name}, 10 times the {what}: time", large[name].seconds, small[name].seconds, "s", 12)
        yield Row(f"ane {name}, 10 times the {what}: memory", large[name].peak, small[name].peak, "B", 12)


def tasks(folder: Path) -> Iterator[Row]:
    usages = _three_commands(folder, _many_tasks(2000, False), _many_tasks(2000, True), 5)
    text = (folder / "old.yaml").read_text()
    loading = best_time(lambda: yaml.load(text, yaml.CSafeLoader), 5)
    for name, usage in usages.items():
        yield Row(f"ane {name}, 2,000 tasks / CSafeLoader", usage.seconds, loading, "s", 1)
    yield from _scaling(
        "tasks", usages, _three_commands(folder, _many_tasks(20000, False), _many_tasks(20000, True), 2)
    )


def weights(folder: Path) -> Iterator[Row]:
    small = _three_commands(folder, _much_weight(50, False), _much_weight(50, True), 3)
    large = _three_commands(folder, _much_weight(500, False), _much_weight(500, True), 2)
    for name, usage in large.items():
        yield Row(
            f"ane {name}, 500 MB of weights: memory / file", usage.peak, (folder / "old.hwx").stat().st_size, "B", 3
        )
    yield from _scaling("weights", small, large)


def pixels(folder: Path) -> Iterator[Row]:
    usages = []
    for rows in (256, 2560):
        shape = (1, 32, rows, 1600)
        anetools.save(single(shape, "conv", RNG.standard_normal((32, 32, 3, 3)) / 17, padding=1), folder / "image.hwx")
        np.save(folder / "x.npy", RNG.standard_normal(shape, np.float32).astype(np.float16))
        usages.append({"run": process(ANE, "run", folder / "image.hwx", "--input", folder / "x.npy", repeats=3)})
    yield from _scaling("pixels", *usages)
