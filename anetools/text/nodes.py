"""Moved to anetools.program.values.nodes."""

from anetools.program.values.nodes import Node as Node
from anetools.program.values.nodes import to_integer as to_integer
