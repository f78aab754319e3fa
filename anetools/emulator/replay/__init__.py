"""Tasks recorded as calls of the compiled kernels, and replayed without Python. Nothing here imports numba."""
