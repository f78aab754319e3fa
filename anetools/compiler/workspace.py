"""A program under construction: its inputs and outputs, the values between them, and their tasks."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from anetools.compiler.placement.allocation import allocate
from anetools.compiler.selection.filters import known_dtype
from anetools.compiler.selection.movement import copy
from anetools.compiler.selection.region import Region
from anetools.compiler.selection.schedule import Draft, Schedule, pieces
from anetools.compiler.values import Value, checked_shape
from anetools.errors import AneError
from anetools.program.blocks import Listing
from anetools.program.buffers import is_addressable
from anetools.program.declared import Declared, complete, four_axes
from anetools.program.model import Program
from anetools.specs import driver
from anetools.specs.compiler import MOST_CHANNELS
from anetools.specs.generations import SCRATCH_BAR
from anetools.tensors import ROW_ALIGNMENT, default_strides

_LARGEST_INTERLEAVE = 15
_BARS = range(SCRATCH_BAR + 1, driver.BARS)


class Workspace:
    def __init__(self) -> None:
        self.schedule = Schedule()
        self.tensors: dict[str, Declared] = {}  # in the order in which they take free BARs
        self.place = ""  # of the next op in its source
        self._regions: dict[Value, Region] = {}
        self._steps: dict[Value, list[Draft]] = {}

    def region(self, value: Value) -> Region:
        if not isinstance(value, Value) or value not in self._regions:
            found = "a value of another builder" if isinstance(value, Value) else type(value).__name__
            raise AneError(f"found {found}, expected a value from this builder's `input` or from one of its ops")
        return self._regions[value]

    def steps(self, value: Value) -> list[Draft]:
        """The tasks that made a value."""
        self.region(value)
        return self._steps[value]

    @contextmanager
    def op(self, name: str, shape: Sequence[int], dtype: str | None = None) -> Iterator[tuple[Value, Region]]:
        """The result of one op, whose tasks are added inside the block. A failed op leaves none."""
        value = Value(checked_shape(shape), known_dtype("dtype", dtype or "float16"))
        region, first = Region.fresh(four_axes(value.shape), value.dtype), len(self.schedule.drafts)
        self.schedule.origin = f"{name}{self.place}"
        try:
            yield value, region
        except BaseException:
            del self.schedule.drafts[first:]
            raise
        self._regions[value] = region
        self._steps[value] = [step for step in self.schedule.drafts[first:] if isinstance(step, Draft)]

    def read(self, tensor: Declared) -> Value:
        source, is_plain = self._bound(tensor)
        with self.op(f"input {tensor.name}", tensor.shape or (), source.dtype) as (value, target):
            if is_plain:
                target.buffer.tensor = tensor
            else:
                for outer, inner in _parts(source, target, tensor.interleave):
                    copy(self.schedule, outer, inner)
        return value

    def write(self, tensor: Declared, value: Value) -> None:
        """The op that made the value writes the tensor itself, where it can."""
        source = self.region(value)
        tensor = tensor._replace(shape=value.shape, dtype=tensor.dtype or value.dtype)
        target, is_plain = self._bound(tensor)
        if is_plain and source.buffer.tensor is None and target.dtype == value.dtype:
            source.buffer.tensor = tensor
        else:
            self.schedule.origin = f"output {tensor.name}"
            for outer, inner in _parts(target, source, tensor.interleave):
                copy(self.schedule, inner, outer)

    def _bound(self, tensor: Declared) -> tuple[Region, bool]:
        """A tensor's buffer, and whether it has the layout of every other value. If not, it is copied."""
        if not isinstance(tensor.name, str) or not tensor.name:
            raise AneError(f"name: found {tensor.name!r}, expected some text")
        if tensor.name in self.tensors:
            raise AneError(f"found a second tensor named {tensor.name!r}, expected each to have its own name")
        if not 1 <= tensor.interleave <= _LARGEST_INTERLEAVE:
            raise AneError(f"interleave: found {tensor.interleave}, expected 1 to {_LARGEST_INTERLEAVE}")
        if tensor.bar is not None and tensor.bar not in _BARS:
            raise AneError(f"bar: found {tensor.bar}, expected {_BARS[0]} to {_BARS[-1]}")
        dtype = known_dtype("dtype", tensor.dtype or "float16")
        region = Region.fresh(four_axes(checked_shape(tensor.shape or ())), dtype)
        (laid_out,) = complete([tensor], 4, False)
        strides = laid_out.strides
        if len(strides) != 4 or any(each % ROW_ALIGNMENT for each in strides[:3]) or not is_addressable(laid_out):
            raise AneError(
                f"strides: found {list(strides)}, expected three multiples of 64 that hold the tensor,"
                " then the element's size"
            )
        self.tensors[tensor.name] = region.buffer.tensor = tensor
        is_plain = tensor.interleave == 1 and strides == default_strides(region.shape, dtype)
        steps = (*strides[:3], region.steps[3] * tensor.interleave)
        return region if is_plain else region._replace(steps=steps), is_plain

    def listing(self, frame: Program, bars_by_name: bool = False, taken_bars: Sequence[int] = ()) -> Listing:
        if not any(tensor.is_output for tensor in self.tensors.values()):
            raise AneError("outputs: found none, expected at least one")
        tensors = complete(list(self.tensors.values()), frame.chip.traits.first_bar, bars_by_name, taken_bars)
        return allocate(replace(frame, tensors=tensors), self.schedule.drafts)


def _parts(outer: Region, inner: Region, interleave: int) -> Iterator[tuple[Region, Region]]:
    """A tensor and its plain copy, a task's channels at a time. The tensor's channel stride spans `interleave`."""
    for (channels,) in pieces(inner.shape[1:2], (MOST_CHANNELS - MOST_CHANNELS % interleave,)):
        count = channels.stop - channels.start
        yield outer.part(1, channels.start // interleave, count), inner.part(1, channels.start, count)
