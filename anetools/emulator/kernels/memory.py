"""Moving vectors to and from arrays. No index is checked, and a negative one does not wrap.

A set of lanes is an int64 with one bit for each. Memory under the other lanes is never touched, so an
index may lie outside its array.
"""

# mypy: disable-error-code="no-untyped-call"

from math import prod
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils

from anetools.arrays import Array
from anetools.emulator.kernels.compiler import LANES, inline
from anetools.emulator.kernels.vectors import VectorType, call_llvm, intrinsic, repeat, shuffle

_CACHE_LINE = 64
_WORD_BYTES = 2
_INT32 = ir.IntType(32)
_WORDS = VectorType(types.uint16)


def aligned(shape: tuple[int, ...], dtype: type) -> Array:
    """An uninitialised array in which no vector straddles more cache lines than it must."""
    buffer = np.empty(prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % _CACHE_LINE)


@inline
def lanes_between(first: int, stop: int) -> int:
    """The set of the lanes in range(first, stop) that exist."""
    first, stop = max(first, 0), min(stop, LANES)
    return (2 << (stop - 1)) - (1 << first) if first < stop else 0


def _element(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """A pointer to array[index], these being the first two arguments."""
    array_type, index_type = signature.args[:2]
    if isinstance(index_type, types.Tuple | types.UniTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, values[1]), index_type.types, strict=True))
    else:
        parts = [(values[1], index_type)]
    index = [context.cast(builder, value, kind, types.intp) for value, kind in parts]
    array = context.make_array(array_type)(context, builder, values[0])
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


def _vector_at(builder: Any, pointer: Any, vector_type: Any) -> Any:
    return builder.bitcast(pointer, vector_type.as_pointer())


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The LANES adjacent elements that start at array[index]."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _element(context, builder, signature, values)
        vector_type = context.get_value_type(signature.return_type)
        return builder.load(_vector_at(builder, pointer, vector_type), align=1)

    return VectorType(array.dtype)(array, index), emit


@intrinsic
def load_apart(typing: Any, array: Any, index: Any, step: Any) -> Any:
    """LANES elements that lie `step` elements apart, from array[index] on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _element(context, builder, signature, values)
        vector = context.get_value_type(signature.return_type)(None)
        for lane in range(LANES):
            vector = builder.insert_element(vector, builder.load(pointer), _INT32(lane))
            pointer = builder.gep(pointer, [values[2]])
        return vector

    return VectorType(array.dtype)(array, index, types.int64), emit


@intrinsic
def broadcast(typing: Any, array: Any, index: Any) -> Any:
    """array[index] in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return repeat(builder, builder.load(_element(context, builder, signature, values)))

    return VectorType(array.dtype)(array, index), emit


