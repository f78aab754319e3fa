"""The session's earlier name."""

from anetools.emulator.session import Run
from anetools.emulator.session import Session as Machine

__all__ = ["Machine", "Run"]
