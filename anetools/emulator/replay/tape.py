"""Kernel calls, recorded once and then replayed by one compiled loop on every core.

Tensors are NumPy views. A view of a stand-in is recorded as a space and an offset, and gets its address at each replay;
any other array is used where it lies. A task's calls run one after another, and those of a group of tasks side by side.
"""

import ctypes
import os
import struct
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import count, zip_longest
from math import prod
from typing import Any, NamedTuple, get_args, get_origin

import numpy as np

from anetools.base.arrays import Array
from anetools.base.tensors import align
from anetools.emulator.replay import library, records

_LINE = 64  # bytes of a cache line
TEMPORARY = -99
"""The space of a replay's temporaries."""

# In nanoseconds, as the kernels' callers estimate them.
_WORTH_SHARING = 6_000  # less work does not repay its way to another core
_WORTH_WAKING = 100_000
_CALL, _MAX_CALLS = 3_000, 16  # the least work in a call, and how many a thread gets of one record
_BETWEEN_INTERRUPTS = 200_000_000  # Ctrl-C is seen only between replays


@cache
def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    stated = os.environ.get("NUMBA_NUM_THREADS", "")
    return max(int(stated), 1) if stated.isdecimal() else cores


def address(array: Array) -> int:
    return array.ctypes.data


def aligned(size: int) -> Array:
    room = np.empty(size + _LINE, np.uint8)
    return room[-address(room) % _LINE :][:size]


@cache
def _format(annotation: Any) -> str:
    if get_origin(annotation) is tuple:
        return "".join(map(_format, get_args(annotation)))
    if hasattr(annotation, "_fields"):
        return "".join(map(_format, annotation.__annotations__.values()))
    return "d" if annotation is float else "q"


class _Work(NamedTuple):
    function: int
    record: int  # its first word
    task: int
    jobs: int
    nanoseconds: float


class _StandIn(NamedTuple):
    array: Array
    start: int
    space: int
    offset: int


class Tape:
    """Unless `start_group` is called, all is one task on real arrays, for `run_now`."""

    def __init__(self) -> None:
        self._words, self._kept = bytearray(), list[Array]()
        self._addresses: list[tuple[int, int]] = []  # each word that holds an offset, with its space
        self._groups: list[list[list[_Work]]] = [[[]]]
        self._stand_ins: list[_StandIn] = []
        self._task, self._is_deferred = 0, False
        self.temporary_bytes = self._most_temporary_bytes = 0  # of this group, and of any

    def start_group(self) -> None:
        self._groups.append([])
        self._is_deferred, self.temporary_bytes = True, 0

    def start_task(self, task: int) -> None:
        """It must neither read nor write what another of its group writes."""
        self._groups[-1].append([])
        self._task, self._stand_ins = task, []

    def stand_in(self, space: int, offset: int, size: int) -> Array:
        """Bytes for the current task to take views of. They hold nothing, and only kernels may use them."""
        array = np.empty(size, np.uint8)
        self._stand_ins.append(_StandIn(array, address(array), space, offset))
        return array

    def temporary(self, shape: tuple[int, ...]) -> Array:
        size = align(2 * prod(shape), _LINE)
        room = self.stand_in(TEMPORARY, self.temporary_bytes, size) if self._is_deferred else aligned(size)
        self.temporary_bytes += size
        self._most_temporary_bytes = max(self._most_temporary_bytes, self.temporary_bytes)
        return np.ndarray(shape, np.float16, room)

    def add(self, record: tuple[Any, ...], jobs: int, nanoseconds: float) -> None:
        first, values = len(self._words) // 8, list[Any]()
        self._flatten(record, first, values)
        self._words += struct.pack(_format(type(record)), *values)
        self._groups[-1][-1].append(_Work(library.address_of(type(record)), first, self._task, jobs, nanoseconds))

    def _flatten(self, fields: tuple[Any, ...], first: int, values: list[Any]) -> None:
        for field in fields:
            if isinstance(field, tuple):
                self._flatten(field, first, values)
            else:
                values.append(self._place(field, first + len(values)) if isinstance(field, np.ndarray) else field)

    def _place(self, array: Array, word: int) -> int:
        at = address(array)
        for own, start, space, offset in self._stand_ins:
            if start <= at < start + len(own):
                self._addresses.append((word, space))
                return offset + at - start
        self._kept.append(array)
        return at

    def finish(self) -> "Recording":
        calls, spans = _schedule([group for group in self._groups if any(group)])
        words, spaces = np.array(self._addresses, np.intp).reshape(-1, 2).T
        used, places = np.unique(spaces, return_inverse=True) if len(spaces) else (spaces, spaces)
        size = self._most_temporary_bytes if self._is_deferred else 0
        records_ = np.frombuffer(self._words, np.int64)
        return Recording(np.array(calls, np.int64), spans, records_, words, places, used.tolist(), size, self._kept)

    def run_now(self) -> bool:
        """Returns whether the kernels were sure of their results."""
        _, stopped = Replayer(self.finish(), {}, np.full(1, records.UNSURE)).run(0)
        return not stopped


class _Span(NamedTuple):
    """The calls of one group, or of several."""

    first_call: int
    stop_call: int
    stop_task: int
    nanoseconds: float


