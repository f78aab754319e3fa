"""Compiled kernels, bit-identical to the NumPy definitions in `mac`, `winograd`, `formula` and `reduction`.

Tensors are float16 views with any non-negative strides. An output never overlaps an input.
"""

from anetools.emulator.kernels.compiler import CAN_COMPILE
from anetools.emulator.kernels.convolution import Convolution
from anetools.emulator.kernels.elementwise import combine, look_up
from anetools.emulator.kernels.pooling import pool_extreme
from anetools.emulator.kernels.reduction import extremes, unit_sums
from anetools.emulator.kernels.winograd import Winograd

__all__ = ["CAN_COMPILE", "Convolution", "Winograd", "combine", "extremes", "look_up", "pool_extreme", "unit_sums"]
