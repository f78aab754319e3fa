"""How values are spelt: scalars, flow collections, and arrays inline, in a sidecar or as a hash."""

import base64
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from math import isinf
from typing import Any

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import printable
from anetools.formats.yaml.lookup import shown_shape
from anetools.formats.yaml.schema.nodes import Hex, Quoted, field_value, float_value
from anetools.program.blocks import Digest
from anetools.specs.fields import Field

Sidecar = Callable[[str, Array], str]
"""Stores an array under a name, and returns how YAML refers to it."""

_MAX_INLINE = 256  # elements that stay inline although there is a sidecar
_MAX_DECIMALS = 1 << 20  # beyond this, text that must be self-contained holds base64
_PLAIN = re.compile(r"_*[A-Za-z][A-Za-z0-9_]*")
_KEYWORDS = {"true", "false", "yes", "no", "y", "n", "on", "off", "null"}  # to YAML 1.1, these are not text
_MAX_SIMPLE_KEY = 1000  # YAML wants a longer one announced


@lru_cache(maxsize=1 << 10, typed=True)
def quote(text: str) -> str:
    """Free text as a YAML scalar that any reader takes for that text."""
    if _PLAIN.fullmatch(text) and text.lower() not in _KEYWORDS and not isinstance(text, Quoted):
        return text
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def key(text: str, indent: str) -> str:
    quoted = quote(text)
    return f"{indent}{quoted}:" if len(quoted.encode()) < _MAX_SIMPLE_KEY else f"{indent}? {quoted}\n{indent}:"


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


def flow(value: object, name: str = "", sidecar: Sidecar | None = None) -> str:
    """A value on one line. An array in it goes to the sidecar as `name`."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{quote(key)}: {flow(each, name, sidecar)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(flow(each, name, sidecar) for each in value) + "]"
    if isinstance(value, np.ndarray | Digest):
        return array_text(value, name, sidecar).lstrip()
    return yaml_scalar(value)


def texts(values: Mapping[str, object]) -> dict[str, str]:
    """Each value as a report shows it."""
    return {key: flow(each) if isinstance(each, dict | list) else scalar_text(each) for key, each in values.items()}


@lru_cache(maxsize=1 << 16)
def _half_text(bits: int) -> str:
    return yaml_scalar(float_value(bits))


def cells(array: Array) -> list[str]:
    flat = array.reshape(-1)
    if array.dtype == np.float16:
        return list(map(_half_text, flat.view(np.uint16).tolist()))
    return list(map(str, flat.tolist()))


def _listed(rows: Any) -> str:
    return f"[{', '.join(rows if isinstance(rows[0], str) else map(_listed, rows))}]" if rows else "[]"


def array_text(array: Array | Digest, name: str, sidecar: Sidecar | None, indent: str = "") -> str:
    """What follows the key. With an indent, each row of a matrix has its own line."""
    if isinstance(array, Digest):
        return f' {{sha256: "{array.sha256}", shape: {list(array.shape)}}}'
    if sidecar and array.size > _MAX_INLINE:
        return f" {quote(sidecar(name, array))}"
    if array.size > _MAX_DECIMALS or (array.dtype == np.uint8 and not indent):
        encoded = base64.b64encode(np.ascontiguousarray(array).data).decode()
        return f' {{dtype: {array.dtype}, shape: {list(array.shape)}, base64: "{encoded}"}}'
    shape = shown_shape(array.shape)
    if len(shape) < 2:
        return f" {_listed(cells(array))}"
    rows = np.array(cells(array), object).reshape(shape).tolist()
    return "".join(f"\n{indent}- {_listed(row)}" for row in rows) if indent else f" {_listed(rows)}"
