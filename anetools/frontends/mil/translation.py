"""A MIL function to a graph, one statement at a time."""

from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress

from anetools.base.errors import AneError, one_of
from anetools.base.limits import enforce
from anetools.frontends.interface import Feature, Shapes, by_name, fixed
from anetools.frontends.mil import converters  # noqa: F401  (they register themselves)
from anetools.frontends.mil.call import CONVERTERS, Call
from anetools.frontends.mil.modules import modules
from anetools.frontends.mil.syntax import Argument, Function, Statement, Type
from anetools.frontends.mil.weights import fixed_shape
from anetools.graph.folding import folded
from anetools.graph.graph import Graph
from anetools.graph.images import is_picture
from anetools.graph.node import Node, Origin, constant, sourced, translating
from anetools.graph.ops.boundary import Input, Output
from anetools.graph.ops.movement import reshaped
from anetools.graph.positions import sharing_positions
from anetools.graph.values import Shape
from anetools.program.declared import Declared

_REFUSALS = dict.fromkeys(("non_zero", "non_maximum_suppression"), "only shapes that do not depend on the data")
_REFUSALS |= dict.fromkeys(
    ("cond", "while_loop", "make_list", "list_read", "list_write"), "a model without control flow"
)
_NO_TENSORS = ("string", "list", "tuple", "dict")


def translate(function: Function, shapes: Shapes) -> Graph:
    enforce("tasks", len(function.statements) // 10, "tens of statements")
    shapes = by_name(shapes, function.inputs)
    inputs = {name: _input(name, function, shapes) for name in function.inputs}
    values, types = dict(inputs), dict(function.inputs)
    with sharing_positions():
        _run(function.statements, values, types)
    outputs = list(function.outputs)
    if classifier := function.classifier:  # `predict` makes the label and the dictionary from the scores
        outputs = [*(name for name in outputs if name not in classifier[:2]), classifier.scores]
    roots = [_output(name, _variable(name, values), types[name]) for name in dict.fromkeys(outputs)]
    for name, kind in function.inputs.items():
        if kind.held and values[name] is not inputs[name]:
            roots.append(_output(name, values[name], kind.held, is_state=True))
    if not roots:
        raise AneError("outputs: found none, expected at least one")
    return Graph.of([*inputs.values(), *(node for name, node in values.items() if name not in inputs), *roots])


def _run(statements: Sequence[Statement], values: MutableMapping[str, Node], types: MutableMapping[str, Type]) -> None:
    """Add the results of the statements to `values`, in which a state's name stands for its latest value."""
    for statement, module in zip(statements, modules(statements), strict=True):
        with translating(Origin(statement.layer, module, place=statement.place, op=statement.op)):
            if statement.op == "write_state":
                _write_state(statement, values, types)
            elif statement.op != "classify":
                values.update(_results(statement, values, types))
                types.update(statement.results)


def _write_state(statement: Statement, values: MutableMapping[str, Node], types: Mapping[str, Type]) -> None:
    name, data = (next(iter(statement.arguments.get(key, ())), "") for key in ("input", "data"))
    if not isinstance(name, str) or name not in types or not types[name].held:
        raise AneError(f"input: found {name!s:.40}, expected the name of a state")
    new = _variable(data, values) if isinstance(data, str) else constant(data)
    if new.shape != values[name].shape:
        raise AneError(f"data: found shape {list(new.shape)}, expected the state's {list(values[name].shape)}")
    values[name] = new


def variable_shapes(function: Function, shapes: Shapes) -> dict[str, Shape]:
    """Of each variable that follows from these shapes of the inputs, without a look at the weights."""
    values, types = {}, dict(function.inputs)
    for name, kind in function.inputs.items():
        if kind.element not in _NO_TENSORS:
            values[name] = _input(name, function, shapes)
    for statement in function.statements:
        types |= statement.results
        with suppress(AneError), translating(Origin(statement.layer)):
            if not statement.op.startswith("constexpr_"):
                values |= _results(statement, values, types)
        for name, kind in statement.results.items():
            if name not in values and None not in kind.shape:
                with suppress(AneError):
                    values[name] = Input(Declared(name, False, fixed_shape(kind), kind.numpy.name))()
    return {name: node.shape for name, node in values.items()}


def _input(name: str, function: Function, shapes: Shapes) -> Node:
    kind, feature = function.inputs[name], function.features.get(name, Feature())
    is_state, kind = kind.held is not None, kind.held or kind
    if feature.colours and is_picture(given := shapes.get(name, ()), kind.shape):
        shapes = {name: (1, kind.shape[1] or 1, *(given if len(given) == 2 else given[-3:-1]))}
    if kind.element in _NO_TENSORS:
        raise AneError(f"input {name!r}: found a {kind.element}, expected a tensor of numbers")
    defaults = {name: feature.default_shape} if feature.default_shape and None in kind.shape else {}
    shape = fixed(name, ["?" if extent is None else extent for extent in kind.shape], {**defaults, **shapes})
    if None in kind.shape and not feature.admits(shape):
        raise AneError(f"input {name!r}: found shape {list(shape)}, expected {feature.declared}, as the model declares")
    with sourced(Origin(name)):
        return Input(Declared(name, False, shape, kind.numpy.name), feature.colours, is_state, feature.fill)()


def _output(name: str, value: Node, kind: Type, is_state: bool = False) -> Node:
    if kind.element == "string":
        raise AneError(f"output {name!r}: found a string, expected a tensor of numbers")
    with sourced(value.source):
        return Output(Declared(name, True, None, kind.numpy.name), is_state)(value)


def _variable(name: str, values: Mapping[str, Node]) -> Node:
    if name not in values:
        raise AneError(f"variable: {one_of(name, reversed(list(values)))}")
    return values[name]


def _results(statement: Statement, values: Mapping[str, Node], types: Mapping[str, Type]) -> dict[str, Node]:
    def node(argument: Argument) -> Node:
        return _variable(argument, values) if isinstance(argument, str) else constant(argument)

    if statement.op in _REFUSALS:
        raise AneError(f"found {statement.op}, expected {_REFUSALS[statement.op]}")
    if statement.op not in CONVERTERS:
        raise AneError(f"op: {one_of(statement.op, sorted(CONVERTERS))}")
    arguments = {key: [node(each) for each in given] for key, given in statement.arguments.items()}
    call = Call(statement, arguments, types)
    made = CONVERTERS[statement.op](call)
    nodes = [made] if isinstance(made, Node) else made
    if len(nodes) != len(statement.results):
        raise AneError(f"found {len(statement.results)} results, expected {len(nodes)} for {statement.op}")
    results = {}
    for (name, kind), result in zip(statement.results.items(), nodes, strict=True):
        if name in values:
            raise AneError(f"found {name!r}, which already has a value, expected a new name")
        results[name] = _as_declared(
            folded(result, kind.numpy.name if result.is_real and result.constant is None else None), kind
        )
    return results


def _as_declared(node: Node, kind: Type) -> Node:
    """A stated shape that differs from ours means that one of the two misreads the op."""
    if node.size == 1 and set(kind.shape) <= {1, None}:
        return reshaped(node, (1,) * len(kind.shape))
    if len(kind.shape) != node.rank or any(a not in (None, b) for a, b in zip(kind.shape, node.shape, strict=True)):
        shown = ", ".join("?" if extent is None else str(extent) for extent in kind.shape)
        raise AneError(f"found a result of shape [{shown}], expected {list(node.shape)}, which the op gives")
    return node
