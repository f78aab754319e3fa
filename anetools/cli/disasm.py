from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import click

from anetools.base.errors import DamagedFile
from anetools.base.files import Outputs
from anetools.base.files.guard import allow_rewrite, is_same_file
from anetools.base.files.outputs import STANDARD_OUTPUT
from anetools.cli.common import (
    FILE,
    REWRITTEN_OUTPUT,
    chosen_tasks,
    load_any,
    naming,
    parse,
    read,
    reads_programs,
    tasks_option,
)
from anetools.runtime import storage
from anetools.runtime.executable import Executable, Program
from anetools.runtime.model_files import is_model


@click.command("disasm")
@click.argument("program", type=FILE)
@click.option("-o", "--output", type=REWRITTEN_OUTPUT, help="Write this file, with large arrays in an .npz beside it.")
@click.option("--all", "everything", is_flag=True, help="Show the fields that are at their defaults too.")
@click.option("--digest", is_flag=True, help="Replace arrays by hashes: a baseline for `ane diff`.")
@click.option("--words", is_flag=True, help="List each word of the tasks and coefficients, even of a damaged file.")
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
    if digest:
        from anetools.tools.diff.differ import cpu_steps_of
    output = output or STANDARD_OUTPUT
    loaded = load_any(program) if is_model(program) or not words else _parsed(program, output, everything, task_slice)
    if not digest:  # which has a hash of each
        storage.note_other_functions(loaded)
    chosen = chosen_tasks(loaded, task_slice)
    with naming(program):
        listings = _listings(loaded, chosen)
    is_whole = not (words or digest) and len(chosen) == len(loaded.tasks)
    if is_whole and is_same_file(program, output) and _is_register_yaml(program, loaded):
        allow_rewrite(program)
        allow_rewrite(storage.sidecar_of(output))
    is_folder = len(listings) > 1 and output != STANDARD_OUTPUT
    with Outputs() as files:
        if is_folder:
            files.make_folder(output)
        for name, (each, own) in listings.items():
            target = output / f"{name}.{'txt' if words else 'yaml'}" if is_folder else output
            if len(listings) > 1 and not is_folder:
                _write([f"---  # {name}"], target)
            if words:
                from anetools.tools.words import program_lines

                files.open(target).writelines(f"{line}\n".encode() for line in program_lines(each, own, everything))
            else:
                if digest and each is loaded.programs[0]:
                    each = replace(each, cpu_steps=cpu_steps_of(loaded, for_digest=True))
                storage.write_yaml(files, each, target, everything, digest, own)


def _is_register_yaml(path: Path, loaded: Executable) -> bool:
    """Ops are a source, which their registers would not give back."""
    return isinstance(loaded, Program) and loaded.graph is None and storage.is_yaml(path)


def _listings(loaded: Executable, chosen: range) -> dict[str, tuple[Program, range]]:
    """Each program that has some of the chosen tasks, with their numbers in it."""
    if len(loaded.segments) <= 1:
        return {"": (loaded.program, chosen)}
    listings = {}
    for number, part in enumerate(loaded.segments):
        start, stop = chosen.start - part.first_task, chosen.stop - part.first_task
        if own := range(max(start, 0), min(stop, len(part.program.tasks))):
            listings[f"part{number}"] = part.program, own
    return listings


def _parsed(path: Path, output: Path, everything: bool, task_slice: slice | None) -> Program:
    """Of a damaged file, the words that can be read are listed before the error."""
    from anetools.formats.salvage import salvage
    from anetools.tools.words import salvaged_lines

    data = read(path)  # only once, since it may come from a pipe
    try:
        return parse(data, path)
    except DamagedFile as damage:
        with naming(path):
            found = salvage(data)
        if not found:
            raise
        chosen = range(len(found.places))[task_slice or slice(None)]
        _write(salvaged_lines(found, damage, chosen, everything), output)
        raise


def _write(lines: Iterable[str], output: Path) -> None:
    storage.save_chunks((f"{line}\n".encode() for line in lines), output)
