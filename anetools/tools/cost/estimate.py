"""Where a program's time and data go, from its descriptors alone."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from anetools.base.errors import AneError, one_of
from anetools.base.files.reading import StrPath
from anetools.base.tensors import ELEMENT_SIZES
from anetools.program.model import Program
from anetools.runtime.executable import Executable
from anetools.runtime.storage import executable_of
from anetools.specs.generations import KNOWN
from anetools.specs.rates import Rates
from anetools.tools.cost.counts import SUMMED, Counts, TaskCost
from anetools.tools.cost.patterns import Pattern, find_patterns, quantity
from anetools.tools.cost.survey import Survey, survey
from anetools.tools.cost.timing import CAUSES, PLATFORMS, call_seconds, copy_seconds, cpu_seconds

_INDEX = re.compile(r"(?<![^\W_])\d+(?![^\W_])")  # of a repeated block: the 3 of layers.3.fc2, and not the 2
_PATH_INDEX = re.compile(r"(?<=[./])\d+(?=[./]|$)")  # in a layer's name, where the 7 of op_7 only makes it unique


class CpuCost(NamedTuple):
    layer: str
    module: str
    multiply_adds: int
    seconds: float


@dataclass(frozen=True)
class LayerCost(Counts):
    """A layer, or a module with its repeats."""

    name: str
    repeats: int
    tasks: tuple[int, ...]


@dataclass(frozen=True)
class Cost(Counts):
    """A program's totals. Counts are exact, and the engine's; `seconds` and `times` are estimates, for the whole."""

    generation: str
    platform: str
    median_error: float  # of such estimates against published timings, as a fraction
    host_bytes: int  # that the platform copies in and out
    segments: int
    tasks: tuple[TaskCost, ...]
    cpu_layers: tuple[CpuCost, ...]
    patterns: tuple[Pattern, ...]  # those that save the most first

    @property
    def why(self) -> str:
        """What the `bound` comes from, in a sentence."""
        return _why(self, KNOWN[self.generation].rates)

    @property
    def _steps(self) -> list[TaskCost | CpuCost]:
        return [*self.tasks, *self.cpu_layers]

    @property
    def layers(self) -> list[LayerCost]:
        """In the order that they start on the engine, and then the CPU's."""
        return _grouped((each.layer, each.layer, each) for each in self._steps)

    @property
    def modules(self) -> list[LayerCost]:
        """The costliest first, with repeated blocks folded into one. A layer without a module stands for itself."""
        modules = _grouped(
            (_INDEX.sub("*", each.module) or _PATH_INDEX.sub("*", each.layer), each.module or each.layer, each)
            for each in self._steps
        )
        return sorted(modules, key=lambda module: -module.seconds)


def cost(program: Executable | StrPath, *, platform: str = "engine") -> Cost:
    """Count the work and traffic of a program or a model, and estimate its time on its chip.

    `platform` is engine, for the time from the first task to the last, or linux, macos, macos-m1 or macos-m1-max, for
    whole calls.
    """
    if not isinstance(platform, str) or platform not in PLATFORMS:
        raise AneError(f"platform: {one_of(str(platform), PLATFORMS)}")
    return total_cost(survey(executable_of(program, "program")), platform)


def total_cost(surveyed: Survey, platform: str) -> Cost:
    """Of the chosen tasks. Ranges add up: a call counts with its first task, and the CPU's layers with task 0."""
    subject, rates = surveyed.subject, surveyed.rates
    called = [part for part in surveyed.parts if part.first_task in surveyed.chosen]
    copied = copied_bytes([part.program for part in called]) if PLATFORMS[platform].copies else (0, 0)
    calls, call = sum(platform != "engine" or part.first_task > 0 for part in called), call_seconds(platform, rates)
    on_cpu = _cpu_costs(subject) if surveyed.chosen.start == 0 else []
    summed = _sum([*surveyed.chosen_tasks, *on_cpu])
    times = {**summed.times, "call": calls * call, "copies": copy_seconds(platform, rates, *copied)}
    return Cost(
        **vars(replace(summed, times=times)),
        generation=subject.generation,
        platform=platform,
        median_error=stated_error(platform, rates)[0],
        host_bytes=sum(copied),
        segments=len(called),
        tasks=tuple(surveyed.chosen_tasks),
        cpu_layers=tuple(on_cpu),
        patterns=tuple(find_patterns(surveyed, call)),
    )


