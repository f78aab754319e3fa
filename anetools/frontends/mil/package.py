"""A reader of the protobuf inside an .mlpackage."""

import sys
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from math import prod
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError, missing_extra, one_of
from anetools.frontends.interface import Feature
from anetools.frontends.mil.keys import require_known_keys
from anetools.frontends.mil.pipeline import chained
from anetools.frontends.mil.syntax import SUPPRESSION_MODEL, Argument, Block, Function, Statement, Type
from anetools.frontends.mil.weights import WeightFiles, fixed_shape, from_bytes

OLDER_FORMAT = (
    "found a model in Core ML's older neuralNetwork format, expected an ML program;"
    ' convert its source again with coremltools.convert(..., convert_to="mlprogram")'
)
_SCHEMAS = "_anetools_coreml_schemas"
_ELEMENTS = {"FLOAT16": "fp16", "FLOAT32": "fp32", "FLOAT64": "fp64", "BFLOAT16": "bf16"}
_COLOURS = {10: "gray", 20: "rgb", 30: "bgr", 40: "gray16"}


@cache
def schema(name: str) -> Any:
    """One of coremltools' protobuf modules, without the package around it, which loads PyTorch and prints."""
    found = find_spec("coremltools")
    if found is None or not found.submodule_search_locations:
        raise missing_extra("an .mlpackage needs coremltools", "coreml")
    if _SCHEMAS not in sys.modules:
        sys.modules[_SCHEMAS] = ModuleType(_SCHEMAS)
        sys.modules[_SCHEMAS].__path__ = [str(Path(each, "proto")) for each in found.submodule_search_locations]
    return import_module(f"{_SCHEMAS}.{name}_pb2")


def parse_specification(data: bytes) -> Any:
    """The protobuf `Model`."""
    model = schema("Model").Model()
    try:
        model.ParseFromString(data)
    except import_module("google.protobuf.message").DecodeError:
        raise AneError("found bytes that are no protobuf message, expected a Core ML model") from None
    return model


def parse(data: bytes, weights: WeightFiles) -> dict[str, Function]:
    """The program's functions, by name. The default one comes first."""
    return _functions(parse_specification(data), weights)


def _functions(model: Any, weights: WeightFiles) -> dict[str, Function]:
    kind = model.WhichOneof("Type") or "no model"
    if kind.startswith("neuralNetwork"):
        raise AneError(OLDER_FORMAT)
    if kind.startswith("pipeline"):
        pipeline = model.pipeline if kind == "pipeline" else getattr(model, kind).pipeline
        return {"main": _pipeline(pipeline, model.description, weights)}
    if kind == SUPPRESSION_MODEL:
        return {"main": _suppression(model.nonMaximumSuppression, model.description)}
    if kind != "mlProgram":
        raise AneError(f"found {kind}, expected an mlProgram, a {SUPPRESSION_MODEL} or a pipeline of them")
    default = model.description.defaultFunctionName or "main"
    descriptions = {each.name: each for each in model.description.functions}
    return {
        name: _function(model.mlProgram.functions[name], descriptions.get(name, model.description), weights)
        for name in sorted(model.mlProgram.functions, key=lambda name: (name != default, name))
    }


def _pipeline(pipeline: Any, description: Any, weights: WeightFiles) -> Function:
    is_named = len(set(pipeline.names)) == len(pipeline.models)
    stages = {}
    for at, model in enumerate(pipeline.models):
        name = pipeline.names[at] if is_named else f"model{at}"
        try:
            stages[name] = next(iter(_functions(model, weights).values()))
        except AneError as error:
            raise AneError(f"{name}: {error}") from None
    return chained(stages, _features(description.input), _features(description.output))


def _suppression(model: Any, description: Any) -> Function:
    """Its thresholds are optional inputs. Its outputs have as many rows as there are boxes, unless they state more."""
    features = _features(description.input)
    operands = {"boxes": model.coordinatesInputFeatureName, "scores": model.confidenceInputFeatureName}
    arrays = {each.name: each.type.multiArrayType for each in description.input}
    if unknown := set(operands.values()) - set(arrays):
        raise AneError(f"{SUPPRESSION_MODEL}: input: {one_of(min(unknown), arrays)}")
    inputs = {name: _array_type(arrays[name]) for name in operands.values()}
    arguments: dict[str, tuple[Argument, ...]] = {key: (name,) for key, name in operands.items()}
    arguments["per_class_suppression"] = (np.array(model.pickTop.perClass),)
    for key, field in (("iou_threshold", "iouThreshold"), ("score_threshold", "confidenceThreshold")):
        name, default = getattr(model, f"{field}InputFeatureName"), getattr(model, field)
        arguments[key] = (name if name in features else np.array(default),)
        if name in features:
            inputs[name], features[name] = Type("fp64"), Feature(fill=default)
    arrays, results = {each.name: each.type.multiArrayType for each in description.output}, {}
    for name in (model.coordinatesOutputFeatureName, model.confidenceOutputFeatureName):
        if name not in arrays:
            raise AneError(f"{SUPPRESSION_MODEL}: output: {one_of(name, arrays)}")
        kind, ranges = _array_type(arrays[name]), tuple(map(_range, arrays[name].shapeRange.sizeRanges))
        results[name] = kind._replace(shape=(kind.shape[0], None))
        features[name] = Feature(ranges=ranges, is_trimmed=kind.shape[0] is None)
        if ranges and ranges[0][1] > 0:
            arguments["max_boxes"] = (np.array(ranges[0][1]),)
    statement = Statement(SUPPRESSION_MODEL, results, {**arguments, "name": (np.array(SUPPRESSION_MODEL),)})
    return Function(inputs, (statement,), tuple(arrays), features)


