"""Damage to the registers and coefficients of our own programs, chosen by a string of bytes."""

import warnings
from contextlib import suppress
from dataclasses import replace

import numpy as np

import anetools
from anetools.emulator.session import Run, Session
from anetools.specs.fields import HEADER
from support.handmade import H13, examples

PROGRAMS = list(examples().values())
_FIELDS = [
    (register.address, field)
    for register, field in H13.fields.values()
    if register.address < HEADER or register.name.endswith("bases")
    if not register.name.startswith("coeff_") or register.name.endswith(("_0", "_1"))
]


def mutated(data):
    """Two bytes choose a program and its form. Then each four change one field or one coefficient byte."""
    made = PROGRAMS[data[0] % len(PROGRAMS)]
    words, constants = [dict(task.words) for task in made.descriptors], bytearray(made.constants[1])
    for at in range(2, len(data) - 3, 4):
        how, where, value = data[at], int.from_bytes(data[at + 1 : at + 3], "little"), data[at + 3]
        if how >= 224 and constants:
            constants[where % len(constants)] = value
            continue
        task, (address, field) = words[how % len(words)], _FIELDS[where % len(_FIELDS)]
        bits = value % 4 if how < 128 else value << how % 16
        task[address] = task[address] & ~field.mask | bits << field.lsb & field.mask
    tasks = tuple(task._replace(words=each) for task, each in zip(made.descriptors, words, strict=True))
    made = replace(made, descriptors=tasks, constants={1: bytes(constants)})
    return replace(made, form="raw", tensors=()) if data[1] % 2 else made


def exercise(data):
    """Check and run a mutated program. Anything but a result or an AneError escapes. True if it ran."""
    made = mutated(data.ljust(2, b"\0"))
    with anetools.limits(memory=8 << 20, work=300_000, array_size=1 << 20), warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        with suppress(anetools.AneError):
            anetools.check(made)
        with suppress(anetools.AneError):
            session = Session(made)
            inputs = {each.name: np.ones(each.shape) for each in session.program.inputs}
            for _ in Run(session, inputs).steps(probed=True):
                pass
            with anetools.limits(memory=40 << 20):
                Run(session, inputs, "ideal").finish()
            return True
    return False
