from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import click

from anetools.base.errors import AneError, missing_extra, warn
from anetools.base.files import Outputs
from anetools.cli.array_arguments import Cases
from anetools.cli.audit_report import as_plain, say_markdown, say_text
from anetools.cli.common import FILE, FINDING, OUTPUT, json_option, reads_programs, say_json
from anetools.cli.run_loader import Loader
from anetools.runtime.execution import Options
from anetools.tools.audit.auditor import AuditCase, Auditor
from anetools.tools.audit.report import Audit
from anetools.tools.plots import FORMATS


def _format(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")


def _plotter() -> Callable[[Audit, str], bytes]:
    """Asked for first, so that a missing package costs no audit."""
    try:
        from anetools.tools.plots.audit import panel
        from anetools.tools.plots.render import picture
    except ImportError as error:
        raise missing_extra(f"plots need matplotlib ({error})", "plot") from None

    def plot(audit: Audit, file_format: str) -> bytes:
        repaired = [panel(audit.repair.audit, ", repaired")] if audit.repair else []
        return picture([panel(audit), *repaired], file_format)

    return plot


def _bound(inputs: Sequence[str], stack: bool, assume_idle: bool, path: Path) -> Iterator[AuditCase]:
    loader = Loader(path, (), Options(assume_idle=assume_idle), raw=False)
    for case in Cases(loader.ports, inputs, (), stack):
        source, named = loader.bind(case)
        yield AuditCase(named.name, named.inputs, source)


@click.command("audit")
@click.argument("model", type=FILE)
@click.option(
    "-i", "--input", "inputs", multiple=True, metavar="[NAME=]FILE", help="A .npy, .npz, PNG or JPEG, or a folder."
)
@click.option("--stack", is_flag=True, help="Audit each item along the inputs' first axis.")
@click.option(
    "--rtol", type=click.FloatRange(min=0), default=0.01, help="The largest relative L2 error that passes (0.01)."
)
@click.option("--against", type=FILE, help="Take this model for the truth, such as the one before quantisation.")
@click.option("--fix", is_flag=True, help="Write the model again, repaired, to -o; the status is then that model's.")
@click.option(
    "-o",
    "--output",
    "outputs",
    type=OUTPUT,
    multiple=True,
    help="An .svg or a .png of range and error by layer; with --fix, the .onnx or .mlpackage. May be repeated.",
)
@click.option("--assume-idle", is_flag=True, help="Take a binary's unknown bits to have no effect, and name each.")
@click.option("--markdown", is_flag=True, help="Print the report as Markdown.")
@json_option
@reads_programs
def command(
    model: Path,
    inputs: Sequence[str],
    stack: bool,
    rtol: float,
    against: Path | None,
    fix: bool,
    outputs: Sequence[Path],
    assume_idle: bool,
    markdown: bool,
    as_json: bool,
) -> None:
    """Say which layers lose the answer on the chip, and why; and repair them.

    The status is 1 if an output's error against the float64 reference is above --rtol, or a finding is fatal.

    \b
    Examples:
      ane audit model.onnx --input inputs/
      ane audit model.onnx --input x.npy --fix -o repaired.onnx
      ane audit int8.onnx --input x.npy --against float.onnx
      ane audit model.mlpackage --input x.npy -o layers.svg
    """
    if markdown and as_json:
        raise click.UsageError("--json and --markdown exclude each other")
    pictures = [path for path in outputs if _format(path) in FORMATS]
    models = [path for path in outputs if path not in pictures]
    if fix and len(models) != 1:
        raise click.UsageError("--fix needs one -o with the name of the model to write")
    if models and not fix:
        raise AneError(f"--output: found {models[0]}, expected a name that ends in .svg or .png, or else --fix")
    plot = _plotter() if pictures else None

    auditor, bind = Auditor(rtol, assume_idle, against), partial(_bound, inputs, stack, assume_idle)
    if fix:
        from anetools.tools.audit.repair import repair

        audit = repair(model, models[0], bind, auditor)
    else:
        audit = auditor.audit(bind(model))
    with Outputs() as files:
        for path in pictures:
            assert plot
            files.open(path).write(plot(audit, _format(path)))
    for message in auditor.basis.warnings():
        warn(message)
    if as_json:
        say_json(as_plain(audit))
    elif markdown:
        say_markdown(audit)
    else:
        say_text(audit)
    click.get_current_context().exit(0 if (audit.repair.audit if audit.repair else audit).passed else FINDING)
