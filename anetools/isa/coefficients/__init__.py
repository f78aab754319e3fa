"""Weights, biases and tables: their layout over the cores, and their bytes."""
