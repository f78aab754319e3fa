"""One ONNX node as a converter sees it, checked against its schema, and the registry of converters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, helper

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.frontends.onnx.file import ModelFile, type_proto
from anetools.graph.node import Node
from anetools.graph.values import choice


class NoGraphOp(Exception):
    """The graph's ops cannot express this node, so it stays an op of ONNX."""


@dataclass(frozen=True)
class Call:
    proto: NodeProto
    schema: onnx.defs.OpSchema
    opset: int  # of the op's domain
    inputs: Sequence[Node | None]
    attributes: Mapping[str, Any]  # with the defaults of the op's version

    @property
    def op_type(self) -> str:
        return self.proto.op_type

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
        """An input of an op that the graph has only for real numbers."""
        found = self.input(position)
        if not found.is_real:
            raise NoGraphOp
        return found

    def weights(self, position: int) -> Array:
        """An input that the graph's op needs as a constant."""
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

    def integers(self, name: str, position: int) -> list[int] | None:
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
    return AneError(f"found a data-dependent shape, which follows from {cause}; expected fixed shapes")


Converter = Callable[[Call], Node | Sequence[Node | None]]

CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register


class Signature(NamedTuple):
    schema: onnx.defs.OpSchema
    types: dict[str, int]  # of the attributes
    required: frozenset[str]
    defaults: dict[str, AttributeProto]


@lru_cache(maxsize=1024)
def signature(op_type: str, domain: str, opset: int) -> Signature:
    try:
        schema = onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        where = f"of the domain {domain!r}" if domain else f"that opset {opset} lacks"
        raise AneError(f"found an op {where}, expected a standard one, or a function of the model") from None
    attributes = schema.attributes
    return Signature(
        schema,
        types={name: int(each.type) for name, each in attributes.items()},  # type: ignore[call-overload]
        required=frozenset(name for name, each in attributes.items() if each.required),
        defaults={name: default for name, each in attributes.items() if (default := each.default_value).type},
    )


def checked_attributes(node: NodeProto, expected: Signature, file: ModelFile) -> dict[str, Any]:
    """Also checks the counts of inputs and outputs."""
    schema = expected.schema
    for what, found, least, most in (
        ("inputs", len(node.input), schema.min_input, schema.max_input),
        ("outputs", len(node.output), schema.min_output, schema.max_output),
    ):
        if not least <= found <= most:
            raise AneError(f"found {found} {what}, expected at {f'least {least}' if found < least else f'most {most}'}")
    given = {each.name: each for each in node.attribute}
    for name, attribute in given.items():
        choice("attribute", name, list(expected.types))
        if attribute.type != expected.types[name]:
            found, wanted = map(AttributeProto.AttributeType.Name, (attribute.type, expected.types[name]))
            raise AneError(f"{name}: found {found}, expected {wanted}")
    if missing := expected.required - given.keys():
        raise AneError(f"found no attribute {min(missing)}, expected one")
    return {name: _value(attribute, file) for name, attribute in (expected.defaults | given).items()}


def _value(attribute: AttributeProto, file: ModelFile) -> Any:
    if attribute.type == AttributeProto.TENSOR:
        return file.array(attribute.t)
    if attribute.type == AttributeProto.SPARSE_TENSOR:
        return file.sparse_array(attribute.sparse_tensor)
    if attribute.type == AttributeProto.STRING:
        return attribute.s.decode(errors="replace")
    return helper.get_attribute_value(attribute)


def definition(call: Call) -> FunctionProto:
    """The standard's own definition of an op by simpler ones. It may be written for a later opset than the op is."""
    schema: Any = call.schema
    is_contextual = schema.has_context_dependent_function
    versions = schema.context_dependent_function_opset_versions if is_contextual else schema.function_opset_versions
    version = max((each for each in versions if each <= call.opset), default=min(versions))
    if is_contextual:
        types = [b"" if each is None else type_proto(each).SerializeToString() for each in call.inputs]
        found = schema.get_context_dependent_function_with_opset_version(version, call.proto.SerializeToString(), types)
    else:
        found = schema.get_function_with_opset_version(version)
    if not found:
        raise AneError("found inputs or attributes that the op's definition does not take")
    function: FunctionProto = FunctionProto.FromString(found)
    return function
