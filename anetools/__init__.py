"""Disassemble, assemble, compare and run Apple Neural Engine programs."""
