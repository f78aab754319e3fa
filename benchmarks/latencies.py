"""Compare `ane cost` with published timings, and fit its constants to them.

ANE_SHARED=path/to/published/data python benchmarks/latencies.py [--fit] [--cache FILE]
"""

import json
import os
import pickle
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from math import log, sqrt
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import click
import networks
import workloads

import anetools
from anetools.specs.generations import KNOWN, known_names
from anetools.tools.cost.estimate import copied_bytes
from anetools.tools.cost.timing import FITTED, Constants, Work, call_seconds, copy_seconds, task_times

SILICON = Path(__file__).resolve().parents[1] / os.environ.get("ANE_SHARED", "../shared") / "silicon"
GOAL = 0.25  # the largest median error that passes
PLATFORM_OF_SERIES = {"m1": "macos-m1", "linux": "linux"}  # the others are, or may be, an M1 Max's
ASSUMED_WEIGHTS = {"not noted": "fp16", "about 4 GB": "4-bit palette"}
TYPICAL_ERROR = 0.15  # beyond it, a timing weighs less in the fit


class Timing(NamedTuple):
    name: str
    family: str
    generation: str
    platform: str
    measured: float  # seconds
    works: Counter[Work]  # of its tasks
    calls: int
    copied: tuple[int, int]  # bytes in and out

    @property
    def group(self) -> str:
        return self.generation if self.platform == "macos" else self.platform

    def ratio(self, constants: Constants = FITTED) -> float:
        """Estimated over measured."""
        rates = KNOWN[self.generation].rates
        tasks = sum(count * sum(task_times(work, rates, constants).values()) for work, count in self.works.items())
        copies = copy_seconds(self.platform, rates, *self.copied, constants)
        return (tasks + self.calls * call_seconds(self.platform, rates) + copies) / self.measured


@cache
def _rebuilt(name: str, generation: str, weights: str) -> tuple[Counter[Work], int]:
    """Its tasks, and the bytes that go in and out: the caches, and what does not pass from one block to the next."""
    works, copied = Counter[Work](), 0
    for part in networks.NETWORKS[name].parts:
        program = part.compiled(generation, weights)
        cost = anetools.cost(program, platform="macos")
        works.update({work: count * part.repeats for work, count in Counter(each.work for each in cost.tasks).items()})
        caches = sum(2 * each.elements for each in program.inputs if each.name != "x")
        copied += cost.host_bytes + (part.repeats - 1) * caches
    return works, copied


def _published() -> Iterator[tuple[str, str | None, str, str, float]]:
    published = json.loads((SILICON / "latencies.json").read_text())
    for each in published["models"]:
        in_full = f"{each['model']}, {each['shape']}"
        name = in_full if in_full in networks.NETWORKS else each["model"]
        yield name, each["generation"], each["chip"], each["weights"], each["ms"] * 1e-3
    for each in published["small_programs"]:
        if chip := known_names().get(each["chip"].split()[0].lower()):
            yield each["program"], chip.name, each["chip"], each["weights"], each["call_us"] * 1e-6


def whole_networks() -> Iterator[Timing]:
    for name, generation, chip, weights, seconds in _published():
        if name in networks.NETWORKS and generation in KNOWN:
            network, weights = networks.NETWORKS[name], ASSUMED_WEIGHTS.get(weights, weights)
            works, copied = _rebuilt(name, generation, weights)
            title, measured = f"{name[:28]}, {weights}, {chip.partition(' (')[0]}", seconds * network.items
            yield Timing(title, network.family, generation, "macos", measured, works, network.calls, (copied, 0))


def measurements() -> list[dict[str, Any]]:
    published = json.loads((SILICON / "timings.json").read_text())["measurements"]
    return [each for each in published if each["workload"]["op"] in workloads.RECIPES]


def single_layers() -> Iterator[Timing]:
    for each in measurements():
        workload, platform = each["workload"], PLATFORM_OF_SERIES.get(each["series"], "macos-m1-max")
        program = workloads.compiled(workload)
        works = Counter(task.work for task in anetools.cost(program).tasks)
        copied = copied_bytes([program]) if each.get("host_copy", True) else (0, 0)
        measured = each["latency_us"] * 1e-6 / workload.get("calls", 1)
        yield Timing(each["id"], workload["op"], "h13", platform, measured, works, 1, copied)


def _minimum(loss: Callable[[Constants], float], best: Constants) -> Constants:
    """One constant at a time, by ever smaller factors."""
    least = loss(best)
    for step in (1.3, 1.1, 1.03):
        start = None
        while start != best:
            start = best
            for name, factor in ((name, factor) for name in Constants._fields for factor in (step, 1 / step)):
                tried = best._replace(**{name: getattr(best, name) * factor})
                if (value := loss(tried)) < least - 1e-3:
                    best, least = tried, value
    return best


def fit(timings: Sequence[Timing]) -> Constants:
    def loss(constants: Constants) -> float:
        return sum(sqrt(TYPICAL_ERROR**2 + log(each.ratio(constants)) ** 2) for each in timings)

    return _minimum(loss, Constants(150e9, 10e9, 10e9, 1.5e9, 5e9))


def held_out_ratios(timings: Sequence[Timing]) -> list[float]:
    """Each from a fit to the timings of the other families."""
    families = {each.family for each in timings}
    fits = {family: fit([each for each in timings if each.family != family]) for family in families}
    return [each.ratio(fits[each.family]) for each in timings]


def errors_by_group(timings: Sequence[Timing], ratios: Sequence[float]) -> dict[str, list[float]]:
    errors: dict[str, list[float]] = {}
    for timing, ratio in zip(timings, ratios, strict=True):
        for group in (timing.group, "whole networks" if timing.platform == "macos" else "single layers"):
            errors.setdefault(group, []).append(abs(ratio - 1))
    return dict(sorted(errors.items()))


@click.command(help=__doc__)
@click.option("--fit", "refit", is_flag=True, help="Also fit afresh, to all and without each family in turn.")
@click.option("--cache", "kept", type=click.Path(path_type=Path), help="Keep the compiled counts in this pickle.")
def main(refit: bool, kept: Path | None) -> None:
    timings = pickle.loads(kept.read_bytes()) if kept and kept.exists() else [*whole_networks(), *single_layers()]
    if kept:
        kept.write_bytes(pickle.dumps(timings))
    ratios = {"as shipped": [each.ratio() for each in timings]}
    if refit:
        print(f"fitted to all: {fit(timings)}")
        ratios["held out"] = held_out_ratios(timings)
    print(f"{'estimated / measured':<56}{'measured us':>12}{''.join(f'{name:>12}' for name in ratios)}")
    for timing, *own in zip(timings, *ratios.values(), strict=True):
        print(f"{timing.name:<56}{timing.measured * 1e6:>12,.0f}{''.join(f'{each:>12.2f}' for each in own)}")
    for name, each in ratios.items():
        for group, errors in errors_by_group(timings, each).items():
            within = f"{sum(error <= GOAL for error in errors)} of {len(errors)} within {GOAL:.0%}"
            print(f"{name}, {group}: median error {median(errors):.1%}, {within}")
    errors = errors_by_group(timings, ratios["as shipped"])
    raise SystemExit(any(median(errors[group]) > GOAL for group in ("whole networks", "single layers")))


if __name__ == "__main__":
    main()
