"""The arithmetic of the chip as short NumPy definitions: fp16, the MAC, LUTs and reductions."""
