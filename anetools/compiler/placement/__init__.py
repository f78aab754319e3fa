"""Placement: buffer allocation, tiling and the dependencies between tasks."""
