"""Which layers lose a model's answer on the chip, why, and the repair."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from os import PathLike
from pathlib import Path

import numpy as np

from anetools.base.errors import AneError
from anetools.base.files.guard import protecting_inputs
from anetools.base.files.reading import StrPath, as_path
from anetools.runtime import storage
from anetools.runtime.executable import Executable, Inputs
from anetools.runtime.model import Model
from anetools.runtime.model_files import functions_of, is_model
from anetools.runtime.state import State, arrays_of
from anetools.tools.audit.auditor import Auditor
from anetools.tools.audit.cases import AuditCase, bound
from anetools.tools.audit.report import Audit


def audit(
    model: Executable | StrPath,
    inputs: Inputs | Iterable[Inputs],
    *,
    rtol: float = 0.01,
    fix: StrPath | None = None,
    against: StrPath | None = None,
    state: State | None = None,
    generation: str | None = None,
    function: str | None = None,
    partition: str | None = None,
    assume_idle: bool = False,
) -> Audit:
    """Run the chip beside the float64 reference, on one mapping of inputs or several, and rank the layers that err.

    `model` is what `load` returns, or a path, which is compiled as by `load`, for the shapes of the arrays.
    Where it has a state, the inputs are steps in order, from `state` (which stays as it is) or from 0.
    With `fix`, the model at that path is written there again, repaired, and the result has a `repair`.
    With `against`, the truth is that model, such as the one before quantisation.
    """
    truth, named = None if against is None else as_path(against, "against"), _named(inputs)
    auditor = Auditor(rtol, assume_idle, truth, arrays_of(state))

    def cases(path: Path) -> Iterator[AuditCase]:
        @lru_cache(1)
        def compiled(name: str | None, shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> Executable:
            extents = dict(shapes) if is_model(path) else None
            return storage.executable_of(
                storage.load(path, generation=generation, shapes=extents, function=name, partition=partition)
            )

        def load(name: str | None, given: Inputs) -> tuple[Executable, Inputs]:
            return compiled(name, tuple((key, np.shape(x)) for key, x in given.items() if is_model(path))), given

        with storage.naming(path):
            functions = functions_of(path)
        return bound(named, load, functions, function, covers_all=fix is not None)

    if not isinstance(model, str | PathLike):
        for key, given in {"fix": fix, "generation": generation, "function": function, "partition": partition}.items():
            if given is not None:
                raise AneError(f"{key}: found a loaded model, expected the path of its file")
        return auditor.audit(_of_loaded(storage.executable_of(model, "model"), named))[0]
    if fix is None:
        return auditor.audit(cases(as_path(model, "model")))[0]
    from anetools.tools.audit.repair import repair

    source, target = as_path(model, "model"), as_path(fix, "fix", "the path to write the repaired model to")
    with protecting_inputs():
        return repair(source, target, cases, auditor)[0]


def _named(inputs: Inputs | Iterable[Inputs]) -> list[tuple[str | None, Inputs]]:
    if isinstance(inputs, Mapping):
        return [(None, inputs)]
    listed = list(inputs) if isinstance(inputs, Iterable) else []
    if not listed or not all(isinstance(each, Mapping) for each in listed):
        found = type(inputs).__name__
        raise AneError(f"inputs: found a {found}, expected a mapping from names to arrays, or a list of one or more")
    return [(str(at), each) for at, each in enumerate(listed)]


def _of_loaded(model: Executable, named: Iterable[tuple[str | None, Inputs]]) -> Iterator[AuditCase]:
    function = model.function if isinstance(model, Model) and len(model.functions) > 1 else ""
    return (AuditCase(name, inputs, model, function) for name, inputs in named)
