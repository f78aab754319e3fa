"""How lists, mappings and arrays are spelt: inline, in a file beside the text, or as a hash."""

import base64
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from anetools.base.arrays import Array
from anetools.formats.yaml.paths import shown_shape
from anetools.formats.yaml.scalars import quote, scalar_text, yaml_scalar
from anetools.formats.yaml.schema.scalars import float_value
from anetools.program.blocks import Digest

Sidecar = Callable[[str, Array], str]
"""Stores an array under a name, and returns how YAML refers to it."""

_MOST_BESIDE_SIDECAR = 256  # elements that stay inline although there is a sidecar
_MOST_AS_DECIMALS = 1 << 20  # beyond this, text that must be self-contained holds base64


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
    if sidecar and array.size > _MOST_BESIDE_SIDECAR:
        return f" {quote(sidecar(name, array))}"
    if array.size > _MOST_AS_DECIMALS or (array.dtype == np.uint8 and not indent):
        encoded = base64.b64encode(np.ascontiguousarray(array).data).decode()
        return f' {{dtype: {array.dtype}, shape: {list(array.shape)}, base64: "{encoded}"}}'
    shape = shown_shape(array.shape)
    if len(shape) < 2:
        return f" {_listed(cells(array))}"
    rows = np.array(cells(array), object).reshape(shape).tolist()
    return "".join(f"\n{indent}- {_listed(row)}" for row in rows) if indent else f" {_listed(rows)}"
