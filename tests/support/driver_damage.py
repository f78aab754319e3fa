"""Damaged driver files, and what has to hold of them."""

import struct
import warnings
from contextlib import suppress
from functools import cache

import numpy as np

import anetools
from anetools import libane
from support.binary_cases import assemble, h14_file, source, survives
from support.driver_clients import difference_file, header_of, two_step_file

_EDIT = struct.Struct("<HHI")


@cache
def _files():
    """Each file, and the words that are worth changing: the header's in use, and the tasks'."""
    files = (difference_file(), two_step_file(), assemble(source(h14_file()), "ane"))
    in_header = [*range(20), *range(0xA8 // 4 + 12 * 4, 0xA8 // 4 + 12 * 8)]
    return [(data, (in_header, range(0x400, 0x400 + header_of(data).tsk_size // 4))) for data in files]


def exercise(edits):
    """Whether the edited file loads. If so it comes back exactly, and `check` and libane raise only AneErrors."""
    original, places = _files()[sum(edits[:1]) % len(_files())]
    words = np.frombuffer(bytearray(original), "<u4")
    for kind, at, value in _EDIT.iter_unpack(edits[1 : 1 + (len(edits) - 1) // _EDIT.size * _EDIT.size]):
        chosen = places[kind & 1]
        at = chosen[at % len(chosen)]
        words[at] = words[at] ^ 1 << value % 32 if kind & 2 else value >> (kind >> 2) % 32
    data = words.tobytes()
    with (
        warnings.catch_warnings(action="ignore", category=anetools.AneWarning),
        anetools.limits(memory=1 << 24, work=10**7),
    ):
        if not survives(data):
            return False
        with suppress(anetools.AneError):
            anetools.check(anetools.load(data))
        with suppress(anetools.AneError):
            model = libane.model(data)
            if all(0 < np.prod(nchw[:4], dtype=float) < 1 << 20 for nchw in model.src_nchw):
                model.predict([np.ones(nchw[:4], np.float16) for nchw in model.src_nchw])
    return True
