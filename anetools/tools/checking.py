"""`check` for whatever a user has: a program, a model, or the path of either."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from anetools import formats
from anetools.base.errors import AneError, one_of
from anetools.base.files.reading import StrPath
from anetools.runtime import storage
from anetools.runtime.executable import Executable
from anetools.runtime.model_files import is_model
from anetools.verify.checker import Finding, explaining_broken_links, findings_of
from anetools.verify.rules import RULES

_PROGRAM_SUFFIXES = (".hwx", ".ane", ".anec", ".bin", ".yaml", ".yml")
_HEAD = 0x400  # holds the first task of a raw stream


def check(program: Executable | StrPath, *, ignore: Iterable[str] = ()) -> list[Finding]:
    """Every finding, in task order, other than those of the rules to ignore. An empty list means clean.

    Of a model it covers the programs of each function, and warns of what Core ML refuses or is known to get wrong.
    """
    ignored = {ignore} if isinstance(ignore, str) or not isinstance(ignore, Iterable) else set(ignore)
    if unknown := ignored.difference(RULES):
        raise AneError(f"rule: {one_of(min(map(str, unknown)), RULES)}")
    with explaining_broken_links():
        findings = list(_findings(storage.executable_of(program)))
    return [finding for finding in findings if finding.rule not in ignored]


def programs_in(folder: Path) -> list[Path]:
    """The programs and the models in a folder and below it, by name."""
    return [path for path in _candidates(folder) if not _is_plain_data(path)]


def data_files_in(folder: Path) -> list[Path]:
    """The .bin files that `programs_in` passes over."""
    return list(filter(_is_plain_data, _candidates(folder)))


def _candidates(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not path.is_symlink() and not is_model(path):
            yield from _candidates(path)
        elif is_model(path) or path.suffix.lower() in _PROGRAM_SUFFIXES:
            yield path


def _is_plain_data(path: Path) -> bool:
    """Weights and a device's buffers end in .bin too, as a raw task stream does."""
    if path.suffix.lower() != ".bin" or not path.is_file():
        return False
    with storage.naming(path), path.open("rb") as stream:
        return not formats.resembles_a_program(stream.read(_HEAD), path.stat().st_size)


def _findings(whole: Executable) -> Iterator[Finding]:
    for function, executable in whole.by_function().items():
        for finding in (*_program_findings(executable), *_core_ml_findings(executable)):
            yield replace(finding, function=function)


def _program_findings(executable: Executable) -> Iterator[Finding]:
    for number, segment in enumerate(executable.segments):
        for finding in findings_of(segment.program, segment.first_task):
            is_ambiguous = finding.task is None and len(executable.segments) > 1
            yield replace(finding, path=f"programs[{number}].{finding.path}") if is_ambiguous else finding


def _core_ml_findings(executable: Executable) -> Iterator[Finding]:
    """Our tasks are sound, but a model's user will run it through Apple's stack."""
    if (graph := executable.layer_graph) is None:
        return
    from anetools.compiler.defects import encounters
    from anetools.compiler.residency import refusals

    first_tasks = {task.layer: task.index for task in reversed(executable.tasks)}

    def finding(rule: str, layer: str, found: str, expected: str) -> Finding:
        task = first_tasks.get(layer)
        path = "model" if task is None else f"tasks[{task}]"
        return Finding(rule, RULES[rule].severity.value, task, path, found, expected, layer=layer)

    for layer, verdict in refusals(graph, executable.generation).items():
        found, _, advice = verdict.message.partition("; ")
        yield finding("core-ml-refusal", layer.name, found, f"what Core ML puts on the engine: {advice}")
    for met in encounters(graph, [executable.generation]):
        rule = met.name if met.name in RULES else "core-ml-defect"
        yield finding(rule, met.layer, f"the trigger of Apple's defect {met.name}", f"none: {met.message}")
