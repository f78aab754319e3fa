from dataclasses import asdict
from pathlib import Path

import click

from anetools.cli.common import (
    FILE,
    chosen_tasks,
    counted,
    json_option,
    load_any,
    naming,
    reads_programs,
    say,
    say_json,
    say_table,
    tasks_option,
)
from anetools.tools.cost.counts import Counts
from anetools.tools.cost.estimate import Cost, total_cost
from anetools.tools.cost.patterns import task_list
from anetools.tools.cost.rates import GENERATION, PLATFORMS
from anetools.tools.cost.survey import Survey, survey

_COLUMNS = ("multiply-adds", "cores", "kernel DMA", "tile DMA", "L2", "padding", "op/byte", "est. us")
_TEXTS = {"layer": "layer", "summary": "does", "module": "module"}


def _as_json(counts: Counts) -> dict[str, object]:
    derived = {name: getattr(counts, name) for name in ("seconds", "bound", "operations_per_byte")}
    return derived | vars(counts)


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f}"


def _cells(counts: Counts) -> list[str]:
    sizes = (counts.kernel_dma_bytes, counts.tile_dma_bytes, counts.l2_bytes, counts.padding_bytes)
    intensity = "-" if counts.operations_per_byte is None else f"{counts.operations_per_byte:,.1f}"
    exact = [f"{number:,}" for number in (counts.multiply_adds, counts.cores, *sizes)]
    return [*exact, intensity, _microseconds(counts.seconds), counts.bound]


def _notes(total: Cost, surveyed: Survey) -> list[str]:
    subject, chosen = surveyed.subject, surveyed.chosen
    timings = PLATFORMS[total.platform].timings
    notes = [
        f"Times are estimates, with a median error of {total.median_error:.0%} against {timings} published timings"
        " of whole calls; some are off several times over."
    ]
    if subject.generation != GENERATION:
        notes.append(f"The counts are this {subject.generation} program's, but the rates are the M1's.")
    if len(chosen) < len(surveyed.tasks):
        notes.append(f"The totals are those of {task_list(chosen)}, of {len(surveyed.tasks)}.")
    if on_host := len(subject.cpu_layers):
        shares = f"{counted(len(surveyed.parts), 'program')} on the engine"
        notes.append(f"This covers the model's {shares}, and not its {counted(on_host, 'layer')} on the host.")
    return notes


def _say_report(total: Cost) -> None:
    texts = [name for name in _TEXTS if any(getattr(task, name) for task in total.tasks)]
    rows = [[task.index, *_cells(task), *(getattr(task, name) for name in texts)] for task in total.tasks]
    rows.append(["total", *_cells(total), *("" for _ in texts)])
    header = ["task", *_COLUMNS, "bound", *(_TEXTS[name] for name in texts)]
    say_table(header, rows, right=range(len(_COLUMNS) + 1))
    say()
    for pattern in total.patterns:
        say(f"{task_list(pattern.tasks)}: {pattern.message} [{pattern.name}]", "yellow")
    if total.patterns:
        say()
    terms = " + ".join(f"{name} {_microseconds(seconds)}" for name, seconds in total.times.items() if seconds)
    say(f"estimated time ({total.platform}): {_microseconds(total.seconds)} us = {terms}", bold=True)


@click.command("cost")
@click.argument("program", type=FILE)
@click.option(
    "--platform",
    type=click.Choice(list(PLATFORMS)),
    default="engine",
    help="Add a host's call floor and copies. By default, the engine alone.",
)
@tasks_option
@json_option
@reads_programs
def command(program: Path, platform: str, task_slice: slice | None, as_json: bool) -> None:
    """Count each task's multiply-adds and bytes, estimate its time, and point out costly patterns.

    \b
    Examples:
      ane cost model.hwx --platform macos-m1
      ane cost model.onnx --tasks 10:20
    """
    loaded = load_any(program)
    with naming(program):
        surveyed = survey(loaded, chosen_tasks(loaded, task_slice))
        total = total_cost(surveyed, platform)
    notes = _notes(total, surveyed)
    if as_json:
        lists = {"tasks": list(map(_as_json, total.tasks)), "patterns": list(map(asdict, total.patterns))}
        say_json({"generation": loaded.generation, "notes": notes} | _as_json(total) | lists)
        return
    _say_report(total)
    for note in notes:
        say(note)
