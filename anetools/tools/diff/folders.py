"""Which programs of two folders correspond."""

from pathlib import Path

from anetools.base.errors import AneError
from anetools.runtime.model_files import is_model
from anetools.tools.checking import programs_in

FilePair = tuple[Path | None, Path | None]


def paired_programs(old: Path, new: Path) -> list[FilePair]:
    """By relative path; what is left over is matched without its suffix. None stands for a missing partner."""
    before, after = _programs(old), _programs(new)
    if not before and not after:
        expected = "files that end in .hwx, .ane, .anec, .bin, .yaml or .yml, or models"
        raise AneError(f"{old} and {new}: found no program, expected {expected}")
    spare = sorted(after - before)
    pairs: dict[Path, FilePair] = {name: (old / name, new / name) for name in before & after}
    for name in sorted(before - after):
        partner = next((other for other in spare if other.with_suffix("") == name.with_suffix("")), None)
        if partner:
            spare.remove(partner)
        pairs[name] = old / name, new / partner if partner else None
    pairs |= {name: (None, new / name) for name in spare}
    return [pairs[name] for name in sorted(pairs)]


def _programs(folder: Path) -> set[Path]:
    """Models count only in a folder without programs: beside programs they are the sources of those."""
    found = programs_in(folder)
    programs = [each for each in found if not is_model(each)]
    return {each.relative_to(folder) for each in programs or found}
