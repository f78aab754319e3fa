"""`check` for whatever a user has: a program, a model, or the path of either."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from anetools import formats
from anetools.base.errors import AneError, one_of
from anetools.base.files.reading import StrPath
from anetools.runtime import storage
from anetools.runtime.executable import Executable
from anetools.runtime.model_files import is_model
from anetools.verify.checker import Finding, explaining_broken_links, findings_of
from anetools.verify.rules import RULES

if TYPE_CHECKING:
    from anetools.runtime.model import ModelSegment

_PROGRAM_SUFFIXES = (".hwx", ".ane", ".anec", ".bin", ".yaml", ".yml")


def check(program: Executable | StrPath, *, ignore: Iterable[str] = ()) -> list[Finding]:
    """Every finding, in task order, other than those of the rules to ignore. An empty list means clean.

    Of a model it covers the engine's share, and numbers the tasks through all its programs.
    """
    ignored = {ignore} if isinstance(ignore, str) or not isinstance(ignore, Iterable) else set(ignore)
    if unknown := ignored.difference(RULES):
        raise AneError(f"rule: {one_of(min(map(str, unknown)), RULES)}")
    with explaining_broken_links():
        findings = list(_findings(storage.executable_of(program)))
    return [finding for finding in findings if finding.rule not in ignored]


def programs_in(folder: Path) -> list[Path]:
    """The programs and the models in a folder and below it, by name."""
    found = []
    for path in sorted(folder.iterdir()):
        if is_model(path):
            found.append(path)
        elif path.is_dir() and not path.is_symlink():
            found += programs_in(path)
        elif path.suffix.lower() in _PROGRAM_SUFFIXES and not _is_plain_data(path):
            found.append(path)
    return found


def _is_plain_data(path: Path) -> bool:
    """Weights and a device's buffers end in .bin too, as a raw task stream does."""
    if path.suffix.lower() != ".bin" or not path.is_file():
        return False
    with storage.naming(path), path.open("rb") as stream:
        return not formats.starts_a_program(stream.read(256), path.stat().st_size)


def _findings(executable: Executable) -> Iterator[Finding]:
    for number, segment in enumerate(executable.segments):
        for finding in findings_of(segment.program, segment.first_task):
            is_ambiguous = finding.task is None and len(executable.segments) > 1
            yield replace(finding, path=f"programs[{number}].{finding.path}") if is_ambiguous else finding
        if hasattr(segment, "subgraph"):
            yield from _column_slices(segment)  # type: ignore[arg-type]


def _column_slices(part: "ModelSegment") -> Iterator[Finding]:
    """Our tasks cut such a slice exactly, but a model's user will run it through Apple's compiler."""
    from anetools.graph.ops.movement import Slice

    if not part.program.chip.traits.quirks.slices_with_gain:
        return
    starts: dict[str, int] = {}
    for node in part.subgraph.graph.nodes:
        if isinstance(node.op, Slice) and node.op.axis == node.rank - 1 and node.op.start:
            starts.setdefault(node.source.layer, node.op.start)
    first_tasks = {
        task.layer: part.first_task + number for number, task in reversed(list(enumerate(part.program.descriptors)))
    }
    for layer, start in starts.items():
        task = first_tasks.get(layer)  # a slice that is only a view has none
        yield Finding(
            rule="column-slice",
            severity=RULES["column-slice"].severity.value,
            task=task,
            path="model" if task is None else f"tasks[{task}]",
            found=f"a slice that starts at column {start}",
            expected="magnitudes of at most 4094: Apple's compiler turns larger ones into inf there, on the M1 and M2",
            layer=layer,
        )
