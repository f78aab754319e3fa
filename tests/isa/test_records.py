"""Published register values of Apple's compiler, rebuilt as raw streams and run without any stated layout."""

import hashlib
import re
import struct
import warnings
from functools import cache

import numpy as np
import pytest

import anetools
from anetools.emulator.session import Run, Session
from anetools.isa.coefficients import packing
from anetools.verify.grades import INFERRED
from anetools.verify.validity import read_coefficients
from support.common import SHARED, needs_shared
from support.handmade import correlate, integers, pack
from support.op_reference import gelu, layer_norm, softmax
from support.samples import record_weights

pytestmark = needs_shared
ADDRESSES = {
    "dim": (0x00, 0x0C, 0x14, 0x10),
    "com": (0x08, 0x1C, 0x24, 0x30, 0x34),
    "l2": (0x4800, 0x4804, 0x4830),
    "src": (0x13808, 0x1380C, 0x13810, 0x13818, 0x13838),
    "src2": (0x1381C, 0x13820, 0x13824, 0x1382C),
    "dst": (0x17804, 0x17808, 0x1780C, 0x17814, 0x17818),
    "a": (0x4808, 0x480C, 0x4810, 0x4818),
    "b": (0x481C, 0x4820, 0x4824, 0x482C),
    "res": (0x4834, 0x4838, 0x483C, 0x4844),
    "pe": (0x8800, 0x8804, 0x8808, 0x880C),
    "ne": (0xC800, 0xC804, 0xC80C, 0xC810),
    "sel": ("bases", "kernel_bases"),
}
IMPLIED = {"src": {0x13800: 0x33881}, "src2": {0x13800: 0x33881, 0x1383C: 0x2030}, "dst": {0x17800: 1}}
BLOCKS = {0x1F800: 62, 0: 16, 0x13800: 28, 0x4800: 18, 0x8800: 4, 0xC800: 5, 0x17800: 7}


@cache
def reference(name):
    return (SHARED / "reference" / name).read_text()


def section(title):
    return reference("expected.md").split(f"### {title}\n")[1].split("\n#")[0]


def real_table(name):
    rows = [
        line.split("|")[2:-1] for line in reference("coefficients.md").splitlines() if line.startswith(f"| {name} |")
    ]
    if len(rows) == 2:
        (bounds, lines, scale, control, *_), (_, entries) = rows
    else:  # a step, for booleans
        [(bounds, _, lines)], scale, control = rows, 64, "1"
        entries = "3c00 " * 32 + "0" if name == "is zero" else "0 " * 33
    words = [int(word, 16) for word in f"{bounds} {entries} {lines} {int(scale):x} {control}".split()]
    return struct.pack("<43H", *words) + bytes(42)


def shared_table(offset, cores=16):
    return [(offset, 128)] * cores


def end_to_end(streams, start=0):
    return [(start + sum(map(len, streams[:core])), len(stream)) for core, stream in enumerate(streams)]


def raw_stream(title, constants=b"", spans=None, changes=None, which=slice(None)):
    """`spans` gives each core's offset and length, by task number from 1."""
    lines, data = re.findall(r"`(sel [^`]*)`", section(title))[which], b""
    for index, line in enumerate(lines):
        words = {0x04: 1, 0x18: 1, 0x20: 0x2041, 0x13838: 0x1000001, 0x17818: 0x1302031}
        for key, *values in map(str.split, line.split(";")):
            words |= IMPLIED.get(key, {}) | dict(zip(ADDRESSES[key], (int(v, 16) for v in values), strict=False))
        for core, (offset, size) in enumerate((spans or {}).get(index + 1, ())):
            words |= {0x1F808 + 4 * core: 0x81, 0x1F848 + 4 * core: offset, 0x1F888 + 4 * core: size}
        words |= changes or {}
        more = index + 1 < len(lines)
        task = [index | bool(index) << 24 | (not more) << 25, 156 * more << 16, 0, 0, 0, 0, 0]
        task += [0x300 * (index + 1) * more, words["bases"], words["kernel_bases"]]
        for first, count in BLOCKS.items():
            task += [count - 1 << 26 | first, *(words.get(first + 4 * at, 0) for at in range(count))]
        data = data.ljust(0x300 * index, b"\0") + struct.pack("<157I", *task)
    return anetools.load(data + bytes(-len(data) % 64) + constants)


