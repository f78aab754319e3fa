"""Moved to anetools.program.values.coefficients."""

from anetools.program.values.coefficients import read_table as read_table
