from pathlib import Path

import click

from anetools.cli.common import FILE, is_standard, load, naming, reads_programs
from anetools.errors import AneError, missing_extra
from anetools.files import Outputs
from anetools.tools.plots import FORMATS, KINDS


@click.command("plot")
@click.argument("program", type=FILE)
@click.option("-o", "--output", type=FILE, required=True, help="An .svg or a .png; - prints SVG.")
@click.option(
    "-k",
    "--kind",
    "kinds",
    multiple=True,
    type=click.Choice(KINDS),
    help="What to draw; may be repeated. By default, all that apply.",
)
@reads_programs
def command(program: Path, output: Path, kinds: tuple[str, ...]) -> None:
    """Draw the activation tables, the roofline, the dataflow and the occupancy of L2.

    \b
    Examples:
      ane plot model.hwx -o model.svg
      ane plot model.hwx --kind roofline -o roofline.png
    """
    file_format = "svg" if is_standard(output) else output.suffix.lower().removeprefix(".")
    if file_format not in FORMATS:
        raise AneError(f"--output: found {output}, expected a name that ends in .svg or .png")
    try:
        from anetools.tools.plots.render import render
    except ImportError as error:
        raise missing_extra(f"plots need matplotlib ({error})", "plot") from None
    loaded = load(program)
    with naming(program):
        picture = render(loaded, kinds, file_format)
    if is_standard(output):
        click.echo(picture, nl=False)
        return
    with Outputs() as outputs:
        outputs.open(output).write(picture)