def result(program, is_inferred=False, **inputs):
    run = Run(Session(program), inputs)
    [y] = run.finish().values()
    assert (run.grade is INFERRED) == is_inferred, run.inferred_rules()
    return y.astype(np.float64).squeeze()


def assert_apples_bytes(title, program):
    """The constants have Apple's hash, and our packer gives the same streams from what it unpacks."""
    constants = bytes(program.constants[1])
    assert hashlib.sha256(constants).hexdigest() in section(title)
    for kernel in filter(None, (operation.kernel for operation in program.decoded)):
        coefficients = read_coefficients(kernel, dict(program.constants))
        assert list(packing.pack(kernel.layout, coefficients)) == [
            constants[at : at + n] for _, at, n in kernel.streams
        ]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float16).astype(np.float64)


def halves(*words):
    return np.array(words, np.uint16).view(np.float16)


@pytest.mark.parametrize(
    ("title", "shape", "changes", "formula"),
    [
        ("Scalar add", (64,), {}, lambda x: x + 0.5),
        ("Scalar add", (64,), {0x8804: 0x3C00B800}, lambda x: x - 0.5),
        ("Scalar add", (64,), {0x8804: 0x38000000}, lambda x: x / 2),
        ("Scalar add", (64,), {0x8804: 0x3C000000, 0x8800: 0x40}, np.abs),
        ("Maximum over channels", (256, 1, 1), {}, np.max),
        ("Maximum over rows and columns", (128, 16, 16), {}, lambda x: x.max((1, 2))),
        ("Maximum over columns", (128, 16, 16), {}, lambda x: x.max(2)),
    ],
)
def test_without_constants(title, shape, changes, formula):
    x = integers(*shape, low=-500, high=200)
    assert np.array_equal(result(raw_stream(title, changes=changes), bar4=x), formula(x))


def test_division_by_a_constant():
    program = raw_stream("Division by a constant", np.repeat([0, 2], 64).astype("<f2").tobytes())
    assert np.array_equal(result(program, bar4=normal(64)), 2 * normal(64))


def test_input_relu():
    x = normal(256)
    assert np.array_equal(result(raw_stream("Input ReLU"), bar5=x), x + np.maximum(x, 0))


def test_functions_by_table():
    x = normal(64)
    exp = raw_stream("Exponential", real_table("2^x"), {1: shared_table(0)})
    np.testing.assert_allclose(result(exp, bar4=x), np.exp(x), rtol=0.0028)
    rsqrt = raw_stream("Reciprocal square root", real_table("rsqrt"), {1: shared_table(0)})
    np.testing.assert_allclose(result(rsqrt, bar4=abs(x)), (abs(x) + 1e-6) ** -0.5, rtol=0.002)


def test_layer_norm_and_softmax():
    np.testing.assert_allclose(result(raw_stream("Layer norm"), bar4=normal(64)), layer_norm(normal(64)), atol=0.0035)
    spans, x = {3: shared_table(0), 4: shared_table(128, 1)}, normal(32, 1, 32)
    program = raw_stream("Softmax over channels", real_table("2^x") + real_table("1/x"), spans)
    np.testing.assert_allclose(result(program, bar4=x), softmax(x[:, 0], 0), atol=0.001)


def test_runtime_matrix_product():
    a, b = integers(16, 64), integers(64, 64)
    program = raw_stream("Runtime matrix product", spans={1: [(128 * core, 128) for core in range(16)]})
    assert np.array_equal(result(program, bar6=a, bar5=b), a @ b)


