"""A digest made into a program again, with the bytes of the program that it is compared with."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np

from anetools.base.errors import AneError
from anetools.base.limits import enforce
from anetools.isa.coefficients.packing import ARRAYS, Coefficients
from anetools.program.blocks import Constant, Digest, Reference, Relocatable, packed
from anetools.program.container import Patch
from anetools.program.link import Cursor
from anetools.program.model import Program
from anetools.tools.diff.constant_diff import fingerprint


class Restored(NamedTuple):
    program: Program
    is_exact: bool  # otherwise zeros stand for some arrays, which serves to check the tasks


def restored(program: Program, donor: Program, hashed_donor: Program) -> Restored:
    """Any program that is no digest is as it was."""
    if not program.digest:
        return Restored(program, is_exact=True)
    try:
        blocks, is_exact = _blocks(program.digest, donor, hashed_donor)
        entries = []
        for entry in program.digest.entries:
            references = {path: Reference(blocks[each.constant], each.delta) for path, each in entry.references.items()}
            coefficients = blocks[entry.coefficients] if entry.coefficients else None
            entries.append(entry._replace(coefficients=coefficients, references=references))
        unused = [blocks[each] for each in program.digest.unused]
        return Restored(replace(program, digest=None).linked(entries, unused), is_exact)
    except AneError:  # a digest that was edited by hand need not describe any program
        return Restored(program, is_exact=False)


def _key(hashed: Constant) -> Hashable:
    return hashed.layout, fingerprint(hashed), hashed.stream_offsets


def _blocks(relocatable: Relocatable, donor: Program, hashed_donor: Program) -> tuple[dict[Constant, Constant], bool]:
    """For each block of a digest one with bytes, and whether all of those have the right hashes."""
    donated = {}
    if not donor.digest:
        donated = dict(zip(map(_key, hashed_donor.relocatable.blocks()), donor.relocatable.blocks(), strict=True))
    blocks, is_exact = {}, True
    cursors, unused = defaultdict[int, Cursor](Cursor), set(relocatable.unused)
    for block in relocatable.blocks():
        cursor = cursors[block.bar]
        offset = cursor.next_offset(block not in unused) if block.offset is None else block.offset
        found = block if block.is_zero else donated.get(_key(block)) or _lying_at(offset, block, donor)
        if found is None:
            found, is_exact = _zeros(block), False
        blocks[block] = replace(block, pieces=found.pieces, size=found.size, digested=None)
        cursor.advance(offset, blocks[block])
    return blocks, is_exact


def _lying_at(offset: int, block: Constant, donor: Program) -> Constant | None:
    """Plain data, if the donor has it in that place."""
    digest = block.contents().get("data")
    if not isinstance(digest, Digest):
        return None
    data = memoryview(donor.constants.get(block.bar, b""))[offset : offset + _size(digest)]
    return Constant(block.bar, (Patch(0, data),), len(data)) if sha256(data).hexdigest() == digest.sha256 else None


def _size(digest: Digest) -> int:
    return digest.shape[0] if digest.shape else 0


def _zeros(block: Constant) -> Constant:
    contents, layout = block.contents(), block.layout
    if layout is None:
        data = contents["data"]
        return Constant(block.bar, (), _size(data) if isinstance(data, Digest) else 0)
    enforce("file_size", layout.weight_count if layout.weights else 0, "bytes of constants")
    arrays: dict[str, Any] = {"table": contents.get("table")}
    for name in contents.keys() & ARRAYS:
        arrays[name] = np.zeros(layout.shapes(name)[0], layout.dtype(name))
    offsets = [piece.offset for piece in block.pieces]
    return packed(block.bar, layout, Coefficients(**arrays), offsets or None)
