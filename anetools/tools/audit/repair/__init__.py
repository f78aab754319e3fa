"""Write a model again, with changes that keep its function and suit the chip.

Each attempt is written, loaded and audited like any other model, and kept only if its reference is the same and its
error smaller.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from anetools.base.arrays import Array
from anetools.base.errors import AneError, warning_handler
from anetools.base.process import uninterrupted
from anetools.tools.audit.cases import Auditor, Bound
from anetools.tools.audit.graphs import GraphAudit
from anetools.tools.audit.measures import relative
from anetools.tools.audit.repair.formulas import Rewrite, respell, rewrites_for
from anetools.tools.audit.repair.needs import Needs
from anetools.tools.audit.repair.scaling import rescale
from anetools.tools.audit.repair.steps import ModelEditor
from anetools.tools.audit.report import Audit, Cause, Change, Repair

_ROUNDS = 3
_GOOD = 0.25  # of the tolerance: a model with less error is left alone
_SAME_FUNCTION = 2e-3  # a new constant of an fp16 model is rounded
_BEYOND_SCALING = (Cause.TABLE_ERROR, Cause.TABLE_RANGE, Cause.ROUNDING)

Binder = Callable[[Path], Bound]


@dataclass
class _Witness:
    needs: Needs = field(default_factory=Needs)
    rewrites: dict[Rewrite, None] = field(default_factory=dict)
    outputs: list[Array] = field(default_factory=list)

    def __call__(self, evidence: GraphAudit) -> None:
        self.needs.add(evidence)
        self.rewrites |= dict.fromkeys(rewrites_for(evidence))
        self.outputs += evidence.truth.outputs.values()


@dataclass
class _Version:
    path: Path
    audit: Audit
    witness: _Witness
    changes: tuple[Change, ...] = ()
    function_change: float = 0.0

    @property
    def is_good(self) -> bool:
        return self.audit.error <= self.audit.rtol * _GOOD

    def is_better_than(self, other: "_Version") -> bool:
        """One fault that stays may hide that another is gone."""
        ours, theirs = (sum(min(each.adds, 1.0) for each in x.audit.findings) for x in (self, other))
        error, former = self.audit.error, other.audit.error
        return error < 0.9 * former or (error <= 1.05 * former and ours < 0.9 * theirs)


def _editor(path: Path) -> ModelEditor:
    if path.suffix.lower() == ".onnx":
        from anetools.tools.audit.repair.onnx_file import OnnxEditor

        return OnnxEditor(path)
    from anetools.tools.audit.repair.package_file import PackageEditor

    return PackageEditor(path)


class _Workshop:
    def __init__(self, source: Path, folder: Path, name: str, bind: Binder, auditor: Auditor) -> None:
        self._folder, self._name, self._bind, self._auditor = folder, name, bind, auditor
        witness = _Witness()
        self.original = _Version(source, auditor.audit(bind(source), witness), witness)

    def new_path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder), self._name)

    def _attempt(self, version: _Version, edit: Callable[[ModelEditor], list[Change]]) -> _Version | None:
        editor = _editor(version.path)
        if not (changes := edit(editor)):
            return None
        path, witness = self.new_path(), _Witness()
        editor.save(path)
        del editor
        token = warning_handler.set(lambda problem: None)  # they would name a file that the user never sees
        try:
            audit = self._auditor.audit(self._bind(path), witness)
        finally:
            warning_handler.reset(token)
        change = max(map(relative, witness.outputs, self.original.witness.outputs))
        return _Version(path, audit, witness, (*version.changes, *changes), change) if change < _SAME_FUNCTION else None

    def _rescaled(self, version: _Version) -> _Version | None:
        audit = version.audit
        has_room = all(each.headroom >= 1 for each in audit.headroom)
        if has_room and all(each.cause in _BEYOND_SCALING for each in audit.findings):
            return None
        return self._attempt(version, lambda editor: rescale(editor, version.witness.needs))

    def _candidates(self, version: _Version) -> Iterator[_Version | None]:
        """A new formula may pay only once it is scaled."""
        rewrites = list(version.witness.rewrites)
        if rewrites and (respelled := self._attempt(version, lambda editor: respell(editor, rewrites))):
            yield respelled
            yield self._rescaled(respelled)
        yield self._rescaled(version)

    def best(self) -> _Version:
        best = self.original
        for _ in range(_ROUNDS):
            start = best
            if start.is_good:
                break
            for candidate in filter(None, self._candidates(start)):
                if candidate.is_good:
                    return candidate
                if candidate.is_better_than(best):
                    best = candidate
            if best is start:
                break
        return best


def require_fixable(source: Path, target: Path) -> None:
    suffix = source.suffix.lower()
    if suffix not in (".onnx", ".mlpackage"):
        raise AneError(
            f"fix: found {source}, expected an .onnx or an .mlpackage, the two forms that can be written;"
            " the findings say what to change in any other"
        )
    if target.suffix.lower() != suffix:
        raise AneError(f"fix: found the output {target}, expected a name that ends in {suffix}, as the model's does")
    if Path(os.path.realpath(target)).is_relative_to(os.path.realpath(source)):
        raise AneError(f"fix: found the output {target}, which is the model or lies in it, expected another name")
    if Path(os.path.realpath(source)).is_relative_to(os.path.realpath(target)):
        raise AneError(f"fix: found the output {target}, which holds the model, expected another name")
    is_same_kind = target.is_file() if suffix == ".onnx" else (target / "Manifest.json").is_file()
    if target.exists() and not is_same_kind:
        raise AneError(f"fix: found no model at {target}, expected a free name or a model to replace")


def repair(source: Path, target: Path, bind: Binder, auditor: Auditor) -> Audit:
    """The audit of `source`, with its repair. `target` is written even if nothing can be improved."""
    require_fixable(source, target)
    place = Path(os.path.realpath(target))
    try:
        with tempfile.TemporaryDirectory(prefix=".ane-", dir=place.parent) as folder:
            workshop = _Workshop(source, Path(folder), f"{place.stem}{source.suffix}", bind, auditor)
            best = workshop.best()
            written = best.path
            if best is workshop.original:
                _editor(source).save(written := workshop.new_path())
            _put_in_place(written, place, Path(folder))
    except (OSError, shutil.Error) as error:
        raise AneError(f"{target}: cannot write: {getattr(error, 'strerror', None) or error}") from None
    return workshop.original.audit._replace(repair=Repair(str(target), best.changes, best.function_change, best.audit))


def _put_in_place(written: Path, place: Path, spare: Path) -> None:
    """With any external data. A folder that is there goes to `spare`, which is deleted."""
    with uninterrupted():
        if place.is_dir():
            place.replace(spare / "former")
        for each in list(written.parent.iterdir()):
            each.replace(place if each == written else place.with_name(each.name))