def counting(*shape):
    """Weights and then biases with the bit patterns 1, 2, 3 and so on."""
    words = halves(*range(1, np.prod(shape) + shape[0] + 1))
    return words[: -shape[0]].reshape(shape), words[-shape[0] :]


def quarters(*shape):
    return np.full(shape, 0.25), None


def recorded(*shape):
    return record_weights("h13_conv3x3_stride2_sparse")["w"], None


def two_phases(w):
    """A stride 1 filter for stride 2: the second phase is the first, moved by one tap."""
    return np.stack([np.pad(w, [(0, 0)] * 3 + [(phase, 1 - phase)]) for phase in (0, 1)], axis=1)


FOUR_SLOTS, PHASED = "Stride 2 with four slots a tap", {"stride": (1, 2)}
SPARSE = {"stride": (2, 2), "slots": 4}
NARROW, SPREAD = SPARSE | {"slots": 2}, PHASED | {"slots": 2}
# The title, which of its programs, the input, the weights, a bias, the padding, the packing and the hashed weights.
CONVOLUTIONS = [
    ("Grouped convolution", None, (64, 16, 16), (64, 16, 3, 3), True, (1, 1), {"groups": 4}, None),
    ("Strided 1×1 convolution", None, (64, 16, 16), (64, 64, 1, 1), False, (0, 0), SPARSE | {"block": 4}, None),
    ("Strided depthwise convolution", None, (256, 750, 32), (256, 1, 3, 3), True, (0, 0), NARROW, counting),
    ("Depthwise 1×9 with two output phases", None, (1024, 1, 375), (1024, 1, 1, 9), True, (0, 4), PHASED, counting),
    ("Depthwise 9×9 with two output phases", None, (16, 8, 8), (16, 1, 9, 9), False, (4, 4), SPREAD, quarters),
    ("Stride 2 with odd padding", None, (64, 1, 1), (64, 64, 3, 3), False, (1, 1), SPARSE | {"block": 4}, recorded),
    ("Stride 2 with 32 lanes", None, (256, 16, 16), (512, 256, 3, 3), False, (0, 0), SPARSE | {"block": 32}, None),
    (FOUR_SLOTS, 0, (1, 8, 8), (4, 1, 3, 3), True, (0, 0), SPARSE | {"cores": 4}, counting),
    (FOUR_SLOTS, 1, (64, 16, 16), (64, 1, 3, 3), True, (0, 0), SPARSE, None),
    (FOUR_SLOTS, 2, (128, 16, 16), (128, 32, 3, 3), True, (0, 0), SPARSE | {"groups": 4, "block": 2}, None),
]  # fmt: skip


