"""Which tasks of two programs correspond, so that one inserted task is one change."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import zip_longest

Key = Callable[[int], Hashable]
_MOST_PAIRS = 1_000_000  # beyond this, the matcher may pass over tasks that occur very often


def align(old: range, new: range, keys: Sequence[tuple[Key, Key]]) -> Iterator[tuple[int | None, int | None]]:
    """Pairs of indexes in order, with None for a missing partner.

    Each pair of keys, one for each side, is looser than the one before, and settles what that left open.
    """
    if not keys or not old or not new or len(old) == len(new) == 1:
        yield from zip_longest(old, new)
        return
    a, b = list(map(keys[0][0], old)), list(map(keys[0][1], new))
    shortest = min(len(a), len(b))
    head = next((at for at in range(shortest) if a[at] != b[at]), shortest)
    tail = next((at for at in range(shortest - head) if a[-1 - at] != b[-1 - at]), shortest - head)
    a, b = a[head : len(a) - tail], b[head : len(b) - tail]
    blocks = SequenceMatcher(None, a, b, autojunk=len(a) * len(b) > _MOST_PAIRS).get_matching_blocks()
    # Where tasks repeat, the longest match can be a shifted one. Changes in place are then the better story.
    if len(a) == len(b) and sum(x == y for x, y in zip(a, b, strict=True)) >= max(sum(size for *_, size in blocks), 1):
        yield from zip(old, new, strict=True)
        return
    at_old = at_new = 0
    for i, j, size in [
        (0, 0, head),
        *((i + head, j + head, n) for i, j, n in blocks[:-1]),
        (len(old) - tail, len(new) - tail, tail),
    ]:
        yield from align(old[at_old:i], new[at_new:j], keys[1:])
        yield from zip(old[i : i + size], new[j : j + size], strict=True)
        at_old, at_new = i + size, j + size
