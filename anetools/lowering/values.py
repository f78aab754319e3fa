"""The tensors that ops take and give, and a program's inputs and outputs among them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import prod

from anetools.errors import AneError, one_of
from anetools.listing.model import Listing
from anetools.listing.tensors import Declared, complete, four_axes
from anetools.lowering.allocation import allocate
from anetools.lowering.filters import known_dtype
from anetools.lowering.graph import Graph
from anetools.lowering.movement import copy
from anetools.lowering.region import Region
from anetools.operation.buffers import is_addressable
from anetools.program import ROW_ALIGNMENT, Program, default_strides

Axis = int | str
_LETTERS = "nchw"


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a program that is being built. It has up to four axes: the last ones of N, C, H, W."""

    shape: tuple[int, ...]
    dtype: str
    _region: Region = field(repr=False)
    _graph: Graph = field(repr=False)

    def _axis(self, axis: Axis) -> int:
        """As one of the four."""
        if isinstance(axis, str):
            if axis.lower() not in tuple(_LETTERS):
                raise AneError(f"axis: {one_of(axis, _LETTERS)}, or a number")
            return _LETTERS.index(axis.lower())
        if not -len(self.shape) <= axis < len(self.shape):
            raise AneError(
                f"axis: found {axis}, expected {-len(self.shape)} to {len(self.shape) - 1} for shape {list(self.shape)}"
            )
        return 4 - len(self.shape) + axis % len(self.shape)

    def _axes(self, axes: Axis | Sequence[Axis]) -> list[int]:
        found = [self._axis(axis) for axis in (axes if isinstance(axes, Sequence) else [axes])]
        if not found or len(set(found)) < len(found):
            raise AneError(f"axes: found {axes}, expected each axis at most once")
        return found


class Tensors:
    """The part of a builder that is not ops."""

    def __init__(self) -> None:
        self._graph = Graph()
        self._declared: dict[str, Declared] = {}
        self._place = ""  # of the next op in its source
        self._steps_of: dict[Value, range] = {}

    def input(
        self,
        name: str,
        shape: Sequence[int],
        *,
        dtype: str = "float16",
        strides: Sequence[int] | None = None,
        interleave: int = 1,
        bar: int | None = None,
    ) -> Value:
        """Declare an input. Strides are bytes for N, C, H and W; by default rows are padded to 64 bytes."""
        steps = None if strides is None else tuple(strides)
        return self._read(Declared(name, False, tuple(map(int, shape)), dtype, steps, interleave, bar))

    def output(
        self,
        name: str,
        value: Value,
        *,
        dtype: str | None = None,
        strides: Sequence[int] | None = None,
        interleave: int = 1,
        bar: int | None = None,
    ) -> None:
        """Make a value an output. Later ops may still read it."""
        steps = None if strides is None else tuple(strides)
        tensor = Declared(name, True, value.shape, dtype or value.dtype, steps, interleave, bar)
        source, (region, is_plain) = self._region_of(value), self._bound(tensor)
        if is_plain and source.buffer.tensor is None and region.dtype == value.dtype:
            source.buffer.tensor = tensor
        else:
            self._graph.origin = f"output {name}"
            copy(self._graph, source, region)

    def _read(self, tensor: Declared) -> Value:
        region, is_plain = self._bound(tensor)
        with self._op(f"input {tensor.name}", tensor.shape or (), region.dtype) as value:
            if is_plain:
                value._region.buffer.tensor = tensor
            else:
                copy(self._graph, region, value._region)
        return value

    def _bound(self, tensor: Declared) -> tuple[Region, bool]:
        """A tensor's buffer, and whether it has the layout of every other value. If not, it is copied."""
        if tensor.name in self._declared:
            raise AneError(f"found a second tensor named {tensor.name!r}, expected each to have its own name")
        dtype = known_dtype("dtype", tensor.dtype or "float16")
        region = Region.fresh(four_axes(_checked(tensor.shape or ())), dtype)
        (complete_tensor,) = complete([tensor], 4, False)
        strides, interleave = complete_tensor.strides, tensor.interleave
        if not 1 <= interleave < 16:
            raise AneError(f"interleave: found {interleave}, expected 1 to 15")
        if (
            len(strides) != 4
            or any(each % ROW_ALIGNMENT for each in strides[:3])
            or not is_addressable(complete_tensor)
        ):
            raise AneError(
                f"strides: found {list(strides)}, expected multiples of 64 that hold it, then the element's size"
            )
        self._declared[tensor.name] = region.buffer.tensor = tensor
        is_plain = interleave == 1 and strides == default_strides(region.shape, dtype)
        return region if is_plain else region._replace(steps=strides), is_plain

    def _region_of(self, value: Value) -> Region:
        if not isinstance(value, Value) or value._graph is not self._graph:
            raise AneError(f"found {type(value).__name__}, expected a value from this builder")
        return value._region

    @contextmanager
    def _op(self, name: str, shape: Sequence[int], dtype: str | None = None) -> Iterator[Value]:
        """The result of one op, whose tasks are added inside the block. A failed op leaves none."""
        dtype, first = known_dtype("dtype", dtype or "float16"), len(self._graph.steps)
        value = Value(_checked(shape), dtype, Region.fresh(four_axes(_checked(shape)), dtype), self._graph)
        self._graph.origin = f"{name}{self._place}"
        try:
            yield value
        except BaseException:
            del self._graph.steps[first:]
            raise
        self._steps_of[value] = range(first, len(self._graph.steps))

    def _listing(self, frame: Program, by_name: bool = False, taken: Sequence[int] = ()) -> Listing:
        if not any(tensor.is_output for tensor in self._declared.values()):
            raise AneError("outputs: found none, expected at least one")
        tensors = complete(list(self._declared.values()), frame.chip.traits.first_bar, by_name, taken)
        return allocate(replace(frame, tensors=tensors), self._graph.steps)


def _checked(shape: Sequence[int]) -> tuple[int, ...]:
    if not 1 <= len(shape) <= 4 or min(shape) < 1 or prod(shape) >> 32:
        raise AneError(f"shape: found {list(shape)}, expected 1 to 4 axes, none empty, of under 2^32 elements")
    return tuple(shape)
