from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import click

from anetools.cli.common import (
    FILE,
    chosen_tasks,
    counted,
    each_generation,
    has_several_generations,
    json_option,
    load_any,
    naming,
    reads_programs_for_chips,
    say,
    say_json,
    say_table,
    tasks_option,
)
from anetools.runtime.model_files import is_model
from anetools.specs.generations import KNOWN
from anetools.specs.rates import RATE_NAMES
from anetools.tools.cost.counts import Counts
from anetools.tools.cost.estimate import Cost, LayerCost, stated_error, total_cost
from anetools.tools.cost.patterns import Pattern, task_list
from anetools.tools.cost.survey import Survey, survey
from anetools.tools.cost.timing import PLATFORMS

_COLUMNS = ("multiply-adds", "cores", "kernel DMA", "tile DMA", "L2", "padding", "op/byte", "est. us")
_TEXTS = {"layer": "layer", "summary": "does", "module": "module"}
_MAX_MODULES = 12
_MIN_SHARE = 0.01  # of the time, for a module or a pattern's saving to be in the summary


def _counts_json(counts: Counts) -> dict[str, object]:
    derived = {name: getattr(counts, name) for name in ("seconds", "bound", "operations_per_byte")}
    return derived | {name: value for name, value in vars(counts).items() if name != "work"}


def _as_json(total: Cost, notes: list[str]) -> dict[str, object]:
    rates = {name: getattr(KNOWN[total.generation].rates, name) for name in RATE_NAMES}
    lists = {name: list(map(_counts_json, getattr(total, name))) for name in ("modules", "layers", "tasks")}
    head = {"generation": total.generation, "why": total.why, "notes": [_error_note([total]), *notes], "rates": rates}
    return head | _counts_json(total) | lists | {"patterns": list(map(asdict, total.patterns))}


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.1f}"


def _share(seconds: float, total: Cost) -> str:
    return f"{seconds / (total.seconds or 1):.0%}"


def _cells(counts: Counts) -> list[str]:
    sizes = (counts.kernel_dma_bytes, counts.tile_dma_bytes, counts.l2_bytes, counts.padding_bytes)
    intensity = "-" if counts.operations_per_byte is None else f"{counts.operations_per_byte:,.1f}"
    exact = [f"{number:,}" for number in (counts.multiply_adds, counts.cores, *sizes)]
    return [*exact, intensity, _microseconds(counts.seconds), counts.bound]


def _error_note(totals: Sequence[Cost]) -> str:
    stated = [stated_error(total.platform, KNOWN[total.generation].rates) for total in totals]
    errors, timings = ", ".join(f"{error:.0%}" for error, _ in stated), ", ".join(str(count) for _, count in stated)
    return (
        f"Times are estimates, with a median error of {errors} against {timings} published timings;"
        " some are off several times over."
    )


def _has_int8_weights_only(surveyed: Survey, index: int) -> bool:
    kernel, task = surveyed.operations[index].kernel, surveyed.tasks[index]
    is_dense_int8 = kernel and kernel.layout.value_bits == 8 and not kernel.layout.palette_bits
    return bool(is_dense_int8 and task.bound == "weights" and not task.work.is_int8)


def _notes(total: Cost, surveyed: Survey) -> list[str]:
    rates, chosen = surveyed.rates, surveyed.chosen
    notes = []
    is_used = {"int8": any(task.work.is_int8 for task in total.tasks), "copies": total.platform == "macos"}
    lenders: dict[str, list[str]] = {}
    for name in (each for each in RATE_NAMES if is_used.get(each, True)):
        if lender := getattr(rates, name).borrowed_from:
            lenders.setdefault(lender, []).append(name)
    if lenders:
        borrowed = "; ".join(f"{', '.join(names)} from the {lender}'s" for lender, names in lenders.items())
        notes.append(f"Rates that are not published for {total.generation} are derived: {borrowed}.")
    if KNOWN[total.generation].quirks.widens_int8 and any(_has_int8_weights_only(surveyed, each) for each in chosen):
        notes.append(f"Core ML is reported to widen int8 weights on {total.generation}, where they then save no time.")
    if total.cpu_layers:
        shares = f"{counted(len(surveyed.parts), 'segment')} on the engine"
        on_cpu = f"{counted(len(total.cpu_layers), 'layer')} on the CPU"
        notes.append(f"This covers {shares} and, roughly, {on_cpu}; `ane info` says why they are there.")
    if len(chosen) < len(surveyed.tasks):
        notes.append(f"The totals are those of {task_list(chosen)}, of {len(surveyed.tasks)}.")
    return notes


def _say_answer(total: Cost) -> None:
    time = f"{total.seconds * 1e3:,.2f} ms" if total.seconds >= 1e-3 else f"{_microseconds(total.seconds)} us"
    chip = f"{total.generation} ({KNOWN[total.generation].chips})"
    say(f"{time} on {chip}, bound by {total.bound}: {total.why}.", bold=True)


def _say_terms(total: Cost) -> None:
    terms = sorted(total.times.items(), key=lambda term: -term[1])
    shown = " + ".join(f"{name} {_microseconds(seconds)}" for name, seconds in terms if seconds >= 0.05e-6)
    say(f"estimated time ({total.platform}): {_microseconds(total.seconds)} us{' = ' * bool(shown)}{shown}")


def _name(module: LayerCost) -> str:
    return (module.name or "(no layer)") + (f" x{module.repeats}" if module.repeats > 1 else "")


