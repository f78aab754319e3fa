"""Compare `ane cost` with published timings: build each workload, assemble it, and cost the file.

ANE_SHARED=path/to/published/data python benchmarks/timings.py
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray

import anetools
from anetools import Builder, Value

ROOT = Path(__file__).resolve().parents[1]
TIMINGS = ROOT / os.environ.get("ANE_SHARED", "../shared") / "silicon" / "timings.json"
GOAL = 0.25  # the largest median error that passes
PLATFORM_OF_SERIES = {
    "m1": "macos-m1",
    "m1max": "macos-m1-max",
    "mixed": "macos-m1-max",
    "guide": "macos-m1-max",
    "linux": "linux",
}
NORM_GROUPS = 32  # not published; the usual number

Workload = Mapping[str, Any]


def ones(*shape: int) -> NDArray[np.float16]:
    """Dense weights cost the same whatever their values."""
    return np.ones(shape, np.float16)


def linear(b: Builder, w: Workload) -> Value:
    x = b.input("x", (w["m"], w["k"]))
    for _ in range(w["layers"]):
        x = b.linear(x, ones(w["n"], x.shape[-1]))
    return x


def conv(b: Builder, w: Workload) -> Value:
    x, size = b.input("x", (w["batch"], w["cin"], w["height"], w["width"])), w["kernel"]
    padding = {"same": size // 2, "none": 0}[w["padding"]]
    for _ in range(w["layers"]):
        x = b.conv(
            x, ones(w["cout"], x.shape[1], size, size), padding=padding, activation="relu" if w["relu"] else None
        )
    return x


def attention(b: Builder, w: Workload) -> Value:
    """Self-attention with its four projections."""
    tokens, width, heads = w["sequence"], w["model_dim"], w["heads"]
    x, weights = b.input("x", (tokens, width)), ones(width, width)
    q, k, v = (b.reshape(b.linear(x, weights), (tokens, heads, -1)) for _ in range(3))
    scores = b.matmul(b.transpose(q, (1, 0, 2)), b.transpose(k, (1, 2, 0)))
    mixed = b.matmul(b.softmax(scores), b.transpose(v, (1, 0, 2)))
    return b.linear(b.reshape(b.transpose(mixed, (1, 0, 2)), (tokens, width)), weights)


def group_norm(b: Builder, w: Workload) -> Value:
    batch, _, _, columns = w["shape"]
    groups = b.reshape(b.input("x", w["shape"]), (batch, NORM_GROUPS, -1, columns))
    return b.reshape(b.layer_norm(groups, axes=(2, 3)), w["shape"])


def batched_matmul(b: Builder, w: Workload) -> Value:
    return b.matmul(b.input("a", (w["batch"], w["m"], w["k"])), b.input("b", (w["batch"], w["k"], w["n"])))


def add(b: Builder, w: Workload) -> Value:
    return b.add(b.input("a", (w["elements"],)), b.input("b", (w["elements"],)))


def activation(function: str, b: Builder, w: Workload) -> Value:
    return b.activation(b.input("x", w["shape"]), function)


RECIPES: dict[str, Callable[[Builder, Workload], Value]] = {
    "linear": linear,
    "conv": conv,
    "attention": attention,
    "group_norm": group_norm,
    "batched_matmul": batched_matmul,
    "add": add,
    "elementwise": add,
    "relu": partial(activation, "relu"),
    "gelu": partial(activation, "gelu"),
    "row_sum": lambda b, w: b.reduce(b.input("x", w["shape"]), "sum"),
    "row_softmax": lambda b, w: b.softmax(b.input("x", w["shape"])),
    "layer_norm": lambda b, w: b.layer_norm(b.input("x", w["shape"])),
}


class Result(NamedTuple):
    name: str
    platform: str
    tasks: int
    estimated: float  # seconds
    measured: float

    @property
    def error(self) -> float:
        return abs(self.estimated / self.measured - 1)


def assembled(workload: Workload) -> anetools.Program:
    builder = Builder()
    builder.output("y", RECIPES[workload["op"]](builder, workload))
    with TemporaryDirectory() as folder:
        anetools.save(builder.build(), Path(folder, "workload.hwx"))
        return anetools.load(Path(folder, "workload.hwx"))


def compare(measurements: list[dict[str, Any]]) -> Iterator[Result]:
    """A result for each measurement whose workload has a recipe."""
    for each in measurements:
        workload, platform = each["workload"], PLATFORM_OF_SERIES[each["series"]]
        if workload["op"] in RECIPES:
            cost = anetools.cost(assembled(workload), platform=platform)
            copies_left_out = 0.0 if each.get("host_copy", True) else cost.times["copies"]
            seconds = (cost.seconds - copies_left_out) * workload.get("calls", 1)
            yield Result(each["id"], platform, len(cost.tasks), seconds, each["latency_us"] * 1e-6)


@click.command(help=__doc__)
@click.argument("timings", type=click.Path(exists=True, dir_okay=False, path_type=Path), default=TIMINGS)
def main(timings: Path) -> None:
    measurements = json.loads(timings.read_text())["measurements"]
    results = sorted(compare(measurements), key=lambda result: result.error)
    print(f"{'workload':<28}{'platform':<14}{'tasks':>6}{'estimated us':>14}{'measured us':>13}{'ratio':>7}")
    for name, platform, tasks, estimated, measured in results:
        times = f"{estimated * 1e6:>14,.0f}{measured * 1e6:>13,.0f}{estimated / measured:>7.2f}"
        print(f"{name:<28}{platform:<14}{tasks:>6}{times}")
    for each in measurements:
        if each["workload"]["op"] not in RECIPES:
            print(f"left out: {each['id']}, no recipe for {each['workload']['op']!r}")
    for platform in (*sorted({result.platform for result in results}), "all"):
        errors = [result.error for result in results if platform in ("all", result.platform)]
        within = sum(error <= GOAL for error in errors)
        print(f"{platform}: median error {median(errors):.1%}, {within} of {len(errors)} within {GOAL:.0%}")
    raise SystemExit(median(result.error for result in results) > GOAL)


if __name__ == "__main__":
    main()
