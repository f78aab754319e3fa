"""What the onnx package knows of an op: its inputs, its attributes and their defaults, and its body as a function."""

from functools import lru_cache
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, helper

from anetools.base.errors import AneError, one_of
from anetools.frontends.onnx.call import Call
from anetools.frontends.onnx.file import ModelFile
from anetools.frontends.onnx.host import type_proto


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
        if name not in expected.types:
            raise AneError(f"attribute: {one_of(name, expected.types)}")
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


def body(call: Call, schema: Any) -> FunctionProto:
    """The standard's own definition of an op by simpler ones. It may be written for a later opset than the op is."""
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
