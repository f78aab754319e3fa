"""A convolution with prepared weights, and the choice of its kernel."""

from functools import cached_property

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.kernels import dots, panels
from anetools.numerics.arithmetic import round_half_away
from anetools.numerics.mac import GRID


class Convolution:
    """Weights [G, O, U, Kh, Kw] with a bias and a scale [G, O], for any number of runs.

    The padding is (top, left); the size of the output implies the other two sides. `drops` is false for
    weights that stand for integers.
    """

    def __init__(
        self,
        weights: Array,
        bias: Array,
        scale: Array,
        *,
        stride: tuple[int, int],
        padding: tuple[int, int],
        relu: bool,
        drops: bool = True,
    ) -> None:
        groups, outputs, self._channels, height, width = weights.shape
        self._words = weights.view(np.uint16).reshape(groups, outputs, -1)
        self._bias = round_half_away(np.array(bias, np.float64, order="C") * GRID)
        self._scale = np.array(scale, np.float64, order="C")
        self._floor, self._drops = 0.0 if relu else -np.inf, drops
        self._geometry = (height, width), stride, padding
        self._packed: tuple[Array, Array] | None = None
        self._was_packed = False
        if not self._bias.shape == self._scale.shape == (groups, outputs):
            raise ValueError(f"bias {bias.shape} and scale {scale.shape} do not fit weights {weights.shape}")

    def _pack(self) -> tuple[Array, Array]:
        """Packed weights take twice the room of fp16 ones, so they are kept only from their second use on."""
        packed = self._packed or panels.pack(self._words)
        self._packed = packed if self._was_packed else None
        self._was_packed = True
        return packed

    @cached_property
    def _dense_words(self) -> Array:
        return np.ascontiguousarray(self._words)

    def __call__(self, x: Array, out: Array) -> Array:
        """Fill out [G, O, Ho, Wo] from x [G, U, H, W], and give the flat indices that overflowed."""
        if x.shape[:2] != (len(self._words), self._channels) or out.shape[:2] != self._bias.shape:
            raise ValueError(f"input {x.shape} and output {out.shape} do not fit the weights")
        x, out = x.view(np.uint16), out.view(np.uint16)
        settings = self._bias, self._scale, self._floor, self._drops, self._geometry
        few = out.shape[2] * out.shape[3] <= dots.MOST_POSITIONS
        if few and dots.try_convolve(x, out, self._dense_words, *settings):
            return np.empty(0, np.int64)
        return panels.convolve(x, out, self._pack(), *settings)
