"""Which programs of two folders correspond."""

from collections.abc import Set
from pathlib import Path

from anetools.base.errors import AneError
from anetools.runtime.model_files import is_model
from anetools.tools.checking import programs_in

FilePair = tuple[Path | None, Path | None]


def paired_programs(old: Path, new: Path) -> list[FilePair]:
    """By relative path; what is left over is matched without its suffix. None stands for a missing partner."""
    before, after = ({each.relative_to(folder) for each in programs_in(folder)} for folder in (old, new))
    if not before and not after:
        expected = "files that end in .hwx, .ane, .anec, .bin, .yaml or .yml, or models"
        raise AneError(f"{old} and {new}: found no program, expected {expected}")
    pairs: list[FilePair] = [(name, name) for name in before & after]
    for name in sorted(before - after, key=lambda name: (is_model(old / name), name)):
        pairs.append((name, _namesake(name, after, {b for _, b in pairs}, is_model(old / name), new)))
    for name in after.difference(b for _, b in pairs):
        pairs.append((_namesake(name, before, before, is_model(new / name), old), name))
    pairs.sort(key=lambda pair: [each for each in pair if each])
    return [(a and old / a, b and new / b) for a, b in pairs]


def _namesake(name: Path, others: Set[Path], taken: Set[Path | None], may_share: bool, folder: Path) -> Path | None:
    """A model may share a partner, since it is often the source of the program beside it."""
    found = [
        each for each in others if each.with_suffix("") == name.with_suffix("") and (may_share or each not in taken)
    ]
    return min(found, key=lambda each: (each in taken, is_model(folder / each), each), default=None)
