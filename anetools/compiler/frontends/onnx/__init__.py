"""ONNX models, from opset 9 on. The `onnx` package is imported when the first one is read."""

from importlib.util import find_spec
from pathlib import Path

from anetools.compiler.frontends.shapes import Shapes
from anetools.compiler.graph import Graph
from anetools.errors import missing_extra


def read(path: Path, shapes: Shapes | None = None) -> Graph:
    """The model's graph for these shapes of its inputs, with the fusions that coremltools would make."""
    if find_spec("onnx") is None:
        raise missing_extra("ONNX models need the onnx package", "onnx")
    from anetools.compiler.frontends.fusions import fused
    from anetools.compiler.frontends.onnx.reader import Reader

    return fused(Reader(Path(path)).graph(shapes or {}))
