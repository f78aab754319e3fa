"""Baselines: a program with hashes in place of its arrays, to commit without the weights."""

from dataclasses import replace
from hashlib import sha256

import numpy as np

from anetools.base.arrays import Array
from anetools.isa.strided import tiles
from anetools.program.blocks import Constant, Digest, Reference, Relocatable
from anetools.program.container import Patch
from anetools.program.link import task_at_origin
from anetools.program.model import Program


def digest_of(array: Array) -> Digest:
    """The hash of its little-endian elements in logical order, so that packing does not matter."""
    state = sha256()
    for tile in tiles(array.shape, 1 << 22) if array.size else ():
        state.update(np.ascontiguousarray(array[tile]).data)
    return Digest(state.hexdigest(), array.shape)


def _digested(constant: Constant) -> Constant:
    if constant.is_zero:
        return constant
    contents = {name: digest_of(v) if isinstance(v, np.ndarray) else v for name, v in constant.contents().items()}
    offsets = constant.stream_offsets
    pieces = tuple(Patch(offset, b"") for offset in offsets) if offsets else ()
    return replace(constant, pieces=pieces, digested=contents)


def as_digest(frame: Program, relocatable: Relocatable) -> Program:
    """A program of these digested parts. It has no constant bytes, so it can be compared but not run or written."""
    tasks = tuple(task_at_origin(frame.chip, entry) for entry in relocatable.entries)
    return replace(frame, descriptors=tasks, constants={}, digest=relocatable)


def digested(program: Program, relocatable: Relocatable | None = None) -> Program:
    """With `relocatable`, only its blocks are hashed."""
    if program.digest:
        return program
    relocatable = relocatable or program.relocatable
    new = {constant: _digested(constant) for constant in relocatable.blocks()}
    entries = tuple(
        entry._replace(
            coefficients=entry.coefficients and new[entry.coefficients],
            references={path: Reference(new[each.constant], each.delta) for path, each in entry.references.items()},
        )
        for entry in relocatable.entries
    )
    # A section that we do not understand may hold weights too.
    container = program.container
    sections = (
        s if isinstance(s.content, int) else s._replace(content=sha256(s.content).digest()) for s in container.sections
    )
    frame = replace(program, container=container._replace(sections=tuple(sections)))
    return as_digest(frame, Relocatable(entries, tuple(new[constant] for constant in relocatable.unused)))
