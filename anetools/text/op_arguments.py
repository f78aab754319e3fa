"""The value of each key of an op in YAML, as the builder's argument."""

from collections.abc import Iterator, Mapping
from math import inf
from typing import Any

from anetools.compiler.activations import NAMED, Activation
from anetools.errors import one_of
from anetools.text.arrays import ArrayReader
from anetools.text.coefficients import read_table
from anetools.text.nodes import Node

FUNCTION_KEYS = ("function", "slope", "min", "max", "entries", "range", "odd", "table")
_ARRAYS = ("weights", "bias", "scale")
_FLAGS = ("input_relu", "sparse", "count_padding", "batch_as_depth")
_NAMES = ("function", "dtype", "weight_format", "padding_mode")
_COUNTS = ("groups", "start", "stop", "step", "bias_shift", "right_shift", "palette_bits")
_WIDE = (-(1 << 32), 1 << 32)


def read_argument(key: str, node: Node, arrays: ArrayReader) -> Any:
    if key in _ARRAYS:
        return arrays.read(node, None if key == "weights" and not _has_bits(node.value) else "float16")
    if key in _FLAGS:
        return node.flag()
    if key in _NAMES:
        return node.text().strip().lower()
    if key == "activation":
        fields = {"function": node} if isinstance(node.value, str) else node.fields(FUNCTION_KEYS)
        return read_function(node, fields, arrays)
    if key == "epsilon":
        return node.real()
    if key in _COUNTS:
        return node.integer(*_WIDE)
    if key == "shape" or (isinstance(node.value, list) and key != "axis"):
        return [_number_or_word(each, words=key == "axes") for each in node.items()]
    return _number_or_word(node, words=key in ("axis", "axes", "padding"))


def read_function(node: Node, fields: Mapping[str, Node], arrays: ArrayReader) -> Activation | str:
    """A name with its parameters, a table's entries, or a whole table."""
    name = "table"
    if "function" in fields:
        name = fields["function"].text().strip().lower().replace(" ", "_").replace("-", "_")
    takes = {
        "leaky_relu": ("slope",),
        "clamp": ("min", "max"),
        "table": ("table",) if "table" in fields else ("entries", "range", "odd"),
    }
    if name not in (*takes, *NAMED, "none"):
        fields["function"].fail(one_of(fields["function"].text(), [*NAMED, "clamp", "none"]))
    for key in (key for key in FUNCTION_KEYS[1:] if key in fields and key not in takes.get(name, ())):
        fields[key].fail(f"found {key}, expected only {', '.join(takes.get(name, ())) or 'function'} for {name}")
    numbers = {key: fields[key].real() for key in ("slope", "min", "max") if key in fields}
    with node.blamed():
        if name == "leaky_relu":
            return Activation.leaky_relu(**numbers)
        if name == "clamp":
            return Activation.clamp(numbers.get("min", -inf), numbers.get("max", inf))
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
    return isinstance(value, list) and any(str(each).lower().startswith("0x") for each in _leaves(value))


def _number_or_word(node: Node, words: bool) -> int | str:
    return node.text().strip().lower() if words and node.text().strip().isalpha() else node.integer(*_WIDE)
