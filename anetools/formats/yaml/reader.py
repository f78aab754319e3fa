"""A parsed document to a Program, with a line number for each error and warning."""

from collections.abc import Callable, Sequence

from anetools.base.errors import AneError, warn
from anetools.formats.yaml.parser import Document, lines_of
from anetools.formats.yaml.schema.arrays import ArrayReader
from anetools.formats.yaml.schema.nodes import Path, SourceError, ValueNode, collected_warnings, placed
from anetools.formats.yaml.schema.program import ProgramReader, is_op, top_level, with_cpu_steps
from anetools.program.model import Program


def read_program(
    document: Document, arrays: ArrayReader, compile_ops: Callable[[dict[str, ValueNode]], Program]
) -> Program:
    """`compile_ops` takes the top-level fields of a document that has any op."""
    try:
        with collected_warnings() as notes:
            fields = top_level(root := ValueNode(document.root))
            arrays.expect_sidecars(root)
            has_ops = any(map(is_op, fields["tasks"].items()))
            program = compile_ops(fields) if has_ops else ProgramReader(fields, arrays).program()
            program = with_cpu_steps(program, root)
    except SourceError as error:
        raise AneError(f"{_line_prefixes(document, [error.path])[0]}{error}") from None
    finally:
        arrays.close()
    for prefix, note in zip(_line_prefixes(document, [path for path, _ in notes]), notes, strict=True):
        warn(prefix + placed(*note))
    return program


def _line_prefixes(document: Document, paths: Sequence[Path]) -> list[str]:
    return [f"line {n}: " for n in lines_of(document.text, paths)] if document.text and paths else [""] * len(paths)
