"""The change in a program's costs, and the work that has left the engine."""

from collections import Counter
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from anetools.base.errors import AneError
from anetools.runtime.executable import Executable
from anetools.tools.cost.counts import SUMMED
from anetools.tools.cost.estimate import Cost, cost


class CostChange(NamedTuple):
    name: str
    old: float
    new: float
    percent: float  # infinite where it grows from 0


class CostDiff(NamedTuple):
    changes: list[CostChange]
    fallbacks: list[str]  # these fail the gate at any threshold, since the CPU's time is only a rough estimate


def _cost(program: Executable, platform: str, which: str) -> Cost:
    try:
        return cost(program, platform=platform)
    except AneError as error:
        raise AneError(f"the {which} program: {error}") from None


def _totals(total: Cost) -> dict[str, float]:
    steps = {"tasks": len(total.tasks), "segments": total.segments, "cpu_layers": len(total.cpu_layers)}
    return steps | {name: getattr(total, name) for name in (*SUMMED, "seconds")}


def _percent(old: float, new: float) -> float:
    if old == 0:
        return inf if new else 0.0
    return 100 * (new - old) / old


def _fallbacks(old: Executable, new: Executable, before: Cost, after: Cost) -> Iterator[str]:
    """Layers are counted by op, since an export renames them."""
    added = Counter(each.op for each in new.cpu_layers) - Counter(each.op for each in old.cpu_layers)
    if added:
        yield "more layers run on the CPU: " + ", ".join(f"{count} {op}" for op, count in added.items())
    was, now = (sum(each.multiply_adds for each in total.cpu_layers) for total in (before, after))
    if now > was:
        yield f"the CPU makes {now:,} multiply-adds, up from {was:,}"
    if after.segments > max(before.segments, 1):
        yield f"the engine is called {after.segments} times, up from {before.segments}"


def compare_costs(old: Executable, new: Executable, platform: str) -> CostDiff:
    before, after = _cost(old, platform, "old"), _cost(new, platform, "new")
    was, now = _totals(before), _totals(after)
    changes = [CostChange(name, was[name], now[name], _percent(was[name], now[name])) for name in was]
    return CostDiff(changes, list(_fallbacks(old, new, before, after)))
