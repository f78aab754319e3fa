"""Run a program."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

from numpy.typing import ArrayLike

from anetools.arrays import Array
from anetools.emulator.machine import Machine, Run
from anetools.errors import AneError, AneWarning
from anetools.program.model import Program

_machines: WeakKeyDictionary[Program, Machine] = WeakKeyDictionary()


def machine_for(program: Program) -> Machine:
    """A program is decoded and checked once, however many inputs it runs."""
    if program not in _machines:
        # On a copy: a machine that held its own key would keep both alive for ever.
        _machines[program] = Machine(replace(program))
    return _machines[program]


def run(
    program: Program, inputs: Mapping[str, ArrayLike], *, arithmetic: str = "exact", strict: bool = False
) -> dict[str, Array]:
    """Execute a program, and return each output as an [N, C, H, W] array.

    `arithmetic="ideal"` computes in float64. An inferred rule gives an AneWarning, or with `strict` an AneError.
    """
    if not isinstance(program, Program):
        raise AneError(f"program: found a {type(program).__name__}, expected a Program, such as `load` returns")
    execution = Run(machine_for(program), inputs, arithmetic, strict)
    outputs = execution.finish()
    if message := execution.inferred_warning():
        warnings.warn(message, AneWarning, stacklevel=2)
    return outputs
