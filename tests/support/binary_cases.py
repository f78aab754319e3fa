"""Our own programs in every binary form, ways to damage a file, and the property that must survive the damage."""

import struct
from functools import cache

import numpy as np
import pytest
import yaml

import anetools
from anetools import formats as containers
from anetools.formats.convert import in_form
from support import hwx_files
from support.common import SHARED
from support.programs import TANH, bytes_of, text_of

# Dense, masked and relative records, with l2.src1_base written twice. It is not meant to compute anything.
H14_RECORDS = [
    (0x00000142, 0x100),  # l2.src1_base
    (0x80180000, 0x00010020, 3, 0x00010020),  # masked: common.in_dim, then the words at 0x14 and 0x18
    (0x00008141, 0, 0x200),  # l2.src_cfg as zero, and l2.src1_base again
    (0x22008444, 0x40, 0),  # tile_dma_src.src1_base, relative to BAR 4
]


def h14_text(records=H14_RECORDS):
    body = [word for record in records for word in record]
    return struct.pack(f"<{12 + len(body)}I", 1, 0, 0, 0, 8 + len(body) << 16, *[0] * 6, 0x10000, *body)


def h14_file(text=None, **options):
    windows = [hwx_files.Window(b"x", 4, False), hwx_files.Window(b"y", 5, True)]
    procedure = hwx_files.Procedure(text or h14_text(), bytes(0x4000), windows)
    return hwx_files.build(procedure, **{"version": 9, "subtype": 5} | options)


def samples(*patterns):
    """Test parameters: the published files that match, or none where they are absent."""
    paths = sorted(path for pattern in patterns for path in (SHARED / "samples").glob(pattern))
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def to_bytes(program, form=None):
    return bytes_of(in_form(program, form or program.form))


def assemble(text, form=None):
    """From YAML, or from a document as `source` gives it."""
    return to_bytes(
        anetools.load(
            (text if isinstance(text, str) else yaml.dump(text, Dumper=yaml.CSafeDumper, sort_keys=False)).encode()
        ),
        form,
    )


def source(data):
    return yaml.load(text_of(anetools.load(data)), yaml.CSafeLoader)


def convolution():
    """Two inputs, two outputs, weights, a bias and a table."""
    rng, net = np.random.default_rng(0), anetools.Builder()
    x, z = net.input("x", (1, 4, 4, 4)), net.input("z", (1, 3, 4, 4))
    hidden = net.conv(x, rng.normal(size=(3, 4, 3, 3)), bias=rng.normal(size=3), padding=1, activation="sigmoid")
    net.output("sum", net.add(hidden, z))
    net.output("product", net.mul(hidden, z))
    return net.build()


@cache
def own_files():
    programs = {"tanh": anetools.load(TANH), "conv": convolution()}
    files = {
        f"{name}.{form}": to_bytes(each, form) for name, each in programs.items() for form in ("hwx", "ane", "raw")
    }
    later = {f"subtype{number}.hwx": h14_file(subtype=number) for number in (5, 6, 99)}
    two = hwx_files.build(tanh_procedure(), tanh_procedure(b"_2"), version=9, debug=b"debug", string_padding=3)
    return files | later | {"procedures.hwx": two}


def tanh_parts():
    """The fixture's task and its table."""
    dump = to_bytes(anetools.load(TANH), "raw")
    return dump[:0x274], dump[0x280:]


def tanh_procedure(suffix=b""):
    windows = [hwx_files.Window(b"y" + suffix, 4, True), hwx_files.Window(b"x" + suffix, 5, False)]
    return hwx_files.Procedure(*tanh_parts(), windows, b"net" + suffix)


def outputs(data, seed=0):
    """The outputs' bytes on seeded inputs. Tensors go by the order of their BARs, since names may differ."""
    program, rng = anetools.load(data), np.random.default_rng(seed)
    results = anetools.run(program, {each.name: rng.uniform(0.25, 1, each.shape) for each in program.inputs})
    return [results[each.name].tobytes() for each in program.outputs]


def mutated(data, rng):
    """A few changes, mostly at or beside words that are not zero, since the bulk of a file is padding."""
    data = bytearray(data.ljust(8, b"\0"))
    words = np.frombuffer(bytes(data), "<u4", len(data) // 4)
    busy = np.flatnonzero(words).tolist() or [0]
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        index = rng.choice(busy) + rng.choice((0, 0, 0, -1, 1, 2)) if rng.random() < 0.9 else rng.randrange(len(words))
        index %= len(words)
        old = int(words[index])
        flipped, moved = old ^ 1 << rng.randrange(32), old + rng.choice((-64, -8, -4, -1, 1, 4, 8, 64, 0x4000))
        new = rng.choice((flipped, flipped, moved, 0, -1, int(words[rng.choice(busy)]), rng.getrandbits(32)))
        struct.pack_into("<I", data, 4 * index, new & 0xFFFFFFFF)
    if rng.random() < 0.04:
        return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.5 else data + rng.randbytes(5))
    return bytes(data)


def survives(data):
    """False if the file is refused. Otherwise it has to come back exactly, directly and through YAML."""
    try:
        program = containers.read(data)
    except anetools.AneError:
        return False
    assert to_bytes(program) == data, "the bytes changed"
    assert assemble(text_of(program)) == data, "the bytes changed through YAML"
    return True
