"""A program is checked and planned once, however many inputs it runs."""

from weakref import WeakKeyDictionary

from anetools.emulator.session import Session
from anetools.program.model import Program

_sessions: WeakKeyDictionary[Program, dict[int | None, Session]] = WeakKeyDictionary()


def session_for(program: Program, assume_idle: bool = False, last: int | None = None) -> Session:
    """With `last`, of the tasks up to that one."""
    by_last = _sessions.setdefault(program, {})
    if last not in by_last:
        by_last[last] = Session(program, assume_idle, last)
    session = by_last[last]
    if session.idle_bits and not assume_idle:
        raise session.refusal(*session.idle_bits)
    return session
