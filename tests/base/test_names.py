"""Paths and other arguments that the library cannot use are an AneError."""

import numpy as np
import pytest

import anetools
from support.programs import TANH

X = {"x": np.zeros(77)}
TAKE_A_PATH = {
    "load": anetools.load,
    "allow_dirs": lambda path: anetools.load(TANH, allow_dirs=[path]),
    "save": lambda path: anetools.save(anetools.load(TANH), path),
    "check": anetools.check,
    "cost": anetools.cost,
    "diff": lambda path: anetools.diff(TANH, path),
    "audit": lambda path: anetools.audit(path, X),
    "fix": lambda path: anetools.audit(TANH, X, fix=path),
}


@pytest.mark.parametrize("call", TAKE_A_PATH)
@pytest.mark.parametrize(("path", "message"), [("a\0b.onnx", "NUL"), (True, "bool")])
def test_what_is_no_path_is_refused(call, path, message):
    with pytest.raises(anetools.AneError, match=message):
        TAKE_A_PATH[call](path)


def test_no_allowed_folders_may_be_none():
    assert len(anetools.load(TANH, allow_dirs=None).tasks) == 1


def test_a_limit_is_a_number():
    with pytest.raises(anetools.AneError, match="limit tasks: found '4K'"), anetools.limits(tasks="4K"):
        pass
