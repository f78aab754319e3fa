"""How values are spelt: text, floats and register fields, in both directions."""

import re
import struct
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from anetools.errors import one_of, printable
from anetools.specs.fields import Field
from anetools.text.nodes import BOOLEANS, to_integer, to_real

_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_KEYWORDS = {"true", "false", "yes", "no", "on", "off", "null"}
_LONGEST_SIMPLE_KEY = 1000  # YAML wants a longer one announced
_FORMATS = {16: "<e", 32: "<f"}


def quote(text: str) -> str:
    """Free text as a YAML scalar that is always read back as that text."""
    if _PLAIN.fullmatch(text) and text.lower() not in _KEYWORDS:
        return text
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def flow(fields: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{name}: {text}" for name, text in fields.items()) + "}"


def key(text: str, indent: str) -> str:
    quoted = quote(text)
    return f"{indent}{quoted}:" if len(quoted.encode()) < _LONGEST_SIMPLE_KEY else f"{indent}? {quoted}\n{indent}:"


@lru_cache(maxsize=1 << 17)
def float_text(bits: int, width: int = 16) -> str:
    """The shortest decimal that gives these bits. A NaN is its bits, quoted to survive other YAML tools."""
    value = np.frombuffer(bits.to_bytes(width // 8, "little"), _FORMATS[width])[0]
    if np.isnan(value):
        return f'"{bits:#x}"'
    if np.isinf(value):
        return ".inf" if value > 0 else "-.inf"
    if value == 0 or 1e-4 <= abs(float(value)) < 1e9:
        return np.format_float_positional(value, trim="0")
    return np.format_float_scientific(value, trim="0")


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


def field_text(field: Field, value: int) -> str:
    kind = field.kind
    if kind.name == "bool":
        return "true" if value else "false"
    if kind.name.startswith("fp"):
        return float_text(value, field.width)
    if value in kind.codes:
        return quote(kind.codes[value])
    return hex(value) if kind.hexadecimal else str(value)


def field_value(field: Field, text: str) -> int:
    """The number that `Field.put` takes. Raises ValueError with what was found and what is allowed."""
    kind, name = field.kind, text.strip().lower()
    if kind.name.startswith("fp"):
        return float_bits(text, field.width)
    codes = {each: code for code, each in kind.codes.items()}
    if kind.name == "bool" or "off" in codes:
        codes = {each: int(is_on) for each, is_on in BOOLEANS.items() if kind.name == "bool" or not is_on} | codes
    if name in codes:
        return codes[name]
    if codes and not name[:1].isdigit():
        raise ValueError(one_of(text, ("true", "false") if kind.name == "bool" else kind.codes.values()))
    return to_integer(text)