def _say_modules(total: Cost) -> None:
    modules = total.modules
    least = _MIN_SHARE * sum(each.seconds for each in modules)
    shown = sum(each.seconds >= least for each in modules[:_MAX_MODULES])
    rows = [
        [_microseconds(each.seconds), _share(each.seconds, total), len(each.tasks), each.bound, _name(each)]
        for each in modules[:shown]
    ]
    if rest := modules[shown:]:
        seconds, tasks = sum(each.seconds for each in rest), sum(len(each.tasks) for each in rest)
        more = f"{len(rest)} more; `--by layer` or `--by task` lists all"
        rows.append([_microseconds(seconds), _share(seconds, total), tasks, "", more])
    say_table(["est. us", "share", "tasks", "bound", "module"], rows, right=range(3))


def _say_layers(total: Cost) -> None:
    rows = [[len(layer.tasks), *_cells(layer), _name(layer)] for layer in total.layers]
    rows.append([len(total.tasks), *_cells(total), "total"])
    say_table(["tasks", *_COLUMNS, "bound", "layer"], rows, right=range(len(_COLUMNS) + 1))


def _say_tasks(total: Cost) -> None:
    texts = [name for name in _TEXTS if any(getattr(task, name) for task in total.tasks)]
    rows = [[task.index, *_cells(task), *(getattr(task, name) for name in texts)] for task in total.tasks]
    rows.append(["total", *_cells(total), *("" for _ in texts)])
    header = ["task", *_COLUMNS, "bound", *(_TEXTS[name] for name in texts)]
    say_table(header, rows, right=range(len(_COLUMNS) + 1))


def _notable(total: Cost) -> list[Pattern]:
    return [each for each in total.patterns if each.seconds is None or each.seconds >= _MIN_SHARE * total.seconds]


def _saving(pattern: Pattern, total: Cost) -> str:
    if pattern.seconds is None:
        return "not estimated"
    return f"{_microseconds(pattern.seconds)} us ({_share(pattern.seconds, total)})"


def _say_report(total: Cost, rows: str | None) -> None:
    _say_answer(total)
    _say_terms(total)
    say()
    {None: _say_modules, "layer": _say_layers, "task": _say_tasks}[rows](total)
    say()
    patterns = total.patterns if rows == "task" else _notable(total)
    for each in patterns:
        where = task_list(each.tasks) if rows == "task" else counted(len(each.tasks), "task")
        saving = f"; mending it saves {_saving(each, total)}" if round(each.seconds or 0, 7) else ""
        say(f"{where}: {each.message}{saving} [{each.name}]", "yellow")
    if patterns:
        say()


def _say_columns(title: str, totals: Sequence[Cost], cells: Sequence[dict[str, str]], names: Sequence[str]) -> None:
    """A column for each chip, with its cells by the name of their row."""
    if names:
        rows = [[*(column.get(name, "-") for column in cells), name] for name in dict.fromkeys(names)]
        say_table([*(total.generation for total in totals), title], rows, right=range(len(totals)))
        say()


def _say_side_by_side(totals: Sequence[Cost], rows: str | None) -> None:
    for total in totals:
        _say_answer(total)
    say()
    terms = [{"total": total.seconds, **total.times} for total in totals]
    cells = [{name: _microseconds(seconds) for name, seconds in each.items()} for each in terms]
    spent = [name for name in terms[0] if any(each[name] for each in terms)]
    _say_columns(f"estimated us ({totals[0].platform})", totals, cells, spent)
    groups = [total.layers if rows else total.modules for total in totals]
    cells = [{_name(each): _microseconds(each.seconds) for each in group} for group in groups]
    shown = [_name(each) for group in groups for each in (group if rows else group[:_MAX_MODULES]) if each.name]
    _say_columns(rows or "the costliest modules", totals, cells, shown)
    cells = [{each.name: _saving(each, total) for each in _notable(total)} for total in totals]
    _say_columns("saved by mending", totals, cells, [name for column in cells for name in column])


def _costed(program: Path, platform: str, task_slice: slice | None) -> tuple[Cost, list[str]]:
    loaded = load_any(program)
    with naming(program):
        surveyed = survey(loaded, chosen_tasks(loaded, task_slice))
        total = total_cost(surveyed, platform)
    notes = _notes(total, surveyed)
    if others := loaded.other_functions:
        notes.append(f"This is the function {loaded.function}; --function chooses {' or '.join(others)}.")
    return total, notes


@click.command("cost")
@click.argument("program", type=FILE)
@click.option(
    "--platform",
    type=click.Choice(list(PLATFORMS)),
    default="engine",
    help="Time a whole call from this host. By default, from the first task to the last.",
)
@click.option("--by", type=click.Choice(["layer", "task"]), help="A row for each. By default a model gets a summary.")
@tasks_option
@json_option
@reads_programs_for_chips
def command(program: Path, platform: str, by: str | None, task_slice: slice | None, as_json: bool) -> None:
    """Estimate the time on a chip, and say what bounds it.

    \b
    Examples:
      ane cost model.mlpackage --platform macos --generation m1 --generation m4
      ane cost model.onnx --tasks 10:20
    """
    results = [_costed(program, platform, task_slice) for _ in each_generation()]
    totals = [total for total, _ in results]
    if as_json:
        reports = [_as_json(total, notes) for total, notes in results]
        say_json({"generations": reports} if has_several_generations() else reports[0])
        return
    if len(totals) > 1 and by != "task":
        _say_side_by_side(totals, by)
    else:
        for total in totals:
            _say_report(total, by or (None if is_model(program) and task_slice is None else "task"))
    say(_error_note(totals))
    for note in dict.fromkeys(note for _, notes in results for note in notes):
        say(note)
