"""An .mlmodelc's metadata.json says what its MIL does not: images, optional inputs, the default function."""

import json
from collections.abc import Mapping
from typing import Any

from anetools.base.errors import AneError, one_of
from anetools.frontends.interface import Feature
from anetools.frontends.mil.syntax import Function

_COLOURS = {"rgb": "rgb", "bgr": "bgr", "grayscale": "gray"}


def described(functions: Mapping[str, Function], data: bytes) -> dict[str, Function]:
    try:
        (model,) = json.loads(data)
        own = {each["name"]: each for each in model.get("functions", ())}
        names = sorted(functions, key=lambda name: name != model.get("defaultFunctionName"))
        return {name: _described(functions[name], own.get(name, model)) for name in names}
    except AneError as error:
        raise AneError(f"metadata.json: {error}") from None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise AneError(f"metadata.json: found other text ({error}), expected a list of one model's schemas") from None


def _described(function: Function, schemas: Any) -> Function:
    features = dict(function.features)
    for entry in (*schemas.get("outputSchema", ()), *schemas.get("inputSchema", ())):
        feature = features.get(entry["name"], Feature())
        if entry.get("type") == "Image":
            feature = feature._replace(colours=_colours(entry["colorspace"].lower()))
        if entry.get("isOptional") == "1" and feature.fill is None:
            feature = feature._replace(fill=0.0)
        features[entry["name"]] = feature
    return function._replace(features=features)


def _colours(space: str) -> str:
    if space.startswith("grayscale") and "16" in space:
        return "gray16"
    if space not in _COLOURS:
        raise AneError(f"colorspace: {one_of(space, _COLOURS)}")
    return _COLOURS[space]
