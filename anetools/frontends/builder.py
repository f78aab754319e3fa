"""Build a program from ops, in Python."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from inspect import Parameter, Signature
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from anetools.base.errors import AneError
from anetools.compiler.pipeline import compile_graph
from anetools.compiler.tensors import require_valid
from anetools.frontends.calls import call, warn_of_range
from anetools.graph.activations import Activation
from anetools.graph.graph import Graph, with_sources
from anetools.graph.luts import fit
from anetools.graph.node import Node, Op, Origin, Setting, Value, with_origin
from anetools.graph.ops import registry
from anetools.graph.ops.attributes import AttributeKind, attributes_of
from anetools.graph.ops.boundary import Input, Output
from anetools.graph.ops.movement import Split
from anetools.graph.values import integer, integers
from anetools.isa import targets
from anetools.program.declared import Declared
from anetools.program.model import Program


class Builder:
    """Declare inputs, call one method for each op, name the outputs, then `build()` a program."""

    def __init__(self, generation: str = targets.DEFAULT) -> None:
        self._frame = Program(targets.target(generation), "hwx", (), (), {})
        self._nodes: dict[Node, None] = {}  # in the order of the calls
        self._names: set[str] = set()
        self._sources: dict[Origin, Origin] = {}  # of each op: as it was made, and as `output` and `set` left it
        self._unnamed: set[Origin] = set()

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
        tensor = Declared(name, False, integers("shape", shape), dtype, *_layout(strides, interleave, bar))
        with with_origin(Origin(name)):
            return self._declare(name, Input(tensor)())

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
        tensor = Declared(name, True, None, dtype, *_layout(strides, interleave, bar))
        with with_origin(Origin(name)):
            self._declare(name, Output(tensor)(self._own(value)))
        if value.source in self._unnamed:
            self._unnamed.remove(value.source)
            self._sources[value.source] = self._sources[value.source]._replace(layer=name)

    def set(self, value: Value, fields: Mapping[str, int | float | str]) -> None:
        """Override register fields in the tasks that made a value, by paths like `ne.mac_cfg.nonlinear_mode`."""
        if isinstance(self._own(value).op, Input):
            raise AneError("set: found a value that no task makes, expected the result of an op")
        source = self._sources[value.source]
        source = source._replace(settings=(*source.settings, *(Setting(*each) for each in fields.items())))
        # A wrong path is refused at once, and so leaves the builder usable.
        compile_graph(with_sources(_alone(value), {value.source: source}), self._frame)
        self._sources[value.source] = source

    def build(self) -> Program:
        """The program so far, for `run` or `save`."""
        return compile_graph(with_sources(Graph.of(self._nodes), self._sources), self._frame)

    def _own(self, value: object) -> Node:
        if not isinstance(value, Node) or value not in self._nodes:
            found = "a value of another builder" if isinstance(value, Node) else type(value).__name__
            raise AneError(f"found {found}, expected a value from this builder's `input` or from one of its ops")
        return value

    def _declare(self, name: str, node: Node) -> Node:
        require_valid(node, self._names)
        self._names.add(name)
        self._nodes[node] = None
        return node

    def _apply(
        self, op: type[Op], operands: Sequence[Any], name: str | None, attributes: Mapping[str, Any]
    ) -> list[Node]:
        if name is not None and not isinstance(name, str):
            raise AneError(f"name: found {name!r}, expected some text")
        for each in operands:
            if isinstance(each, Node):
                self._own(each)
        number = len(self._sources)
        source = Origin(name or f"{op.keyword}_{number}", place=f"op {number}", op=op.keyword)
        with with_origin(source):
            results = call(op, operands, attributes)
        arrays = [("constant", each) for each in operands if not isinstance(each, Node)]
        arrays += [
            (attribute, each)
            for attribute, each in attributes.items()
            if attributes_of(op)[attribute].kind is AttributeKind.ARRAY
        ]
        for attribute, each in arrays:
            if each is not None:
                warn_of_range(op, attribute, each)
        self._nodes |= dict.fromkeys(results)
        self._sources[source] = source
        if not name:
            self._unnamed.add(source)
        return results

    if TYPE_CHECKING:  # each op's method is made from its definition, below

        def __getattr__(self, name: str) -> Callable[..., Any]: ...

    @staticmethod
    def fit_table(function: Callable[[float], float], low: float, high: float) -> tuple[Activation, float]:
        """A table for a function from `low` to `high`, and its worst error over every fp16 input between them.

        The entries span the smallest range of 0 to 2^k, -2^k to 2^k or -2^k to 0 that holds both. Beyond it the
        table goes on as a straight line where the function does, and else holds its end value, with a warning.
        """
        return fit(function, low, high)


def _alone(value: Node) -> Graph:
    """The op that made a value, with inputs in place of its operands. Its tasks do not depend on its neighbours."""
    names = map(str, count())

    @cache
    def copied(node: Node) -> Node:
        if node.source == value.source:
            return replace(node, inputs=tuple(map(copied, node.inputs)))
        return Input(Declared(next(names), False, node.shape, node.dtype))()

    return Graph.of([Output(Declared("", True))(copied(value))])


def _layout(
    strides: Sequence[int] | None, interleave: int, bar: int | None
) -> tuple[tuple[int, ...] | None, int, int | None]:
    return (
        None if strides is None else integers("strides", strides),
        integer("interleave", interleave),
        None if bar is None else integer("bar", bar),
    )


def _signature(op: type[Op]) -> Signature:
    parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in ("self", *op.operands)]
    for name, attribute in attributes_of(op).items():
        kind = Parameter.POSITIONAL_OR_KEYWORD if attribute.is_positional else Parameter.KEYWORD_ONLY
        parameters.append(
            Parameter(name, kind, default=Parameter.empty if attribute.is_required else attribute.default)
        )
    return Signature([*parameters, Parameter("name", Parameter.KEYWORD_ONLY, default=None)])


def _method(op: type[Op]) -> Callable[..., Any]:
    signature = _signature(op)

    def method(self: Builder, *positional: Any, **named: Any) -> Value | list[Value]:
        unknown = {
            attribute: named.pop(attribute) for attribute in list(named) if attribute not in signature.parameters
        }
        try:
            _, *arguments = signature.bind(self, *positional, **named).arguments.items()
        except TypeError as error:
            raise TypeError(f"Builder.{op.keyword}(): {error}") from None
        attributes = dict(arguments) | unknown
        operands = [attributes.pop(name) for name in op.operands]
        if op.operands == ("values",):
            if not np.iterable(operands[0]):
                raise AneError(f"values: found {type(operands[0]).__name__}, expected a list of values")
            operands = list(operands[0])
        results = self._apply(op, operands, attributes.pop("name", None), attributes)
        return results if op is Split else results[0]

    method.__name__, method.__qualname__, method.__doc__ = op.keyword, f"Builder.{op.keyword}", op.__doc__
    method.__dict__["__signature__"] = signature
    return method


for _keyword, _op in registry().items():
    setattr(Builder, _keyword, _method(_op))
