"""An NE task's coefficients and inputs, arranged for arithmetic.

The output channels that read the same inputs form a unit: a group, or with unicast one channel. A unit has a
lane for each of its channels and phases.
"""

from functools import cached_property
from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.context import fill_value
from anetools.isa import strided
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.operation import Neural
from anetools.numerics.precision import Precision

_CODES = np.r_[0:256, -256:0]  # each is its own index


class Lanes:
    def __init__(self, engine: Neural, groups: int, coefficients: Coefficients) -> None:
        self.engine, self.groups, self.coefficients = engine, groups, coefficients
        self.units = groups * (engine.outputs if engine.unicast else 1)
        self.count = prod(engine.window.phases) * (1 if engine.unicast else engine.outputs)

    def _by_lane(self, values: Array, *tail: int) -> Array:
        """Logical coefficients as [unit, lane, ...], repeated where groups share them."""
        by_group = values.reshape(-1, self.units * self.count // self.groups, *tail)
        if len(by_group) != self.groups:
            by_group = np.broadcast_to(by_group, (self.groups, *by_group.shape[1:]))
        return by_group.reshape(self.units, self.count, *tail)

    @cached_property
    def weights(self) -> Array:
        """[unit, lane, input channel, tap row, tap column], as fp16.

        An integer stands for its value less the zero point, over 2^binary_point. fp16 holds that exactly.
        """
        stored, zero_point = self.coefficients.weights, self.coefficients.zero_point
        if stored is None:
            shape = (self.units, self.count, self.engine.fan_in, *self.engine.window.size)
            return np.broadcast_to(np.float16(1), shape)
        weights = self._by_lane(stored, *stored.shape[-3:])
        if stored.dtype.kind == "f":
            return weights
        codes = weights if zero_point is None else weights - self._by_lane(zero_point.astype(np.int16), 1, 1, 1)
        return np.asarray(np.ldexp(_CODES, -self.engine.binary_point).astype(np.float16)[codes])

    def shared_bias_and_scale(self, precision: Precision) -> tuple[float, float]:
        """Those of the registers, with their shifts applied."""
        bias = precision.number(self.engine.acc_bias) * 2.0**self.engine.bias_shift
        return bias, precision.number(self.engine.scale) * 2.0**-self.engine.right_shift

    def bias_and_scale(self, precision: Precision) -> tuple[Array, Array]:
        """Both as [unit, lane]."""
        bias, scale = (np.full((self.units, self.count), each) for each in self.shared_bias_and_scale(precision))
        if self.coefficients.bias is not None:
            bias += self._by_lane(precision.widen(self.coefficients.bias)) * 2.0**self.engine.bias_shift
        if self.coefficients.scale is not None:
            scale *= self._by_lane(precision.widen(self.coefficients.scale))
        return bias, scale

    def by_unit(self, x: Array) -> Array:
        """One depth slice as [unit, input channel, row, column]."""
        return x.reshape(self.units, self.engine.fan_in, *x.shape[-2:])

    def windows(self, x: Array, paired: bool = False) -> Array:
        """One depth slice as [unit, output row, output column, input channel, tap row, tap column].

        A paired window serves two neighbouring columns, as in Winograd's form.
        """
        window, (rows, columns) = self.engine.window, self.weights.shape[-2:]
        if paired:
            pairs = -(-window.positions[1] // 2)
            window = window._replace(positions=(window.positions[0], pairs), stride=(window.stride[0], 2))
            columns += 1
        return np.moveaxis(strided.windows(self.by_unit(x), window, (rows, columns), fill_value(window.fill)), 1, 3)

    def by_phase(self, by_lane: Array) -> Array:
        """[unit, lane, position] as [group, channel, row, its phase, column, its phase]."""
        window = self.engine.window
        return by_lane.reshape(-1, self.engine.outputs, *window.phases, *window.positions).transpose(0, 1, 4, 2, 5, 3)

    def placed(self, by_lane: Array) -> Array:
        """[unit, lane, position] as [group, channel, row, column]: a position's phases land side by side."""
        groups, outputs, rows, up, columns, across = (split := self.by_phase(by_lane)).shape
        return split.reshape(groups, outputs, rows * up, columns * across)

    def origin(self, group: int, channel: int, row: int, column: int) -> tuple[int, int, int, int]:
        """The unit, lane and position that `placed` puts at an element."""
        up, across = self.engine.window.phases
        flat_lane = ((group * self.engine.outputs + channel) * up + row % up) * across + column % across
        return flat_lane // self.count, flat_lane % self.count, row // up, column // across
