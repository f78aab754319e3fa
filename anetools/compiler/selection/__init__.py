"""Nodes to steps: which engine does the work, cut down to the size of a task."""
