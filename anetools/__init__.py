"""Disassemble, assemble, compare and run Apple Neural Engine programs.

The names below and `anetools.libane` are the public API. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from anetools._version import VERSION

if TYPE_CHECKING:
    from anetools import libane as libane
    from anetools._limits import limits as limits
    from anetools.analysis.checker import Finding as Finding
    from anetools.analysis.checker import check as check
    from anetools.analysis.costs import Cost as Cost
    from anetools.analysis.costs import cost as cost
    from anetools.analysis.differ import diff as diff
    from anetools.analysis.difference import Difference as Difference
    from anetools.builder import Builder as Builder
    from anetools.errors import AneError as AneError
    from anetools.errors import AneWarning as AneWarning
    from anetools.execution import run as run
    from anetools.lowering.activations import Activation as Activation
    from anetools.lowering.values import Value as Value
    from anetools.program import Program as Program
    from anetools.program import Tensor as Tensor
    from anetools.storage import load as load
    from anetools.storage import save as save

__version__ = VERSION

# Each is imported on first use, so that a short command pays only for what it needs.
_MODULES = {
    "Activation": "lowering.activations",
    "AneError": "errors",
    "AneWarning": "errors",
    "Builder": "builder",
    "Cost": "analysis.costs",
    "Difference": "analysis.difference",
    "Finding": "analysis.checker",
    "Program": "program",
    "Tensor": "program",
    "Value": "lowering.values",
    "check": "analysis.checker",
    "cost": "analysis.costs",
    "diff": "analysis.differ",
    "limits": "_limits",
    "load": "storage",
    "run": "execution",
    "save": "storage",
}

if not TYPE_CHECKING:  # a type checker would take any name for granted
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> Any:
        if name == "libane":
            return import_module("anetools.libane")
        if name not in _MODULES:
            raise AttributeError(f"module 'anetools' has no attribute {name!r}")
        return getattr(import_module(f"anetools.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "libane", "__version__"]
