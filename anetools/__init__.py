"""Disassemble, assemble, compare and run Apple Neural Engine programs.

The names below and `anetools.libane` are the public API. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from anetools._version import VERSION

if TYPE_CHECKING:
    from anetools import libane as libane
    from anetools.base.errors import AneError as AneError
    from anetools.base.errors import AneWarning as AneWarning
    from anetools.base.limits import limits as limits
    from anetools.base.tensors import Tensor as Tensor
    from anetools.emulator.device import Device as Device
    from anetools.graph.activations import Activation as Activation
    from anetools.graph.node import Value as Value
    from anetools.runtime.builder import Builder as Builder
    from anetools.runtime.executable import Program as Program
    from anetools.runtime.model import Model as Model
    from anetools.runtime.state import State as State
    from anetools.runtime.storage import load as load
    from anetools.runtime.storage import save as save
    from anetools.tools.audit import audit as audit
    from anetools.tools.audit.report import Audit as Audit
    from anetools.tools.checking import check as check
    from anetools.tools.cost.estimate import Cost as Cost
    from anetools.tools.cost.estimate import cost as cost
    from anetools.tools.diff.differ import diff as diff
    from anetools.tools.diff.difference import Difference as Difference
    from anetools.tools.plan import Plan as Plan
    from anetools.tools.plan import plan as plan
    from anetools.tools.tracing import run as run
    from anetools.tools.tracing import trace as trace
    from anetools.verify.checker import Finding as Finding

__version__ = VERSION

# Each is imported on first use, so that a short command pays only for what it needs.
_MODULES = {
    "Activation": "graph.activations",
    "AneError": "base.errors",
    "AneWarning": "base.errors",
    "Audit": "tools.audit.report",
    "Builder": "runtime.builder",
    "Cost": "tools.cost.estimate",
    "Device": "emulator.device",
    "Difference": "tools.diff.difference",
    "Finding": "verify.checker",
    "Model": "runtime.model",
    "Plan": "tools.plan",
    "Program": "runtime.executable",
    "State": "runtime.state",
    "Tensor": "base.tensors",
    "Value": "graph.node",
    "audit": "tools.audit",
    "check": "tools.checking",
    "cost": "tools.cost.estimate",
    "diff": "tools.diff.differ",
    "limits": "base.limits",
    "load": "runtime.storage",
    "plan": "tools.plan",
    "run": "tools.tracing",
    "save": "runtime.storage",
    "trace": "tools.tracing",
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
