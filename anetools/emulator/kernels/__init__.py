"""Compiled kernels, bit-identical to the NumPy definitions in `arithmetic` and `mac`.

Tensors are float16 views with any non-negative strides. An output never overlaps an input.
"""

from anetools.emulator.kernels.convolution import Convolution
from anetools.emulator.kernels.elementwise import combine, look_up
from anetools.emulator.kernels.pooling import pool_extreme

__all__ = ["Convolution", "combine", "look_up", "pool_extreme"]
