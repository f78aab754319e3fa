"""Write a model again, with changes that keep its function and suit the chip.

Each attempt is written, loaded and audited like any other model, and kept only if its reference is the same and its
error smaller.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from anetools.base.errors import AneError, muted
from anetools.base.files.guard import note_input, note_output, note_package
from anetools.base.files.outputs import copy_permissions
from anetools.base.process import uninterrupted
from anetools.tools.audit.auditor import Auditor, Cases
from anetools.tools.audit.graphs import GraphAudit
from anetools.tools.audit.measures import Metric, norm
from anetools.tools.audit.repair.editor import ModelEditor
from anetools.tools.audit.repair.formulas import Rewrite, rewrite_formulas, rewrites_for
from anetools.tools.audit.repair.ranges import RangesByLayer
from anetools.tools.audit.repair.scaling import rescale
from anetools.tools.audit.report import Audit, Cause, Change, Repair
from anetools.tools.cost.estimate import cost

_ROUNDS = 3
_GOOD = 0.25  # of the tolerance: a model with less error is left alone
_SAME_FUNCTION = 2e-3  # a new constant of an fp16 model is rounded
_FEWER_BITS = (6, 4, 2, 0)  # off each scale-up, in the order of trying: other inputs need the headroom
_BEYOND_SCALING = (Cause.TABLE_ERROR, Cause.TABLE_RANGE, Cause.ROUNDING)

Binder = Callable[[Path], Cases]


@dataclass
class _Observations:
    ranges: RangesByLayer = field(default_factory=RangesByLayer)
    rewrites: dict[Rewrite, None] = field(default_factory=dict)
    outputs: list[Metric] = field(default_factory=list)
    seconds: float = 0.0

    def __call__(self, audited: GraphAudit) -> None:
        self.ranges.add(audited)
        self.rewrites |= dict.fromkeys(rewrites_for(audited))
        self.outputs += audited.reference.metrics.values()
        self.seconds = self.seconds or (cost(audited.source).seconds if audited.source.programs else 0.0)


@dataclass
class _Version:
    path: Path
    audit: Audit
    observed: _Observations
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


class _Search:
    def __init__(self, source: Path, folder: Path, name: str, bind: Binder, auditor: Auditor) -> None:
        self._folder, self._name, self._bind, self._auditor = folder, name, bind, auditor
        observed = _Observations()
        self.original = _Version(source, auditor.audit(bind(source), observed), observed)

    def new_path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder), self._name)

    def _attempt(self, version: _Version, edit: Callable[[ModelEditor], list[Change]]) -> _Version | None:
        editor = _editor(version.path)
        if not (changes := edit(editor)):
            return None
        path, observed = self.new_path(), _Observations()
        editor.save(path)
        del editor
        with muted():  # they would name a file that the user never sees
            audit = self._auditor.audit(self._bind(path), observed)
        pairs = zip(self.original.observed.outputs, observed.outputs, strict=True)
        change = max(norm(each) for old, new in pairs for each in old.effect(new.true))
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
                yield self._attempt(version, partial(rescale, ranges=ranges.lowered(bits)))

    def _candidates(self, version: _Version) -> Iterator[_Version | None]:
        """A new formula may pay only once it is scaled."""
        rewrites = list(version.observed.rewrites)
        if rewrites and (rewritten := self._attempt(version, lambda editor: rewrite_formulas(editor, rewrites))):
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
def repair(source: Path, target: Path, bind: Binder, auditor: Auditor) -> Audit:
    """The audit of `source`, with its repair. `target` is written even if nothing can be improved."""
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
    seconds = search.original.observed.seconds, best.observed.seconds
    done = Repair(str(target), best.changes, best.function_change, best.audit, *seconds)
    return search.original.audit._replace(repair=done)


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
