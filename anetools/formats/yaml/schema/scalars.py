"""Floats and register fields as plain values, in both directions."""

import struct
from functools import lru_cache

import numpy as np

from anetools.base.errors import one_of
from anetools.formats.yaml.schema.nodes import BOOLEANS, Quoted, to_integer, to_real
from anetools.specs.fields import Field

Scalar = bool | int | float | str
_FORMATS = {16: "<e", 32: "<f"}


class Hex(int):
    """A number that reads best in hexadecimal."""


@lru_cache(maxsize=1 << 12)
def float_value(bits: int, width: int = 16) -> float | str:
    """The shortest decimal that gives these bits. A NaN is its bits, as text."""
    value = np.frombuffer(bits.to_bytes(width // 8, "little"), _FORMATS[width])[0]
    return Quoted(hex(bits)) if np.isnan(value) else float(np.format_float_scientific(value))


@lru_cache(maxsize=1 << 17)
def float_bits(text: str, width: int = 16) -> int:
    """Hexadecimal stands for the bits themselves. A finite number that would become infinite is refused."""
    if text.strip().lower().startswith("0x"):
        bits = to_integer(text)
        if bits >> width:
            raise ValueError(f"found {text}, expected the {width} bits of a float")
        return bits
    try:
        return int.from_bytes(struct.pack(_FORMATS[width], to_real(text)), "little")
    except OverflowError:
        raise ValueError(f"found {text[:40]}, expected a number within fp{width}'s range, or .inf") from None


def field_value(field: Field, number: int) -> Scalar:
    """What the number that `Field.get` gives stands for: a flag, a float, a mode's name or itself."""
    kind = field.kind
    if kind.name == "bool":
        return bool(number)
    if kind.name.startswith("fp"):
        return float_value(number, field.width)
    if number in kind.codes:
        return kind.codes[number]
    return Hex(number) if kind.hexadecimal else number


def field_number(field: Field, text: str) -> int:
    """The number that `Field.put` takes. Raises ValueError with what was found and what is allowed."""
    kind, name = field.kind, text.strip().lower()
    if kind.name.startswith("fp"):
        return float_bits(text, field.width)
    codes = {each: code for code, each in kind.codes.items()}
    if kind.name == "bool":
        codes = {word: int(is_on) for word, is_on in BOOLEANS.items()}
    elif "off" in codes:  # other YAML tools turn a bare `off` into false
        codes = {word: 0 for word, is_on in BOOLEANS.items() if not is_on} | codes
    if name in codes:
        return codes[name]
    if codes and not name[:1].isdigit():
        raise ValueError(one_of(text, ("true", "false") if kind.name == "bool" else kind.codes.values()))
    return to_integer(text)
