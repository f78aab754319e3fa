"""Arguments that name arrays: `x.npy`, `name=x.npy`, an .npz, or a folder of any of them."""

import warnings
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from anetools.arrays import Array
from anetools.errors import AneError, AneWarning, one_of
from anetools.files import ArrayFile

Named = tuple[str | None, Path]
Arrays = dict[str, Array]


def split(arguments: Sequence[str], names: Sequence[str], option: str) -> list[Named]:
    """A name may itself hold an equals sign, and so may a path."""
    result: list[Named] = []
    for argument in arguments:
        spelt = {spelling: name for name in names for spelling in (name, f"{name}@output")}
        prefix = max((each for each in spelt if argument.startswith(f"{each}=")), key=len, default=None)
        if prefix is None and "=" in argument and not Path(argument).exists():
            raise AneError(f"{option}: {one_of(argument.partition('=')[0], names)}")
        result.append((None, Path(argument)) if prefix is None else (spelt[prefix], Path(argument[len(prefix) + 1 :])))
    return result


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
        for twice in arrays.keys() & found.keys():
            raise AneError(f"{option}: found two arrays for {twice}, expected one")
        arrays |= found
    return arrays


def cases_in_folders(given: Sequence[Named]) -> dict[str, list[Named]]:
    """One case for each file name in the folders. An argument that is a file serves every case."""
    listed = {
        path: {
            each.stem: each
            for each in sorted(path.iterdir())
            if each.suffix.lower() in (".npy", ".npz") and each.name[0] != "."
        }
        for _, path in given
        if path.is_dir()
    }
    stems = sorted({stem for files in listed.values() for stem in files})
    for path, files in listed.items():
        if not files or len(files) < len(stems):
            raise AneError(
                f"{path}: found no {next((f'{stem}.npy' for stem in stems if stem not in files), '.npy or .npz')}"
            )
    return {stem: [(name, listed[path][stem] if path in listed else path) for name, path in given] for stem in stems}


def unstacked(inputs: Arrays, references: Arrays) -> list[tuple[Arrays, Arrays]]:
    lengths = {len(array) if array.ndim else 0 for array in (*inputs.values(), *references.values())}
    if len(lengths) != 1 or 0 in lengths:
        raise AneError(f"--stack: found first axes of {sorted(lengths)}, expected one length, of at least 1")
    return [
        ({n: x[at] for n, x in inputs.items()}, {n: y[at] for n, y in references.items()})
        for at in range(lengths.pop())
    ]
