"""Instruction selection: which engine computes each node, in pieces that fit a task."""
