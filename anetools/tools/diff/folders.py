"""Which programs of two folders correspond."""

from pathlib import Path

from anetools.errors import AneError

Pair = tuple[Path | None, Path | None]
_SUFFIXES = (".hwx", ".ane", ".anec", ".bin", ".yaml", ".yml")


def paired_programs(old: Path, new: Path) -> list[Pair]:
    """By relative path; what is left over is matched without its suffix. None stands for a missing partner."""
    before, after = _programs(old), _programs(new)
    if not before and not after:
        raise AneError(f"{old} and {new}: found no program, expected files that end in {', '.join(_SUFFIXES)}")
    spare = sorted(after - before)
    pairs: dict[Path, Pair] = {name: (old / name, new / name) for name in before & after}
    for name in sorted(before - after):
        partner = next((other for other in spare if other.with_suffix("") == name.with_suffix("")), None)
        if partner:
            spare.remove(partner)
        pairs[name] = old / name, new / partner if partner else None
    pairs |= {name: (None, new / name) for name in spare}
    return [pairs[name] for name in sorted(pairs)]


def _programs(folder: Path) -> set[Path]:
    files = (each for each in folder.rglob("*") if each.suffix.lower() in _SUFFIXES and each.is_file())
    return {each.relative_to(folder) for each in files}
