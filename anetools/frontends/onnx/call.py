"""One ONNX node as a converter sees it, and the registry of converters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnx import NodeProto

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.graph.node import Node


class NoGraphOp(Exception):
    """The graph's ops cannot express this node, so it stays an op of ONNX."""


@dataclass(frozen=True)
class Call:
    proto: NodeProto
    layer: str
    opsets: Mapping[str, int]  # by domain
    inputs: Sequence[Node | None]
    attributes: Mapping[str, Any]  # with the defaults of the op's version

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @property
    def opset(self) -> int:
        return self.opsets[""]

    @property
    def operands(self) -> list[Node]:
        """The inputs that are present."""
        return [each for each in self.inputs if each is not None]

    @property
    def x(self) -> Node:
        return self.input(0)

    def optional(self, position: int) -> Node | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def input(self, position: int) -> Node:
        found = self.optional(position)
        if found is None:
            raise AneError(f"found no input {position}, expected one")
        return found

    def real(self, position: int = 0) -> Node:
        """An input of an op that the engine runs only on real numbers."""
        found = self.input(position)
        if not found.is_real:
            raise NoGraphOp
        return found

    def weights(self, position: int) -> Array:
        """An input that the engine needs as a constant."""
        value = self.input(position).constant
        if value is None:
            raise NoGraphOp
        return value

    def setting(self, position: int) -> Array | None:
        """An input that decides the result's shape."""
        found = self.optional(position)
        if found is not None and found.constant is None:
            raise data_dependent(f"the values of {self.proto.input[position]!r}")
        return None if found is None else found.constant

    def wholes(self, name: str, position: int) -> list[int] | None:
        """Numbers that older opsets give as an attribute, and newer ones as an input."""
        if name in self.attributes:
            return list(self.attributes[name])
        value = self.setting(position)
        if value is not None and value.dtype.kind not in "iu":
            raise AneError(f"{name}: found {value.dtype}, expected whole numbers")
        return None if value is None else value.ravel().tolist()

    def wants(self, position: int) -> bool:
        """Whether the model names this optional output."""
        return position < len(self.proto.output) and bool(self.proto.output[position])


def domain_of(name: str) -> str:
    """The standard domain has two names."""
    return "" if name == "ai.onnx" else name


def data_dependent(cause: str) -> AneError:
    return AneError(f"found a data-dependent shape, which follows from {cause}; the engine needs fixed shapes")


Converter = Callable[[Call], Node | Sequence[Node]]

CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register
