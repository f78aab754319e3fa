"""Moved to anetools.program.values.arrays."""

from anetools.program.values.arrays import ArrayReader as ArrayReader
from anetools.program.values.arrays import names_a_file as names_a_file
