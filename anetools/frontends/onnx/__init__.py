"""ONNX models, from opset 9 on. The `onnx` package is imported when the first one is read."""

from importlib.util import find_spec
from pathlib import Path

from anetools.base.errors import AneError, missing_extra
from anetools.frontends.shapes import Shapes
from anetools.graph.graph import Graph
from anetools.graph.layers import LayerGraph


def _require_onnx() -> None:
    if find_spec("onnx") is None:
        raise missing_extra("ONNX models need the onnx package", "onnx")


def read(path: Path, shapes: Shapes | None = None) -> Graph:
    """The model's graph for these shapes of its inputs, with the fusions that coremltools would make."""
    _require_onnx()
    from anetools.frontends.fusions import fused
    from anetools.frontends.onnx.reader import Reader

    return fused(Reader(Path(path)).graph(shapes or {}))


def layer_graphs(path: Path, shapes: Shapes, function: str | None = None) -> list[LayerGraph]:
    _require_onnx()
    from anetools.frontends.onnx.layers import Survey

    if function not in (None, "main"):
        raise AneError(f"function: found {function!r}, expected main, the only one that an ONNX model has")
    return [Survey(path).layer_graph(shapes)]
