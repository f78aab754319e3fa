"""What corresponds on two sides: tasks by content, so that an inserted one is one change; tensors; and files."""

from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from difflib import SequenceMatcher
from itertools import zip_longest
from pathlib import Path

from anetools.base.errors import AneError
from anetools.base.tensors import Tensor
from anetools.program.buffers import with_inferred_tensors
from anetools.program.model import Program
from anetools.runtime.model_files import is_model
from anetools.tools.checking import programs_in

Tensors = tuple[Tensor, ...]
Pair = tuple[int | None, int | None]
Key = Callable[[int], Hashable]
_MAX_PAIRS = 1_000_000  # beyond this, the matcher may pass over tasks that occur very often


def align(old: range, new: range, keys: Sequence[tuple[Key, Key]]) -> Iterator[Pair]:
    """Pairs of indexes in order, with None for a missing partner.

    Each pair of keys, one for each side, is looser than the one before, and settles what that left open.
    """
    if not keys or not old or not new or len(old) == len(new) == 1:
        yield from zip_longest(old, new)
        return
    (old_key, new_key), *looser = keys
    at_old = at_new = 0
    for i, j, size in _matching_runs(list(map(old_key, old)), list(map(new_key, new))):
        yield from align(old[at_old:i], new[at_new:j], looser)
        yield from zip(old[i : i + size], new[j : j + size], strict=True)
        at_old, at_new = i + size, j + size


def _matching_runs(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int, int]]:
    """Each run's start on both sides and its length. The last one reaches the end of both."""
    shortest = min(len(old), len(new))
    head = next((at for at in range(shortest) if old[at] != new[at]), shortest)
    tail = next((at for at in range(shortest - head) if old[-1 - at] != new[-1 - at]), shortest - head)
    a, b = old[head : len(old) - tail], new[head : len(new) - tail]
    blocks = SequenceMatcher(None, a, b, autojunk=len(a) * len(b) > _MAX_PAIRS).get_matching_blocks()
    middle = [(head + i, head + j, size) for i, j, size in blocks if size]
    # Where tasks repeat, the longest match can be a shifted one. Edits in place then explain it better.
    if len(a) == len(b):
        equal_in_place = sum(x == y for x, y in zip(a, b, strict=True))
        if equal_in_place and equal_in_place >= sum(size for _, _, size in middle):
            return [(0, 0, len(old))]
    return [(0, 0, head), *middle, (len(old) - tail, len(new) - tail, tail)]


def matched_tensors(old: Program, new: Program) -> tuple[Tensors, Tensors]:
    """Both sides' tensors, under the same names where they correspond."""
    before, after = with_inferred_tensors(old).tensors, with_inferred_tensors(new).tensors
    if _is_nameless(new):
        return before, _named_like(before, after)
    if _is_nameless(old):
        return _named_like(after, before), after
    return before, after


def _is_nameless(program: Program) -> bool:
    """So is an .hwx that was converted from another form, or recorded from the driver."""
    return program.form != "hwx" or all(tensor.name == f"bar{tensor.bar}" for tensor in program.tensors)


def _named_like(named: Tensors, nameless: Tensors) -> Tensors:
    """By BAR where each has a partner there, and else by order among the inputs and among the outputs."""
    names = {(each.bar, each.is_output): each.name for each in named}
    if any((each.bar, each.is_output) not in names for each in nameless):
        names = {}
        for is_output in (False, True):
            places = [(each.bar, is_output) for each in nameless if each.is_output == is_output]
            partners = [each.name for each in named if each.is_output == is_output]
            names.update(zip(places, partners, strict=False))
    # The space keeps one without a partner apart from the other side's tensor of that name.
    return tuple(each._replace(name=names.get((each.bar, each.is_output), f"bar{each.bar} ")) for each in nameless)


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
