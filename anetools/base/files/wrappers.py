"""Files that users take for a model, and that only point to one or wrap it."""

import zipfile
from contextlib import suppress
from pathlib import Path

from anetools.base.errors import AneError

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_ZIP = b"PK\x03\x04"
_PACKAGE_MEMBERS = ("Manifest.json", "model.mlmodel", "model.mil")
_PYTORCH_MEMBERS = ("archive_format", "data.pkl", "serialized_exported_program.json")


def refuse_pointer(head: bytes, name: str = "") -> None:
    if head.startswith(_LFS_POINTER):
        prefix = f"{name}: " if name else ""
        raise AneError(f"{prefix}found a Git LFS pointer, expected the file that it stands for; run `git lfs pull`")


def refuse_wrapper(path: Path, name: str = "") -> None:
    """Of a regular file that should hold a program, a model or weights."""
    if not path.is_file():
        return
    with path.open("rb") as stream:
        head = stream.read(len(_LFS_POINTER))
    refuse_pointer(head, name)
    if name or not head.startswith(_ZIP):  # bare weights may begin with any bytes
        return
    members: set[str] = set()
    with suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(path) as archive:
        members = {each.rpartition("/")[2] for each in archive.namelist()}
    if not members.isdisjoint(_PACKAGE_MEMBERS):
        raise AneError("found a zipped Core ML package, expected its folder; unzip it, and give the folder")
    if not members.isdisjoint(_PYTORCH_MEMBERS):
        raise AneError(
            "found a PyTorch archive, such as a .pt2, expected ONNX or Core ML;"
            " convert the model with torch.onnx.export or coremltools.convert"
        )
    raise AneError("found a zip archive, expected a program or a model; unzip it")
