"""Small programs of our own, and any program as bytes or as text."""

from pathlib import Path

import numpy as np

import anetools
from anetools import formats as containers
from anetools.formats.yaml.writer import yaml_lines
from support.common import FIXTURES

TANH, X = FIXTURES / "tanh.yaml", FIXTURES / "x.npy"


def bytes_of(program):
    return containers.write(program).tobytes()


def moved(program, generation):
    """For another chip, where `check` must find nothing new in its tasks."""
    result = anetools.load(bytes_of(program), generation=generation)
    assert result.generation == generation
    known = {each.rule for each in anetools.check(program) if each.severity == "warning"} | {"driver-surfaces"}
    assert not [each for each in anetools.check(result) if each.rule not in known]
    return result


def text_of(program):
    return "\n".join(yaml_lines(program))


def saved(name, shapes, make, **save_options):
    """Build one output from inputs named a, b and so on, and save it in the current folder."""
    net = anetools.Builder()
    net.output("y", make(net, *(net.input(letter, shape) for letter, shape in zip("abc", shapes, strict=False))))
    anetools.save(net.build(), name, **save_options)
    return Path(name)


def weights(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float16)


def edit(ane, source, *settings, name="edited.hwx"):
    """A copy with fields changed. A path that starts with a block is in the first task."""
    tops = ("tasks", "inputs", "outputs", "scratch", "container", "constants")
    paths = (each if each.startswith(tops) else f"tasks[0].{each}" for each in settings)
    ane("asm", source, "-o", name, *(argument for path in paths for argument in ("--set", path)))
    return Path(name)
