"""Arguments that name arrays: `x.npy`, `name=x.npy`, an .npz, a PNG, a JPEG, or a folder of any of them."""

import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from anetools.base.arrays import Array
from anetools.base.errors import AneError, missing_extra, one_of
from anetools.base.files import ArrayFile
from anetools.base.files.npy import is_array_file
from anetools.base.files.reading import open_input
from anetools.base.limits import enforce
from anetools.base.tensors import Tensor
from anetools.emulator.inputs import from_buffer
from anetools.graph.images import picture_of
from anetools.runtime.storage import naming

Named = tuple[str | None, Path]
Arrays = dict[str, Array]
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")


def _split(argument: str) -> Named:
    """A name may hold an equals sign, and so may a path: the longest ending that exists is the path."""
    splits: list[Named] = [(None, Path(argument))]
    splits += [(argument[:at], Path(argument[at + 1 :])) for at, letter in enumerate(argument) if letter == "="]
    return next((each for each in splits if os.path.exists(each[1])), splits[-1])


def _own_name(name: str | None, names: Sequence[str], option: str) -> str:
    """An output may also go by its symbol, NAME@output. The only tensor needs no name."""
    if not name and len(names) != 1:
        raise AneError(f"{option}: found no name, expected NAME=FILE or an .npz, for: {', '.join(names)}")
    for each in (name, name.removesuffix("@output")) if name else names:
        if each in names:
            return each
    raise AneError(f"{option}: {one_of(name or '', names)}")


def with_names(arrays: Arrays, names: Sequence[str], option: str) -> Arrays:
    """Arrays that were read before a model's names were known."""
    return {_own_name(name, names, option): array for name, array in arrays.items()}


class Ports(NamedTuple):
    """The names that arrays may have. A model's are None until it is compiled, which takes the arrays' shapes."""

    inputs: Sequence[str] | None
    outputs: Sequence[str] | None
    raw: Mapping[str, Tensor] = {}  # where files hold a device's padded bytes, the tensors that they are for
    of_model: bool = False  # of one that is compiled already

    def read(self, given: Sequence[Named], names: Sequence[str] | None, option: str) -> Arrays:
        """Without `names`, an array that comes alone and without a name has the name ""."""
        arrays: Arrays = {}
        for name, path in given:
            name = _own_name(name, names, option) if name and names is not None else name
            if path.suffix.lower() in _IMAGE_SUFFIXES:
                if option != "--input" or not (names is None or self.of_model):
                    raise AneError(f"{path}: found an image, expected an array; only a model's image input takes one")
                with naming(path):
                    found = {name or "": _read_image(path)}
                found = found if names is None else with_names(found, names, option)
            elif self.raw and not is_array_file(path):
                tensor = self.raw[_own_name(name, names or (), option)]
                with naming(path), open_input(path) as stream:
                    found = {tensor.name: from_buffer(tensor, stream.read(tensor.size))}
            else:
                with closing(ArrayFile(path)) as file:
                    found = _arrays_in(file, name, names, is_alone=len(given if names is None else names) == 1)
                found = found if names is None else with_names(found, names, option)
            if twice := arrays.keys() & found.keys():
                raise AneError(f"{option}: found two arrays for {min(twice) or 'one tensor'}, expected one")
            arrays |= found
        return arrays


def _read_image(path: Path) -> Array:
    """Upright, as a viewer shows it."""
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        raise missing_extra("an image needs Pillow", "coreml") from None
    with open_input(path) as stream, warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(stream, formats=("PNG", "JPEG"))
            enforce("array_size", 4 * image.width * image.height, "bytes of the image")
            return picture_of(ImageOps.exif_transpose(image))
        except UnidentifiedImageError:
            raise AneError("found other bytes, expected a PNG or a JPEG") from None
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise AneError(f"found a damaged image: {error}") from None


def _arrays_in(file: ArrayFile, name: str | None, names: Sequence[str] | None, is_alone: bool) -> Arrays:
    if name:
        return {name: file.read(name if name in file.members else None)}
    if not file.members or (is_alone and len(file.members) == 1):
        return {"": file.read()}
    # An archive may hold more, unless it lacks a tensor: the spare name may then be that one's, misspelt.
    return {each: file.read(each) for each in (names if names and file.members.keys() >= set(names) else file.members)}


class Case(NamedTuple):
    """One run's arrays. Only one of several has a name."""

    name: str | None
    inputs: Arrays
    references: Arrays


class Cases:
    """The runs that `--input` and `--expect` ask for: one, or one for each item of a folder or a stack."""

    def __init__(self, ports: Ports, inputs: Sequence[str], references: Sequence[str], stack: bool = False) -> None:
        self._ports = ports
        self._inputs = list(map(_split, inputs))
        self._references = list(map(_split, references))
        self._folders = {
            path: _files_in(path, is_raw=bool(ports.raw))
            for _, path in self._inputs + self._references
            if path.is_dir()
        }
        self.from_folders = bool(self._folders)
        self._stems = sorted({stem for files in self._folders.values() for stem in files}, key=_in_order)
        for path, files in self._folders.items():
            if stack or not files:
                raise AneError(f"{path}: found {'a folder' if stack else 'no array'}, expected a .npy or an .npz")
            if missing := set(self._stems).difference(files):
                raise AneError(f"{path}: found no {min(missing)}.npy, expected the same names in each folder")
        self._cases: list[Case] = []
        if not self._folders:
            case = self._read(None)
            self._cases = _unstacked(case) if stack else [case]

    def __len__(self) -> int:
        return len(self._stems or self._cases)

    def __iter__(self) -> Iterator[Case]:
        return map(self._read, self._stems) if self._folders else iter(self._cases)

    def _read(self, stem: str | None) -> Case:
        """An argument that is a file serves every case."""
        files = {folder: each[stem] for folder, each in self._folders.items() if stem}
        inputs = [(name, files.get(path, path)) for name, path in self._inputs]
        references = [(name, files.get(path, path)) for name, path in self._references]
        ports = self._ports
        return Case(
            stem, ports.read(inputs, ports.inputs, "--input"), ports.read(references, ports.outputs, "--expect")
        )


def _in_order(stem: str) -> tuple[str, str]:
    """Step 2 comes before step 10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), stem), stem


def _files_in(folder: Path, is_raw: bool) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for each in sorted(folder.iterdir()):
        is_array = each.is_file() if is_raw else each.suffix.lower() in (".npy", ".npz", *_IMAGE_SUFFIXES)
        if is_array and not each.name.startswith(".") and files.setdefault(each.stem, each) != each:
            raise AneError(f"{folder}: found {files[each.stem].name} and {each.name}, expected one file for each case")
    return files


def _unstacked(case: Case) -> list[Case]:
    lengths = {len(array) if array.ndim else 0 for array in (*case.inputs.values(), *case.references.values())}
    if len(lengths) != 1 or 0 in lengths:
        raise AneError(f"--stack: found first axes of {sorted(lengths)}, expected one length, of at least 1")
    return [Case(str(at), _item(case.inputs, at), _item(case.references, at)) for at in range(min(lengths))]


def _item(arrays: Arrays, at: int) -> Arrays:
    return {name: array[at] for name, array in arrays.items()}
