"""Op shorthands in YAML. An op's keys are the parameters of its method on the builder."""

from collections.abc import Mapping, Sequence
from functools import cache
from inspect import Parameter, signature
from typing import Any

from anetools.compiler.activations import NAMED
from anetools.compiler.methods import CombineOptions, Ops
from anetools.compiler.selection.filters import FilterOptions
from anetools.compiler.values import Value
from anetools.compiler.workspace import Workspace
from anetools.containers.hwx.ident import style_of
from anetools.errors import one_of
from anetools.program.blocks import Entry, Listing
from anetools.program.declared import Declared, four_axes
from anetools.program.model import Program
from anetools.text.arrays import ArrayReader, names_a_file
from anetools.text.nodes import Node
from anetools.text.op_arguments import FUNCTION_KEYS, read_argument, read_function
from anetools.text.overrides import override
from anetools.text.registers import RegisterReader
from anetools.text.tensors import Declaration

OPS = tuple(name for name in vars(Ops) if not name.startswith("_"))
_ARITHMETIC = ("add", "sub", "mul", "max", "min")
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


@cache
def _parameters(op: str) -> dict[str, bool]:
    """Each of the op's keys besides its operands, and whether it is required."""
    if op == "activation":
        return dict.fromkeys((*FUNCTION_KEYS, "dtype"), False)
    keys: dict[str, bool] = {}
    for name, parameter in signature(getattr(Ops, op)).parameters.items():
        if name == "options":
            keys |= dict.fromkeys((CombineOptions if op in _ARITHMETIC else FilterOptions).__annotations__, False)
        elif name not in ("self", "x", "a", "b", "values"):
            keys[name] = parameter.default is Parameter.empty
    return keys


def _op_name(node: Node) -> str:
    if (name := node.text().strip().lower()) in (*NAMED, "clamp"):
        node.fail(f"found {name!r}, expected `op: activation` with `function: {name}`")
    return node.choice(OPS)


def _fields(op: str, node: Node) -> dict[str, Node]:
    """An op's keys, each under its own name. One without a value is left to its default."""
    parameters = _parameters(op)
    for key in (key for key in ("scalar", "value", "constant") if op in _ARITHMETIC and key in node.entries()):
        node.fail(f"found {key!r}, expected the number among the operands, as in `inputs: [x, 2]`")
    aliases = {alias: name for alias, name in _ALIASES.items() if name in parameters}
    fields = node.fields(("op", "input", "inputs", "output", "set", *parameters, *aliases), ("output",))
    fields = {key: each for key, each in fields.items() if key == "output" or each.value not in ("", "~", "null")}
    for alias, name in aliases.items():
        if alias in fields and name in fields:
            node.fail(f"found both {alias} and {name}, expected one")
        if alias in fields:
            fields[name] = fields.pop(alias)
    for name in (name for name, is_required in parameters.items() if is_required and name not in fields):
        node.fail(f"found no {name!r}, which {op} requires")
    return fields


def lower_tasks(
    frame: Program,
    declarations: Sequence[Declaration],
    tasks: Sequence[tuple[Node, Entry | None]],
    registers: RegisterReader,
    arrays: ArrayReader,
    lines: Mapping[int, int],
) -> Listing:
    """`tasks` has each task's node, and its entry where it is at register level."""
    work = Workspace()
    reader = _OpReader(work, declarations, registers, arrays)
    for node, entry in tasks:
        if entry:
            work.schedule.drafts.append(entry)
        elif frame.generation != "h13":
            node.fail(f"found an op in an {frame.generation} program, expected registers: ops assemble for h13 only")
        else:
            reader.read(node, lines.get(id(node.value)))
    for name, (tensor, node) in reader.waiting.items():
        if tensor.is_output and not (tensor.shape and any(entry for _, entry in tasks)):
            node.fail(f"no op writes this output: {one_of(name, reader.values)}")
        work.tensors[name] = tensor
    work.tensors = {each.tensor.name: work.tensors[each.tensor.name] for each in declarations}
    taken = [entry.coefficients.bar for _, entry in tasks if entry and entry.coefficients]
    return work.listing(frame, style_of(frame.chip, frame.container).sorted_windows, taken)


class _OpReader:
    def __init__(
        self, work: Workspace, declarations: Sequence[Declaration], registers: RegisterReader, arrays: ArrayReader
    ) -> None:
        self.work, self.registers, self.arrays = work, registers, arrays
        self.values: dict[str, Value] = {}
        self.waiting: dict[str, Declaration] = {}  # the tensors that no op has read or written yet
        for each in declarations:
            if self.waiting.setdefault(each.tensor.name, each) is not each:
                each.node.fail(f"found a second tensor named {each.tensor.name!r}, expected each to have its own name")

    def read(self, node: Node, line: int | None) -> None:
        op = _op_name(next(each for key, each in node.entries().items() if key.lower() == "op"))
        parameters = _parameters(op)
        fields = _fields(op, node)
        operands = self._operands(op, node, fields)
        name = fields["output"].text()
        declared = self.waiting[name].tensor if name in self.waiting else None
        if name in self.values or (declared and not declared.is_output):
            fields["output"].fail(f"found {name!r}, which already has a value, expected a new name")

        given = {key: each for key, each in fields.items() if key in parameters}
        options: dict[str, Any] = {}
        if op == "activation":  # its function's keys stand beside its own
            function = {key: given.pop(key) for key in FUNCTION_KEYS if key in given}
            options["function"] = read_function(node, function, self.arrays)
        options |= {key: read_argument(key, each, self.arrays) for key, each in given.items()}
        if declared and declared.dtype and "dtype" in parameters:
            options.setdefault("dtype", declared.dtype)
        self.work.place = f" -> {name}" + (f", line {line}" if line else "")
        with node.blamed():
            value = self.values[name] = getattr(Ops(self.work), op)(*operands, **options)
        if "set" in fields:
            override(self.work.steps(value), fields["set"], self.registers)
        if declared:
            self._output(declared, value, self.waiting.pop(name).node)

    def _output(self, declared: Declared, value: Value, node: Node) -> None:
        if declared.shape and four_axes(declared.shape) != four_axes(value.shape):
            node.fail(f"found shape {list(declared.shape)}, expected {list(value.shape)}, which its op gives")
        with node.blamed():
            self.work.write(declared, value)

    def _operands(self, op: str, node: Node, fields: Mapping[str, Node]) -> list[Any]:
        given = []
        for each in (fields[key] for key in ("input", "inputs") if key in fields):
            given += each.items() if isinstance(each.value, list) else [each]
        if op == "concat":
            return [[self._tensor(each) for each in given]]
        takes_constants = op in _ARITHMETIC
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
            self.work.place = ""
            with declaration.blamed():
                self.values[name] = self.work.read(tensor)
        if name not in self.values:
            readable = [known for known, each in self.waiting.items() if each.tensor.shape]
            node.fail(f"tensor: {one_of(name, [*self.values, *readable])}")
        return self.values[name]
