"""Core ML models and MIL text. MIL is compiled as written: coremltools has made its fusions already."""

from pathlib import Path

from anetools.base.errors import AneError
from anetools.base.files import read_bounded
from anetools.base.files.encoding import decode
from anetools.frontends.mil import package, text
from anetools.frontends.mil.syntax import Function
from anetools.frontends.mil.translation import translate
from anetools.frontends.mil.weights import WeightFiles
from anetools.frontends.shapes import Shapes
from anetools.graph.graph import Graph

_MEMBERS = ("model.mil", "Data/com.apple.CoreML/model.mlmodel")


def program_file(path: Path) -> Path:
    """The file with the program, of an .mlpackage or an .mlmodelc."""
    if not path.is_dir():
        return path
    if (path / "model.espresso.net").exists():
        raise AneError(package.OLDER_FORMAT)
    for member in (*(path / name for name in _MEMBERS), *sorted(path.glob("Data/*/*.mlmodel"))):
        if member.is_file():
            if not member.resolve().is_relative_to(path.resolve()):
                raise AneError(f"found {member.name} to be a link, expected a file inside the model's folder")
            return member
    raise AneError(f"found no program in the folder, expected {' or '.join(_MEMBERS)}")


def read_function(path: Path) -> Function:
    """The one that is called `main`, and else the first."""
    file = program_file(path)
    with file.open("rb") as stream:
        data = read_bounded(stream)
    weights = WeightFiles(file.parent)
    is_text = file.suffix.lower() == ".mil"
    functions = text.parse(decode(data), weights) if is_text else package.parse(data, weights)
    if not functions:
        raise AneError("found no function, expected one called main")
    return functions.get("main") or next(iter(functions.values()))


def read(path: Path, shapes: Shapes) -> Graph:
    return translate(read_function(path), shapes)