def _array_type(array: Any) -> Type:
    """Of a matrix of real numbers, from a description."""
    element = {array.DOUBLE: "fp64", array.FLOAT16: "fp16"}.get(array.dataType, "fp32")
    if bounds := array.shapeRange.sizeRanges:
        return Type(element, tuple(low if low == high else None for low, high in map(_range, bounds)))
    return Type(element, tuple(extent or None for extent in array.shape) or (None, None))


def _features(described: Iterable[Any]) -> dict[str, Feature]:
    return {each.name: _feature(each.type) for each in described}


def _function(function: Any, description: Any, weights: WeightFiles) -> Function:
    if function.opset not in function.block_specializations:
        raise AneError(f"found no block for the opset {function.opset!r}, expected one")
    block = _block(function.block_specializations[function.opset], weights)
    features = _features((*description.output, *description.input))
    return Function(_variables(function.inputs), block.statements, block.outputs, features)


def _feature(kind: Any) -> Feature:
    if kind.HasField("imageType"):
        image = kind.imageType
        colours = _COLOURS.get(image.colorSpace, "gray")
        planes = (1, 1 if "gray" in colours else 3)
        shapes = tuple((*planes, each.height, each.width) for each in image.enumeratedSizes.sizes)
        sides = image.imageSizeRange.heightRange, image.imageSizeRange.widthRange
        ranges = (*((n, n) for n in planes), *map(_range, sides)) if image.HasField("imageSizeRange") else ()
        return Feature(colours, (*planes, image.height, image.width), shapes, ranges)
    array = kind.multiArrayType
    shapes = tuple(tuple(each.shape) for each in array.enumeratedShapes.shapes)
    fill = getattr(array, array.WhichOneof("defaultOptionalValue") or "floatDefaultValue") if kind.isOptional else None
    return Feature("", tuple(array.shape) or None, shapes, tuple(map(_range, array.shapeRange.sizeRanges)), fill)


def _range(bounds: Any) -> tuple[int, int]:
    return bounds.lowerBound, bounds.upperBound


def _block(block: Any, weights: WeightFiles) -> Block:
    statements = tuple(_statement(operation, weights) for operation in block.operations)
    return Block(_variables(block.inputs), statements, tuple(block.outputs))


def _statement(operation: Any, weights: WeightFiles) -> Statement:
    results = _variables(operation.outputs)
    try:
        arguments: dict[str, tuple[Argument, ...]] = {
            key: (_value(value, weights),) for key, value in operation.attributes.items()
        }
        for key, bound in operation.inputs.items():
            arguments[key] = tuple(each.name or _value(each.value, weights) for each in bound.arguments)
        statement = Statement(
            operation.type, results, arguments, "", tuple(_block(x, weights) for x in operation.blocks)
        )
        require_known_keys(statement)
    except AneError as error:
        raise AneError(f"{next(iter(results), operation.type)}: {error}") from None
    return statement


def _variables(named: Iterable[Any]) -> dict[str, Type]:
    return {each.name: _type(each.type) for each in named}


def _type(message: Any) -> Type:
    kind = message.WhichOneof("type") or "none"
    if kind == "stateType":
        held = _type(message.stateType.wrappedType)
        return Type("state", held.shape, held)
    if kind != "tensorType":
        return Type({"dictionaryType": "dict"}.get(kind, kind.removesuffix("Type")))
    tensor, codes = message.tensorType, schema("MIL").DataType
    name = codes.Name(tensor.dataType) if tensor.dataType in codes.values() else str(tensor.dataType)
    shape = tuple(each.constant.size if each.HasField("constant") else None for each in tensor.dimensions)
    return Type(_ELEMENTS.get(name, name.lower()), shape)


def _value(message: Any, weights: WeightFiles) -> Array:
    kind = _type(message.type)
    if message.HasField("blobFileValue"):
        return weights.read(message.blobFileValue.fileName, message.blobFileValue.offset, kind)
    tensor = message.immediateValue.tensor
    field = tensor.WhichOneof("value")
    if message.immediateValue.HasField("list"):  # a classifier's labels
        return np.array([_value(each, weights).tolist() for each in message.immediateValue.list.values]).ravel()
    if not message.immediateValue.HasField("tensor"):
        return np.array(kind.element)
    values = getattr(tensor, field).values if field else []
    if field == "bytes":
        return from_bytes(tensor.bytes.values, kind)
    shape = fixed_shape(kind)
    if len(values) != prod(shape) or (values and (field == "strings") != (kind.element == "string")):
        raise AneError(f"found {len(values)} {field or 'values'}, expected {kind.element} {list(shape)}")
    with np.errstate(all="ignore"):
        return np.array(list(values)).astype(kind.numpy).reshape(shape)
