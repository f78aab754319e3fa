from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import click
import numpy as np

from anetools.base.errors import AneError, missing_extra
from anetools.base.files import Outputs
from anetools.cli.array_arguments import Case, Cases
from anetools.cli.audit_report import as_plain, say_markdown, say_text
from anetools.cli.common import (
    FILE,
    FINDING,
    OUTPUT,
    each_generation,
    has_several_generations,
    json_option,
    naming,
    reads_programs_for_chips,
    say,
    say_json,
)
from anetools.cli.run_loader import Loader
from anetools.runtime.executable import Executable, Inputs, StateArrays
from anetools.runtime.execution import Options
from anetools.runtime.model_files import functions_of
from anetools.tools.audit.auditor import Auditor
from anetools.tools.audit.cases import AuditCase, bound
from anetools.tools.audit.report import Audit
from anetools.tools.plots import FORMATS


def _format(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")


def _plotter() -> Callable[[Sequence[Audit], str], bytes]:
    """Asked for first, so that a missing package costs no audit."""
    try:
        from anetools.tools.plots.audit import panel
        from anetools.tools.plots.render import picture
    except ImportError as error:
        raise missing_extra(f"plots need matplotlib ({error})", "plot") from None

    def plot(audits: Sequence[Audit], file_format: str) -> bytes:
        panels = []
        for audit in audits:
            chip = f", {audit.generation}" * (len(audits) > 1)
            panels += [panel(audit, chip), *([panel(audit.repair.audit, f"{chip}, repaired")] if audit.repair else [])]
        return picture(panels, file_format)

    return plot


@dataclass
class _Binder:
    """The cases that the options name, on each chip in turn."""

    inputs: Sequence[str]
    stack: bool
    state_file: Path | None
    assume_idle: bool
    covers_all: bool
    state: StateArrays = field(default_factory=dict)  # filled once a model is compiled

    def __call__(self, path: Path) -> Iterator[AuditCase]:
        with naming(path):
            functions = functions_of(path)
        for _ in each_generation():
            loader = Loader(path, (), Options(assume_idle=self.assume_idle), raw=False)
            loader.takes_state(self.state, self.state_file, is_needed=bool(self.state_file))
            named = ((case.name, case.inputs) for case in Cases(loader.ports, self.inputs, (), self.stack))
            chosen = click.get_current_context().meta["function"]
            yield from bound(named, partial(_load, loader), functions, chosen, self.covers_all)


def _load(loader: Loader, function: str | None, inputs: Inputs) -> tuple[Executable, Inputs]:
    source, case = loader.bind(Case(None, {name: np.asarray(x) for name, x in inputs.items()}, {}), function)
    return source, case.inputs


@click.command("audit")
@click.argument("model", type=FILE)
@click.option(
    "-i", "--input", "inputs", multiple=True, metavar="[NAME=]FILE", help="A .npy, .npz, PNG or JPEG, or a folder."
)
@click.option("--stack", is_flag=True, help="Audit each item along the inputs' first axis.")
@click.option("--state", type=FILE, metavar="F.npz", help="The model's states before the first case; else 0.")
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
@reads_programs_for_chips
def command(
    model: Path,
    inputs: Sequence[str],
    stack: bool,
    state: Path | None,
    rtol: float,
    against: Path | None,
    fix: bool,
    outputs: Sequence[Path],
    assume_idle: bool,
    markdown: bool,
    as_json: bool,
) -> None:
    """Find and repair the layers that lose accuracy on the chip.

    The status is 1 if an output's error against the float64 reference is above --rtol, or a finding is fatal.
    For a model with a state the cases are steps, in order. Each runs on the function that its arrays fit.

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

    bind = _Binder(inputs, stack, state, assume_idle, covers_all=fix)
    auditor = Auditor(rtol, assume_idle, against, bind.state)
    if fix:
        from anetools.tools.audit.repair import repair

        audits = repair(model, models[0], bind, auditor)
    else:
        audits = auditor.audit(bind(model))
    with Outputs() as files:
        for path in pictures:
            assert plot
            files.open(path).write(plot(audits, _format(path)))
    if as_json:
        reports = list(map(as_plain, audits))
        several = {"passed": all(each.passed for each in audits), "generations": reports}
        say_json(several if has_several_generations() else reports[0])
    for at, audit in enumerate(() if as_json else audits):
        if at and not markdown:
            say()
        (say_markdown if markdown else say_text)(audit)
    passed = all((each.repair.audit if each.repair else each).passed for each in audits)
    click.get_current_context().exit(0 if passed else FINDING)
