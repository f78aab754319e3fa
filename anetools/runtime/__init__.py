"""Run a program or a model."""

import warnings

from anetools.base.errors import AneWarning
from anetools.runtime.progress import Execution, Options
from anetools.runtime.sessions import session_for
from anetools.runtime.stages import Inputs, Outputs, Runnable

__all__ = ["Execution", "Options", "issue_warnings", "run", "session_for"]


def run(
    program: Runnable,
    inputs: Inputs,
    *,
    arithmetic: str = "exact",
    strict: bool = False,
    assume_idle: bool = False,
) -> Outputs:
    """Execute a program, and return each output as an [N, C, H, W] array; or a model, in its own shapes.

    `arithmetic="ideal"` runs the tasks in float64, and "reference" the graph of a model or of ops. An inferred rule
    gives an AneWarning, or with `strict` an AneError. So does an unknown bit, with `assume_idle`; without, it is
    refused. Finite values that become infinite on the way give an AneWarning.
    """
    execution = Execution(program, inputs, Options(arithmetic, strict, assume_idle))
    outputs = execution.finish()
    issue_warnings(execution)
    return outputs


def issue_warnings(execution: Execution) -> None:
    """At the line that called the caller."""
    for message in execution.warnings():
        warnings.warn(message, AneWarning, stacklevel=3)
