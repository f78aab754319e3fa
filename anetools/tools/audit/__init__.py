"""Which layers lose a model's answer on the chip, why, and the repair."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

import numpy as np

from anetools.base.errors import AneError
from anetools.base.files.reading import StrPath, as_path
from anetools.runtime import storage
from anetools.runtime.executable import Executable, Inputs
from anetools.runtime.model_files import is_model
from anetools.tools.audit.cases import AuditCase, Auditor, Bound
from anetools.tools.audit.report import Audit


def audit(
    model: Executable | StrPath,
    inputs: Inputs | Iterable[Inputs],
    *,
    rtol: float = 0.01,
    fix: StrPath | None = None,
    generation: str | None = None,
    assume_idle: bool = False,
) -> Audit:
    """Run the chip beside the float64 reference, on one mapping of inputs or several, and rank the layers that err.

    `model` is what `load` returns, or a path, which is compiled for `generation` and for the shapes of the arrays.
    With `fix`, the model at that path is written there again, repaired, and the result has a `repair`.
    """
    auditor, cases = Auditor(rtol, assume_idle), _cases(inputs)
    if not isinstance(model, str | PathLike):
        if fix is not None:
            raise AneError("fix: found a loaded model, expected the path of its file, which is what gets rewritten")
        report = auditor.audit((case, model) for case in cases)
    elif fix is None:
        report = auditor.audit(_bound(as_path(model, "model"), cases, generation))
    else:
        from anetools.tools.audit.repair import repair

        source, target = as_path(model, "model"), as_path(fix, "fix", "the path to write the repaired model to")
        report = repair(source, target, lambda path: _bound(path, cases, generation), auditor)
    auditor.issue_warnings()
    return report


def _cases(inputs: Inputs | Iterable[Inputs]) -> list[AuditCase]:
    if isinstance(inputs, Mapping):
        return [AuditCase(None, inputs)]
    cases = [AuditCase(str(at), each) for at, each in enumerate(inputs)] if isinstance(inputs, Iterable) else []
    if not cases or not all(isinstance(case.inputs, Mapping) for case in cases):
        found = type(inputs).__name__
        raise AneError(f"inputs: found a {found}, expected a mapping from names to arrays, or a list of one or more")
    return cases


def _bound(path: Path, cases: Iterable[AuditCase], generation: str | None) -> Bound:
    source, compiled_for = None, None
    for case in cases:
        shapes = {name: np.shape(array) for name, array in case.inputs.items()} if is_model(path) else None
        if source is None or shapes != compiled_for:
            source, compiled_for = storage.load(path, generation=generation, shapes=shapes), shapes
        yield case, source
