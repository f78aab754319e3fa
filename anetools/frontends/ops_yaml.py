"""Ops in YAML, read into a graph. An op's keys are the attributes of its definition."""

import re
from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import Any

from anetools.base.arrays import Array
from anetools.base.errors import AneError, one_of
from anetools.compiler.pipeline import compile_graph
from anetools.compiler.tensors import require_valid
from anetools.formats.yaml.schema.arrays import ArrayReader
from anetools.formats.yaml.schema.coefficients import read_table
from anetools.formats.yaml.schema.nodes import Quoted, ValueNode, is_numeral
from anetools.formats.yaml.schema.program import ProgramReader, is_op
from anetools.formats.yaml.schema.tensors import Declaration
from anetools.frontends.calls import call, function_ops, warn_of_range
from anetools.graph import node as ir
from anetools.graph.activations import NAMED, Activation
from anetools.graph.graph import Graph
from anetools.graph.node import NodeError, Op, Origin, Setting, with_origin
from anetools.graph.ops import registry
from anetools.graph.ops.arithmetic import Activate
from anetools.graph.ops.attributes import AttributeKind, attributes_of
from anetools.graph.ops.boundary import Input, Output, RegisterTask
from anetools.graph.ops.movement import Split
from anetools.graph.values import in_four_axes
from anetools.isa.targets import DEFAULT, target
from anetools.program.model import Program
from anetools.specs.generations import Generation

_COMMON_KEYS = ("op", "name", "input", "inputs", "output", "outputs", "set")
ALIASES = {
    "axis": "axes",
    "axes": "axis",
    "perm": "axes",
    "kernel": "size",
    "end": "stop",
    "eps": "epsilon",
    "gamma": "weights",
    "beta": "bias",
    "reps": "repeats",
    "sizes": "parts",
    "pads": "padding",
    "var": "variance",
    "dim": "axis",
    "weight": "weights",
    "num_groups": "groups",
    "scale_factor": "factor",
}


def _op(task: ValueNode) -> type[Op]:
    node = next(each for key, each in task.entries().items() if key.lower() == "op")
    if (name := node.text().strip().lower()) in (*NAMED, "clamp"):
        node.fail(f"found {name!r}, expected `op: activation` with `function: {name}`")
    return registry()[node.choice(sorted(registry()))]


def _fields(op: type[Op], task: ValueNode) -> dict[str, ValueNode]:
    """An op's keys, each under its own name. One without a value is left to its default."""
    keys = (*attributes_of(op), *FUNCTION_KEYS) if op is Activate else tuple(attributes_of(op))
    for key in ("scalar", "value", "constant"):
        if op.takes_constants and key in task.entries():
            task.fail(f"found {key!r}, expected the number among the operands, as in `inputs: [x, 2]`")
    aliases = {"outputs": "output"} | {alias: name for alias, name in ALIASES.items() if name in keys}
    fields = task.fields(dict.fromkeys((*_COMMON_KEYS, *keys, *aliases)))
    fields = {key: each for key, each in fields.items() if key == "output" or each.value not in ("", "~", "null")}
    for alias, name in aliases.items():
        if alias in fields and name in fields:
            task.fail(f"found both {alias} and {name}, expected one")
        if alias in fields:
            fields[name] = fields.pop(alias)
    required = [] if op in (Activate, Split) else [name for name, key in attributes_of(op).items() if key.is_required]
    for name in ("output", *required):
        if name not in fields:
            task.fail(f"found no {name!r}, which {op.keyword} requires")
    return fields


def _listed(node: ValueNode) -> list[ValueNode]:
    return node.items() if isinstance(node.value, list) else [node]


def _settings(node: ValueNode, path: str = "") -> Iterator[tuple[str, ValueNode]]:
    """Keys may be nested, dotted or both."""
    if path and not isinstance(node.value, dict):
        yield path, node
        return
    for key, each in node.entries().items():
        yield from _settings(each, f"{path}.{key}" if path else key)


