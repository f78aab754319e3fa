"""A function of one number that is a single task."""

from dataclasses import KW_ONLY

from anetools.base.arrays import Array
from anetools.compiler.selection import pointwise
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Schedule
from anetools.graph.activations import Activation, activated
from anetools.graph.node import Elementwise
from anetools.graph.values import to_fp16


class Activate(Elementwise, keyword="activation"):
    """A function of each element. `none` with a `dtype` only converts."""

    function: Activation | None
    _: KW_ONLY
    epsilon: float = 0.0  # added first, in the accumulator, whose step is 2^-16
    dtype: str | None = None

    def evaluate(self, *arrays: Array) -> Array:
        return activated(self.function, arrays[0] + self.epsilon if self.epsilon else arrays[0])

    def lower(self, schedule: Schedule, target: Region, *sources: Region) -> None:
        pointwise.activate(schedule, sources[0], self.function, target, float(to_fp16(self.epsilon)))
