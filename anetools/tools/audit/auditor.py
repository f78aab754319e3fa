"""An audit over any number of inputs. Where the model has a state they are steps, and each arithmetic has its own."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from math import inf, prod
from pathlib import Path

import numpy as np

from anetools.base.errors import AneError, muted
from anetools.base.limits import enforce
from anetools.compiler.defects import encounters
from anetools.graph.graph import Graph
from anetools.graph.ops.boundary import same_draws
from anetools.graph.positions import UpdateAt
from anetools.graph.workload import weight_bytes
from anetools.runtime import storage
from anetools.runtime.executable import Executable, StateArrays
from anetools.runtime.execution import Basis, Options, session_for
from anetools.runtime.model_files import is_model, read_model
from anetools.tools.audit import wording
from anetools.tools.audit.cases import AuditCase, copied
from anetools.tools.audit.graphs import GraphAudit, audit_graph
from anetools.tools.audit.losses import graph_of
from anetools.tools.audit.quantisation import audit_against, is_quantised, with_changed_codes
from anetools.tools.audit.report import Audit, KnownDefect, LayerFinding, merged
from anetools.tools.audit.tasks import audit_tasks

# Measured bounds: the float32 copies that an audit holds of all tensors, and the float64 ones of the largest.
_COPIES_OF_ALL, _COPIES_OF_LARGEST = 3, 12
_BYTES_PER_WEIGHT = 5  # in the programs and their sessions
_ALL_ON_CPU = "no layer runs on the engine, so only the CPU was audited: `ane plan` says why, and see --partition"

Observer = Callable[[AuditCase, GraphAudit], None]


def _enforce_memory(source: Executable, graphs: Sequence[Graph], assume_idle: bool) -> None:
    sizes = [x.size for graph in graphs for x in graph.nodes if x.constant is None and not isinstance(x.op, UpdateAt)]
    if not graphs:
        sessions = (session_for(each, assume_idle) for each in source.programs)
        sizes = [prod(x.result.shape) for session in sessions for x in session.operations]
    weights = sum(weight_bytes(x.nodes) + _BYTES_PER_WEIGHT * weight_bytes(x.nodes, 1) for x in graphs)
    weights += 8 * max((weight_bytes([node], 1) for x in graphs for node in x.nodes), default=0)
    tensors = 4 * _COPIES_OF_ALL * sum(sizes) + 8 * _COPIES_OF_LARGEST * max(sizes, default=0)
    enforce("memory", weights + tensors, "bytes that an audit holds")


def _graph_in(path: Path, shapes: tuple[tuple[str, tuple[int, ...]], ...], function: str) -> Graph:
    with storage.naming(path):
        return read_model(path, dict(shapes), function or None)[1]


@dataclass
class _States:
    chip: StateArrays
    reference: StateArrays
    against: StateArrays


class Auditor:
    def __init__(
        self, rtol: float, assume_idle: bool = False, against: Path | None = None, state: StateArrays | None = None
    ) -> None:
        """`state` is read when a sequence starts, and never changed."""
        if not (isinstance(rtol, int | float) and rtol >= 0):
            raise AneError(f"rtol: found {rtol!r}, expected a number of 0 or more")
        if against and not is_model(against):
            raise AneError(f"against: found {against}, expected a model: ONNX, Core ML or MIL")
        self.rtol, self.against, self._state = rtol, against, {} if state is None else state
        self._options, self._truth = Options(assume_idle=assume_idle), lru_cache(1)(_graph_in)

    def audit(self, cases: Iterable[AuditCase], observe: Observer | None = None) -> list[Audit]:
        """One for each chip. `observe` sees each case's values, which are then dropped."""
        audits, bases = defaultdict(list), defaultdict[str, Basis](Basis)
        states = defaultdict[object, _States](lambda: _States(*(copied(self._state) for _ in range(3))))
        with same_draws(), np.errstate(all="ignore"):
            for case in cases:
                chip, naming = case.source.generation, storage.naming(f"case {case.name}")
                try:
                    with muted() if case.is_borrowed else nullcontext() if case.name is None else naming:
                        audit = self._audit(case, states[case.sequence], bases[chip], observe)
                except AneError:
                    if case.is_borrowed:  # at a position that it cannot take, for one
                        continue
                    raise
                audits[chip].append((case.name, _with_origin(audit, case, bases[chip])))
        return [
            merged(each)._replace(grade=str(bases[chip].grade), rests_on=bases[chip].weakest)
            for chip, each in audits.items()
        ]

    def _audit(self, case: AuditCase, states: _States, basis: Basis, observe: Observer | None) -> Audit:
        source, graph, truth = case.source, graph_of(case.source), None
        if self._state and not (source.source and any(x.states for x in source.source.file.functions.values())):
            raise AneError("state: found a model without a state, expected one that has one")
        if self.against:
            if not graph:
                raise AneError("against: found only tasks to audit, expected a model whose layers can be compared")
            truth = self._truth(self.against, tuple((x.name, x.shape) for x in source.inputs), case.function)
        _enforce_memory(source, [each for each in (graph, truth) if each], self._options.assume_idle)
        if not graph:
            return audit_tasks(case, states.chip, states.reference, self.rtol, self._options, basis)
        audited = audit_graph(case, graph, states.chip, states.reference, self.rtol, basis)
        if observe:
            observe(case, audited)
        audit = audit_against(audited, truth, case.inputs, states.against) if truth else audited.audit
        return with_changed_codes(audit, graph)._replace(is_quantised=is_quantised(graph))


def _with_origin(audit: Audit, case: AuditCase, basis: Basis) -> Audit:
    """What follows from the model and the chip, whatever the values."""
    source = case.source
    hazards = (LayerFinding("the program", "", *wording.hazard(x), inf, is_fatal=True) for x in basis.hazards)
    audit = audit._replace(generation=source.generation, findings=(*hazards, *audit.findings))
    if not source.programs:
        audit = audit._replace(notes=(*audit.notes, _ALL_ON_CPU))
    if case.function and source.source:
        others = tuple(name for name in source.source.file.functions if name != case.function)
        notes = (wording.borrowed(case.function),) * case.is_borrowed
        audit = audit._replace(functions=(case.function,), unaudited=others, notes=audit.notes + notes)
    if not (graph := source.layer_graph):
        return audit
    defects = (KnownDefect(x.name, x.layer, x.message, x.source) for x in encounters(graph, [source.generation]))
    operands = (each for layer in graph.layers for listed in layer.operands.values() for each in listed)
    has_codes = any(x.compression.bits < 16 for x in operands) or any("quantize" in x.mil_op for x in graph.layers)
    return audit._replace(defects=tuple(defects), is_quantised=audit.is_quantised or has_codes)
