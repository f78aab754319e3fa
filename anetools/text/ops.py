"""Op shorthands in YAML. An op's keys are the parameters of its method on the builder."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from inspect import Parameter, signature
from typing import Any

import numpy as np

from anetools.binary.ident import style_of
from anetools.errors import one_of
from anetools.listing.model import Entry, Listing
from anetools.listing.tensors import Declared, four_axes
from anetools.lowering.activations import NAMED, Activation
from anetools.lowering.filters import FilterOptions
from anetools.lowering.ops import CombineOptions, Ops
from anetools.lowering.values import Value
from anetools.program import Program
from anetools.text.arrays import ArrayReader, names_a_file
from anetools.text.coefficients import read_table
from anetools.text.nodes import Node
from anetools.text.overrides import override
from anetools.text.registers import RegisterReader
from anetools.text.tensors import Declaration

OPS = tuple(name for name in vars(Ops) if not name.startswith("_"))
_FUNCTION_KEYS = ("function", "slope", "min", "max", "entries", "range", "odd", "table")
_ALIASES = {
    "axis": "axes",
    "axes": "axis",
    "perm": "axes",
    "kernel": "size",
    "end": "stop",
    "eps": "epsilon",
    "gamma": "weights",
    "beta": "bias",
}
_ARRAYS = ("weights", "bias", "scale")
_FLAGS = ("input_relu", "sparse", "count_padding", "batch_as_depth")
_NAMES = ("function", "dtype", "weight_format", "padding_mode")
_COUNTS = ("groups", "start", "stop", "step", "bias_shift", "right_shift", "palette_bits")
_WIDE = (-(1 << 32), 1 << 32)


@cache
def _parameters(op: str) -> dict[str, bool]:
    """Each of the op's keys besides its operands, and whether it is required."""
    parameters = list(signature(getattr(Ops, op)).parameters.values())[1:]
    keys = {
        p.name: p.default is Parameter.empty for p in parameters if p.name not in ("x", "a", "b", "values", "options")
    }
    if parameters[-1].name == "options":
        keys |= dict.fromkeys((FilterOptions if "weights" in keys else CombineOptions).__annotations__, False)
    return dict.fromkeys(_FUNCTION_KEYS, False) | {"dtype": False} if op == "activation" else keys


def lower_tasks(
    frame: Program,
    declarations: Sequence[Declaration],
    tasks: Sequence[tuple[Node, Entry | None]],
    registers: RegisterReader,
    arrays: ArrayReader,
    lines: Mapping[int, int],
) -> Listing:
    """`tasks` has each task's node, and its entry where it is at register level."""
    reader = _OpReader(declarations, registers, arrays)
    for node, entry in tasks:
        if entry:
            reader.ops._graph.steps.append(entry)
        elif frame.generation != "h13":
            node.fail(f"found an op in an {frame.generation} program, expected registers: ops assemble for h13 only")
        else:
            reader.read(node, lines.get(id(node.value)))
    for name, (tensor, node) in reader.waiting.items():
        if tensor.is_output and not (tensor.shape and any(entry for _, entry in tasks)):
            node.fail(f"no op writes this output: {one_of(name, reader.values)}")
        reader.ops._declared[name] = tensor
    reader.ops._declared = {each.tensor.name: reader.ops._declared[each.tensor.name] for each in declarations}
    taken = [entry.coefficients.bar for _, entry in tasks if entry and entry.coefficients]
    return reader.ops._listing(frame, style_of(frame.chip, frame.container).sorted_windows, taken)


