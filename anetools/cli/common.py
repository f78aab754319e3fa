"""What the commands share: reading a program, and printing text that stays text."""

import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import wraps
from pathlib import Path
from typing import Any

import click

from anetools.base.errors import AneError, printable, warn
from anetools.base.files import read_bounded
from anetools.base.files.guard import note_input, note_output, note_package
from anetools.base.files.outputs import STANDARD_OUTPUT, is_standard_output
from anetools.base.limits import DEFAULTS, limits
from anetools.cli.progress import compile_progress
from anetools.formats.yaml.schema.nodes import to_integer
from anetools.isa.targets import target
from anetools.runtime import storage
from anetools.runtime.executable import Executable, Program
from anetools.runtime.model_files import PARTITIONS, ShapeOptions, is_model, load_model

FINDING = 1
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
_UNITS = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}

_DATA_ON_STDOUT = "data on standard output"
BESIDE_A_MODEL = "the options for models are meant for another file"


class _InputPath(click.Path):
    """No output may replace it."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = Path(os.fsdecode(super().convert(value, param, ctx)))
        if os.path.isdir(path) and is_model(path):
            note_package(path)
        note_input(Path("/dev/stdin") if is_standard(path) else path)
        return path


class _OutputPath(click.Path):
    """`-` and its like become STANDARD_OUTPUT, which `Outputs` opens. The report then goes to standard error."""

    def __init__(self, may_be_input: bool) -> None:
        super().__init__(path_type=Path, allow_dash=True, readable=False)
        self._may_be_input = may_be_input

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path = Path(os.fsdecode(super().convert(value, param, ctx)))
        if is_standard(path) or is_standard_output(path):
            path = STANDARD_OUTPUT
            if ctx:
                ctx.meta[_DATA_ON_STDOUT] = True
        if not self._may_be_input:
            note_output(path)  # `Outputs` would too, but only after the work
        return path


FILE = _InputPath(path_type=Path, allow_dash=True)
FOLDER = click.Path(path_type=Path)
OUTPUT = _OutputPath(may_be_input=False)
REWRITTEN_OUTPUT = _OutputPath(may_be_input=True)  # for a command that may call `allow_rewrite`


def refuse_terminal(output: Path) -> None:
    """Before binary data is written."""
    if output == STANDARD_OUTPUT and sys.stdout.isatty():
        raise AneError("found a terminal as standard output, expected a pipe, or a name after -o")


def _task_slice(_context: click.Context, _parameter: click.Parameter, text: str | None) -> slice | None:
    if text is None:
        return None
    match = re.fullmatch(r"(-?[0-9]{1,18})?(:(-?[0-9]{1,18})?)?", text.replace(" ", ""))
    if not match or not match[0]:
        raise click.BadParameter(f"found {text!r}, expected A:B as in Python, such as 10:20, :5 or -3:, or one number")
    start, stop = (None if bound is None else int(bound) for bound in (match[1], match[3]))
    if start is not None and not match[2]:
        stop = start + 1 or None
    return slice(start, stop)


tasks_option = click.option(
    "--tasks", "task_slice", metavar="A:B", callback=_task_slice, help="Only tasks A up to B, as in Python."
)


def chosen_tasks(program: Executable, task_slice: slice | None) -> range:
    """The indexes that --tasks chooses: all of them without it."""
    every = range(len(program.tasks))
    if task_slice is None:
        return every
    if not every[task_slice]:
        raise AneError(f"--tasks: found none in that range, expected some of the program's 0:{len(every)}")
    return every[task_slice]


def _limit(text: str) -> tuple[str, int]:
    name, _, value = text.lower().partition("=")
    try:
        number = to_integer(value[:-1]) * _UNITS[value[-1]] if value[-1:] in _UNITS else to_integer(value)
    except ValueError as error:
        raise click.BadParameter(f"{printable(name)}: {error}", param_hint="--limit") from None
    return name.replace("-", "_"), number


def has_limits(function: Callable[..., None]) -> Callable[..., None]:
    """Add --limit."""

    @click.option("--limit", multiple=True, metavar="NAME=N", help=f"Change a limit: {', '.join(DEFAULTS)}.")
    @wraps(function)
    def command(limit: Sequence[str], **arguments: Any) -> None:
        with limits(**dict(map(_limit, limit))):
            function(**arguments)

    return command


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, extents = text.rpartition("=")
    try:
        return name, tuple(map(to_integer, extents.strip("[]()").replace("x", ",").split(",")))
    except ValueError as error:
        raise click.BadParameter(f"{printable(str(error))}, as in NAME=1,128", param_hint="--shape") from None


def parse_shapes(options: Sequence[str]) -> ShapeOptions:
    return dict(map(_shape, options))


def reads_programs(job: Callable[..., None], on_several_chips: bool = False) -> Callable[..., None]:
    """Add the options of every command that takes a program."""
    chips = "h13 (the default) to h18, m1 to m5, or a14 to a19." + " It may be repeated." * on_several_chips

    @has_limits
    @click.option(
        "--allow-dir", multiple=True, type=FOLDER, metavar="DIR", help="Let YAML name arrays in this folder too."
    )
    @click.option("--generation", multiple=True, metavar="CHIP", help=f"The chip: {chips}")
    @click.option("--shape", multiple=True, metavar="NAME=1,128", help="Fix the open extents of a model's input.")
    @click.option("--function", metavar="NAME", help="One function of a model.")
    @click.option(
        "--partition",
        type=click.Choice(PARTITIONS),
        help="What runs on the CPU: what Core ML refuses (its files' default), or only what we cannot lower.",
    )
    @wraps(job)
    def command(
        allow_dir: Sequence[Path],
        generation: Sequence[str],
        shape: Sequence[str],
        function: str | None,
        partition: str | None,
        **arguments: Any,
    ) -> None:
        if len(generation) > 1 and not on_several_chips:
            found = " and ".join(map(printable, generation))
            raise click.UsageError(f"--generation: found {found}, expected one chip for this command")
        generations = (
            list(dict.fromkeys(target(each).name for each in generation)) if len(generation) > 1 else generation
        )
        meta = click.get_current_context().meta
        meta.update(allowed=allow_dir, generations=generations, generation=next(iter(generations), None))
        meta.update(shapes=parse_shapes(shape), function=function, partition=partition)
        job(**arguments)

    return command


def reads_programs_for_chips(job: Callable[..., None]) -> Callable[..., None]:
    """As `reads_programs`, for a command that loops over `each_generation`."""
    return reads_programs(job, on_several_chips=True)


def each_generation() -> Iterator[str | None]:
    """Makes each --generation in turn the one that programs are loaded for. Without the option, None once."""
    meta = click.get_current_context().meta
    for generation in meta["generations"] or [None]:
        meta["generation"] = generation
        yield generation


def has_several_generations() -> bool:
    return len(click.get_current_context().meta["generations"]) > 1


def allowed_folders() -> Sequence[Path]:
    return list(click.get_current_context().meta["allowed"])


def is_standard(path: Path) -> bool:
    return str(path) == "-"


def naming(path: Path) -> AbstractContextManager[None]:
    return storage.naming("standard input" if is_standard(path) else path)


def read(path: Path) -> bytes:
    with naming(path):
        return read_bounded(sys.stdin.buffer) if is_standard(path) else storage.read_file(path)


def parse(data: bytes, path: Path, may_be_digest: bool = False) -> Program:
    meta = click.get_current_context().meta
    with naming(path):
        if not meta.get(BESIDE_A_MODEL):
            storage.refuse_model_options(meta["function"], meta["partition"])
        if meta["shapes"] and not meta.get(BESIDE_A_MODEL):
            warn("the program keeps its shapes, since --shape fixes only the open extents of a model")
        return storage.parse(data, path, allowed_folders(), may_be_digest, meta["generation"])


def load_any(
    path: Path, may_be_digest: bool = False, shapes: ShapeOptions | None = None, function: str | None = None
) -> Executable:
    """A program, or a model compiled as the options say. `shapes` are those of the input arrays, if there are any."""
    if not is_model(path):
        return parse(read(path), path, may_be_digest)
    meta = click.get_current_context().meta
    with naming(path), compile_progress():
        return load_model(
            path,
            meta["generation"],
            {**(shapes or {}), **meta["shapes"]},
            function or meta["function"],
            meta["partition"],
        )


def load(path: Path, may_be_digest: bool = False) -> Program:
    """For a command that works on one program: of a model, what runs on the engine."""
    loaded = load_any(path, may_be_digest)
    with naming(path):
        return loaded.program


def _echo(text: str) -> None:
    context = click.get_current_context(silent=True)
    click.echo(text, err=bool(context and context.meta.get(_DATA_ON_STDOUT)))


def say(text: str = "", colour: str | None = None, bold: bool = False) -> None:
    """One line. Whatever came from a file is escaped, and colour appears only on a terminal."""
    text = printable(text)
    _echo(text if os.environ.get("NO_COLOR") or not (colour or bold) else click.style(text, colour, bold=bold))


def aligned(header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> Iterator[str]:
    """Plain columns, which never wrap. Those numbered in `right` align to the right."""
    table = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = (
            cell.rjust(width) if n in right else cell.ljust(width)
            for n, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield "  ".join(cells).rstrip()


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> None:
    for at, line in enumerate(aligned(header, rows, right)):
        say(line, bold=at == 0)


def _plain(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value


def note_data_files(*folders: Path) -> None:
    """A raw stream that is damaged beyond recognition is among them."""
    from anetools.tools.checking import data_files_in

    if paths := [str(path) for folder in dict.fromkeys(folders) for path in data_files_in(folder)]:
        names = ", ".join(paths[:3]) + ", ..." * (len(paths) > 3)
        click.echo(f"note: passed over {counted(len(paths), '.bin file')} without tasks: {printable(names)}", err=True)


def say_json(report: Any) -> None:
    """Strict JSON: a number that is not finite becomes the string inf, -inf or nan."""
    _echo(json.dumps(_plain(report), indent=2))


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
