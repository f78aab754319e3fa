"""The values that `MLModel.predict` takes and gives, to and from the arrays of a run."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from anetools.base.arrays import Array, as_array
from anetools.base.errors import AneError, missing_extra
from anetools.frontends.interface import Feature, Interface
from anetools.graph.graph import Graph
from anetools.graph.images import picture_of

_MODES = {"rgb": ("RGB", "RGBA"), "bgr": ("RGB", "RGBA"), "gray": ("L",), "gray16": ("F",)}


@np.errstate(over="ignore")
def input_arrays(data: object, graph: Graph, interface: Interface) -> dict[str, Array]:
    """Real numbers take the type that the model states."""
    if not isinstance(data, Mapping):
        raise AneError(f"data: found {type(data).__name__}, expected a mapping from input names to values")
    arrays = {}
    for name, value in data.items():
        colours, node = interface.features.get(name, Feature()).colours, graph.inputs.get(name)
        if hasattr(value, "getbands"):  # a Pillow image
            if value.mode not in _MODES.get(colours, ()) and node:
                expected = f"one of mode {' or '.join(_MODES[colours])}" if colours else "an array"
                raise AneError(f"input {name!r}: found an image of mode {value.mode}, expected {expected}")
            arrays[name] = picture_of(value).astype(np.float16 if colours == "gray16" else np.uint8)
            continue
        array = as_array(f"input {name!r}", value)
        arrays[name] = array.astype(node.dtype) if node and node.is_real and array.dtype.kind in "biuf" else array
    return arrays


@np.errstate(over="ignore")
def output_values(arrays: Mapping[str, Array], graph: Graph, interface: Interface) -> dict[str, Any]:
    values: dict[str, Any] = {name: np.array(array, graph.outputs[name].dtype) for name, array in arrays.items()}
    features = {name: interface.features.get(name, Feature()) for name in arrays}
    for name in arrays.keys() & interface.features.keys():
        values[name] = np.atleast_1d(values[name])  # Core ML has no arrays without axes
    values |= {name: _image(values[name], each.colours) for name, each in features.items() if each.colours}
    if trimmed := [name for name, each in features.items() if each.is_trimmed]:
        rows = max(int(values[name].any(axis=-1).sum()) for name in trimmed)
        rows = max([rows, *(low for name in trimmed for low, _ in features[name].ranges[:1])])
        values |= {name: values[name][:rows] for name in trimmed}
    if classifier := interface.classifier:
        scores, classes = values[classifier.scores].ravel().tolist(), classifier.classes.tolist()
        if len(scores) != len(classes):
            raise AneError(f"{classifier.scores}: found {len(scores)} scores, expected {len(classes)}")
        if classifier.scores not in interface.features:
            del values[classifier.scores]
        values[classifier.label] = classes[int(np.argmax(scores))]
        values[classifier.probabilities] = dict(zip(classes, scores, strict=True))
    return values


def _image(array: Array, colours: str) -> Any:
    try:
        from PIL import Image
    except ImportError:
        raise missing_extra("an image output needs Pillow", "coreml") from None
    channels = array.reshape(-1, *array.shape[-2:])
    if colours == "gray16":
        return Image.fromarray(channels[0].astype(np.float32))
    pixels = np.rint(np.nan_to_num(channels).clip(0, 255)).astype(np.uint8)
    return Image.fromarray(pixels[0] if colours == "gray" else np.dstack([pixels[colours.index(c)] for c in "rgb"]))
