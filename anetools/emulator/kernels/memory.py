"""Moving vectors to and from arrays. No index is checked, and a negative one does not wrap.

A set of lanes is an int64 with one bit for each. An index may lie outside its array: the other lanes are never
written, and are read only between the array's first element and its last.
"""

# mypy: disable-error-code="no-untyped-call"

from math import prod
from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils

from anetools.base.arrays import Array
from anetools.emulator.kernels.compiler import HAS_LANE_MASKS, LANES, inline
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
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring array[index] into the cache. It need not exist."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = builder.bitcast(_element(context, builder, signature, values), cgutils.voidptr_t)
        for_reading, in_every_level, as_data = _INT32(0), _INT32(3), _INT32(1)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, in_every_level, as_data)

    return types.none(array, index), emit


@intrinsic
def fetch_add(typing: Any, array: Any, index: Any, amount: Any) -> Any:
    """Add to array[index] atomically, and give what it held before."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _element(context, builder, signature, values)
        return builder.atomic_rmw("add", pointer, values[2], "monotonic")

    return array.dtype(array, index, array.dtype), emit


def _mask(builder: Any, lanes: Any) -> Any:
    return builder.bitcast(builder.trunc(lanes, ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES))


def _ends(builder: Any, lanes: Any) -> tuple[Any, Any]:
    """The start and the stop of a run of lanes."""
    stop = builder.sub(lanes.type(64), builder.ctlz(lanes, cgutils.false_bit))
    return builder.cttz(lanes, cgutils.false_bit), stop


def _vector_is_within(builder: Any, array: Any, pointer: Any, step: Any) -> Any:
    """Whether every lane lies between an array's first element and its last."""
    last = step.type(0)
    extents, strides = (cgutils.unpack_tuple(builder, each) for each in (array.shape, array.strides))
    for extent, stride in zip(extents, strides, strict=True):
        last = builder.add(last, builder.mul(builder.sub(extent, extent.type(1)), stride))
    start = builder.sub(builder.ptrtoint(pointer, step.type), builder.ptrtoint(array.data, step.type))
    end = builder.add(start, builder.mul(step, step.type(LANES - 1)))
    return builder.and_(builder.icmp_signed(">=", start, step.type(0)), builder.icmp_signed("<=", end, last))


def _copy_lanes(builder: Any, pointer: Any, step: Any, lanes: Any, words: Any, *, reading: bool) -> Any:
    """Copy lanes between memory and a vector one at a time, which suits any step. Gives the vector."""
    buffer = cgutils.alloca_once(builder, words.type)
    builder.store(words, buffer)
    first, stop = _ends(builder, lanes)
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


@intrinsic
def read(typing: Any, array: Any, index: Any, step: Any, lanes: Any, others: Any) -> Any:
    """Words `step` bytes apart, from array[index] in lane 0, in a run of lanes; `others` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _element(context, builder, signature, values)
        step, lanes, others = values[2:]
        array = context.make_array(signature.args[0])(context, builder, values[0])
        result = cgutils.alloca_once(builder, others.type)

        def words_from(first: int) -> Any:
            start = builder.gep(pointer, [_INT32(first)])
            return builder.load(_vector_at(builder, start, others.type), align=1)

        def keep(words: Any) -> None:
            builder.store(builder.select(_mask(builder, lanes), words, others), result)

        def alternate() -> None:
            # The halves overlap by a word, so that nothing after the last lane is read.
            even = [*range(0, LANES, 2), *range(LANES + 1, 2 * LANES, 2)]
            keep(shuffle(builder, words_from(0), words_from(LANES - 1), even))

        def scattered() -> None:
            builder.store(_copy_lanes(builder, pointer, step, lanes, others, reading=True), result)

        # Whole vectors are read wherever that is safe, since most CPUs move masked words one at a time.
        is_safe = _vector_is_within(builder, array, pointer, step)
        cases = [
            (builder.and_(is_safe, _is(builder, step, _WORD_BYTES)), lambda: keep(words_from(0))),
            (builder.and_(is_safe, _is(builder, step, 2 * _WORD_BYTES)), alternate),
            (_is(builder, step, 0), lambda: keep(repeat(builder, builder.load(pointer, align=1)))),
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

        def masked() -> None:
            name = f"llvm.masked.store.v{LANES}i16.p0"
            call_llvm(builder, name, ir.VoidType(), words, vector, _INT32(1), _mask(builder, lanes))

        def copied() -> None:
            first, stop = _ends(builder, lanes)
            buffer = builder.bitcast(cgutils.alloca_once_value(builder, words), pointer.type)
            destination, origin = builder.gep(pointer, [first]), builder.gep(buffer, [first])
            cgutils.raw_memcpy(builder, destination, origin, builder.sub(stop, first), _WORD_BYTES)

        is_adjacent = builder.and_(_is(builder, step, _WORD_BYTES), builder.not_(_is(builder, lanes, 0)))
        is_whole = _is(builder, builder.trunc(lanes, ir.IntType(LANES)), -1)
        cases = [
            (builder.and_(is_adjacent, is_whole), lambda: builder.store(words, vector, align=1)),
            (is_adjacent, masked if HAS_LANE_MASKS else copied),
        ]
        _first_case(builder, cases, lambda: _copy_lanes(builder, pointer, step, lanes, words, reading=False))

    return types.none(array, index, types.int64, types.int64, _WORDS), emit
