"""Ops that ONNX and MIL both have, made of the ops of the graph."""