@intrinsic
def save(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Set the LANES adjacent elements that start at array[index]."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _element(context, builder, signature, values)
        builder.store(values[2], _vector_at(builder, pointer, values[2].type), align=1)

    return types.none(array, index, VectorType(array.dtype)), emit


@intrinsic
def fetch_add(typing: Any, array: Any, index: Any, amount: Any) -> Any:
    """Add to array[index] atomically, and give what it held before."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _element(context, builder, signature, values)
        return builder.atomic_rmw("add", pointer, values[2], "monotonic")

    return array.dtype(array, index, array.dtype), emit


def _mask(builder: Any, lanes: Any) -> Any:
    return builder.bitcast(builder.trunc(lanes, ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES))


def _masked_load(builder: Any, pointer: Any, mask: Any, others: Any) -> Any:
    name = f"llvm.masked.load.v{others.type.count}i16.p0"
    pointer = _vector_at(builder, pointer, others.type)
    return call_llvm(builder, name, others.type, pointer, _INT32(1), mask, others)


def _copy_lanes(builder: Any, pointer: Any, step: Any, lanes: Any, words: Any, *, reading: bool) -> Any:
    """Copy lanes between memory and a vector one at a time, which suits any step. Gives the vector."""
    buffer = cgutils.alloca_once(builder, words.type)
    builder.store(words, buffer)
    first = builder.cttz(lanes, cgutils.false_bit)
    stop = builder.sub(lanes.type(64), builder.ctlz(lanes, cgutils.false_bit))
    with cgutils.for_range(builder, stop, start=first) as loop:
        in_memory = cgutils.pointer_add(builder, pointer, builder.mul(loop.index, step))
        in_buffer = builder.gep(builder.bitcast(buffer, pointer.type), [loop.index])
        origin, destination = (in_memory, in_buffer) if reading else (in_buffer, in_memory)
        builder.store(builder.load(origin, align=1), destination, align=1)
    return builder.load(buffer)


def _first_case(builder: Any, cases: list[tuple[Any, Any]], otherwise: Any) -> None:
    """Emit an if/elif/else chain from pairs of a condition and a function that emits its branch."""
    if not cases:
        otherwise()
        return
    condition, branch = cases[0]
    with builder.if_else(condition) as (then, rest):
        with then:
            branch()
        with rest:
            _first_case(builder, cases[1:], otherwise)


def _is(builder: Any, value: Any, constant: int) -> Any:
    return builder.icmp_signed("==", value, value.type(constant))


def _in_every_lane(builder: Any, lanes: Any, condition: Any) -> Any:
    """Whether a case needs no mask. Most CPUs move masked words one at a time."""
    return builder.and_(condition, _is(builder, builder.trunc(lanes, ir.IntType(LANES)), -1))


@intrinsic
def read(typing: Any, array: Any, index: Any, step: Any, lanes: Any, others: Any) -> Any:
    """Words `step` bytes apart, from array[index] in lane 0, in a run of lanes; `others` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _element(context, builder, signature, values)
        step, lanes, others = values[2:]
        mask = _mask(builder, lanes)
        result = cgutils.alloca_once(builder, others.type)

        def words_from(first: int) -> Any:
            start = builder.gep(pointer, [_INT32(first)])
            return builder.load(_vector_at(builder, start, others.type), align=1)

        def all_alternate() -> None:
            # The halves overlap by a word, so that nothing after the last lane is read.
            lanes = [*range(0, LANES, 2), *range(LANES + 1, 2 * LANES, 2)]
            builder.store(shuffle(builder, words_from(0), words_from(LANES - 1), lanes), result)

        def adjacent() -> None:
            builder.store(_masked_load(builder, pointer, mask, others), result)

        def alternate() -> None:
            interleaved = [lane + side for lane in range(LANES) for side in (0, LANES)]
            even = shuffle(builder, mask, mask.type(None), interleaved)
            pairs = _masked_load(builder, pointer, even, ir.VectorType(others.type.element, 2 * LANES)(None))
            words = shuffle(builder, pairs, pairs, [*range(0, 2 * LANES, 2)])
            builder.store(builder.select(mask, words, others), result)

        def repeated() -> None:
            word = builder.load(pointer, align=1)
            builder.store(builder.select(mask, repeat(builder, word), others), result)

        def scattered() -> None:
            builder.store(_copy_lanes(builder, pointer, step, lanes, others, reading=True), result)

        is_adjacent, is_alternate = _is(builder, step, _WORD_BYTES), _is(builder, step, 2 * _WORD_BYTES)
        cases = [
            (_in_every_lane(builder, lanes, is_adjacent), lambda: builder.store(words_from(0), result)),
            (is_adjacent, adjacent),
            (_in_every_lane(builder, lanes, is_alternate), all_alternate),
            (is_alternate, alternate),
            (_is(builder, step, 0), repeated),
        ]
        _first_case(builder, cases, scattered)
        return builder.load(result)

    return _WORDS(array, index, types.int64, types.int64, _WORDS), emit


@intrinsic
def write(typing: Any, array: Any, index: Any, step: Any, lanes: Any, words: Any) -> Any:
    """Put a run of lanes where `read` would take them from."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _element(context, builder, signature, values)
        step, lanes, words = values[2:]
        vector = _vector_at(builder, pointer, words.type)

        def adjacent() -> None:
            name = f"llvm.masked.store.v{LANES}i16.p0"
            call_llvm(builder, name, ir.VoidType(), words, vector, _INT32(1), _mask(builder, lanes))

        is_adjacent = _is(builder, step, _WORD_BYTES)
        cases = [
            (_in_every_lane(builder, lanes, is_adjacent), lambda: builder.store(words, vector, align=1)),
            (is_adjacent, adjacent),
        ]
        _first_case(builder, cases, lambda: _copy_lanes(builder, pointer, step, lanes, words, reading=False))

    return types.none(array, index, types.int64, types.int64, _WORDS), emit