def _schedule(groups: list[list[list[_Work]]]) -> tuple[list[list[int]], dict[int, _Span]]:
    """The calls in order, and where a replay ends for each task at which one can start."""
    calls: list[list[int]] = []
    spans, claimed, threads = {}, list[list[int]](), thread_count()  # one thread takes the `claimed` calls together

    def end_claim() -> None:
        for call in claimed:
            call[records.CLAIM] = len(calls)
        claimed.clear()

    for group in groups:
        first_call, total = len(calls), 0.0
        for stage in zip_longest(*group):
            works = [work for work in stage if work]
            nanoseconds, ready, waiting = sum(work.nanoseconds for work in works), len(calls), 0.0
            is_shared = threads > 1 and nanoseconds >= _WORTH_SHARING
            if is_shared:
                end_claim()
            for work in works:
                pieces = max(min(work.jobs, int(work.nanoseconds / _CALL), _MAX_CALLS * threads), 1) if is_shared else 1
                for piece in range(pieces):
                    jobs = work.jobs * piece // pieces, work.jobs * (piece + 1) // pieces
                    calls.append([work.function, work.record, *jobs, work.task, ready, 0, 0])
                    claimed.append(calls[-1])
                    waiting += work.nanoseconds / pieces
                    if is_shared and waiting >= _CALL:
                        end_claim()
                        waiting = 0.0
            if is_shared:
                end_claim()
            total += nanoseconds
        for call in calls[first_call:]:
            call[records.GROUP_END] = len(calls)
        spans[group[0][0].task] = _Span(first_call, len(calls), group[-1][0].task + 1, total)
    end_claim()
    return calls, _stretches(spans)


def _stretches(groups: dict[int, _Span]) -> dict[int, _Span]:
    """From each group on, as many neighbouring groups as one replay should take."""
    stretches: dict[int, _Span] = {}
    for task, group in reversed(groups.items()):
        rest = stretches.get(group.stop_task)
        if rest and rest.nanoseconds < _BETWEEN_INTERRUPTS:
            stretches[task] = _Span(group.first_call, *rest[1:3], group.nanoseconds + rest.nanoseconds)
        else:
            stretches[task] = group
    return stretches


class Recording(NamedTuple):
    calls: Array
    stretches: dict[int, _Span]  # by each task at which a replay can start
    records: Array
    address_words: Array
    address_spaces: Array  # as indexes of `spaces`
    spaces: list[int]
    temporary_bytes: int
    kept: list[Array]


class Replayer:
    """A recording on one run's memory. `watched` has the flags that stop each task, and may change between replays."""

    def __init__(self, recording: Recording, spaces: Mapping[int, Array], watched: Array) -> None:
        self._recording, self._watched, self._raised = recording, watched, np.zeros(len(watched), np.int64)
        self._buffers = [spaces[space] for space in recording.spaces]
        self._records = recording.records.copy()
        bases = np.array([address(buffer) for buffer in self._buffers], np.int64)
        self._records[recording.address_words] += bases[recording.address_spaces]

    def run(self, first: int) -> tuple[int, list[int]]:
        """Run from a task on. Returns the task to go on with, and those before it that a flag has stopped."""
        calls, stretch = self._recording.calls, self._recording.stretches[first]
        shared = np.zeros(records.COUNTERS + len(records.Replay._fields), np.int64)
        shared[records.NEXT] = shared[records.DONE] = stretch.first_call
        shared[records.LIMIT] = stretch.stop_call
        shared[records.COUNTERS :] = [
            *map(address, (calls, self._records, self._watched, self._raised, shared, _latest)),
            next(_numbers),
            _give_way(),
        ]

        needed = [self._records, self._recording, self._watched, self._raised, self._buffers]
        try:
            for _ in range(min(thread_count() - 1, int(stretch.nanoseconds / _WORTH_WAKING))):
                _helpers().submit(_take_calls, shared, True, needed)
        except RuntimeError:  # no thread can start, as at shutdown: the caller takes all the calls
            pass
        finally:  # after Ctrl-C too, or a helper would go on writing to memory that the next run borrows
            _take_calls(shared, False, needed)
        needed.pop()  # the caller may now free them, such as by closing an mmap
        limit = shared[records.LIMIT]
        stop = stretch.stop_task if limit == stretch.stop_call else int(calls[limit, records.TASK])
        return stop, (first + np.flatnonzero(self._raised[first:stop])).tolist()


def _take_calls(shared: Array, is_helper: bool, _needed: list[Any]) -> None:
    """A helper may arrive after a replay has ended, so it keeps alive what it would use."""
    kernel(records.Replay)(address(shared) + 8 * records.COUNTERS, is_helper, 0, _scratch.address)


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.bytes = aligned(records.SCRATCH_BYTES)
        self.address = address(self.bytes)


_scratch, _latest, _numbers = _Scratch(), np.zeros(1, np.int64), count(1)


@cache
def kernel(record: type) -> Callable[[int, int, int, int], int]:
    """Calls to it release the GIL."""
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(library.address_of(record))


@cache
def _give_way() -> int:
    function = ctypes.CDLL(None).sched_yield if os.name == "posix" else ctypes.CDLL("kernel32").SwitchToThread
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def _helpers() -> ThreadPoolExecutor:
    """numba's own thread pools are unsafe either after a fork or under several callers, so these are Python's."""
    return ThreadPoolExecutor(thread_count() - 1, thread_name_prefix="anetools")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.cache_clear)
