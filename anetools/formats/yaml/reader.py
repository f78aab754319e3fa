"""A parsed document to a Program, with a line number for each error and warning."""

from collections.abc import Sequence

from anetools.base.errors import AneError, warn
from anetools.formats.yaml.parser import Document
from anetools.formats.yaml.positions import lines_of
from anetools.formats.yaml.schema.arrays import ArrayReader
from anetools.formats.yaml.schema.nodes import Path, SourceError, ValueNode, collected_warnings, placed
from anetools.formats.yaml.schema.tasks import is_op
from anetools.formats.yaml.schema.whole import ProgramReader, top_level
from anetools.program.model import Program


def read_program(document: Document, arrays: ArrayReader, generation: str | None = None) -> Program:
    """Ops are compiled for `generation`, where it is given, whatever the text says."""
    try:
        with collected_warnings() as notes:
            program = _read(document, arrays, generation)
    except SourceError as error:
        raise AneError(f"{_line_prefixes(document, [error.path])[0]}{error}") from None
    finally:
        arrays.close()
    for prefix, note in zip(_line_prefixes(document, [path for path, _ in notes]), notes, strict=True):
        warn(prefix + placed(*note))
    return program


def _line_prefixes(document: Document, paths: Sequence[Path]) -> list[str]:
    return [f"line {n}: " for n in lines_of(document.text, paths)] if document.text and paths else [""] * len(paths)


def _read(document: Document, arrays: ArrayReader, generation: str | None) -> Program:
    fields = top_level(ValueNode(document.root))
    if not any(map(is_op, fields["tasks"].items())):
        return ProgramReader(fields, arrays).program()
    from anetools.frontends.ops_yaml import compile_ops

    return compile_ops(fields, arrays, document.item_lines, generation)