class _OpReader:
    def __init__(self, declarations: Sequence[Declaration], registers: RegisterReader, arrays: ArrayReader) -> None:
        self.ops, self.registers, self.arrays = Ops(), registers, arrays
        self.values: dict[str, Value] = {}
        self.waiting: dict[str, Declaration] = {}  # the tensors that no op has read or written yet
        for each in declarations:
            if self.waiting.setdefault(each.tensor.name, each) is not each:
                each.node.fail(f"found a second tensor named {each.tensor.name!r}, expected each to have its own name")

    def read(self, node: Node, line: int | None) -> None:
        op = next(each for key, each in node.entries().items() if key.lower() == "op").choice(OPS)
        parameters = _parameters(op)
        aliases = {alias: name for alias, name in _ALIASES.items() if name in parameters}
        fields = node.fields(("op", "input", "inputs", "output", "set", *parameters, *aliases), ("output",))
        for alias in aliases.keys() & fields.keys():
            if fields.setdefault(aliases[alias], fields[alias]) is not fields.pop(alias):
                node.fail(f"found both {alias} and {aliases[alias]}, expected one")
        for name in (name for name, is_required in parameters.items() if is_required and name not in fields):
            node.fail(f"found no {name!r}, which {op} requires")
        name = fields["output"].text()
        declared = self.waiting[name].tensor if name in self.waiting else None
        if name in self.values or (declared and not declared.is_output):
            fields["output"].fail(f"found {name!r}, which already has a value, expected a new name")

        given = {key: each for key, each in fields.items() if key in parameters and each.value not in ("", "~", "null")}
        options = {
            key: self._argument(key, each) for key, each in given.items() if op != "activation" or key == "dtype"
        }
        options |= {"function": self._function(node, given)} if op == "activation" else {}
        if declared and declared.dtype and "dtype" in parameters:
            options.setdefault("dtype", declared.dtype)
        operands = self._operands(op, node, fields)
        self.ops._place = f" -> {name}" + (f", line {line}" if line else "")
        with node.blamed():
            value = self.values[name] = getattr(self.ops, op)(*operands, **options)
        if "set" in fields:
            override(self.ops, value, fields["set"], self.registers)
        if declared:
            self._output(declared, value, self.waiting.pop(name).node)

    def _output(self, declared: Declared, value: Value, node: Node) -> None:
        if declared.shape and four_axes(declared.shape) != four_axes(value.shape):
            node.fail(f"found shape {list(declared.shape)}, expected {list(value.shape)}, which its op gives")
        with node.blamed():
            self.ops.output(
                declared.name,
                value,
                dtype=declared.dtype,
                strides=declared.strides,
                interleave=declared.interleave,
                bar=declared.bar,
            )

    def _operands(self, op: str, node: Node, fields: Mapping[str, Node]) -> list[Any]:
        given = [
            *([fields["input"]] if "input" in fields else []),
            *(fields["inputs"].items() if "inputs" in fields else []),
        ]
        if op == "concat":
            return [[self._tensor(each) for each in given]]
        takes_constants = "input_relu" in _parameters(op) and "weights" not in _parameters(op)
        count = 2 if takes_constants or op == "matmul" else 1
        if len(given) != count:
            node.fail(
                f"found {len(given)} operands, expected {'`inputs: [a, b]`' if count == 2 else '`input: x`'} for {op}"
            )
        return [
            self._tensor(each) if not takes_constants or self._is_name(each) else self.arrays.read(each, "float16")
            for each in given
        ]

    def _is_name(self, node: Node) -> bool:
        text = node.value
        if not isinstance(text, str):
            return False
        return text in self.values or text in self.waiting or (names_a_file(text) and ".np" not in text.lower())

    def _tensor(self, node: Node) -> Value:
        name = node.text()
        if name in self.waiting and self.waiting[name].tensor.shape:
            tensor, declaration = self.waiting.pop(name)
            self.ops._place = ""
            with declaration.blamed():
                self.values[name] = self.ops._read(tensor)
        if name not in self.values:
            node.fail(
                f"tensor: {one_of(name, [*self.values, *(n for n, each in self.waiting.items() if each.tensor.shape)])}"
            )
        return self.values[name]

    def _argument(self, key: str, node: Node) -> Any:
        if key in _ARRAYS:
            return self.arrays.read(node, None if key == "weights" and not _has_bits(node.value) else "float16")
        if key in _FLAGS:
            return node.flag()
        if key in _NAMES:
            return node.text().strip().lower()
        if key == "activation":
            return self._function(
                node, {"function": node} if isinstance(node.value, str) else node.fields(_FUNCTION_KEYS)
            )
        if key == "epsilon":
            return node.real()
        if key in _COUNTS:
            return node.integer(*_WIDE)
        if key == "shape" or (isinstance(node.value, list) and key != "axis"):
            return [_number_or_word(each, words=key == "axes") for each in node.items()]
        return _number_or_word(node, words=key in ("axis", "axes", "padding"))

    def _function(self, node: Node, fields: Mapping[str, Node]) -> Activation | str:
        """A name with its parameters, a table's entries, or a whole table."""
        name = (
            fields["function"].text().strip().lower().replace(" ", "_").replace("-", "_")
            if "function" in fields
            else "table"
        )
        takes = {
            "leaky_relu": ("slope",),
            "clamp": ("min", "max"),
            "table": ("table",) if "table" in fields else ("entries", "range", "odd"),
        }
        if name not in takes:
            name = Node(name, fields["function"].path).choice([*NAMED, "clamp", "none"])
        for key in (key for key in _FUNCTION_KEYS[1:] if key in fields and key not in takes.get(name, ())):
            fields[key].fail(f"found {key}, expected only {', '.join(takes.get(name, ())) or 'function'} for {name}")
        numbers = {key: fields[key].real() for key in ("slope", "min", "max") if key in fields}
        with node.blamed():
            if name == "leaky_relu":
                return Activation.leaky_relu(**numbers)
            if name == "clamp":
                return Activation.clamp(numbers.get("min", -np.inf), numbers.get("max", np.inf))
            if name != "table":
                return name
            if "table" in fields:
                return Activation(read_table(fields["table"], self.arrays))
            bounds = [each.real() for each in fields["range"].items()] if "range" in fields else []
            if "entries" not in fields or len(bounds) != 2:
                node.fail("expected a `function`, a `table`, or 33 `entries` with their `range: [low, high]`")
            entries = self.arrays.read(fields["entries"], "float16").reshape(-1).tolist()
            return Activation.from_entries(entries, bounds[0], bounds[1], odd="odd" in fields and fields["odd"].flag())


def _leaves(value: Any) -> Iterator[Any]:
    for each in value:
        yield from _leaves(each) if isinstance(each, list) else [each]


def _has_bits(value: Any) -> bool:
    """Whether an inline array gives floats as their bits."""
    return isinstance(value, list) and any(str(each).lower().startswith("0x") for each in _leaves(value))


def _number_or_word(node: Node, words: bool) -> int | str:
    return node.text().strip().lower() if words and node.text().strip().isalpha() else node.integer(*_WIDE)
