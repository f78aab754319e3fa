"""Core ML models and MIL text. MIL is compiled as written: coremltools has made its fusions already."""

from pathlib import Path

from anetools.base.errors import AneError, one_of
from anetools.base.files import read_bounded
from anetools.base.files.reading import refuse_wrapper
from anetools.frontends.mil import package, text
from anetools.frontends.mil.layers import layer_graph
from anetools.frontends.mil.syntax import Function
from anetools.frontends.mil.translation import translate
from anetools.frontends.mil.weights import WeightFiles, member
from anetools.frontends.shapes import Shapes
from anetools.graph.graph import Graph
from anetools.graph.layers import LayerGraph

_MEMBERS = ("model.mil", "Data/com.apple.CoreML/model.mlmodel")


def program_file(path: Path) -> Path:
    """The file with the program, of an .mlpackage or an .mlmodelc."""
    if not path.is_dir():
        return path
    if (path / "model.espresso.net").exists():
        raise AneError(package.OLDER_FORMAT)
    for file in (*(path / name for name in _MEMBERS), *sorted(path.glob("Data/*/*.mlmodel"))):
        if file.is_file():
            member(path, str(file.relative_to(path)))
            return file
    raise AneError(f"found no program in the folder, expected {' or '.join(_MEMBERS)}")


def read_functions(path: Path, unpack: bool = True) -> dict[str, Function]:
    """By name, the default one first. Without `unpack`, weights of under 16 bits have only their shapes."""
    file = program_file(path)
    refuse_wrapper(file, file.name if path.is_dir() else "")
    with file.open("rb") as stream:
        data = read_bounded(stream)
    weights = WeightFiles(file.parent, unpack)
    functions = text.parse(data, weights) if file.suffix.lower() == ".mil" else package.parse(data, weights)
    if not functions:
        raise AneError("found no function, expected one called main")
    return functions


def _chosen(functions: dict[str, Function], name: str | None) -> dict[str, Function]:
    if name is not None and name not in functions:
        raise AneError(f"function: {one_of(name, functions)}")
    return functions if name is None else {name: functions[name]}


def read_function(path: Path, name: str | None = None) -> Function:
    return next(iter(_chosen(read_functions(path), name).values()))


def read(path: Path, shapes: Shapes, function: str | None = None) -> Graph:
    return translate(read_function(path, function), shapes)


def layer_graphs(path: Path, shapes: Shapes, function: str | None = None) -> list[LayerGraph]:
    functions = _chosen(read_functions(path, unpack=False), function)
    inputs = dict.fromkeys(name for each in functions.values() for name in each.inputs)
    if unknown := next((name for name in shapes if name and name not in inputs), None):
        raise AneError(f"input: {one_of(unknown, inputs)}")
    return [
        layer_graph(name, each, shapes, not path.is_dir() and path.suffix == ".mil") for name, each in functions.items()
    ]
