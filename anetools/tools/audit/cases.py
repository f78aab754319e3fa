"""An audit over any number of inputs."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import NamedTuple, TypeAlias

from anetools.base.errors import AneError, AneWarning
from anetools.graph.ops.boundary import same_draws
from anetools.runtime import storage
from anetools.runtime.executable import Executable, Inputs
from anetools.runtime.execution import Basis, Execution, Options, session_for
from anetools.tools.audit.graphs import GraphAudit, audit_graph
from anetools.tools.audit.report import Audit, CaseAudit, merged
from anetools.tools.audit.stages import graph_of
from anetools.tools.audit.tasks import audit_tasks


class AuditCase(NamedTuple):
    name: str | None  # only one of several has one
    inputs: Inputs


Bound: TypeAlias = Iterable[tuple[AuditCase, Executable]]
"""Each case with what runs it. A model is compiled for the shapes of a case's arrays."""


class Auditor:
    def __init__(self, rtol: float, assume_idle: bool = False) -> None:
        if not (isinstance(rtol, int | float) and rtol >= 0):
            raise AneError(f"rtol: found {rtol!r}, expected a number of 0 or more")
        self.rtol, self.basis, self._options = rtol, Basis(), Options(assume_idle=assume_idle)

    def audit(self, cases: Bound, witness: Callable[[GraphAudit], None] | None = None) -> Audit:
        """`witness` sees each case's values, which are then dropped."""
        with same_draws():
            return merged(self._each(cases, witness), self.rtol)

    def _each(
        self, cases: Bound, witness: Callable[[GraphAudit], None] | None
    ) -> Iterator[tuple[str | None, CaseAudit]]:
        for (name, inputs), source in cases:
            with nullcontext() if name is None else storage.naming(f"case {name}"):
                results = Execution(source, inputs, self._options, self.basis).finish()
                if graph_of(source):
                    evidence = audit_graph(source, inputs, results, self.rtol)
                    if witness:
                        witness(evidence)
                    found = evidence.audit
                    del evidence
                else:
                    session = session_for(source.program, self._options.assume_idle)
                    found = audit_tasks(session, inputs, results, self.rtol)
            yield name, found

    def issue_warnings(self) -> None:
        """Of what the runs rest on, at the line that called the caller."""
        for message in self.basis.warnings():
            warnings.warn(message, AneWarning, stacklevel=3)
