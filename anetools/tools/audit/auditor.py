"""An audit over any number of inputs."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from math import inf, prod
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from anetools.base.errors import AneError, AneWarning
from anetools.base.limits import enforce
from anetools.compiler.defects import encounters
from anetools.graph.graph import Graph
from anetools.graph.ops.boundary import same_draws
from anetools.graph.workload import weight_bytes
from anetools.runtime import storage
from anetools.runtime.executable import Executable, Inputs
from anetools.runtime.execution import Basis, Execution, Options, session_for
from anetools.runtime.model_files import is_model, read_model
from anetools.tools.audit import wording
from anetools.tools.audit.graphs import GraphAudit, audit_graph
from anetools.tools.audit.losses import graph_of
from anetools.tools.audit.quantisation import audit_against, is_quantised, with_changed_codes
from anetools.tools.audit.report import Audit, KnownDefect, LayerFinding, merged
from anetools.tools.audit.tasks import audit_tasks

# Measured bounds: the float32 copies that an audit holds of all tensors, and the float64 ones of the largest.
_COPIES_OF_ALL, _COPIES_OF_LARGEST = 3, 12
_BYTES_PER_WEIGHT = 5  # in the programs and their sessions


class AuditCase(NamedTuple):
    name: str | None  # only one of several has one
    inputs: Inputs
    source: Executable  # a model is compiled for the shapes of the case's arrays


Cases: TypeAlias = Iterable[AuditCase]


def _enforce_memory(source: Executable, graphs: Sequence[Graph], assume_idle: bool) -> None:
    sizes = [x.size for graph in graphs for x in graph.nodes if x.constant is None]
    if not graphs:
        sessions = (session_for(each, assume_idle) for each in source.programs)
        sizes = [prod(x.result.shape) for session in sessions for x in session.operations]
    weights = sum(weight_bytes(x.nodes) + _BYTES_PER_WEIGHT * weight_bytes(x.nodes, 1) for x in graphs)
    weights += 8 * max((weight_bytes([node], 1) for x in graphs for node in x.nodes), default=0)
    tensors = 4 * _COPIES_OF_ALL * sum(sizes) + 8 * _COPIES_OF_LARGEST * max(sizes, default=0)
    enforce("memory", weights + tensors, "bytes that an audit holds")


class Auditor:
    def __init__(self, rtol: float, assume_idle: bool = False, against: Path | None = None) -> None:
        if not (isinstance(rtol, int | float) and rtol >= 0):
            raise AneError(f"rtol: found {rtol!r}, expected a number of 0 or more")
        if against and not is_model(against):
            raise AneError(f"against: found {against}, expected a model: ONNX, Core ML or MIL")
        self.rtol, self.against, self.basis = rtol, against, Basis()
        self._options = Options(assume_idle=assume_idle)

    def audit(self, cases: Cases, observe: Callable[[GraphAudit], None] | None = None) -> Audit:
        """`observe` sees each case's values, which are then dropped."""
        audits = []
        with same_draws(), np.errstate(all="ignore"):
            for case in cases:
                with nullcontext() if case.name is None else storage.naming(f"case {case.name}"):
                    audit = _with_core_mls_view(self._audit(case, observe), case.source)
                hazards = (LayerFinding("the program", "", *wording.hazard(x), inf) for x in self.basis.hazards)
                audits.append((case.name, audit._replace(findings=(*hazards, *audit.findings))))
        return merged(audits)

    def _audit(self, case: AuditCase, observe: Callable[[GraphAudit], None] | None) -> Audit:
        source, inputs, graph, reference = case.source, case.inputs, graph_of(case.source), None
        if self.against:
            if not graph:
                raise AneError("against: found only tasks to audit, expected a model whose layers can be compared")
            with storage.naming(self.against):
                _, reference = read_model(self.against, {x.name: x.shape for x in source.inputs}, None)
        _enforce_memory(source, [each for each in (graph, reference) if each], self._options.assume_idle)
        results = Execution(source, inputs, self._options, self.basis).finish()
        if not graph:
            return audit_tasks(source, inputs, results, self.rtol, self._options)
        audited = audit_graph(source, graph, inputs, results, self.rtol)
        if observe:
            observe(audited)
        audit = audit_against(audited, reference, inputs, results) if reference else audited.audit
        return with_changed_codes(audit, graph)._replace(is_quantised=is_quantised(graph))

    def issue_warnings(self) -> None:
        """Of what the runs rest on, at the line that called the caller."""
        for message in self.basis.warnings():
            warnings.warn(message, AneWarning, stacklevel=3)


def _with_core_mls_view(audit: Audit, source: Executable) -> Audit:
    """The known defects that a model meets, and whether it is quantised."""
    if not (graph := source.layer_graph):
        return audit
    defects = (KnownDefect(x.name, x.layer, x.message, x.source) for x in encounters(graph, [source.generation]))
    operands = (each for layer in graph.layers for listed in layer.operands.values() for each in listed)
    has_codes = any(x.compression.bits < 16 for x in operands) or any("quantize" in x.mil_op for x in graph.layers)
    return audit._replace(defects=tuple(defects), is_quantised=audit.is_quantised or has_codes)
