from pathlib import Path

import click

from anetools.base.errors import AneError
from anetools.base.files import ArchiveWriter, Outputs, archive_comment
from anetools.cli.common import (
    FILE,
    OUTPUT,
    is_standard,
    json_option,
    load_any,
    naming,
    reads_programs,
    refuse_terminal,
    say_json,
    say_table,
)
from anetools.runtime.storage import note_other_functions
from anetools.tools.extraction import extract_all
from anetools.verify.links import require_described

_MARK = b"anetools extract"


@click.command("extract")
@click.argument("program", type=FILE)
@click.option("-o", "--output", type=OUTPUT, help="By default PROGRAM's name with .weights.npz; - for standard output.")
@json_option
@reads_programs
def command(program: Path, output: Path | None, as_json: bool) -> None:
    """Save weights, biases and LUTs as an .npz, in logical order.

    \b
    Example:
      ane extract model.hwx -o weights.npz
    """
    loaded = load_any(program)
    note_other_functions(loaded)
    with naming(program):  # which says why, where nothing is left on the engine
        programs = [(each.first_task, each.program) for each in loaded.segments] or [(0, loaded.program)]
    if output is None and is_standard(program):
        raise AneError("found no name for the .npz, expected one after -o")
    with naming(program):
        for _, each in programs:
            require_described(each)
    if output is None:
        output = program.with_suffix(".weights.npz")
        if output.exists() and archive_comment(output) != _MARK:
            raise AneError(f"{output}: found a file that anetools did not make; to replace it, name it with -o")
    refuse_terminal(output)
    listed = []
    with Outputs() as outputs, ArchiveWriter(outputs.open(output), _MARK) as archive:
        for name, array in extract_all(programs):
            archive.add(name, array)
            listed.append({"name": name, "dtype": array.dtype.name, "shape": list(array.shape)})
    if as_json:
        say_json({"file": str(output), "arrays": listed})
    else:
        say_table((f"in {output}", "dtype", "shape"), (list(each.values()) for each in listed))
