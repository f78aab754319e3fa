"""What the YAML tests and the fuzzer share: programs as text, and the property that every text must have."""

import re
import warnings

import anetools
from support.common import FIXTURES
from support.programs import bytes_of, text_of

TANH = (FIXTURES / "tanh.yaml").read_text()
OPS = """\
inputs:
  x: [1, 2, 4, 4]
outputs: [y]
tasks:
  - op: conv
    input: x
    output: h
    weights: [[0.5, 0.001], [-2.0, 1024]]
    bias: [1.0, 0.25]
    stride: 1
    activation: relu
  - {op: add, inputs: [h, x], output: s}
  - {op: activation, function: tanh, input: s, output: y}
"""
_MORE_OPS = """\
x-defaults: &one {input: x}
inputs: {x: {shape: [1, 4, 4, 8], dtype: float16, bar: 6}}
outputs: [y, z]
tasks:
  - {<<: *one, op: pool, function: max, size: 2, output: p}
  - {op: softmax, input: p, axis: 1, output: y}
  - {<<: *one, op: slice, axis: 1, start: 1, stop: 3, output: s}
  - {op: mul, inputs: [s, 0.5], output: m, set: {header.log_events.mask: 3}}
  - {op: concat, inputs: [m, s], axis: 1, output: z}
"""
_TOKEN = re.compile(r"[\w.+-]+|.", re.DOTALL)
_ODD_VALUES = ["0", "1", "-1", "3", "17", "65", "255", "65536", "0xffffffff", "0x" + "f" * 16, "1e9", ".nan", ".inf"]
_ODD_VALUES += ["true", "~", '""', "[]", "{}", "[[]]", "[0]", "{a: 1}", '"\\0"', '"\\ud800"', "é", "a" * 300, "a.npy"]


def seeds():
    return [TANH, OPS, _MORE_OPS, *(path.read_text() for path in sorted(FIXTURES.glob("format-1/*.yaml")))]


def mutated(text, other, random):
    """A change that usually leaves the syntax whole, so that it reaches the reader. `other` lends words and lines."""
    if random.random() < 0.25:
        lines = text.split("\n")
        at = random.randrange(len(lines))
        lines[at : at + random.randrange(2)] = random.sample(other.split("\n"), random.randrange(2))
        return "\n".join(lines)
    tokens = _TOKEN.findall(text) or [""]
    values = [at for at, token in enumerate(tokens[:-1]) if token[0].isalnum() and tokens[at + 1] != ":"]
    words = _ODD_VALUES if random.random() < 0.7 else _TOKEN.findall(other)
    tokens[random.choice(values or [0])] = random.choice(words)
    return "".join(tokens)


def round_trips(data):
    """False where the text is refused cleanly. Else its bytes must survive disassembly, or this raises."""
    small = anetools.limits(file_size=1 << 22, array_size=1 << 22, tasks=100, yaml_expansion=10_000)
    with warnings.catch_warnings(action="ignore", category=anetools.AneWarning):
        try:
            with small:
                assembled = bytes_of(anetools.load(data))
        except anetools.AneError:
            return False
        text = text_of(anetools.load(assembled))
        assert bytes_of(anetools.load(text.encode())) == assembled
    return True
