from collections.abc import Iterable
from pathlib import Path

import click

from anetools import storage
from anetools.cli.common import FILE, OUTPUT, chosen_tasks, load, naming, parse, read, reads_programs, tasks_option
from anetools.errors import DamagedFile
from anetools.files.outputs import STANDARD_OUTPUT
from anetools.model_files import is_model


@click.command("disasm")
@click.argument("program", type=FILE)
@click.option("-o", "--output", type=OUTPUT, help="Write this file, with large arrays in an .npz beside it.")
@click.option("--all", "everything", is_flag=True, help="Show the fields that are at their defaults too.")
@click.option("--digest", is_flag=True, help="Replace arrays by hashes: a baseline for `ane diff`.")
@click.option("--words", is_flag=True, help="List each word's offset, hex and fields, even of a damaged file.")
@tasks_option
@reads_programs
def command(
    program: Path, output: Path | None, everything: bool, digest: bool, words: bool, task_slice: slice | None
) -> None:
    """Turn a program into YAML that assembles to the same bytes.

    \b
    Examples:
      ane disasm model.hwx -o model.yaml
      ane disasm model.hwx --tasks 3:5 --words
    """
    if words and digest:
        raise click.UsageError("--digest is a kind of YAML, so it cannot go with --words")
    if words:
        _list_words(program, output or STANDARD_OUTPUT, everything, task_slice)
        return
    loaded = load(program)
    storage.save_yaml(loaded, output or STANDARD_OUTPUT, everything, digest, chosen_tasks(loaded, task_slice))


def _list_words(path: Path, output: Path, everything: bool, task_slice: slice | None) -> None:
    from anetools.containers.salvage import salvage
    from anetools.tools.words import program_lines, salvaged_lines

    data = b"" if is_model(path) else read(path)  # read only once, since it may come from a pipe
    try:
        program = load(path) if is_model(path) else parse(data, path)
    except DamagedFile as damage:
        with naming(path):
            found = salvage(data)
        if not found:
            raise
        chosen = range(len(found.places))[task_slice or slice(None)]
        _write(salvaged_lines(found, damage, chosen, everything), output)
        raise
    _write(program_lines(program, chosen_tasks(program, task_slice), everything), output)


def _write(lines: Iterable[str], output: Path) -> None:
    storage.save_chunks((f"{line}\n".encode() for line in lines), output)
