"""Core ML models and MIL text. MIL is compiled as written: coremltools has made its fusions already."""

from pathlib import Path
from typing import Any

from anetools.base.errors import AneError, one_of
from anetools.base.files import read_bounded
from anetools.base.files.reading import refuse_wrapper
from anetools.frontends.interface import Shapes
from anetools.frontends.mil import metadata, package, text
from anetools.frontends.mil.layers import layer_graph
from anetools.frontends.mil.syntax import Function
from anetools.frontends.mil.translation import translate
from anetools.frontends.mil.weights import WeightFiles, member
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
    if (path / "model0").is_dir():
        raise AneError("found a compiled pipeline, whose wiring is in a private format; expected its .mlpackage")
    raise AneError(f"found no program in the folder, expected {' or '.join(_MEMBERS)}")


def _read(path: Path, unpack: bool) -> tuple[dict[str, Function], bytes | None]:
    """The functions by name, the default one first, and the protobuf if they come from one."""
    file = program_file(path)
    refuse_wrapper(file, file.name if path.is_dir() else "")
    with file.open("rb") as stream:
        data = read_bounded(stream)
    weights = WeightFiles(file.parent, unpack)
    if file.suffix.lower() != ".mil":
        return package.parse(data, weights), data
    functions = text.parse(data, weights)
    if not (path / "metadata.json").is_file():
        return functions, None
    with member(path, "metadata.json").open("rb") as stream:
        return metadata.described(functions, read_bounded(stream)), None


def read_functions(path: Path) -> dict[str, Function]:
    return _read(path, unpack=True)[0]


def read_function(path: Path) -> Function:
    return next(iter(read_functions(path).values()))


class CoreMLFile:
    partition = "coreml"

    def __init__(self, source: Any, unpack: bool = True) -> None:
        """`source` is a path, or an MLModel. Without `unpack`, weights of under 16 bits have only their shapes."""
        self._is_bare_text = isinstance(source, Path) and not source.is_dir() and source.suffix == ".mil"
        if isinstance(source, Path):
            self._functions, self._protobuf = _read(source, unpack)
        else:
            weights = WeightFiles(Path(source.weights_dir or "weights").parent, unpack)
            self._protobuf = protobuf = source.get_spec().SerializeToString()
            self._functions = package.parse(protobuf, weights)
        if not self._functions:
            raise AneError("found no function, expected one called main")
        self.functions = {name: each.interface for name, each in self._functions.items()}

    def specification(self) -> Any:
        return self._protobuf and package.schema("Model").Model.FromString(self._protobuf)

    def graph(self, function: str, shapes: Shapes) -> Graph:
        return translate(self._functions[function], shapes)

    def layer_graph(self, function: str, shapes: Shapes) -> LayerGraph:
        inputs = dict.fromkeys(name for each in self._functions.values() for name in each.inputs)
        if unknown := next((name for name in shapes if name and name not in inputs), None):
            raise AneError(f"input: {one_of(unknown, inputs)}")
        return layer_graph(function, self._functions[function], shapes, self._is_bare_text)
