from pathlib import Path

import click

from anetools.base.errors import AneError, missing_extra
from anetools.base.files import Outputs
from anetools.base.files.outputs import STANDARD_OUTPUT
from anetools.cli.common import FILE, OUTPUT, chosen_tasks, load_any, naming, reads_programs, tasks_option
from anetools.tools.plots import FORMATS, KINDS


@click.command("plot")
@click.argument("program", type=FILE)
@click.option("-o", "--output", type=OUTPUT, required=True, help="An .svg or a .png; - prints SVG.")
@click.option(
    "-k",
    "--kind",
    "kinds",
    multiple=True,
    type=click.Choice(KINDS),
    help="What to draw; may be repeated. By default, all that apply.",
)
@tasks_option
@reads_programs
def command(program: Path, output: Path, kinds: tuple[str, ...], task_slice: slice | None) -> None:
    """Draw the LUTs, the roofline, the dataflow and the use of L2.

    \b
    Examples:
      ane plot model.hwx -o model.svg
      ane plot model.hwx --kind roofline -o roofline.png
      ane plot model.onnx --kind dataflow --tasks 0:40 -o start.svg
    """
    file_format = "svg" if output == STANDARD_OUTPUT else output.suffix.lower().removeprefix(".")
    if file_format not in FORMATS:
        raise AneError(f"--output: found {output}, expected a name that ends in .svg or .png")
    try:
        from anetools.tools.plots.render import render
    except ImportError as error:
        raise missing_extra(f"plots need matplotlib ({error})", "plot") from None
    loaded = load_any(program)
    with naming(program):
        picture = render(loaded, kinds, file_format, chosen_tasks(loaded, task_slice))
    with Outputs() as outputs:
        outputs.open(output).write(picture)
