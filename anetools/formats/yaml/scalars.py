"""How single values are spelt."""

import re
from functools import lru_cache
from math import isinf

import numpy as np

from anetools.base.errors import printable
from anetools.formats.yaml.schema.nodes import Quoted
from anetools.formats.yaml.schema.scalars import Hex, field_value, float_value
from anetools.specs.fields import Field

_PLAIN = re.compile(r"_*[A-Za-z][A-Za-z0-9_]*")
_KEYWORDS = {"true", "false", "yes", "no", "y", "n", "on", "off", "null"}  # to YAML 1.1, these are not text
_LONGEST_SIMPLE_KEY = 1000  # YAML wants a longer one announced


@lru_cache(maxsize=1 << 10, typed=True)
def quote(text: str) -> str:
    """Free text as a YAML scalar that any reader takes for that text."""
    if _PLAIN.fullmatch(text) and text.lower() not in _KEYWORDS and not isinstance(text, Quoted):
        return text
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def key(text: str, indent: str) -> str:
    quoted = quote(text)
    return f"{indent}{quoted}:" if len(quoted.encode()) < _LONGEST_SIMPLE_KEY else f"{indent}? {quoted}\n{indent}:"


def scalar_text(value: object) -> str:
    """For a reader's eyes. In a document, use `yaml_scalar`."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return hex(value) if isinstance(value, Hex) else str(value)
    if not isinstance(value, float):
        return quote(value if isinstance(value, str) else str(value))
    if isinf(value):
        return ".inf" if value > 0 else "-.inf"
    if value == 0 or 1e-4 <= abs(value) < 1e9:
        return repr(value)
    return np.format_float_scientific(value, trim="0")


def yaml_scalar(value: object) -> str:
    """An infinity is quoted, so that it can pass through JSON, which has none."""
    return f'"{scalar_text(value)}"' if isinstance(value, float) and isinf(value) else scalar_text(value)


@lru_cache(maxsize=1 << 17)
def float_text(bits: int, width: int = 16) -> str:
    return scalar_text(float_value(bits, width))


def field_text(field: Field, number: int) -> str:
    return scalar_text(field_value(field, number))
