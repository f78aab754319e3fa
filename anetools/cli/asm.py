from pathlib import Path

import click

from anetools import containers, storage
from anetools.cli.common import (
    FILE,
    OUTPUT,
    allowed_folders,
    is_standard,
    load,
    naming,
    reads_programs,
    refuse_terminal,
)
from anetools.containers.convert import in_form, with_payload_offset
from anetools.containers.driver_binding import readers
from anetools.errors import AneError
from anetools.files.outputs import STANDARD_OUTPUT
from anetools.program.model import FORMS, Program

_SUFFIXES = {"hwx": ".hwx", "ane": ".ane", "raw": ".bin"}


@click.command("asm")
@click.argument("program", type=FILE)
@click.option(
    "-o", "--output", type=OUTPUT, help="By default PROGRAM's name with the form's suffix; - for standard output."
)
@click.option(
    "--format", "form", type=click.Choice(FORMS, case_sensitive=False), help="By default the program's own form."
)
@click.option(
    "--set", "edits", multiple=True, metavar="PATH=VALUE", help="Change a field, by its path in `ane disasm`."
)
@click.option(
    "--payload-offset", type=click.Choice(("0x1000", "0x800")), help="Of a .ane file; eiln's libane reads 0x800."
)
@reads_programs
def command(
    program: Path, output: Path | None, form: str | None, edits: tuple[str, ...], payload_offset: str | None
) -> None:
    """Assemble YAML, or edit or convert a binary.

    \b
    Examples:
      ane asm task.yaml
      ane asm model.hwx --format ane
      ane asm model.hwx --set 'tasks[0].ne.mac_cfg.nonlinear_mode=none' -o plain.hwx
    """
    loaded = load(program)
    with naming(program):
        loaded = _edited(loaded, edits, form) if edits else loaded
        loaded = in_form(loaded, form or loaded.form)
        loaded = with_payload_offset(loaded, int(payload_offset, 16)) if payload_offset else loaded
        chunks = containers.write(loaded).chunks()
    if output is None and is_standard(program):
        output = STANDARD_OUTPUT
    if output is None:
        output = program.with_suffix(_SUFFIXES[loaded.form])
        if not storage.may_replace(output, chunks):
            raise AneError(
                f"{output}: found a different file that anetools cannot tell it made; to replace it, name it with -o"
            )
    refuse_terminal(output)
    storage.note_misleading_name(output, loaded.form)
    storage.save_chunks(chunks, output)
    if loaded.form == "ane":
        click.echo(f"note: {readers(loaded)}", err=True)


def _edited(program: Program, edits: tuple[str, ...], form: str | None) -> Program:
    from anetools.containers.losses import require_edits_kept
    from anetools.program.edits import edited
    from anetools.text.edits import read_change

    result = edited(program, list(map(read_change, edits)), allowed_folders())
    if program.form == result.form == (form or result.form):  # a conversion leaves things behind on purpose
        require_edits_kept(program, result)
    return result
