"""The change in a program's total costs."""

from math import inf
from typing import NamedTuple

from anetools.base.errors import AneError
from anetools.runtime.executable import Executable
from anetools.tools.cost.counts import SUMMED
from anetools.tools.cost.estimate import cost


class CostChange(NamedTuple):
    name: str
    old: float
    new: float
    percent: float  # infinite where it grows from 0


def _totals(program: Executable, platform: str, which: str) -> dict[str, float]:
    try:
        total = cost(program, platform=platform)
    except AneError as error:
        raise AneError(f"the {which} program: {error}") from None
    return {"tasks": len(total.tasks)} | {name: getattr(total, name) for name in (*SUMMED, "seconds")}


def _percent(old: float, new: float) -> float:
    if old == 0:
        return inf if new else 0.0
    return 100 * (new - old) / old


def compare_costs(old: Executable, new: Executable, platform: str) -> list[CostChange]:
    before, after = _totals(old, platform, "old"), _totals(new, platform, "new")
    return [CostChange(name, before[name], after[name], _percent(before[name], after[name])) for name in before]
