"""The construct schema of one core's coefficient stream.

`ane disasm --words` reads with it. `coefficients/packing.py` is the fast path, and a test holds it to this schema.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import construct as cs

from anetools.specs.coefficients import LANE_ARRAYS, STREAM_ALIGNMENT, ActivationTable, SparseLength


class StreamFormat(NamedTuple):
    """What a task's registers say about one core's stream."""

    groups: int
    lanes: Sequence[int]  # of each of the core's blocks in a group
    terms: int  # the weights of a lane, by input channel and then tap
    weight_bits: int  # 8 or 16; 0 for a unity kernel
    lane_arrays: Sequence[str] = ()  # those of LANE_ARRAYS that a block holds
    table: bool = False
    palette_bits: int = 0
    sparse_slots: int = 0  # a tap's slots are a multiple of this; 0 for dense weights
    mask_bits: int = 8


def stream_schema(stream: StreamFormat, with_weights: bool = True) -> Any:
    """Each part has its `value` and its offset. A number is unsigned: a float or an int8 as its bits, or an index.

    Reading bit by bit is slow, so the weights may be left as bytes.
    """
    members: list[Any] = []
    if stream.table:
        members.append("table" / cs.RawCopy(ActivationTable))
    if stream.palette_bits:
        entries = _numbers(1 << stream.palette_bits, stream.weight_bits // 8)
        members.append("palette" / cs.Aligned(STREAM_ALIGNMENT, entries))
    blocks = cs.Sequence(*(_block(stream, lanes, with_weights) for lanes in stream.lanes))
    members.append("groups" / cs.Array(stream.groups, cs.Aligned(STREAM_ALIGNMENT, blocks)))
    return cs.Struct(*members)


def _block(stream: StreamFormat, lanes: int, with_weights: bool) -> Any:
    members = [name / _numbers(lanes, size) for name, size in LANE_ARRAYS.items() if name in stream.lane_arrays]
    value = _bits(stream.palette_bits or stream.weight_bits)
    if stream.sparse_slots:
        packets = _packets(stream, lanes, value) if with_weights else cs.GreedyBytes
        members.append("packets" / cs.RawCopy(cs.Prefixed(SparseLength, packets)))
    elif stream.weight_bits:
        size = -(-stream.terms * lanes * (stream.palette_bits or stream.weight_bits) // 8)
        weights = _bit_string(cs.Array(stream.terms, cs.Array(lanes, value))) if with_weights else cs.Bytes(size)
        members.append("weights" / cs.RawCopy(weights))
    return cs.Struct(*members)


def _packets(stream: StreamFormat, lanes: int, value: Any) -> Any:
    """Each mask covers the next slots, and is followed by a value for each of its set bits."""
    slots = stream.terms * (lanes + -lanes % stream.sparse_slots)
    packet = cs.Struct(
        "mask" / _bits(stream.mask_bits),
        "present" / cs.Array(lambda packet: packet.mask.bit_count(), value),
    )
    return _bit_string(cs.Array(-(-slots // stream.mask_bits), packet))


def _numbers(count: int, size: int) -> Any:
    return cs.RawCopy(cs.Array(count, cs.BytesInteger(size, swapped=True)))


def _bit_string(members: Any) -> Any:
    """Bits fill each byte from its lowest, and zeros fill the last byte."""
    return cs.BitsSwapped(cs.Bitwise(cs.Aligned(8, members)))


def _bits(width: int) -> Any:
    """A number within a bit string, lowest bit first."""
    return cs.ByteSwapped(cs.BitsInteger(width))  # there each bit is a byte
