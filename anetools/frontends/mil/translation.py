"""A MIL function to a graph, one statement at a time."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from anetools.base.errors import AneError, one_of, warn
from anetools.base.limits import enforce
from anetools.frontends.mil import converters  # noqa: F401  (they register themselves)
from anetools.frontends.mil.call import CONVERTERS, Call
from anetools.frontends.mil.syntax import Argument, Feature, Function, Statement, Type
from anetools.frontends.mil.weights import fixed_shape
from anetools.frontends.shapes import Shapes, by_name, fixed
from anetools.graph.folding import folded
from anetools.graph.graph import Graph
from anetools.graph.node import Node, Origin, constant, sourced, translating
from anetools.graph.ops.boundary import Input, Output
from anetools.graph.ops.movement import reshaped
from anetools.graph.values import Shape
from anetools.program.declared import Declared

_REFUSALS = dict.fromkeys(("read_state", "write_state", "coreml_update_state"), "a model without state")
_REFUSALS |= dict.fromkeys(("non_zero", "non_maximum_suppression"), "only shapes that do not depend on the data")
_REFUSALS |= dict.fromkeys(
    ("cond", "while_loop", "make_list", "list_read", "list_write"), "a model without control flow"
)
_NO_TENSORS = ("state", "string", "list", "tuple", "dict")


def translate(function: Function, shapes: Shapes) -> Graph:
    enforce("tasks", len(function.statements) // 10, "tens of statements")
    shapes = by_name(shapes, function.inputs)
    values = {name: _input(name, function, shapes) for name in function.inputs}
    types, outputs = dict(function.inputs), list(function.outputs)
    for statement in function.statements:
        source = Origin(statement.layer, place=statement.place, op=statement.op)
        with translating(source):
            if statement.op == "classify":
                outputs = _without_labels(statement, outputs)
            else:
                values |= _results(statement, values, types)
                types |= statement.results
    if not outputs:
        raise AneError("outputs: found none, expected at least one")
    roots = [_output(name, _variable(name, values), types[name]) for name in dict.fromkeys(outputs)]
    return Graph.of([*values.values(), *roots])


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
    if kind.element == "state":
        raise AneError(f"input {name!r}: found a state, expected a model without state; make it an input and an output")
    if kind.element in _NO_TENSORS:
        raise AneError(f"input {name!r}: found a {kind.element}, expected a tensor of numbers")
    defaults = {name: feature.default_shape} if feature.default_shape and None in kind.shape else {}
    shape = fixed(name, ["?" if extent is None else extent for extent in kind.shape], {**defaults, **shapes})
    if None in kind.shape and not feature.admits(shape):
        raise AneError(f"input {name!r}: found shape {list(shape)}, expected {feature.declared}, as the model declares")
    colours = feature.colours if feature.colours in ("rgb", "bgr") else ""
    with sourced(Origin(name)):
        return Input(Declared(name, False, shape, kind.numpy.name), colours)()


def _output(name: str, value: Node, kind: Type) -> Node:
    if kind.element == "string":
        raise AneError(f"output {name!r}: found a string, expected a tensor of numbers")
    with sourced(value.source):
        return Output(Declared(name, True, None, kind.numpy.name))(value)


def _without_labels(statement: Statement, outputs: Sequence[str]) -> list[str]:
    """A classifier's label and its dictionary give way to the scores behind them."""
    scores = [each for each in statement.arguments.get("probabilities", ()) if isinstance(each, str)]
    warn(f"{statement.layer}: the classifier's labels are left out; its scores are the output {', '.join(scores)}")
    return [*(name for name in outputs if name not in statement.results), *scores]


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
