"""The loop that replays calls. Every thread runs it, and none waits for another to arrive."""

from typing import Any

from anetools.emulator.kernels.compiler import kernel, reader, traced
from anetools.emulator.kernels.vectors import Pointer, Vector, call_at
from anetools.emulator.replay.records import (
    CALL_FIELDS,
    CLAIM,
    DONE,
    FIRST_JOB,
    FUNCTION,
    GROUP_END,
    LIMIT,
    NEXT,
    READY,
    RECORD,
    STOP_JOB,
    TASK,
    Replay,
)

_SPINS = 2000  # about a microsecond; after that the thread that is waited for may need this core
_AWAKE = 1 << 20  # about half a millisecond

_read = reader(Replay)
_shared, _claim = traced(Pointer.load_shared), traced(Pointer.replace_shared)
_give_way = traced(lambda address: call_at(address))
_announce = traced(lambda latest, number: latest.update_shared("max", number))
_add = traced(lambda counter, amount: counter.update_shared("add", amount))


@traced
def _run(call: Pointer, records: Pointer, scratch: Vector) -> Vector:
    return call_at(call[FUNCTION], records + call[RECORD], call[FIRST_JOB], call[STOP_JOB], scratch)


@traced
def _raise(replay: Any, call: Pointer, flags: Vector) -> None:
    (replay.raised + call[TASK]).update_shared("or", flags)
    (replay.counters + LIMIT).update_shared("min", call[GROUP_END])


@kernel(Replay)
def replay_calls(record: int, is_helper: int, _: int, scratch: int) -> int:
    """The caller leaves when all calls are done. A helper with none left stays awake for the next replay."""
    replay = _read(record)
    counters, spins = replay.counters, 0
    _announce(replay.latest, replay.number)
    while True:
        # In this order: a call that lowers the limit does so before it counts as done.
        done = _shared(counters + DONE)
        index = _shared(counters + NEXT)
        if index >= _shared(counters + LIMIT):
            if is_helper:
                for _ in range(_AWAKE):
                    if _shared(replay.latest) > replay.number:
                        break
                return 0
            if done == index:
                return 0
        elif done >= replay.calls[index * CALL_FIELDS + READY]:
            stop = replay.calls[index * CALL_FIELDS + CLAIM]
            if _claim(counters + NEXT, index, stop):
                for each in range(index, stop):
                    call = replay.calls + each * CALL_FIELDS
                    # A flagged task goes no further, so that it never overwrites its operands.
                    if each < _shared(counters + LIMIT) and not _shared(replay.raised + call[TASK]):
                        flags = _run(call, replay.records, scratch) & replay.watched[call[TASK]]
                        if flags:
                            _raise(replay, call, flags)
                _add(counters + DONE, stop - index)
                spins = 0
        spins += 1
        if spins > _SPINS:
            _give_way(replay.give_way)
