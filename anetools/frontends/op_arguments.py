"""The value of each key of an op in YAML, as the builder's argument."""

import re
from collections.abc import Iterator, Mapping
from math import inf
from typing import Any

from anetools.base.arrays import Array
from anetools.base.errors import one_of
from anetools.formats.yaml.schema.arrays import ArrayReader
from anetools.formats.yaml.schema.coefficients import read_table
from anetools.formats.yaml.schema.nodes import ValueNode
from anetools.frontends.calls import function_ops, warn_of_range
from anetools.graph.activations import NAMED, Activation
from anetools.graph.node import Op
from anetools.graph.ops.keys import KeyKind, keys_of

FUNCTION_KEYS = ("function", "slope", "min", "max", "entries", "range", "odd", "table", "alpha", "beta")
_BITS = re.compile(r"0x[0-9a-f_]+", re.IGNORECASE)
_WIDE = (-(1 << 32), 1 << 32)


def read_argument(op: type[Op], kind: KeyKind, node: ValueNode, arrays: ArrayReader) -> Any:
    match kind:
        case KeyKind.ARRAY:
            return read_numbers(op, node, arrays)
        case KeyKind.FLAG:
            return node.flag()
        case KeyKind.WORD:
            return node.text().strip().lower()
        case KeyKind.REAL:
            return node.real()
        case KeyKind.INTEGER:
            return node.integer(*_WIDE)
        case KeyKind.ACTIVATION:
            fields = {"function": node} if isinstance(node.value, str) else node.fields(FUNCTION_KEYS)
            return read_function(node, fields, arrays)
    if isinstance(node.value, list) and kind is not KeyKind.AXIS:
        return [_number_or_word(each, words=kind is KeyKind.AXES) for each in node.items()]
    return _number_or_word(node, words=kind is not KeyKind.INTEGERS)


def read_numbers(op: type[Op], node: ValueNode, arrays: ArrayReader) -> Array:
    """In the precision that they are given, which the reference keeps."""
    array = arrays.read(node, "float16" if _has_bits(node.value) else None)
    with node.blamed():
        warn_of_range(op, "array", array)
    return array


def read_function(node: ValueNode, fields: Mapping[str, ValueNode], arrays: ArrayReader) -> Activation | Op | str:
    """A name with its parameters, a table's entries, or a whole table."""
    name = "table"
    if "function" in fields:
        name = fields["function"].text().strip().lower()
    takes: dict[str, tuple[str, ...]] = {
        **{keyword: tuple(keys_of(op)) for keyword, op in function_ops().items()},
        "leaky_relu": ("slope",),
        "clamp": ("min", "max"),
        "table": ("table",) if "table" in fields else ("entries", "range", "odd"),
    }
    if name not in (*takes, *NAMED, "none"):
        fields["function"].fail(one_of(fields["function"].text(), [*NAMED, *function_ops(), "clamp", "none"]))
    for key in (key for key in FUNCTION_KEYS[1:] if key in fields and key not in takes.get(name, ())):
        fields[key].fail(f"found {key}, expected only {', '.join(takes.get(name, ())) or 'function'} for {name}")
    numbers = {key: fields[key].real() for key in ("slope", "min", "max", "alpha", "beta") if key in fields}
    with node.blamed():
        if name == "leaky_relu":
            return Activation.leaky_relu(**numbers)
        if name == "clamp":
            return Activation.clamp(numbers.get("min", -inf), numbers.get("max", inf))
        if name in function_ops():
            return function_ops()[name](**numbers)
        if name != "table":
            return name
        if "table" in fields:
            return Activation(read_table(fields["table"], arrays))
        bounds = [each.real() for each in fields["range"].items()] if "range" in fields else []
        if "entries" not in fields or len(bounds) != 2:
            node.fail("expected a `function`, a `table`, or 33 `entries` with their `range: [low, high]`")
        entries = arrays.read(fields["entries"], "float16")
        return Activation.from_entries(entries, bounds[0], bounds[1], odd="odd" in fields and fields["odd"].flag())


def _leaves(value: Any) -> Iterator[Any]:
    for each in value:
        yield from _leaves(each) if isinstance(each, list) else [each]


def _has_bits(value: Any) -> bool:
    """Whether an inline array gives floats as their bits."""
    return any(isinstance(each, str) and _BITS.fullmatch(each.strip()) for each in _leaves([value]))


def _number_or_word(node: ValueNode, words: bool) -> int | str:
    return node.text().strip().lower() if words and node.text().strip().isalpha() else node.integer(*_WIDE)
