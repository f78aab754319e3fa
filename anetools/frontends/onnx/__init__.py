"""ONNX models, from opset 9 on. The `onnx` package is imported when the first one is read."""

from importlib.util import find_spec
from pathlib import Path

from anetools.base.errors import missing_extra, muted
from anetools.frontends.interface import Interface, Shapes
from anetools.graph.graph import Graph
from anetools.graph.layers import LayerGraph
from anetools.graph.scalars import sharing_positions


def read(path: Path, shapes: Shapes | None = None) -> Graph:
    """The model's graph for these shapes of its inputs, with the fusions that coremltools would make."""
    from anetools.frontends.fusions import fused
    from anetools.frontends.onnx.reader import Reader

    with sharing_positions():
        return fused(Reader(Path(path)).graph(shapes or {}))


class OnnxFile:
    """It is read again for each graph, so that a loaded model does not hold its weights twice."""

    partition = "engine"
    functions = {"main": Interface()}

    def __init__(self, path: Path) -> None:
        if find_spec("onnx") is None:
            raise missing_extra("ONNX models need the onnx package", "onnx")
        self._path = path.absolute()

    def specification(self) -> None:
        return None

    def graph(self, function: str, shapes: Shapes) -> Graph:
        return read(self._path, shapes)

    def layer_graph(self, function: str, shapes: Shapes) -> LayerGraph:
        from anetools.frontends.onnx.layers import LayerReader

        with sharing_positions(), muted():  # a warning would be about our compiler
            return LayerReader(self._path).layer_graph(shapes)