def copied_bytes(programs: Sequence[Program]) -> tuple[int, int]:
    """In and out. A state stays where it is."""
    tensors = [each for program in programs for each in program.tensors if not each.is_state]
    sizes = [(each.is_output, each.elements * ELEMENT_SIZES.get(each.dtype, 1)) for each in tensors]
    return sum(size for is_output, size in sizes if not is_output), sum(size for is_output, size in sizes if is_output)


def stated_error(platform: str, rates: Rates) -> tuple[float, int]:
    """The median, and how many timings it is over."""
    own = PLATFORMS[platform]
    return (rates.median_error, rates.timings) if own.median_error is None else (own.median_error, own.timings)


def _cpu_costs(subject: Executable) -> list[CpuCost]:
    if not subject.cpu_nodes:  # so a binary needs no graph
        return []
    from anetools.graph.workload import multiply_adds, weight_bytes, work_of, working_bytes

    costs = {each.layer: CpuCost(each.layer, "", 0, 0.0) for each in subject.cpu_layers}
    for node in (each for each in subject.cpu_nodes if work_of(each)):
        layer, products = costs[node.source.layer], multiply_adds(node)
        seconds = layer.seconds + cpu_seconds(products, working_bytes(node, 2) + weight_bytes([node], 2))
        costs[layer.layer] = CpuCost(layer.layer, node.source.module, layer.multiply_adds + products, seconds)
    return list(costs.values())


def _sum(steps: Sequence[TaskCost | CpuCost]) -> Counts:
    tasks = [each for each in steps if isinstance(each, TaskCost)]
    times = {cause: sum(task.times[cause] for task in tasks) for cause in CAUSES}
    return Counts(
        **{name: sum(getattr(task, name) for task in tasks) for name in SUMMED},
        cores=max((task.cores for task in tasks), default=0),
        times=times | {"cpu": sum(each.seconds for each in steps if isinstance(each, CpuCost))},
    )


def _grouped(steps: Iterable[tuple[str, str, TaskCost | CpuCost]]) -> list[LayerCost]:
    """Each step comes with the name of its group, and its own. A group of one name keeps that."""
    groups, names = defaultdict[str, list[TaskCost | CpuCost]](list), defaultdict[str, set[str]](set)
    for group, name, step in steps:
        groups[group].append(step)
        names[group].add(name)
    return [
        LayerCost(
            **vars(_sum(members)),
            name=group if len(names[group]) > 1 else min(names[group]),
            repeats=len(names[group]),
            tasks=tuple(each.index for each in members if isinstance(each, TaskCost)),
        )
        for group, members in groups.items()
    ]


def _why(total: Cost, rates: Rates) -> str:
    works, operations = [task.work for task in total.tasks], 2 * total.multiply_adds
    per_byte = operations / max(total.kernel_dma_bytes, 1)
    ridge = rates.fp16.value / rates.weights.value
    reuse = "1 operation" if 0.9 <= per_byte < 1.1 else quantity(per_byte, "operations")
    reuse = f" for {reuse} a byte, where {ridge:.0f} would keep the cores busy"
    if per_byte >= ridge:  # on average, which hides the layers that wait
        reuse = f", and {sum(task.bound == 'weights' for task in total.tasks)} of its tasks wait for them"
    computing = (task.work for task in total.tasks if task.times["compute"])
    peak = sum(2 * work.products / (rates.int8 if work.is_int8 else rates.fp16).value for work in computing)
    in_use = min(peak / (total.times["compute"] or 1), 1)
    planar, neural = (sum(work.l2_bytes for work in works if work.is_planar == kind) for kind in (True, False))
    reasons = {
        "compute": f"makes {quantity(operations, 'operations')}, with {in_use:.0%} of the lanes in use",
        "weights": f"streams {quantity(total.kernel_dma_bytes, 'B')} of weights{reuse}",
        "activations": f"moves {quantity(total.tile_dma_bytes, 'B')} of tensors to and from DRAM",
        "l2": f"passes {quantity(neural, 'B')} of tensors between L2 and the cores, which do little with each element",
        "planar": f"passes {quantity(planar, 'B')} through the PE, for elementwise work, pools and reductions",
        "transposes": f"transposes {quantity(sum(work.transposed for work in works), 'elements')}",
        "overhead": "is made of tasks so small that starting them takes longest",
        "cpu": f"leaves {len(total.cpu_layers)} of its layers to the CPU",
        "call": "waits longer for the round trip to the engine than for the work there",
        "copies": f"copies {quantity(total.host_bytes, 'B')} of inputs and outputs",
    }
    return f"each run {reasons[total.bound]}"
