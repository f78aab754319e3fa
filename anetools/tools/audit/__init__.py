"""Which layers lose a model's answer on the chip, why, and the repair."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

import numpy as np

from anetools.base.errors import AneError
from anetools.base.files.guard import protecting_inputs
from anetools.base.files.reading import StrPath, as_path
from anetools.runtime import storage
from anetools.runtime.executable import Executable, Inputs
from anetools.runtime.model_files import is_model
from anetools.tools.audit.auditor import AuditCase, Auditor, Cases
from anetools.tools.audit.report import Audit


def audit(
    model: Executable | StrPath,
    inputs: Inputs | Iterable[Inputs],
    *,
    rtol: float = 0.01,
    fix: StrPath | None = None,
    against: StrPath | None = None,
    generation: str | None = None,
    partition: str | None = None,
    assume_idle: bool = False,
) -> Audit:
    """Run the chip beside the float64 reference, on one mapping of inputs or several, and rank the layers that err.

    `model` is what `load` returns, or a path, which is compiled as by `load`, for the shapes of the arrays.
    With `fix`, the model at that path is written there again, repaired, and the result has a `repair`.
    With `against`, the truth is that model, such as the one before quantisation.
    """
    auditor, named = (
        Auditor(rtol, assume_idle, None if against is None else as_path(against, "against")),
        _named(inputs),
    )
    if not isinstance(model, str | PathLike):
        if fix is not None:
            raise AneError("fix: found a loaded model, expected the path of its file, which is what gets rewritten")
        report = auditor.audit(AuditCase(*each, storage.executable_of(model, "model")) for each in named)
    elif fix is None:
        report = auditor.audit(_cases(as_path(model, "model"), named, generation, partition))
    else:
        from anetools.tools.audit.repair import repair

        source, target = as_path(model, "model"), as_path(fix, "fix", "the path to write the repaired model to")
        with protecting_inputs():
            report = repair(source, target, lambda path: _cases(path, named, generation, partition), auditor)
    auditor.issue_warnings()
    return report


def _named(inputs: Inputs | Iterable[Inputs]) -> list[tuple[str | None, Inputs]]:
    if isinstance(inputs, Mapping):
        return [(None, inputs)]
    listed = list(inputs) if isinstance(inputs, Iterable) else []
    if not listed or not all(isinstance(each, Mapping) for each in listed):
        found = type(inputs).__name__
        raise AneError(f"inputs: found a {found}, expected a mapping from names to arrays, or a list of one or more")
    return [(str(at), each) for at, each in enumerate(listed)]


def _cases(
    path: Path, named: Iterable[tuple[str | None, Inputs]], generation: str | None, partition: str | None
) -> Cases:
    source, compiled_for = None, None
    for name, inputs in named:
        shapes = {key: np.shape(array) for key, array in inputs.items()} if is_model(path) else None
        if source is None or shapes != compiled_for:
            source, compiled_for = storage.load(path, generation=generation, shapes=shapes, partition=partition), shapes
        yield AuditCase(name, inputs, source)
