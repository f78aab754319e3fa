"""Readers of models. Each gives a graph."""
