"""Which records carry a task's register writes, and in what order."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from anetools.isa.task import Task
from anetools.specs import framing
from anetools.specs.fields import HEADER
from anetools.specs.framing import Descriptor, targets
from anetools.specs.generations import Generation

_BLOCK_ORDER = ("kernel_dma_src", "common", "tile_dma_src", "l2", "pe", "ne", "tile_dma_dst", "cache_dma")
_MAX_RECORD_LENGTH = 64


@lru_cache(maxsize=1024)
def written(records: tuple[int, ...], dense: bool) -> tuple[int, ...]:
    """Every address that these records write, in order and with repeats."""
    return tuple(address for record in records for address in targets(record, dense))


def from_descriptor(chip: Generation, descriptor: Descriptor) -> Task:
    """The registers that a descriptor leaves behind, and what it takes to write it again."""
    dense = chip.traits.dense_records
    records = tuple(record for record, _ in descriptor.records)
    addresses = written(records, dense)
    values = [value for _, run in descriptor.records for value in run]
    words = dict(zip(range(HEADER, HEADER + 4 * len(descriptor.header), 4), descriptor.header, strict=True))
    words.update(zip(addresses, values, strict=True))
    overwritten: tuple[int, ...] = ()
    if len(words) < len(descriptor.header) + len(values):
        earlier = _earlier_writes(addresses)
        if any(values[at] != words[addresses[at]] for at in earlier):
            overwritten = tuple(values[at] for at in earlier)
    bars = {} if dense else dict(_bars(records))
    if not dense:
        records = _without_final_bars(records)
    by_rule = records == (framing.FULL_RECORDS if dense else _fit(chip, None, *_writes(words, bars)))
    return Task(words, bars=bars, records=None if by_rule else records, overwritten=overwritten)


def record_words(chip: Generation, task: Task) -> tuple[int, ...]:
    """A task's own records, cut down to the registers that it still has and extended to any new ones."""
    records = _fit(chip, task.records, *_writes(task.words, task.bars))
    if not task.bars:
        return records
    final = _final_relative(records)
    return tuple(
        framing.BAR.put(record, task.bars[targets(record, False)[0]]) if at in final else record
        for at, record in enumerate(records)
    )


def keeps_records(chip: Generation, task: Task) -> bool:
    """Whether it is written with the records that it states."""
    return task.records == _fit(chip, task.records, *_writes(task.words, task.bars))


def keeps_overwritten(chip: Generation, task: Task) -> bool:
    return len(task.overwritten) <= len(_earlier_writes(written(record_words(chip, task), chip.traits.dense_records)))


def lost_bar(chip: Generation, task: Task) -> tuple[int, int] | None:
    """A register whose BAR the records cannot hold, and the BAR that its record has instead."""
    stored = _bars(record_words(chip, task))
    return next(((address, stored[address]) for address, bar in task.bars.items() if stored[address] != bar), None)


def to_descriptor(chip: Generation, task: Task, words: Mapping[int, int], records: tuple[int, ...]) -> Descriptor:
    dense = chip.traits.dense_records
    addresses = written(records, dense)
    values = [words[address] for address in addresses]
    if task.overwritten:
        for at, value in zip(_earlier_writes(addresses), task.overwritten, strict=False):
            values[at] = value
    extended = bool(task.get(chip, "header.flags.tde"))
    descriptor = Descriptor(tuple(words.get(a, 0) for a in framing.header_addresses(chip, extended)), [])
    at = 0
    for record in records:
        end = at + len(targets(record, dense))
        descriptor.records.append((record, tuple(values[at:end])))
        at = end
    return descriptor


def _earlier_writes(addresses: tuple[int, ...]) -> list[int]:
    last = {address: at for at, address in enumerate(addresses)}
    return [at for at, address in enumerate(addresses) if last[address] != at]


