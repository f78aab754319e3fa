"""Files: bounded reading of programs and arrays, and writing that leaves nothing half done and replaces no input."""

from anetools.base.files.npy import ArchiveWriter, ArrayFile, archive_comment, write_npy
from anetools.base.files.outputs import Outputs, is_replaceable
from anetools.base.files.reading import read_bounded

__all__ = ["ArchiveWriter", "ArrayFile", "Outputs", "archive_comment", "is_replaceable", "read_bounded", "write_npy"]
