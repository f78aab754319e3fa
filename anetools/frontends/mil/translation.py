"""A MIL function to a graph."""

from contextlib import suppress

from anetools.base.errors import AneError
from anetools.base.limits import enforce
from anetools.frontends.interface import Feature, Shapes, by_name, fixed, require_combination
from anetools.frontends.mil.scope import Scope
from anetools.frontends.mil.syntax import Function, Type, flattened
from anetools.frontends.mil.weights import fixed_shape
from anetools.graph.graph import Graph
from anetools.graph.images import as_planes
from anetools.graph.node import Node, Origin, with_origin
from anetools.graph.ops.boundary import Input, Output
from anetools.graph.scalars import sharing_positions
from anetools.graph.values import Shape
from anetools.program.declared import Declared

_NO_TENSORS = ("string", "list", "tuple", "dict")


def translate(function: Function, shapes: Shapes) -> Graph:
    enforce("tasks", sum(1 for _ in flattened(function.statements)) // 10, "tens of statements")
    shapes = by_name(shapes, function.interface.inputs)
    inputs = {name: _input(name, function, shapes) for name in function.inputs}
    require_combination(function.features, {name: node.shape for name, node in inputs.items()})
    values, types = dict(inputs), dict(function.inputs)
    scope = Scope(values, types)
    with sharing_positions():
        scope.run(function.statements)
    outputs = list(function.outputs)
    if classifier := function.classifier:  # `predict` makes the label and the dictionary from the scores
        outputs = [*(name for name in outputs if name not in classifier[:2]), classifier.scores]
    roots = [_output(name, scope[name], types[name]) for name in dict.fromkeys(outputs)]
    for name, kind in function.inputs.items():
        if kind.held and values[name] is not inputs[name]:
            roots.append(_output(name, values[name], kind.held, is_state=True))
    if not roots:
        raise AneError("outputs: found none, expected at least one")
    return Graph.of([*inputs.values(), *(node for name, node in values.items() if name not in inputs), *roots])


def variable_shapes(function: Function, shapes: Shapes) -> dict[str, Shape]:
    """Of each variable that follows from these shapes of the inputs, without a look at the weights."""
    values, types = {}, dict(function.inputs)
    for name, kind in function.inputs.items():
        if kind.element not in _NO_TENSORS:
            values[name] = _input(name, function, shapes)
    for statement in function.statements:
        types |= statement.results
        with suppress(AneError):
            if not statement.op.startswith("constexpr_"):
                Scope(values, types).run([statement])
        for name, kind in statement.results.items():
            if name not in values and None not in kind.shape:
                with suppress(AneError):
                    values[name] = Input(Declared(name, False, fixed_shape(kind), kind.numpy.name))()
    return {name: node.shape for name, node in values.items()}


def _input(name: str, function: Function, shapes: Shapes) -> Node:
    kind, feature = function.inputs[name], function.features.get(name, Feature())
    is_state, kind = kind.held is not None, kind.held or kind
    if feature.colours and name in shapes:
        shapes = {name: as_planes(shapes[name], kind.shape)}
    if kind.element in _NO_TENSORS:
        raise AneError(f"input {name!r}: found a {kind.element}, expected a tensor of numbers")
    defaults = {name: feature.default_shape} if feature.default_shape and None in kind.shape else {}
    shape = fixed(name, ["?" if extent is None else extent for extent in kind.shape], {**defaults, **shapes})
    if None in kind.shape and not feature.admits(shape):
        raise AneError(f"input {name!r}: found shape {list(shape)}, expected {feature.declared}, as the model declares")
    with with_origin(Origin(name)):
        return Input(Declared(name, False, shape, kind.numpy.name), feature.colours, is_state, feature.fill)()


def _output(name: str, value: Node, kind: Type, is_state: bool = False) -> Node:
    if kind.element in _NO_TENSORS:
        raise AneError(f"output {name!r}: found a {kind.element}, expected a tensor of numbers")
    with with_origin(value.source):
        return Output(Declared(name, True, None, kind.numpy.name), is_state)(value)