def compile_ops(
    fields: Mapping[str, ValueNode], arrays: ArrayReader, lines: Mapping[int, int], generation: str | None = None
) -> Program:
    """A document with at least one op among its tasks. `generation` overrides the document's."""
    document = ProgramReader(fields, arrays, target(generation) if generation else _chip(fields))
    reader = _OpReader(document.declarations, arrays)
    for task in document.tasks:
        if is_op(task):
            reader.read(task, lines.get(id(task.value)))
        else:
            reader.nodes.append(RegisterTask(document.entry(task))())
    for name, (tensor, node) in reader.waiting.items():
        if tensor.is_output and (not tensor.shape or all(map(is_op, document.tasks))):
            node.fail(f"no op writes this output: {one_of(name, reader.values)}")
    try:
        program = compile_graph(Graph.of(reader.nodes), document.frame, [each.tensor for each in document.declarations])
    except NodeError as error:
        if (error.source, error.setting) in reader.places:
            reader.places[error.source, error.setting].fail(error.problem)
        raise
    if unused := document.constants.unused():
        return program.linked(program.relocatable.entries, (*program.relocatable.unused, *unused))
    return program


def _chip(fields: Mapping[str, ValueNode]) -> Generation:
    node = fields.get("generation", ValueNode(DEFAULT))
    name = node.text()
    try:
        return target(name)
    except AneError as error:
        node.fail(str(error).removeprefix("generation: "))


class _OpReader:
    def __init__(self, declarations: Sequence[Declaration], arrays: ArrayReader) -> None:
        self.arrays = arrays
        self.nodes: list[ir.Node] = []
        self.values: dict[str, ir.Node] = {}
        self.bare_names: set[str] = set()  # the outputs of ops that were named without quotes
        self.places: dict[tuple[Origin, str], ValueNode] = {}  # of each op, and of each of its settings
        self.waiting: dict[str, Declaration] = {}  # the tensors that no op has read or written yet
        for each in declarations:
            if self.waiting.setdefault(each.tensor.name, each) is not each:
                each.node.fail(f"found a second tensor named {each.tensor.name!r}, expected each to have its own name")

    def read(self, task: ValueNode, line: int | None) -> None:
        op = _op(task)
        fields = _fields(op, task)
        operands = self._operands(op, task, fields)
        names = self._new_names(_listed(fields["output"]) if op is Split else [fields["output"]])
        if not names:
            fields["output"].fail("found no name, expected one for each part")
        arguments = self._arguments(op, task, fields)
        if op is Split:
            arguments.setdefault("parts", len(names))
        if names[0] in self.waiting and "dtype" in attributes_of(op):
            arguments.setdefault("dtype", self.waiting[names[0]].tensor.dtype)

        settings = dict(_settings(fields["set"])) if "set" in fields else {}
        layer = fields["name"].text() if "name" in fields else names[0]
        place = f"line {line}" if line else f"tasks[{task.path[-1]}]"
        source = Origin(
            layer, "", place, tuple(Setting(path, each.text()) for path, each in settings.items()), op=op.keyword
        )
        self.places |= {(source, path): each for path, each in {"": task, **settings}.items()}
        with task.blamed(), with_origin(source):
            results = call(op, operands, arguments)
        if len(results) != len(names):
            fields["output"].fail(f"found {len(names)} names, expected one for each of the {len(results)} parts")
        self.nodes += results
        for name, result in zip(names, results, strict=True):
            self.values[name] = result
            if name in self.waiting:
                self._write(self.waiting.pop(name), result)

    def _new_names(self, nodes: Sequence[ValueNode]) -> list[str]:
        names: list[str] = []
        for node in nodes:
            name = node.text()
            if (
                name in self.values
                or name in names
                or (name in self.waiting and not self.waiting[name].tensor.is_output)
            ):
                node.fail(f"found {name!r}, which already has a value, expected a new name")
            names.append(name)
            if not isinstance(node.value, Quoted):
                self.bare_names.add(name)
        return names

    def _arguments(self, op: type[Op], task: ValueNode, fields: Mapping[str, ValueNode]) -> dict[str, Any]:
        given = {name: (key.kind, fields[name]) for name, key in attributes_of(op).items() if name in fields}
        arguments: dict[str, Any] = {}
        if op is Activate:  # its function's keys stand beside its own
            given.pop("function", None)
            arguments["function"] = read_function(
                task, {k: fields[k] for k in FUNCTION_KEYS if k in fields}, self.arrays
            )
        return arguments | {name: read_argument(op, kind, node, self.arrays) for name, (kind, node) in given.items()}

    def _write(self, declaration: Declaration, value: ir.Node) -> None:
        tensor, node = declaration
        if tensor.shape and in_four_axes(tensor.shape) != in_four_axes(value.shape):
            node.fail(f"found shape {list(tensor.shape)}, expected {list(value.shape)}, which its op gives")
        self._declare(declaration, Output(tensor), value)

    def _declare(self, declaration: Declaration, op: Op, *inputs: ir.Node) -> ir.Node:
        source = Origin(declaration.tensor.name)
        self.places[source, ""] = declaration.node
        with declaration.node.blamed(), with_origin(source):
            self.nodes.append(op(*inputs))
            require_valid(self.nodes[-1], ())
        return self.nodes[-1]

    def _operands(self, op: type[Op], task: ValueNode, fields: Mapping[str, ValueNode]) -> list[Any]:
        given = [each for key in ("input", "inputs") if key in fields for each in _listed(fields[key])]
        if op.operands != ("values",) and len(given) != len(op.operands):
            form = "input: x" if len(op.operands) == 1 else f"inputs: [{', '.join(op.operands)}]"
            task.fail(f"found {len(given)} operands, expected `{form}` for {op.keyword}")
        # An op needs a tensor, so bare numerals are names where nothing else is one.
        are_bare_names = all(self._is_known(each) and not self._is_name(each) for each in given)
        if not op.takes_constants or are_bare_names:
            return [self._tensor(each) for each in given]
        quoted = [each.value for each in given if isinstance(each.value, Quoted)]
        return [self._operand(op, each, quoted) for each in given]

    def _operand(self, op: type[Op], node: ValueNode, quoted: Sequence[str]) -> Any:
        """A numeral is a tensor where it is spelt as that tensor's `output` was. In `["2", 2]` the second is not."""
        if self._is_name(node):
            return self._tensor(node)
        if self._is_known(node) and node.value not in quoted:
            if node.value in self.bare_names:
                return self._tensor(node)
            if node.value in self.waiting and not self.waiting[node.value].tensor.is_output:
                node.warn(f'taken as a number; write "{node.value}" for the input of that name')
        return read_numbers(op, node, self.arrays)

    def _is_known(self, node: ValueNode) -> bool:
        return isinstance(node.value, str) and (node.value in self.values or node.value in self.waiting)

    def _is_name(self, node: ValueNode) -> bool:
        """Where a constant could stand too. Beside a tensor named "2", the bare 2 is the number."""
        text = node.value
        if not isinstance(text, str):
            return False
        if is_numeral(text):
            return isinstance(text, Quoted) and self._is_known(node)
        return self._is_known(node) or ".np" not in text.lower()

    def _tensor(self, node: ValueNode) -> ir.Node:
        name = node.text()
        if name in self.waiting and self.waiting[name].tensor.shape:
            declaration = self.waiting.pop(name)
            self.values[name] = self._declare(declaration, Input(declaration.tensor))
        if name not in self.values:
            readable = [known for known, each in self.waiting.items() if each.tensor.shape]
            node.fail(f"tensor: {one_of(name, [*self.values, *readable])}")
        return self.values[name]


