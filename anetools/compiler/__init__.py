"""Graphs of ops to programs."""
