"""Write a model again, with changes that keep its function and suit the chip.

Each attempt is written, loaded and audited like any other model, and kept only if its reference is the same and its
error smaller.
"""

import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from math import inf
from pathlib import Path

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError, muted
from anetools.base.files.guard import note_input, note_output, note_package
from anetools.base.files.outputs import copy_permissions
from anetools.base.process import uninterrupted
from anetools.tools.audit.auditor import Auditor
from anetools.tools.audit.cases import AuditCase
from anetools.tools.audit.graphs import GraphAudit
from anetools.tools.audit.measures import norm
from anetools.tools.audit.metrics import Metric
from anetools.tools.audit.repair.editor import EditedFile, ModelEditor
from anetools.tools.audit.repair.formulas import Rewrite, rewrite_formulas, rewrites_for
from anetools.tools.audit.repair.ranges import RangesByLayer
from anetools.tools.audit.repair.scaling import rescale
from anetools.tools.audit.report import Audit, Cause, Change, Repair, merged
from anetools.tools.cost.estimate import cost

_ROUNDS = 3
_GOOD = 0.25  # of the tolerance: a model with less error is left alone
_SAME_FUNCTION = 2e-3  # a new constant of an fp16 model is rounded
_FEWER_BITS = (6, 4, 2, 0)  # off each scale-up, in the order of trying: other inputs need the headroom
_BEYOND_SCALING = (Cause.TABLE_ERROR, Cause.TABLE_RANGE, Cause.ROUNDING)

Binder = Callable[[Path], Iterable[AuditCase]]


class _Observations:
    def __init__(self) -> None:
        self.ranges = RangesByLayer()  # of all functions, so that a layer that they share changes alike
        self.rewrites = defaultdict[str, dict[Rewrite, None]](dict)  # by function
        self.outputs: dict[object, Array] = {}  # the true ones of each case, and each sequence's last state
        self.seconds: dict[str, float] = {}  # by chip

    def __call__(self, case: AuditCase, audited: GraphAudit) -> None:
        self.ranges.add(audited)
        self.rewrites[case.function] |= dict.fromkeys(rewrites_for(audited))
        reference, source = audited.reference, case.source
        # A reference that follows the chip at ties is not the model's function alone.
        outputs = source.reference(case.inputs, dict(audited.true_state)) if reference.ties else {}
        for name, true in reference.results.items():
            step = case.name if name in reference.graph.outputs else None
            self.outputs[case.sequence, step, name] = outputs.get(name, true)
        if source.generation not in self.seconds:
            self.seconds[source.generation] = cost(source).seconds if source.programs else 0.0

    def change_from(self, original: "_Observations") -> float:
        if self.outputs.keys() != original.outputs.keys():
            return inf
        effects = (
            Metric(old, old.dtype.kind != "f").effect(self.outputs[key]) for key, old in original.outputs.items()
        )
        return max(norm(x) for each in effects for x in each)


@dataclass
class _Version:
    path: Path
    audits: list[Audit]  # by chip
    observed: _Observations
    changes: tuple[Change, ...] = ()
    function_change: float = 0.0

    @cached_property
    def audit(self) -> Audit:
        return merged([(None, each) for each in self.audits])

    @property
    def is_good(self) -> bool:
        return self.audit.passed and self.audit.error <= self.audit.rtol * _GOOD

    def is_better_than(self, other: "_Version") -> bool:
        """One fault that stays may hide that another is gone."""
        ours, theirs = (sum(min(each.adds, 1.0) for each in x.audit.findings) for x in (self, other))
        error, former = self.audit.error, other.audit.error
        return error < 0.9 * former or (error <= 1.05 * former and ours < 0.9 * theirs)


def _editor(path: Path) -> EditedFile:
    if path.suffix.lower() == ".onnx":
        from anetools.tools.audit.repair.onnx_file import OnnxEditor

        return OnnxEditor(path)
    from anetools.tools.audit.repair.package_file import PackageEditor

    return PackageEditor(path)


def _rescale(ranges: RangesByLayer, _function: str, editor: ModelEditor) -> list[Change]:
    return rescale(editor, ranges)


