from pathlib import Path
from typing import TYPE_CHECKING, cast

import click

from anetools import formats as containers
from anetools.base.errors import AneError, printable, warn
from anetools.base.files import Outputs
from anetools.base.files.guard import allow_rewrite, is_same_file
from anetools.base.files.outputs import STANDARD_OUTPUT
from anetools.cli.common import (
    FILE,
    REWRITTEN_OUTPUT,
    allowed_folders,
    is_standard,
    load_any,
    naming,
    reads_programs,
    refuse_terminal,
)
from anetools.formats.convert import in_form, with_payload_offset
from anetools.formats.driver_binding import readers
from anetools.formats.driver_hwx import loader_faults
from anetools.program.model import FORMS, Program
from anetools.runtime import storage

if TYPE_CHECKING:
    from anetools.runtime.model import Model


@click.command("asm")
@click.argument("program", type=FILE)
@click.option(
    "-o",
    "--output",
    type=REWRITTEN_OUTPUT,
    help="By default PROGRAM with the form's suffix; - for standard output.",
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
    """Assemble YAML, compile a model, or edit or convert a binary.

    --generation moves a binary to another chip. A model of several subgraphs becomes a folder of programs.

    \b
    Examples:
      ane asm task.yaml
      ane asm model.mlpackage --generation m2 -o model.hwx
      ane asm model.hwx --format ane
      ane asm m1.hwx --generation m4 -o m4.hwx
      ane asm model.hwx --set 'tasks[0].ne.mac_cfg.nonlinear_mode=none' -o plain.hwx
    """
    source = load_any(program)
    storage.note_other_functions(source)
    if len(source.segments) > 1 and not edits and not payload_offset:
        _write_folder(cast("Model", source), program, output, form or "hwx")
        return
    with naming(program):
        loaded: Program = source.program
        loaded = _edited(loaded, edits, form) if edits else in_form(loaded, form or loaded.form)
        loaded = with_payload_offset(loaded, int(payload_offset, 16)) if payload_offset else loaded
        chunks = containers.write(loaded).chunks()
    if output is None and is_standard(program):
        output = STANDARD_OUTPUT
    is_implied = output is None
    if output is None:
        output = program.with_suffix(storage.SUFFIXES[loaded.form])
        if is_same_file(program, output) and _moves(program, loaded):
            output = output.with_suffix(f".{loaded.generation}{output.suffix}")
        if not storage.may_replace(output, chunks):
            raise storage.foreign_file(output)
    keeps_form = isinstance(source, Program) and source.form == loaded.form
    if keeps_form and is_same_file(program, output) and not storage.is_yaml(program):
        allow_rewrite(program)
        allow_rewrite(storage.port_table_of(program))
    refuse_terminal(output)
    storage.note_misleading_name(output, loaded.form)
    with Outputs() as outputs:
        storage.write_binary(outputs, loaded, chunks, output, is_implied)
    _note_loader_faults(loaded, output)
    if loaded.form == "ane":
        _note(readers(loaded), output)
    if source.cpu_layers:
        _note_cpu_steps(cast("Model", source), output)


def _moves(binary: Path, result: Program) -> bool:
    """A move cannot be undone, so by default it leaves the original alone."""
    return (
        bool(click.get_current_context().meta["generation"])
        and storage.load(binary, allow_dirs=allowed_folders()).generation != result.generation
    )


def _write_folder(model: "Model", source: Path, output: Path | None, form: str) -> None:
    folder = output or source.with_suffix(".parts")
    if folder == STANDARD_OUTPUT or (folder.exists() and not folder.is_dir()):
        raise AneError(
            f"{source}: found a model of {len(model.segments)} programs, expected -o to name a folder for them"
        )
    with naming(source):
        storage.save_folder(model, folder, form, is_implied=output is None)
    for number, program in enumerate(model.programs if form == "hwx" else ()):
        _note_loader_faults(program, folder / f"part{number}.hwx")
    _note(
        f"the CPU works between {len(model.segments)} programs, so {folder} is a folder; its model.json joins them",
        folder,
    )


def _note_cpu_steps(model: "Model", output: Path) -> None:
    from anetools.runtime.manifest import supplied_by_cpu

    if supplied := supplied_by_cpu(model, model.segments[0]):
        _note(f"the CPU must supply {', '.join(supplied)}; `ane info` of the model says how", output)
    written = {tensor.name for tensor in model.program.outputs}
    if missing := [port.name for port in model.outputs if port.name not in written]:
        _note(f"the CPU computes {', '.join(missing)}; the program gives {', '.join(sorted(written))}", output)


def _note_loader_faults(program: Program, path: Path) -> None:
    """No error, since an .hwx may be meant for macOS."""
    for fault in loader_faults(program):
        loader = "omarchy's libane" if fault.rule == "driver-constants" else "Linux"
        warn(f"{path} will not load under {loader}: {fault.describe()}")


def _note(text: str, output: Path) -> None:
    click.echo(f"note: {printable(text)}", err=output == STANDARD_OUTPUT)


def _edited(program: Program, edits: tuple[str, ...], form: str | None) -> Program:
    """An edit of what a conversion leaves behind is made after it, and so is kept or refused."""
    from anetools.formats.yaml.edits import edited, read_change

    changes = list(map(read_change, edits))
    late = [each for each in changes if form not in (None, program.form) and _is_left_behind(each[0], form)]
    if early := [each for each in changes if not any(each is other for other in late)]:
        program = edited(program, early, allowed_folders())
    program = in_form(program, form or program.form)
    return edited(program, late, allowed_folders()) if late else program


def _is_left_behind(path: tuple[str | int, ...], form: str | None) -> bool:
    in_task = path[0] == "tasks" and len(path) == 3 and str(path[2]).lower() in ("offset", "layer", "module", "symbol")
    return in_task or path[0] == "container" or (form == "raw" and path[0] in ("inputs", "outputs", "scratch"))
