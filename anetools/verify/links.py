"""Whether the task manager reaches exactly a program's tasks, and the next task takes each chained result."""

from collections.abc import Iterator, Sequence

from anetools.base.errors import Fault, Refused
from anetools.isa.operation import CHAIN, Operation
from anetools.program.model import Program
from anetools.program.task_places import link_values
from anetools.specs.generations import KNOWN, Generation
from anetools.specs.ports import RESULT_TYPE, SOURCE2_TYPE, SOURCE_TYPE

_LINKS = {
    "offset": "header.next_pointer.offset",
    "next_size": "header.size.next_size",
    "task_size": "header.id.task_size",
}


def stated_value(program: Program, name: str, rule: int) -> int:
    value = program.container.program_overrides.get(name, rule)
    return value if isinstance(value, int) else rule


def require_described(program: Program) -> None:
    if not program.chip.described:
        found = f"{program.generation} (cpusubtype {program.chip.traits.cpusubtype})"
        raise Refused(
            Fault("unknown-generation", "generation", found, f"{min(KNOWN)} to {max(KNOWN)}, whose registers are known")
        )


def link_faults(program: Program) -> Iterator[Fault]:
    """Where the task manager would not run exactly the program's tasks."""
    chip = program.chip
    for index, task in enumerate(program.descriptors):
        rule = link_values(chip, task, index, program.places) if task.pinned else {}
        for name, path in _LINKS.items() if rule else ():
            is_stated = path in chip.fields and task.pinned.get(chip.address(path), 0) & chip.field(path).mask
            is_idle = name == "next_size" and index == len(program.descriptors) - 1
            if is_stated and not is_idle and task.get(chip, path) != rule[name]:
                yield Fault("broken-link", path, hex(task.get(chip, path)), hex(rule[name]), index)
    count = stated_value(program, "task_count", len(program.descriptors))
    if count != len(program.descriptors):
        rule_name = "task-count" if count < len(program.descriptors) else "broken-link"
        expected = f"{len(program.descriptors)}, the tasks that the links reach"
        yield Fault(rule_name, "container.overrides.program.task_count", str(count), expected)
    for name in ("entry", "first_task_size", "text_words"):
        if stated_value(program, name, -1) >= 0 and not (name == "text_words" and program.filler):
            yield Fault(
                "broken-link",
                f"container.overrides.program.{name}",
                hex(stated_value(program, name, 0)),
                "that of the tasks",
            )


def chain_faults(
    chip: Generation, decoded: Sequence[Operation | Fault], index: int, is_cut_off: bool = False
) -> Iterator[Fault]:
    """A neighbour that does not decode has a fault of its own, and is taken to fit. So is one that is cut off."""
    operation = decoded[index]
    assert isinstance(operation, Operation)
    before = decoded[index - 1] if index else None
    after = decoded[index + 1] if index + 1 < len(decoded) else None
    for field, source in zip((SOURCE_TYPE, SOURCE2_TYPE), operation.sources, strict=False):
        if source.view.space != CHAIN or isinstance(before, Fault):
            continue
        if before is None or before.result.space != CHAIN:
            yield Fault("broken-chain", chip.path(field), "chained (3)", "a task just before it with a chained result")
        elif before.result != source.view:
            found, expected = (f"{view.dtype} {list(view.shape)}" for view in (source.view, before.result))
            yield Fault("broken-chain", chip.path(field), f"a chained source of {found}", expected)
    if operation.result.space != CHAIN or isinstance(after, Fault) or is_cut_off:
        return
    if after is None or all(source.view.space != CHAIN for source in after.sources):
        yield Fault("broken-chain", RESULT_TYPE, "chained (3)", "a task just after it with a chained source")