@lru_cache(maxsize=1024)
def _bars(records: tuple[int, ...]) -> dict[int, int]:
    last = {address: record for record in records for address in targets(record, False)}
    return {address: framing.BAR.get(record) for address, record in last.items() if framing.is_relative(record)}


@lru_cache(maxsize=1024)
def _final_relative(records: tuple[int, ...]) -> set[int]:
    """The relative records whose first register no later record writes: that register states their BAR."""
    last = {address: at for at, record in enumerate(records) for address in targets(record, False)}
    return {
        at for at, record in enumerate(records) if framing.is_relative(record) and last[targets(record, False)[0]] == at
    }


def _without_final_bars(records: tuple[int, ...]) -> tuple[int, ...]:
    final = _final_relative(records)
    return tuple(record & ~framing.BAR.mask if at in final else record for at, record in enumerate(records))


def _writes(words: Mapping[int, int], bars: Mapping[int, int]) -> tuple[frozenset[int], frozenset[int]]:
    return frozenset(words), frozenset(bars)


@lru_cache(maxsize=1024)
def _fit(
    chip: Generation, listed: tuple[int, ...] | None, present: frozenset[int], relative: frozenset[int]
) -> tuple[int, ...]:
    dense = chip.traits.dense_records
    present = frozenset(address for address in present if address < HEADER)
    if listed is None:
        listed = framing.FULL_RECORDS if dense else ()
    remaining = Counter(written(listed, dense))
    records: list[int] = []
    for record in listed:
        is_relative = not dense and framing.is_relative(record)
        addresses = targets(record, dense)
        remaining.subtract(addresses)
        # A register's last write has to be relative exactly when the register names a BAR.
        kept = [a for a in addresses if a in present and (remaining[a] or (a in relative) == is_relative)]
        records += [record] if len(kept) == len(addresses) else _runs(chip, kept, is_relative)

    last_is_relative = {a: not dense and framing.is_relative(r) for r in records for a in targets(r, dense)}
    missing = [a for a in present if last_is_relative.get(a) != (a in relative)]
    missing.sort(key=lambda address: (_block_rank(chip, address), address))
    plain = list(_runs(chip, (a for a in missing if a not in relative), False))
    # A raw H13 stream's first task is known to end with the destination's record, so that one stays last.
    at = max(len(records) - 1, 0) if dense else len(records)
    while not dense and at and framing.is_relative(records[at - 1]) and not last_is_relative.keys() & missing:
        at -= 1
    return (*records[:at], *plain, *records[at:], *_runs(chip, (a for a in missing if a in relative), True))


def _block_rank(chip: Generation, address: int) -> int:
    block = chip.register(address).block
    return _BLOCK_ORDER.index(block) if block in _BLOCK_ORDER else len(_BLOCK_ORDER)


def _runs(chip: Generation, addresses: Iterable[int], relative: bool) -> Iterator[int]:
    """Dense records over these addresses. A relative one covers a single register, or both halves of a base."""
    runs: list[list[int]] = []
    for address in addresses:
        joins = runs and runs[-1][-1] + 4 == address and len(runs[-1]) < _MAX_RECORD_LENGTH
        if joins and (not relative or chip.register(address).name.endswith("_hi")):
            runs[-1].append(address)
        else:
            runs.append([address])
    for run in runs:
        if chip.traits.dense_records:
            yield framing.LINKED_COUNT.put(framing.LINKED_ADDRESS.put(0, run[0]), len(run))
        else:
            form = framing.FORM.put(0, framing.RELATIVE if relative else framing.DENSE)
            yield framing.COUNT.put(framing.ADDRESS.put(form, run[0]), len(run))


@lru_cache(maxsize=256)
def distances_from_end(records: tuple[int, ...], dense: bool) -> dict[int, int]:
    """How many bytes before the end of a descriptor each register's last value lies."""
    distances: dict[int, int] = {}
    at = 0
    for record in reversed(records):
        for address in reversed(targets(record, dense)):
            at += 4
            distances.setdefault(address, at)
        at += 4
    return distances
