"""The kernels' source. They give the bits of the NumPy definitions in `numerics` and `formula`.

Only the process that builds them imports these modules. numba compiles the loops, and `vectors` what is inside them.
"""
