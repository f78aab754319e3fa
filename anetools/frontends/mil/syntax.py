"""A MIL function as plain data: what its text and its protobuf both say."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError, one_of
from anetools.frontends.interface import Classifier, Feature, Interface

BITS = {"int4": 4, "uint1": 1, "uint2": 2, "uint3": 3, "uint4": 4, "uint6": 6}
"""The types that are narrower than a byte."""

SUPPRESSION_MODEL = "nonMaximumSuppression"
"""The op that stands for a pipeline's model of that kind, which has no MIL."""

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

    @property
    def captured(self) -> list[str]:
        """The variables that its blocks read from outside."""
        names: list[str] = []
        for block in self.blocks:
            own = {*block.inputs, *(name for each in block.statements for name in each.results)}
            read = [name for each in block.statements for name in (*each.operands, *each.captured)]
            names += [name for name in (*read, *block.outputs) if name not in own]
        return list(dict.fromkeys(names))

    @property
    def operands(self) -> list[str]:
        return [each for given in self.arguments.values() for each in given if isinstance(each, str)]

    @property
    def written_states(self) -> list[str]:
        """By its blocks."""
        writes = (each.arguments.get("input", ()) for each in flattened([self]) if each.op == "write_state")
        return list(dict.fromkeys(name for given in writes for name in given if isinstance(name, str)))


def flattened(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Each after those of its blocks."""
    for statement in statements:
        for block in statement.blocks:
            yield from flattened(block.statements)
        yield statement


class Block(NamedTuple):
    inputs: Mapping[str, Type]
    statements: tuple[Statement, ...]
    outputs: tuple[str, ...]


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

    @property
    def interface(self) -> Interface:
        open_inputs = [name for name, kind in self.inputs.items() if None in kind.shape]
        states = {name: tuple(n or 1 for n in kind.shape) for name, kind in self.inputs.items() if kind.held}
        inputs = {name: tuple(kind.shape) for name, kind in self.inputs.items() if not kind.held}
        return Interface(self.features, open_inputs, states, self.classifier, inputs)

    @property
    def classifier(self) -> Classifier | None:
        statement = next((each for each in self.statements if each.op == "classify"), None)
        if statement is None:
            return None
        values = {name: x.arguments.get("val", ()) for x in self.statements if x.op == "const" for name in x.results}
        scores, classes = (next(iter(statement.arguments.get(key, ())), "") for key in ("probabilities", "classes"))
        classes = next(iter(values.get(classes, ())), "") if isinstance(classes, str) else classes
        if len(statement.results) != 2 or not isinstance(scores, str) or isinstance(classes, str):
            raise AneError(f"{statement.layer}: found another classify, expected two results and constant classes")
        label, probabilities = statement.results
        return Classifier(label, probabilities, scores, classes)
