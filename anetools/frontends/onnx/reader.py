"""An ONNX graph, node by node, into ours. Every shape is known, so whatever depends only on shapes is a constant."""

import re
from collections import ChainMap, Counter
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.limits import enforce
from anetools.frontends.onnx import (  # noqa: F401  (each module registers its converters)
    constants,
    elementwise,
    integer_products,
    movement,
    products,
    quantised,
    reductions,
    resize,
    windows,
)
from anetools.frontends.onnx.call import CONVERTERS, Call, NoGraphOp, domain_of
from anetools.frontends.onnx.file import ModelFile
from anetools.frontends.onnx.host import by_reference, graph_type, host_type
from anetools.frontends.onnx.inputs import input_nodes
from anetools.frontends.onnx.runtime_ops import as_function
from anetools.frontends.onnx.schemas import Signature, body, checked_attributes, signature
from anetools.frontends.shapes import Shapes
from anetools.graph.folding import folded
from anetools.graph.graph import Graph, rewrite
from anetools.graph.node import Node, NodeError, Origin, constant, sourced
from anetools.graph.ops.boundary import Output
from anetools.program.declared import Declared

_FIRST_OPSET = 9
_LAST_KNOWN_OPSET = 29  # a later version of an op may mean something that its converter does not know
_DEEPEST = 32  # functions and branches inside each other

BY_DEFINITION = frozenset(
    {"Attention", "RotaryEmbedding", "CausalConvWithState", "GroupedMatMul", "GeGLU", "SwiGLU", "CenterCropPad"}
    | {"Mish", "Selu", "Celu", "Softsign", "ThresholdedRelu", "Shrink", "MeanVarianceNormalization", "Bernoulli"}
)
"""Ops that are read as the functions that the standard defines them by."""

_TAKE_EMPTY = frozenset({"Concat", "Shape", "Size", "Slice", "Identity", "Cast", "CastLike", "ConstantOfShape"})


def layer_names(nodes: Sequence[NodeProto]) -> list[str]:
    """For each node its name, or where it has none of its own, that of its first output."""
    counts = Counter(node.name for node in nodes)
    return [
        node.name if node.name and counts[node.name] == 1 else next(filter(None, node.output), node.op_type)
        for node in nodes
    ]


def _module(node: NodeProto) -> str:
    """PyTorch lists the scopes from the model down to the node itself, as in ['', 'h', 'h.0', 'add_1']."""
    listed = next((each.value for each in node.metadata_props if each.key == "pkg.torch.onnx.name_scopes"), "")
    scopes = re.findall(r"'([^']*)'", listed)
    return scopes[-2] if len(scopes) > 1 else ""


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(each.domain): each.version for each in imports}


@dataclass(frozen=True)
class _Scope:
    values: MutableMapping[str, Node]
    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto]  # of the call, inside a function
    absent: frozenset[str] = frozenset()  # the inputs that the call leaves out
    depth: int = 0

    def value(self, name: str) -> Node:
        if name not in self.values:
            raise AneError(f"found the tensor {name!r}, expected one that an input, a weight or an earlier node gives")
        return self.values[name]


@contextmanager
def _blamed(source: Origin, op_type: str) -> Iterator[None]:
    """Errors name the node. Converters leave it to NumPy and Python to find most operands that do not fit."""
    try:
        with sourced(source), np.errstate(all="ignore"):
            yield
    except NodeError:
        raise
    except AneError as error:
        raise NodeError(source, f"{op_type}: {error}") from None
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise NodeError(source, f"{op_type}: found inputs or attributes that do not fit the op ({error})") from error


