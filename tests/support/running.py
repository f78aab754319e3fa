"""Runs from inside, for tests that look at more than the outputs."""

from anetools.emulator.session import Run, Session


def prepared(program):
    """Checked and planned; raises Refused. It has `program`, with any inferred tensors."""
    return Session(program)


def started(program, inputs, arithmetic="exact"):
    """It has `steps()`, `finish()`, `grade`, `rules` and `overflow`."""
    return Run(Session(program), inputs, arithmetic)
