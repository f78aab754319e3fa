"""Run a program."""

import warnings
from collections.abc import Mapping
from weakref import WeakKeyDictionary

from numpy.typing import ArrayLike

from anetools.arrays import Array
from anetools.emulator.session import Run, Session
from anetools.errors import AneError, AneWarning
from anetools.program.model import Program

_sessions: WeakKeyDictionary[Program, Session] = WeakKeyDictionary()


def session_for(program: Program, assume_idle: bool = False) -> Session:
    """A program is checked and planned once, however many inputs it runs."""
    if not isinstance(program, Program):
        raise AneError(f"program: found a {type(program).__name__}, expected a Program, such as `load` returns")
    if program not in _sessions:
        _sessions[program] = Session(program, assume_idle)
    session = _sessions[program]
    if session.idle_bits and not assume_idle:
        raise session.refusal(*session.idle_bits)
    return session


machine_for = session_for


def run(
    program: Program,
    inputs: Mapping[str, ArrayLike],
    *,
    arithmetic: str = "exact",
    strict: bool = False,
    assume_idle: bool = False,
) -> dict[str, Array]:
    """Execute a program, and return each output as an [N, C, H, W] array.

    `arithmetic="ideal"` computes in float64. An inferred rule gives an AneWarning, or with `strict` an AneError.
    """
    execution = Run(session_for(program, assume_idle), inputs, arithmetic, strict)
    outputs = execution.finish()
    for message in execution.warnings():
        warnings.warn(message, AneWarning, stacklevel=2)
    if execution.overflow:
        warnings.warn(execution.overflow.describe(), AneWarning, stacklevel=2)
    return outputs