class Reader:
    def __init__(self, path: Path) -> None:
        self._file = ModelFile(path)
        functions = self._file.model.functions
        self._functions = {(each.domain, each.name, each.overload): each for each in functions}
        self._inner_nodes = 0
        self._folded_bytes = 0

    def graph(self, shapes: Shapes) -> Graph:
        model, opsets = self._file.model, _opsets(self._file.model.opset_import)
        last = onnx.defs.onnx_opset_version()
        if not _FIRST_OPSET <= opsets.get("", last) <= last:
            remedy = "onnx.version_converter raises it" if opsets[""] < last else "a later onnx package may know it"
            raise AneError(f"found opset {opsets['']}, expected {_FIRST_OPSET} to {last}; {remedy}")
        weights = self._weights(model.graph, map(self._file.initializer, range(len(model.graph.initializer))))
        inputs = input_nodes([each for each in model.graph.input if each.name not in weights], shapes)
        empty = {name: constant(np.empty(x.shape, host_type(x))) for name, x in inputs.items() if not x.size}
        scope = _Scope({**weights, **inputs, **empty}, opsets, {})
        made = list(inputs.values())
        for node, layer in zip(model.graph.node, layer_names(model.graph.node), strict=True):
            made += self._read(node, scope, Origin(layer, _module(node), op=node.op_type))
        if not model.graph.output:
            raise AneError("found a model without outputs, expected one or more")
        for name in dict.fromkeys(each.name for each in model.graph.output):
            with _blamed(Origin(name), "output"):
                result = scope.value(name)
                dtype = result.dtype if result.is_real else graph_type(host_type(result))
                made.append(Node(Output(Declared(name, True)), (result,), result.shape, dtype, result.source))
        return rewrite(Graph.of(made), integer_products.scaled_product)

    def _weights(self, graph: GraphProto, arrays: Iterable[Array]) -> dict[str, Node]:
        named = dict(zip((each.name for each in graph.initializer), arrays, strict=True))
        for sparse in graph.sparse_initializer:
            with _blamed(Origin(sparse.values.name), "sparse initializer"):
                named[sparse.values.name] = self._counted(self._file.sparse_array(sparse))
        return {name: replace(constant(array), source=Origin(name)) for name, array in named.items()}

    def _counted(self, array: Array) -> Array:
        self._folded_bytes += 0 if 0 in array.strides else array.nbytes
        enforce("memory", self._folded_bytes, "bytes of computed constants")
        return array

    def _read(self, node: NodeProto, scope: _Scope, source: Origin) -> list[Node]:
        """Each node gets a Source object of its own, by which `folded` tells the new from the old."""
        made = []
        with _blamed(source, node.op_type):
            for name, result in zip(node.output, self._results(_bound(node, scope), scope, source), strict=False):
                if name and result is not None:
                    if result.source is source:
                        result = folded(result)
                        made.append(result)
                    scope.values[name] = result
            for result in made:
                if result.constant is not None:
                    self._counted(result.constant)
        return made

    def _results(self, node: NodeProto, scope: _Scope, source: Origin) -> Sequence[Node | None]:
        inputs = [scope.value(name) if name else None for name in node.input]
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            defaults = {each.name: each for each in function.attribute_proto}
            return self._called(function, node, inputs, defaults, scope, source)
        if function := as_function(node):
            return self._called(function, node, inputs, {}, scope, source)
        domain = domain_of(node.domain)
        expected = signature(node.op_type, domain, scope.opsets.get(domain, 0))
        call = Call(node, source.layer, scope.opsets, inputs, checked_attributes(node, expected, self._file))
        if node.op_type == "If" and call.x.constant is not None:
            taken = "then_branch" if call.x.constant.item() else "else_branch"
            return self._branch(call.attributes[taken], scope, source)
        if any(each.type == AttributeProto.GRAPH for each in node.attribute):
            raise AneError("found control flow, expected a graph without branches and loops on run-time values")
        if node.op_type in BY_DEFINITION:
            return self._called(body(call, expected.schema), node, inputs, expected.defaults, scope, source)
        return _converted(call, expected)

    def _called(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: Sequence[Node | None],
        defaults: Mapping[str, AttributeProto],
        outer: _Scope,
        source: Origin,
    ) -> list[Node | None]:
        values = {name: value for name, value in zip(function.input, inputs, strict=False) if value is not None}
        attributes = {**defaults, **{each.name: each for each in node.attribute}}
        opsets = {**outer.opsets, **_opsets(function.opset_import)}
        scope = _Scope(values, opsets, attributes, frozenset(function.input) - values.keys(), outer.depth + 1)
        is_own = (function.domain, function.name, function.overload) in self._functions
        self._inside(function.node, scope, source, is_own)
        return [values.get(name) for name in function.output]

    def _branch(self, graph: GraphProto, outer: _Scope, source: Origin) -> list[Node]:
        weights = self._weights(graph, map(self._file.array, graph.initializer))
        scope = replace(outer, values=ChainMap(weights, outer.values), depth=outer.depth + 1)
        self._inside(graph.node, scope, source, True)
        return [scope.value(each.name) for each in graph.output]

    def _inside(self, nodes: Sequence[NodeProto], scope: _Scope, source: Origin, are_layers: bool) -> None:
        """The nodes of a model's own function are layers, named under the node that calls it."""
        self._inner_nodes += len(nodes) + 1
        enforce("tasks", self._inner_nodes, "nodes inside functions")
        if scope.depth > _DEEPEST:
            raise AneError(f"found functions or branches inside each other, expected at most {_DEEPEST} deep")
        for node, name in zip(nodes, layer_names(nodes), strict=True):
            inner = Origin(f"{source.layer}/{name}", _module(node) or source.module, op=node.op_type)
            self._read(node, scope, inner if are_layers else Origin(*source))


def _bound(node: NodeProto, scope: _Scope) -> NodeProto:
    """A function's node, with the attributes of the call and without the inputs that the call leaves out."""
    if not scope.depth:
        return node
    inputs = ["" if name in scope.absent else name for name in node.input]
    bound = NodeProto(
        op_type=node.op_type, domain=node.domain, overload=node.overload, input=inputs, output=node.output
    )
    for attribute in node.attribute:
        value = scope.attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
        if value is not None:
            bound.attribute.append(value)
            bound.attribute[-1].name = attribute.name
    return bound


def _converted(call: Call, expected: Signature) -> Sequence[Node | None]:
    if call.op_type == "BitCast":
        raise AneError("found an op on the bits of numbers, whose formats the engine does not keep")
    try:
        if call.op_type not in CONVERTERS or expected.schema.since_version > _LAST_KNOWN_OPSET:
            raise NoGraphOp
        if call.operands and not call.operands[0].size and call.op_type not in _TAKE_EMPTY:
            raise NoGraphOp
        results = CONVERTERS[call.op_type](call)
    except NoGraphOp:
        computed = iter(by_reference(call, expected.schema))
        return [next(computed) if name else None for name in call.proto.output]
    return [results] if isinstance(results, Node) else results
