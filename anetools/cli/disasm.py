import sys
from pathlib import Path

import click

from anetools.cli.common import FILE, is_standard, load, reads_programs
from anetools.storage import save_yaml
from anetools.text.writer import yaml_lines


@click.command("disasm")
@click.argument("program", type=FILE)
@click.option("-o", "--output", type=FILE, help="Write this file, with large arrays in an .npz beside it.")
@click.option("--all", "everything", is_flag=True, help="Show the fields that are at their defaults too.")
@click.option("--digest", is_flag=True, help="Replace arrays by hashes: a baseline for `ane diff`.")
@reads_programs
def command(program: Path, output: Path | None, everything: bool, digest: bool) -> None:
    """Turn a program into YAML that assembles to the same bytes.

    \b
    Example:
      ane disasm model.hwx -o model.yaml
    """
    loaded = load(program)
    if output and not is_standard(output):
        save_yaml(loaded, output, everything, digest)
    else:
        sys.stdout.buffer.writelines(f"{line}\n".encode() for line in yaml_lines(loaded, None, everything, digest))
