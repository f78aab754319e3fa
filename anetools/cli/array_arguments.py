"""Arguments that name arrays: `x.npy`, `name=x.npy`, an .npz, or a folder of any of them."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from anetools.base.arrays import Array
from anetools.base.errors import AneError, AneWarning, one_of
from anetools.base.files import ArrayFile
from anetools.base.files.npy import is_array_file
from anetools.base.tensors import Tensor
from anetools.emulator.raw_buffers import from_buffer
from anetools.runtime.storage import naming

Named = tuple[str | None, Path]
Arrays = dict[str, Array]


def split(arguments: Sequence[str], names: Sequence[str] | None, option: str) -> list[Named]:
    """A name may itself hold an equals sign, and so may a path."""
    if names is None:
        return [_split_at_a_file(argument) for argument in arguments]
    result: list[Named] = []
    spelt = {spelling: name for name in names for spelling in (name, f"{name}@output")}
    for argument in arguments:
        prefix = max((each for each in spelt if argument.startswith(f"{each}=")), key=len, default=None)
        if prefix is None and "=" in argument and not Path(argument).exists():
            raise AneError(f"{option}: {one_of(argument.partition('=')[0], names)}")
        result.append((None, Path(argument)) if prefix is None else (spelt[prefix], Path(argument[len(prefix) + 1 :])))
    return result


def _split_at_a_file(argument: str) -> Named:
    """Without names to go by, the longest ending that exists is the path."""
    splits: list[Named] = [(None, Path(argument))]
    splits += [(argument[:at], Path(argument[at + 1 :])) for at, letter in enumerate(argument) if letter == "="]
    return next((each for each in splits if os.path.exists(each[1])), splits[-1])


def read(given: Sequence[Named], names: Sequence[str], option: str) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name, path in given:
        with closing(ArrayFile(path)) as file:
            if name is not None:
                found = {name: file.read(name if name in file.members else None)}
            elif len(names) == 1 and len(file.members) <= 1:
                found = {names[0]: file.read()}
            elif not (found := {each: file.read(each) for each in file.members if each in names}):
                expected = f"NAME=FILE or an .npz, for: {', '.join(names)}"
                raise AneError(f"{option} {path}: found no array named for a tensor, expected {expected}")
            elif extra := [each for each in file.members if each not in names]:
                warnings.warn(f"{path}: no tensor takes {', '.join(extra)}", AneWarning, stacklevel=2)
        if twice := arrays.keys() & found.keys():
            raise AneError(f"{option}: found two arrays for {min(twice)}, expected one")
        arrays |= found
    return arrays


def _read_as_named(given: Sequence[Named], option: str) -> Arrays:
    """Every array, under the name that it comes with. One that comes alone and without a name has the name ""."""
    arrays: Arrays = {}
    for name, path in given:
        with closing(ArrayFile(path)) as file:
            if name is not None:
                found = {name: file.read(name if name in file.members else None)}
            elif len(given) == 1 and len(file.members) <= 1:
                found = {"": file.read()}
            elif not (found := {each: file.read(each) for each in file.members}):
                raise AneError(f"{option} {path}: found no name, expected NAME=FILE for one of several")
        if twice := arrays.keys() & found.keys():
            raise AneError(f"{option}: found two arrays for {min(twice)}, expected one")
        arrays |= found
    return arrays


def with_names(arrays: Arrays, names: Sequence[str], option: str) -> Arrays:
    """Arrays that were read before a model's names were known."""
    if "" in arrays and len(names) != 1:
        raise AneError(f"{option}: found one array, expected NAME=FILE or an .npz, for: {', '.join(names)}")
    named = {name or names[0]: array for name, array in arrays.items()}
    for name in named:
        if name not in names:
            raise AneError(f"{option}: {one_of(name, names)}")
    return named


class Ports(NamedTuple):
    """The names that arrays may have. A model's are None until it is compiled, which takes the arrays' shapes."""

    inputs: Sequence[str] | None
    outputs: Sequence[str] | None
    raw: Mapping[str, Tensor] = {}  # where files hold a device's padded bytes, the tensors that they are for

    def read(self, given: Sequence[Named], names: Sequence[str] | None, option: str) -> Arrays:
        if names is None:
            return _read_as_named(given, option)
        if not self.raw:
            return read(given, names, option)
        buffers = [(name, path) for name, path in given if not is_array_file(path)]
        arrays = read([each for each in given if each not in buffers], names, option)
        for name, path in buffers:
            if name is None and len(names) != 1:
                raise AneError(f"{option} {path}: found no name, expected NAME=FILE for: {', '.join(names)}")
            name = names[0] if name is None else name
            if name in arrays:
                raise AneError(f"{option}: found two buffers for {name}, expected one")
            with naming(path), path.open("rb") as stream:
                arrays[name] = from_buffer(self.raw[name], stream.read(self.raw[name].size))
        return arrays


class Case(NamedTuple):
    """One run's arrays. Only one of several has a name."""

    name: str | None
    inputs: Arrays
    references: Arrays


class Cases:
    """The runs that `--input` and `--expect` ask for: one, or one for each item of a folder or a stack."""

    def __init__(self, ports: Ports, inputs: Sequence[str], references: Sequence[str], stack: bool = False) -> None:
        self._ports = ports
        self._inputs = split(inputs, ports.inputs, "--input")
        self._references = split(references, ports.outputs, "--expect")
        self._folders = {
            path: _files_in(path, is_raw=bool(ports.raw))
            for _, path in self._inputs + self._references
            if path.is_dir()
        }
        self.from_folders = bool(self._folders)
        self._stems = sorted({stem for files in self._folders.values() for stem in files})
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


def _files_in(folder: Path, is_raw: bool) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for each in sorted(folder.iterdir()):
        is_array = each.is_file() if is_raw else each.suffix.lower() in (".npy", ".npz")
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
