"""Which files are models, and how each is compiled. Nothing heavy is imported until one is."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from anetools.base.errors import AneError, warning_handler
from anetools.base.files.reading import as_path, mapping, refuse_wrapper
from anetools.base.limits import budget
from anetools.base.process import report
from anetools.isa import targets

if TYPE_CHECKING:
    from anetools.graph.graph import Graph
    from anetools.graph.layers import LayerGraph
    from anetools.runtime.model import Model

_SUFFIXES = (".onnx", ".mlpackage", ".mlmodelc", ".mlmodel", ".mil")
_FOLDER_MARKS = ("Manifest.json", "model.mil", "model.espresso.net")
ShapeOptions = Mapping[str, Sequence[int]]


def is_model(path: Path) -> bool:
    """By its suffix, or for a folder by what it holds."""
    return path.suffix.lower() in _SUFFIXES or any((path / mark).is_file() for mark in _FOLDER_MARKS)


def _front_end(path: Path) -> ModuleType:
    return import_module(f"anetools.frontends.{'onnx' if path.suffix.lower() == '.onnx' else 'mil'}")


def _extents(shapes: ShapeOptions | None) -> dict[str, tuple[int, ...]]:
    from anetools.graph.values import integers

    if not isinstance(shapes, Mapping | None):
        raise AneError(f"shapes: found a {type(shapes).__name__}, expected a mapping from input names to extents")
    return {name: integers(f"shapes[{name!r}]", each) for name, each in (shapes or {}).items()}


@budget()
def read_model(path: Path, shapes: ShapeOptions | None = None) -> "Graph":
    """Under `mapping()` this reads no large weights, unless constants are computed from them."""
    extents = _extents(shapes)
    report("reading")
    graph: Graph = _front_end(path).read(path, extents)
    return graph


@budget()
def layer_graphs(model: object, shapes: ShapeOptions | None, function: str | None) -> "list[LayerGraph]":
    path = as_path(model, "model")
    if not is_model(path):
        refuse_wrapper(path)
        path.stat()
        raise AneError("found a program or another file, expected a model: ONNX, Core ML or MIL")
    with mapping():
        graphs: list[LayerGraph] = _front_end(path).layer_graphs(path, _extents(shapes), function)
    return graphs


def load_model(path: Path, generation: str | None = None, shapes: ShapeOptions | None = None) -> "Model":
    from anetools.graph.workload import enforce_limits, peak_bytes
    from anetools.runtime.model import compile_model

    chip = targets.target(generation or targets.DEFAULT)
    with mapping() as mapped:
        graph = read_model(path, shapes)
    enforce_limits(graph.nodes, peak_bytes(graph.nodes, 2))
    if mapped:  # a loaded model must outlive changes to its files
        del graph
        mapped.clear()
        token = warning_handler.set(lambda repeated: None)
        try:
            graph = read_model(path, shapes)
        finally:
            warning_handler.reset(token)
    return compile_model(graph, chip)
