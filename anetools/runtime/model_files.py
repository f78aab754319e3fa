"""Which files are models, and how each is compiled. Nothing heavy is imported until one is."""

from collections.abc import Mapping, Sequence
from glob import escape
from pathlib import Path
from typing import TYPE_CHECKING

from anetools.base.errors import AneError, muted, one_of
from anetools.base.files.reading import as_path, mapping, refuse_wrapper
from anetools.base.limits import budget
from anetools.base.process import report
from anetools.emulator.replay import library
from anetools.isa import targets
from anetools.runtime.executable import Executable

if TYPE_CHECKING:
    from anetools.frontends.interface import Interface, ModelFile
    from anetools.graph.graph import Graph
    from anetools.graph.layers import LayerGraph
    from anetools.runtime.model import Model

_SUFFIXES = (".onnx", ".mlpackage", ".mlmodelc", ".mlmodel", ".mil")
_FOLDER_MARKS = ("Manifest.json", "model.mil", "model.espresso.net")
_LARGE_MODEL = 1 << 22  # bytes
PARTITIONS = ("coreml", "engine")
ShapeOptions = Mapping[str, Sequence[int]]


def is_model(path: Path) -> bool:
    """By its suffix, or for a folder by what it holds."""
    return path.suffix.lower() in _SUFFIXES or any((path / mark).is_file() for mark in _FOLDER_MARKS)


def expect_run(path: Path) -> None:
    """A large model will need the kernels. If they are not cached, they are compiled while it is read."""
    files = path.rglob("*") if path.is_dir() else path.parent.glob(f"{escape(path.name)}*")  # with any external data
    if is_model(path) and sum(each.stat().st_size for each in files if each.is_file()) >= _LARGE_MODEL:
        library.start_building()


def is_ml_model(given: object) -> bool:
    """Whether it is coremltools' MLModel, without importing that."""
    return hasattr(given, "get_spec") and hasattr(given, "weights_dir")


def _opened(source: object, unpack: bool = True) -> "ModelFile":
    report("reading")
    if isinstance(source, Path) and source.suffix.lower() == ".onnx":
        from anetools.frontends.onnx import OnnxFile

        return OnnxFile(source)
    from anetools.frontends.mil import CoreMLFile

    return CoreMLFile(source, unpack)


@budget()
def functions_of(path: Path) -> "Mapping[str, Interface]":
    """Of a Core ML model, without reading its weights. No other file has several."""
    if not is_model(path) or path.suffix.lower() == ".onnx":
        return {}
    with mapping(), muted():
        return _opened(path, unpack=False).functions


def _chosen(file: "ModelFile", function: str | None) -> list[str]:
    if function is not None and function not in file.functions:
        raise AneError(f"function: {one_of(str(function), file.functions)}")
    return list(file.functions) if function is None else [function]


def _extents(shapes: ShapeOptions | None) -> dict[str, tuple[int, ...]]:
    from anetools.graph.values import integers

    if not isinstance(shapes, Mapping | None):
        raise AneError(f"shapes: found a {type(shapes).__name__}, expected a mapping from input names to extents")
    return {name: integers(f"shapes[{name!r}]", each) for name, each in (shapes or {}).items()}


@budget()
def read_model(source: object, shapes: ShapeOptions | None, function: str | None) -> "tuple[ModelFile, Graph]":
    """Under `mapping()` this reads no large weights, unless constants are computed from them."""
    extents, file = _extents(shapes), _opened(source)
    return file, file.graph(_chosen(file, function)[0], extents)


@budget()
def layer_graphs(model: object, shapes: ShapeOptions | None, function: str | None) -> "list[LayerGraph]":
    """Of a path, an MLModel or a loaded Model."""
    if isinstance(model, Executable):
        if model.source is None:
            raise AneError("found a program, expected a model: ONNX, Core ML or MIL")
        file, extents = model.source.file, {**model.source.shapes, **_extents(shapes)}
        return [file.layer_graph(name, extents) for name in _chosen(file, function or model.source.function)]
    if not is_ml_model(model):
        model = path = as_path(model, "model")
        if not is_model(path):
            refuse_wrapper(path)
            path.stat()
            raise AneError("found a program or another file, expected a model: ONNX, Core ML or MIL")
    with mapping():
        file = _opened(model, unpack=False)
        return [file.layer_graph(name, _extents(shapes)) for name in _chosen(file, function)]


def load_model(
    source: object,
    generation: str | None = None,
    shapes: ShapeOptions | None = None,
    function: str | None = None,
    partition: str | None = None,
) -> "Model":
    """`source` is a Path or an MLModel."""
    from anetools.graph.workload import enforce_limits, peak_bytes
    from anetools.runtime.model import ModelSource

    chip = targets.target(generation or targets.DEFAULT)
    if partition is not None and partition not in PARTITIONS:
        raise AneError(f"partition: {one_of(str(partition), PARTITIONS)}")
    function = function or getattr(source, "function_name", None)
    with mapping() as mapped:
        file, graph = read_model(source, shapes, function)
    enforce_limits(graph.nodes, peak_bytes(graph.nodes, 2))
    if mapped:  # a loaded model must outlive changes to its files
        del file, graph
        mapped.clear()
        with muted():
            file, graph = read_model(source, shapes, function)
    opened = ModelSource(file, chip, partition or file.partition, function, _extents(shapes))
    return opened.compiled(_chosen(file, function)[0], opened.shapes, graph)
