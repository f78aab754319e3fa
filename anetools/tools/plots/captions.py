"""The captions of the dataflow's rows. Where there is no room for all, those that say most."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from anetools.emulator.messages import layer_text
from anetools.isa.summary import action
from anetools.tools.cost.edges import Node
from anetools.tools.cost.survey import Survey
from anetools.tools.plots.style import label

_MAX_WORK_LENGTH, _MAX_LAYER_LENGTH = 64, 44


def captions_of(survey: Survey, rows: dict[Node, int], spacing: int) -> dict[Node, str]:
    """For rows that are at least `spacing` apart."""
    if spacing == 1:
        return {node: _caption(survey, node) for node in rows}
    captions: dict[Node, str] = {}
    crowded: set[int] = set()
    for candidates, alike in _by_importance(survey, rows):
        node = next((each for each in candidates if rows[each] not in crowded and each not in captions), None)
        if node is not None:
            captions[node] = _caption(survey, node) + (f"  ({alike} alike)" if alike > 1 else "")
            crowded.update(range(rows[node] - spacing + 1, rows[node] + spacing))
    return captions


def _by_importance(survey: Survey, rows: dict[Node, int]) -> Iterator[tuple[list[Node], int]]:
    """Rows of which one is to be named, and how many it stands for.

    First come the tensors, then each kind of work by its total time, then the slow tasks of other layers.
    """
    for node in rows:
        if isinstance(node, str):
            yield [node], 1
    kinds = defaultdict[str, list[int]](list)
    for index in survey.chosen:
        kinds[_work(survey, index)].append(index)
    for tasks in sorted(kinds.values(), key=lambda tasks: -sum(survey.tasks[index].seconds for index in tasks)):
        yield list(tasks), len(tasks)

    usual = median(task.seconds for task in survey.chosen_tasks)
    seen = {(work, survey.tasks[tasks[0]].layer) for work, tasks in kinds.items()}
    for task in sorted(survey.chosen_tasks, key=lambda task: -task.seconds):
        reads_as = _work(survey, task.index), task.layer
        if task.seconds > usual and reads_as not in seen:
            seen.add(reads_as)
            yield [task.index], 1


def _work(survey: Survey, task: int) -> str:
    """Without its operands' addresses: the arcs show where they come from."""
    operation = survey.operations[task]
    groups, depth, *image = operation.result.shape
    shape = [extent for extent in (groups, depth) if extent > 1] + image
    return f"{action(operation, survey.part_of(task).names)} → {'x'.join(map(str, shape))}"


def _caption(survey: Survey, node: Node) -> str:
    if isinstance(node, str):
        return label(node)
    task = survey.tasks[node]
    caption = f"{node}: {label(_work(survey, node), _MAX_WORK_LENGTH)}"
    if not task.layer:
        return caption
    layer = layer_text(task.layer, task.module)
    if len(layer) > _MAX_LAYER_LENGTH:  # paths share their starts, so the end says more
        layer = "…" + layer[1 - _MAX_LAYER_LENGTH :]
    return f"{caption}  [{label(layer)}]"