FUNCTION_KEYS = ("function", "slope", "min", "max", "entries", "range", "odd", "table", "alpha", "beta")
_BITS = re.compile(r"0x[0-9a-f_]+", re.IGNORECASE)
_WIDE = (-(1 << 32), 1 << 32)


def read_argument(op: type[Op], kind: AttributeKind, node: ValueNode, arrays: ArrayReader) -> Any:
    match kind:
        case AttributeKind.ARRAY:
            return read_numbers(op, node, arrays)
        case AttributeKind.FLAG:
            return node.flag()
        case AttributeKind.WORD:
            return node.text().strip().lower()
        case AttributeKind.REAL:
            return node.real()
        case AttributeKind.INTEGER:
            return node.integer(*_WIDE)
        case AttributeKind.ACTIVATION:
            fields = {"function": node} if isinstance(node.value, str) else node.fields(FUNCTION_KEYS)
            return read_function(node, fields, arrays)
    if isinstance(node.value, list) and kind is not AttributeKind.AXIS:
        return [_number_or_word(each, words=kind is AttributeKind.AXES) for each in node.items()]
    return _number_or_word(node, words=kind is not AttributeKind.INTEGERS)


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
        **{keyword: tuple(attributes_of(op)) for keyword, op in function_ops().items()},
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
