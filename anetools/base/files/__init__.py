"""Files: bounded reading of programs and arrays, and writing that leaves nothing half done."""

from anetools.base.files.bounded import read_bounded
from anetools.base.files.npy import ArchiveWriter, ArrayFile, is_foreign_archive, write_npy
from anetools.base.files.outputs import Outputs, is_replaceable

__all__ = ["ArchiveWriter", "ArrayFile", "Outputs", "is_foreign_archive", "is_replaceable", "read_bounded", "write_npy"]
