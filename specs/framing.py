"""How a task descriptor encodes register writes: a header, then records of a record word and its values."""

import struct
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import construct as cs

from anetools.specs.fields import HEADER, SINGLE, Field
from anetools.specs.generations import Generation
from anetools.specs.kinds import UINT

if TYPE_CHECKING:
    _Adapter = cs.Adapter[bytes, bytes, "Descriptor", "Descriptor"]
else:
    _Adapter = cs.Adapter

TASK_PAGE = 0x4000  # Apple's compiler lets no task cross a multiple of this in the task stream

# H13: every record is dense.
LINKED_ADDRESS = Field("address", 0, 26, UINT, SINGLE)
LINKED_COUNT = Field("count", 26, 6, UINT._replace(bias=1), SINGLE)
LINKED_ALIGNMENT = 0x100
FULL_RECORDS = (0xF401F800, 0x3C000000, 0x6C013800, 0x44004800, 0x0C008800, 0x1000C800, 0x18017800)
SHORT_RECORDS = (0x4401F800, 0x2C01F8C8, *FULL_RECORDS[1:])  # without the cores' bases and sizes

# H14 and later: dense, masked and relative records.
ADDRESS = Field("address", 0, 15, UINT._replace(unit=4), SINGLE)
COUNT = Field("count", 15, 6, UINT._replace(bias=1), SINGLE)
RESERVED = Field("reserved", 21, 2, UINT, SINGLE)
BAR = Field("bar", 23, 6, UINT, SINGLE)
FORM = Field("form", 29, 2, UINT, SINGLE)
MASK = Field("mask", 15, 16, UINT, SINGLE)  # bit k adds the register k + 1 words after the first
MASKED = 1 << 31
DENSE, RELATIVE = 0, 1
SIZED_ALIGNMENT = 0x10
STREAM_PREFIX = (1).to_bytes(16, "little")


def is_relative(record: int) -> bool:
    return not record & MASKED and FORM.get(record) == RELATIVE


def has_unknown_bits(record: int) -> bool:
    """Whether a record word of H14 or later sets a bit that no source explains."""
    stray = RESERVED.mask if is_relative(record) else RESERVED.mask | BAR.mask | FORM.mask
    return not record & MASKED and bool(record & stray)


@lru_cache(maxsize=4096)
def targets(record: int, dense: bool) -> tuple[int, ...]:
    """The addresses that a record word writes, in the order of its values."""
    if dense:
        first, count = LINKED_ADDRESS.get(record), LINKED_COUNT.get(record)
    elif record & MASKED:
        first, mask = ADDRESS.get(record), MASK.get(record)
        return (first, *(first + 4 * (bit + 1) for bit in range(MASK.width) if mask >> bit & 1))
    else:
        first, count = ADDRESS.get(record), COUNT.get(record)
    return tuple(range(first, first + 4 * count, 4))


def header_addresses(generation: Generation, extended: bool) -> range:
    return range(HEADER, HEADER + 4 * (generation.header_words + extended), 4)


def is_extended(generation: Generation, word: int) -> bool:
    """Whether the header word that holds `tde` announces the dependency word."""
    return bool(generation.field("header.flags.tde").get(word))


class Descriptor(NamedTuple):
    """One task as it is stored."""

    header: tuple[int, ...]
    records: list[tuple[int, tuple[int, ...]]]  # each record word with its values


class DescriptorAdapter(_Adapter):
    """A whole descriptor at once: a construct field for each word is some 60 times slower.

    With `last_record`, the input may run on past the task, which ends with the record at that address.
    """

    def __init__(self, generation: Generation, last_record: int | None = None) -> None:
        super().__init__(cs.GreedyBytes)
        self.generation, self.last_record = generation, last_record
        self.tde_word = (generation.address("header.flags.tde") - HEADER) // 4

    def _decode(self, obj: bytes, context: Any, path: str) -> Descriptor:
        words = struct.unpack_from(f"<{len(obj) // 4}I", obj)
        at = self.generation.header_words
        at += len(words) >= at and is_extended(self.generation, words[self.tde_word])
        if len(words) < at:
            raise cs.StreamError(f"found {len(words)} words, expected a header of {at}")
        descriptor, dense = Descriptor(words[:at], []), self.generation.traits.dense_records
        while at < len(words):
            addresses = targets(words[at], dense)
            end = at + 1 + len(addresses)
            if end > len(words):
                raise cs.StreamError(
                    f"record {words[at]:#010x} at +{4 * at:#x} has {len(addresses)} values, "
                    f"found room for {len(words) - at - 1}"
                )
            descriptor.records.append((words[at], words[at + 1 : end]))
            if addresses[0] == self.last_record:
                return descriptor
            at = end
        if self.last_record is not None:
            raise cs.StreamError(f"found no record at {self.last_record:#x}, which ends a task")
        return descriptor

    def _encode(self, obj: Descriptor, context: Any, path: str) -> bytes:
        words = list(obj.header)
        for record, values in obj.records:
            words.append(record)
            words += values
        return struct.pack(f"<{len(words)}I", *words)
