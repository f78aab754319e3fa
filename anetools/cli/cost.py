from dataclasses import asdict
from pathlib import Path

import click

from anetools.cli.common import FILE, json_option, load, naming, reads_programs, say, say_json, say_table
from anetools.tools.cost.counts import Counts
from anetools.tools.cost.estimate import Cost, cost
from anetools.tools.cost.patterns import task_list
from anetools.tools.cost.rates import GENERATION, PLATFORMS

_COLUMNS = ("multiply-adds", "cores", "kernel DMA", "tile DMA", "L2", "padding", "op/byte", "est. us")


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


def _notes(total: Cost, generation: str) -> list[str]:
    timings = PLATFORMS[total.platform].timings
    notes = [
        f"Times are estimates, with a median error of {total.median_error:.0%} against {timings} published timings"
        " of whole calls; some are off several times over."
    ]
    if generation != GENERATION:
        notes.append(f"The counts are this {generation} program's, but the rates are the M1's.")
    return notes


def _say_report(total: Cost) -> None:
    rows = [(task.index, *_cells(task), task.summary) for task in total.tasks]
    header = ("task", *_COLUMNS, "bound", "does")
    say_table(header, [*rows, ("total", *_cells(total), "")], right=range(len(_COLUMNS) + 1))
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
@json_option
@reads_programs
def command(program: Path, platform: str, as_json: bool) -> None:
    """Count each task's multiply-adds and bytes, estimate its time, and point out costly patterns.

    \b
    Example:
      ane cost model.hwx --platform macos-m1
    """
    loaded = load(program)
    with naming(program):
        total = cost(loaded, platform=platform)
    notes = _notes(total, loaded.generation)
    if as_json:
        lists = {"tasks": list(map(_as_json, total.tasks)), "patterns": list(map(asdict, total.patterns))}
        say_json({"generation": loaded.generation, "notes": notes} | _as_json(total) | lists)
        return
    _say_report(total)
    for note in notes:
        say(note)
