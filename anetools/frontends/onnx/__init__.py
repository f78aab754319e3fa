"""ONNX models, from opset 9 on. The `onnx` package is imported when the first one is read."""

from importlib.util import find_spec
from pathlib import Path

from anetools.base.errors import missing_extra
from anetools.frontends.shapes import Shapes
from anetools.graph.graph import Graph


def read(path: Path, shapes: Shapes | None = None) -> Graph:
    """The model's graph for these shapes of its inputs, with the fusions that coremltools would make."""
    if find_spec("onnx") is None:
        raise missing_extra("ONNX models need the onnx package", "onnx")
    from anetools.frontends.fusions import fused
    from anetools.frontends.onnx.reader import Reader

    return fused(Reader(Path(path)).graph(shapes or {}))