class _Search:
    def __init__(self, source: Path, folder: Path, name: str, bind: Binder, auditor: Auditor) -> None:
        self._folder, self._name, self._bind, self._auditor = folder, name, bind, auditor
        observed = _Observations()
        self.original = _Version(source, auditor.audit(bind(source), observed), observed)

    def new_path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder), self._name)

    def _attempt(self, version: _Version, edit: Callable[[str, ModelEditor], list[Change]]) -> _Version | None:
        """A function that was not audited stays as it is, since nothing would check the change."""
        editor = _editor(version.path)
        changes = [
            change._replace(function=name)
            for name in version.audit.functions or ("",)
            for change in edit(name, editor.functions[name])
        ]
        if not changes:
            return None
        path, observed = self.new_path(), _Observations()
        editor.save(path)
        del editor
        with muted():  # they would name a file that the user never sees
            audit = self._auditor.audit(self._bind(path), observed)
        change = observed.change_from(self.original.observed)
        return (
            _Version(path, audit, observed, (*version.changes, *changes), change) if change < _SAME_FUNCTION else None
        )

    def _rescaled(self, version: _Version) -> Iterator[_Version | None]:
        audit, ranges = version.audit, version.observed.ranges
        has_room = all(each.headroom >= 1 for each in audit.headroom)
        if has_room and all(each.cause in _BEYOND_SCALING for each in audit.findings):
            return
        for bits in _FEWER_BITS:
            if not bits or ranges.largest_raise > bits:
                yield self._attempt(version, partial(_rescale, ranges.lowered(bits)))

    def _candidates(self, version: _Version) -> Iterator[_Version | None]:
        """A new formula may pay only once it is scaled."""
        rewrites = version.observed.rewrites
        if any(rewrites.values()) and (
            rewritten := self._attempt(version, lambda name, editor: rewrite_formulas(editor, list(rewrites[name])))
        ):
            yield rewritten
            yield from self._rescaled(rewritten)
        yield from self._rescaled(version)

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
    if Path(os.path.realpath(source)).is_relative_to(os.path.realpath(target)):
        raise AneError(f"fix: found the output {target}, which holds the model, expected another name")
    is_same_kind = target.is_file() if suffix == ".onnx" else (target / "Manifest.json").is_file()
    if target.exists() and not is_same_kind:
        raise AneError(f"fix: found no model at {target}, expected a free name or a model to replace")
    (note_package if source.is_dir() else note_input)(source)
    for each in (target, *target.rglob("*")):
        note_output(each)


@np.errstate(all="ignore")
def repair(source: Path, target: Path, bind: Binder, auditor: Auditor) -> list[Audit]:
    """The audits of `source` by chip, with one repair for all. `target` is written even if nothing can be improved."""
    if auditor.against:
        raise AneError("fix: found against too, expected only one: no repair undoes what quantisation loses")
    require_fixable(source, target)
    place = Path(os.path.realpath(target))
    try:
        with tempfile.TemporaryDirectory(prefix=".ane-", dir=place.parent) as folder:
            search = _Search(source, Path(folder), f"{place.stem}{source.suffix}", bind, auditor)
            best = search.best()
            written = best.path
            if best is search.original:
                _editor(source).save(written := search.new_path())
            _put_in_place(written, place, source, Path(folder))
    except (OSError, shutil.Error) as error:
        raise AneError(f"{target}: cannot write: {getattr(error, 'strerror', None) or error}") from None
    audits = []
    for before, after in zip(search.original.audits, best.audits, strict=True):
        # A function that could not be audited may have the fault that the others had.
        after = after._replace(passed=after.passed and not (after.unaudited and best.changes))
        seconds = (each.observed.seconds.get(before.generation, 0.0) for each in (search.original, best))
        audits.append(before._replace(repair=Repair(str(target), best.changes, best.function_change, after, *seconds)))
    return audits


def _put_in_place(written: Path, place: Path, source: Path, spare: Path) -> None:
    """With any external data. A folder that is there goes to `spare`, which is deleted.

    Each file has the permissions of the one that it replaces, or else of the one that it was made from.
    """
    names = {each: place if each == written else place.with_name(each.name) for each in written.parent.iterdir()}
    for each, name in names.items():
        note_output(name)
        for file in (*each.rglob("*"), each):
            inside = file.relative_to(each)
            copy_permissions(next(x for x in (name / inside, place / inside, source / inside) if x.exists()), file)
    with uninterrupted():
        if place.is_dir():
            place.replace(spare / "former")
        for each, name in names.items():
            each.replace(name)
