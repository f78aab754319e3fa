"""What a run says of tasks: each distinct cause once, with the layer and the count of the tasks that have it."""

from collections.abc import Iterable, Mapping, Sequence

from anetools.base.errors import Fault, Refused, printable
from anetools.isa.task import Task

_MAX_CAUSES = 100


def layer_text(layer: str, module: str) -> str:
    return f"{layer} in {module}" if module and module != layer else layer


def label(layer: str, module: str, origin: str) -> str:
    """Where a task came from, for the brackets after its number. An op's origin has its output's name already."""
    if not layer or f"-> {layer}," in f"{origin},":
        return origin
    return ", ".join(filter(None, (f"layer {layer_text(layer, module)}", origin)))


def distinct(faults: Iterable[Fault]) -> list[tuple[Fault, int]]:
    """The first fault of each cause, and how many tasks have it. Each unknown value is a cause of its own."""
    causes: dict[tuple[str, ...], tuple[Fault, set[int | None]]] = {}
    for fault in faults:
        cause = (fault.rule, fault.field, fault.found if fault.rule.startswith(("unknown", "inferred")) else "")
        causes.setdefault(cause, (fault, set()))[1].add(fault.task)
    return [(fault, len(tasks)) for fault, tasks in causes.values()]


def describe(fault: Fault, count: int, tasks: Sequence[Task]) -> str:
    task = None if fault.task is None else tasks[fault.task]
    text = fault.describe(label(task.layer, task.module, task.origin) if task else "")
    return f"{text}, in {count} tasks" if count > 1 else text


def refusal(faults: Sequence[Fault], tasks: Sequence[Task]) -> Refused:
    """Its `fault` is the first, and its message has a line for each cause."""
    causes = distinct(faults)
    lines = [printable(describe(fault, count, tasks)) for fault, count in causes[:_MAX_CAUSES]]
    if len(causes) > 1:
        shown = f", of which the first {_MAX_CAUSES} are" if len(causes) > _MAX_CAUSES else ""
        lines.insert(0, f"refused for {len(causes)} causes{shown}:")
    if any(fault.is_unknown_bit for fault in faults):
        advice = "--assume-idle (assume_idle=True) takes unknown bits to have no effect"
        lines = [*lines, advice] if len(causes) > 1 else [f"{lines[0]}; {advice}"]
    error = Refused(faults[0])
    error.args, error.has_lines = ("\n  ".join(lines),), True
    return error


def inferred(rules: Mapping[str, int]) -> str:
    """One message that names every inferred rule in use, with the first task that uses it."""
    named = ", ".join(f"{rule} (tasks[{task}])" for rule, task in rules.items())
    return f"the result rests on inferred rules, which no device or compiler output confirms: {named}"


def idle_bits(faults: Iterable[Fault]) -> list[str]:
    """The unknown bits that these faults are about, by name."""
    names = []
    for fault, count in distinct(faults):
        name = f"{fault.field} = {fault.found.removeprefix('a write of ')}"
        names.append(f"{name} (tasks[{fault.task}]{f' and {count - 1} more' if count > 1 else ''})")
    return names