@pytest.mark.parametrize("case", CONVOLUTIONS, ids=lambda case: case[0])
def test_convolution(case):
    title, number, shape, filters, has_bias, padding, options, hashed = case
    stride = options.get("stride", (1, 1))

    def built(w, bias):
        streams = pack(two_phases(w) if stride == (1, 2) else w, **{"cores": 16} | options, bias=bias)
        which = slice(None) if number is None else slice(number, number + 1)
        return raw_stream(title, b"".join(streams), {1: end_to_end(streams)}, which=which), len(streams[0])

    x, w = integers(*shape), 2 * integers(*filters, low=0, high=1) - 1
    bias, positions = integers(len(w)) if has_bias else None, [-(-n // stride[0]) for n in shape[1:]]
    program, length = built(w, bias)
    assert f"{length:#x} bytes" in section(title)
    expected = correlate(x, w, bias, stride[0], padding, positions)
    assert np.array_equal(result(program, bar4=x).reshape(expected.shape), expected)
    if hashed:
        assert_apples_bytes(title, built(*hashed(*filters))[0])


def test_table_and_weights_in_one_stream():
    title, x, w = "Table and weights in one stream", integers(64, 256), integers(256, 256) / 64

    def built(w):
        streams = pack(w[..., None, None], 16, 16, head=real_table("gelu"))
        return raw_stream(title, b"".join(streams), {2: end_to_end(streams)})

    np.testing.assert_allclose(result(built(w), bar5=x), gelu(x @ w.T), atol=0.0062)
    assert_apples_bytes(title, built(np.full((256, 256), 0.25)))


def test_feed_forward_block():
    title, shapes = "Feed-forward block", [(1024, 256), (1024,), (256, 1024), (256,)]

    def built(w1, b1, w2, b2):
        first = pack(w1[..., None, None], 16, 32, bias=b1, head=real_table("gelu"))
        second = pack(w2[..., None, None], 16, 16, bias=b2)
        return raw_stream(title, b"".join(first + second), {2: end_to_end(first), 3: end_to_end(second, 0x81000)})

    x, (w1, b1, w2, b2) = integers(64, 256), [integers(*shape) / 128 for shape in shapes]
    np.testing.assert_allclose(result(built(w1, b1, w2, b2), bar5=x), gelu(x @ w1.T + b1) @ w2.T + b2, atol=0.012)
    assert_apples_bytes(title, built(*(np.full(shape, halves(0x3400 + at)[0]) for at, shape in enumerate(shapes))))


def test_booleans():
    flags = integers(1500, low=0, high=1)
    assert np.array_equal(result(raw_stream("Bool to fp16"), bar4=flags), flags)

    title, x, y = "Less than, with int8 weights", integers(64), integers(64, seed=1)
    streams = pack(np.tile(np.int8([1, -1]), (64, 1))[..., None, None], 16, head=real_table("negative"))
    less = raw_stream(title, b"".join(streams), {3: end_to_end(streams)})
    assert np.array_equal(result(less, bar4=x, bar5=y), x < y)
    assert_apples_bytes(title, less)

    negation, flags = raw_stream("Logical not", real_table("is zero"), {1: [(0, 128)]}), integers(64, 64, low=0, high=1)
    assert np.array_equal(result(negation, bar4=flags), 1 - flags)
    assert_apples_bytes("Logical not", negation)

    constants = b"".join(real_table(name).ljust(0x400, b"\0") for name in ("non-zero", "is zero"))
    select = raw_stream("Select", constants, {1: shared_table(0, 8), 3: shared_table(0x400, 8)})
    x[0], flags[0, 0] = np.inf, 0  # a rejected infinity does no harm
    assert np.array_equal(result(select, bar4=x, bar5=y, bar6=flags[0]), np.where(flags[0], x, y))
    assert_apples_bytes("Select", select)


@pytest.mark.parametrize(
    ("pool", "padding", "scale", "expected"),
    [
        (2, 0x4, 0x3F800000, [-11, -9, -3, -1]),
        (3, 0xC, 0x3F800000, [-16, -15, -12, -11]),
        (0, 0x0, 0x3F800000, [-13.5, -12, -7.5, -6]),
        (1, 0x0, 0x3F800000, [-6, -8, -5, -6]),
    ],
)
def test_constructed_pooling(pool, padding, scale, expected):
    program = raw_stream("Pooling", changes={0x8800: pool, 0x4800: padding, 0x880C: scale})
    is_inferred = pool != 2  # ResNet-50 shows only the maximum
    assert result(program, is_inferred, bar4=np.arange(-16, 0).reshape(4, 4)).ravel().tolist() == expected


def test_constructed_odd_padding():
    stream = np.array([1, 3, 7, 9, 2, 0, 8, 0, 4, 6, 0, 0, 5], "<f2").tobytes().ljust(64, b"\0")
    program = raw_stream("Odd padding on a larger input", stream, {1: [(0, 64)]})
    assert result(program, False, bar4=np.arange(1, 17).reshape(4, 4)).ravel().tolist() == [111, 217, 363, 573]


def test_constructed_int8_layer():
    program = raw_stream("An int8 layer", bytes.fromhex("004403fe").ljust(64, b"\0"), {1: [(0, 64)]})
    with warnings.catch_warnings(action="error"):
        assert result(program, True, bar4=[[10, -7, 127, -128], [1, 4, -128, 127]]).tolist() == [8, -6, 127, -128]
