"""A MIL function as plain data: what its text and its protobuf both say."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError, one_of

BITS = {"int4": 4, "uint1": 1, "uint2": 2, "uint3": 3, "uint4": 4, "uint6": 6}
"""The types that are narrower than a byte."""

_WHOLE_TYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NUMPY = {"fp16": "float16", "fp32": "float32", "fp64": "float64", "bf16": "float32", "bool": "bool", "string": "str"}
_NUMPY |= {name: name for name in _WHOLE_TYPES} | {name: f"{name[:-1]}8" for name in BITS}


class Type(NamedTuple):
    element: str  # fp16, int32 and so on; or state, list, tuple or dict for what is no tensor
    shape: tuple[int | None, ...] = ()  # None is an open extent
    held: "Type | None" = None  # the tensor inside a state

    @property
    def numpy(self) -> np.dtype:
        if self.element not in _NUMPY:
            raise AneError(f"type: {one_of(self.element, _NUMPY)}")
        return np.dtype(_NUMPY[self.element])


Argument = str | Array
"""The name of a variable, or a literal."""


class Statement(NamedTuple):
    op: str
    results: Mapping[str, Type]
    arguments: Mapping[str, tuple[Argument, ...]]  # with its attributes; a list of operands has several
    place: str = ""
    blocks: tuple["Block", ...] = ()  # the branches of a cond; the condition and the body of a while_loop

    @property
    def layer(self) -> str:
        named = self.arguments.get("name", ())
        if named and isinstance(named[0], np.ndarray) and named[0].size == 1:
            return str(named[0].item())
        return next(iter(self.results), self.op)


class Block(NamedTuple):
    inputs: Mapping[str, Type]
    statements: tuple[Statement, ...]
    outputs: tuple[str, ...]


class Feature(NamedTuple):
    """What a model declares of an input or an output, beyond its type."""

    colours: str = ""  # of an image: rgb, bgr, gray or gray16
    default_shape: tuple[int, ...] | None = None
    shapes: tuple[tuple[int, ...], ...] = ()  # the enumerated ones
    ranges: tuple[tuple[int, int], ...] = ()  # the lowest and the highest of each extent; -1 for no highest
    fill: float | None = None  # of an optional input: the value of every element where it is left out

    def admits(self, shape: tuple[int, ...]) -> bool:
        if self.shapes:
            return shape in self.shapes
        bounds = zip(shape, self.ranges, strict=False)
        return all(low <= extent and (high < 0 or extent <= high) for extent, (low, high) in bounds)

    @property
    def declared(self) -> str:
        if self.shapes:
            return " or ".join(str(list(each)) for each in self.shapes)
        extents = (str(low) if low == high else f"{low}..{high if high >= 0 else ''}" for low, high in self.ranges)
        return f"[{', '.join(extents)}]"


class Function(NamedTuple):
    inputs: Mapping[str, Type]
    statements: tuple[Statement, ...]
    outputs: tuple[str, ...]
    features: Mapping[str, Feature] = {}

    @property
    def flexibility(self) -> str:
        features = self.features.values()
        if any(low != high for each in features for low, high in each.ranges):
            return "ranged"
        return "enumerated" if any(len(each.shapes) > 1 for each in features) else ""
