"""An ONNX graph, node by node, into ours. Every shape is known, so whatever depends only on shapes is a constant."""

import re
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, ValueInfoProto

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.limits import enforce
from anetools.frontends.interface import Shapes, by_name, fixed
from anetools.frontends.onnx import (  # noqa: F401  (each module registers its converters)
    constants,
    elementwise,
    movement,
    products,
    quantised,
    reductions,
    resize,
    windows,
)
from anetools.frontends.onnx.call import (
    CONVERTERS,
    Call,
    NoGraphOp,
    checked_attributes,
    definition,
    domain_of,
    signature,
)
from anetools.frontends.onnx.cpu import by_onnxruntime
from anetools.frontends.onnx.file import REAL_TYPES, ModelFile, check_shape, cpu_type, element_type, graph_type
from anetools.graph.folding import fold_constants
from anetools.graph.graph import Graph, rewrite
from anetools.graph.node import Node, Origin, constant, translating
from anetools.graph.ops.boundary import Input, Output
from anetools.graph.values import choice
from anetools.program.declared import Declared

_FIRST_OPSET = 9
_LAST_KNOWN_OPSET = 29  # a later version of an op may mean something that its converter does not know
_MAX_DEPTH = 32  # functions and branches inside each other

BY_DEFINITION = frozenset(
    {"RotaryEmbedding", "CausalConvWithState", "GroupedMatMul", "GeGLU", "SwiGLU", "CenterCropPad"}
    | {"Mish", "Selu", "Celu", "Shrink", "MeanVarianceNormalization", "Pack", "Unpack"}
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


class Value(NamedTuple):
    node: Node
    dtype: str  # as the model states it: a cast between two real types leaves the node as it is


def _values(nodes: Mapping[str, Node]) -> dict[str, Value]:
    return {name: Value(node, node.dtype) for name, node in nodes.items()}


@dataclass(frozen=True)
class Scope:
    values: MutableMapping[str, Value]
    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto]  # of the call, inside a function
    absent: frozenset[str] = frozenset()  # the inputs that the call leaves out
    depth: int = 0

    def value(self, name: str) -> Value:
        if name not in self.values:
            raise AneError(f"found the tensor {name!r}, expected one that an input, a weight or an earlier node gives")
        return self.values[name]


class Reader:
    def __init__(self, path: Path, unpack: bool = True) -> None:
        self.file = ModelFile(path, unpack)
        functions = self.file.model.functions
        self._functions = {(each.domain, each.name, each.overload): each for each in functions}
        self._inner_nodes = 0

    def begin(self, shapes: Shapes) -> tuple[Scope, dict[str, Node]]:
        """The scope before the first node, and the inputs."""
        model, opsets = self.file.model, _opsets(self.file.model.opset_import)
        last = onnx.defs.onnx_opset_version()
        if not _FIRST_OPSET <= opsets.get("", last) <= last:
            remedy = "onnx.version_converter raises it" if opsets[""] < last else "a later onnx package may know it"
            raise AneError(f"found opset {opsets['']}, expected {_FIRST_OPSET} to {last}; {remedy}")
        weights = self._weights(model.graph, self.file.initializers())
        inputs = _input_nodes([each for each in model.graph.input if each.name not in weights], shapes)
        empty = {name: constant(np.empty(x.shape, cpu_type(x))) for name, x in inputs.items() if not x.size}
        return Scope(_values({**weights, **inputs, **empty}), opsets, {}), inputs

    def read_graph(self, scope: Scope) -> list[Node]:
        nodes, made = self.file.model.graph.node, []
        for node, layer in zip(nodes, layer_names(nodes), strict=True):
            made += self.read_node(node, scope, Origin(layer, _module(node), op=node.op_type))
        return made

    def graph(self, shapes: Shapes) -> Graph:
        model = self.file.model
        scope, inputs = self.begin(shapes)
        made = [*inputs.values(), *self.read_graph(scope)]
        if not model.graph.output:
            raise AneError("found a model without outputs, expected one or more")
        for name in dict.fromkeys(each.name for each in model.graph.output):
            with translating(Origin(name), "output: "):
                result, stated = scope.value(name)
                dtype = stated if result.is_real else graph_type(cpu_type(result))
                made.append(Node(Output(Declared(name, True)), (result,), result.shape, dtype, result.source))
        return rewrite(Graph.of(made), quantised.scaled_product)

    def _weights(self, graph: GraphProto, arrays: Iterable[Array]) -> dict[str, Node]:
        named = dict(zip((each.name for each in graph.initializer), arrays, strict=True))
        for sparse in graph.sparse_initializer:
            with translating(Origin(sparse.values.name), "sparse initializer: "):
                named[sparse.values.name] = self.file.sparse_array(sparse)
        return {name: replace(constant(array), source=Origin(name)) for name, array in named.items()}

    def read_node(self, node: NodeProto, scope: Scope, source: Origin) -> list[Node]:
        """Each node gets an Origin object of its own, by which `fold_constants` tells the new from the old."""
        with translating(source, f"{node.op_type}: "):
            results = zip(node.output, self._results(_bound(node, scope), scope, source), strict=False)
            named = {name: value for name, value in results if name and value}
        scope.values.update(named)
        return [value.node for value in named.values() if value.node.source is source]

    def _results(self, node: NodeProto, scope: Scope, source: Origin) -> Sequence[Value | None]:
        inputs = [scope.value(name) if name else None for name in node.input]
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            defaults = {each.name: each for each in function.attribute_proto}
            for each in node.attribute:
                choice("attribute", each.name, [*function.attribute, *defaults])
            return self._called(function, node, inputs, defaults, scope, source)
        if function := quantised.as_function(node):
            return self._called(function, node, inputs, {}, scope, source)
        opset = scope.opsets.get(domain_of(node.domain), 0)
        expected = signature(node.op_type, domain_of(node.domain), opset)
        operands = [each.node if each else None for each in inputs]
        call = Call(node, expected.schema, opset, operands, checked_attributes(node, expected, self.file))
        if node.op_type == "If" and call.x.constant is not None:
            taken = "then_branch" if call.x.constant.item() else "else_branch"
            return self._branch(call.attributes[taken], scope, source)
        if any(each.type == AttributeProto.GRAPH for each in node.attribute):
            raise AneError("found control flow, expected a graph without branches and loops on run-time values")
        if node.op_type in BY_DEFINITION:
            return self._called(definition(call), node, inputs, expected.defaults, scope, source)
        real, values = _real_type(call, inputs), list[Value | None]()
        for name, result in zip(node.output, _converted(call), strict=False):
            if name and result and result.source is source:
                result = fold_constants(result, real)
            values.append(Value(result, real if real and result.is_real else result.dtype) if result else None)
        return values

    def _called(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: Sequence[Value | None],
        defaults: Mapping[str, AttributeProto],
        outer: Scope,
        source: Origin,
    ) -> list[Value | None]:
        values = {name: value for name, value in zip(function.input, inputs, strict=False) if value is not None}
        attributes = {**defaults, **{each.name: each for each in node.attribute}}
        opsets = {**outer.opsets, **_opsets(function.opset_import)}
        scope = Scope(values, opsets, attributes, frozenset(function.input) - values.keys(), outer.depth + 1)
        is_own = (function.domain, function.name, function.overload) in self._functions
        self._inside(function.node, scope, source, is_own)
        return [values.get(name) for name in function.output]

    def _branch(self, graph: GraphProto, outer: Scope, source: Origin) -> list[Value]:
        weights = self._weights(graph, map(self.file.array, graph.initializer))
        scope = replace(outer, values=ChainMap(_values(weights), outer.values), depth=outer.depth + 1)
        self._inside(graph.node, scope, source, True)
        return [scope.value(each.name) for each in graph.output]

    def _inside(self, nodes: Sequence[NodeProto], scope: Scope, source: Origin, are_layers: bool) -> None:
        """The nodes of a model's own function are layers, named under the node that calls it."""
        self._inner_nodes += len(nodes) + 1
        enforce("tasks", self._inner_nodes, "nodes inside functions")
        if scope.depth > _MAX_DEPTH:
            raise AneError(f"found functions or branches inside each other, expected at most {_MAX_DEPTH} deep")
        for node, name in zip(nodes, layer_names(nodes), strict=True):
            inner = Origin(f"{source.layer}/{name}", _module(node) or source.module, op=node.op_type)
            self.read_node(node, scope, inner if are_layers else Origin(*source))


def _bound(node: NodeProto, scope: Scope) -> NodeProto:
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


def _real_type(call: Call, inputs: Sequence[Value | None]) -> str | None:
    """Of the op's real results: the one that it is told, or else that of its first real operand."""
    if code := next(filter(None, map(call.attributes.get, ("to", "dtype", "output_dtype"))), None):
        dtype = element_type(code)
        return graph_type(dtype) if dtype.name in REAL_TYPES else None
    operands = inputs[1:] if call.op_type == "CastLike" else inputs[:1] if call.op_type == "Pow" else inputs
    return next((each.dtype for each in operands if each and each.node.is_real), None)


def _converted(call: Call) -> Sequence[Node | None]:
    if call.op_type == "BitCast":
        raise AneError("found an op on the bits of numbers, expected one on their values")
    is_known = call.op_type in CONVERTERS and call.schema.since_version <= _LAST_KNOWN_OPSET
    if is_known and (not call.operands or call.operands[0].size or call.op_type in _TAKE_EMPTY):
        with suppress(NoGraphOp):
            results = CONVERTERS[call.op_type](call)
            return [results] if isinstance(results, Node) else results
    return by_onnxruntime(call)


def _input_nodes(declared: Sequence[ValueInfoProto], shapes: Shapes) -> dict[str, Node]:
    """A shape that is given for one input fixes the extents of the same name in the others."""
    shapes = by_name(shapes, [each.name for each in declared])
    outlines = {each.name: input_extents(each, shapes) for each in declared}
    named: dict[int | str, int] = {
        extent: given
        for name in shapes
        for extent, given in zip(outlines[name], fixed(name, outlines[name], shapes), strict=True)
        if isinstance(extent, str) and extent != "?"
    }
    nodes = {}
    for each in declared:
        name = each.name
        outline = outlines[name] if name in shapes else [named.get(extent, extent) for extent in outlines[name]]
        shape = fixed(name, outline, shapes)
        try:
            dtype = element_type(each.type.tensor_type.elem_type)
            check_shape(shape, dtype, "shape")
            tensor = Declared(name, False, shape, graph_type(dtype))
        except AneError as error:
            raise AneError(f"input {name!r}: {error}") from None
        # Not through the op, which refuses an empty tensor such as a cache of no tokens.
        nodes[name] = Node(Input(tensor), (), shape, graph_type(dtype), Origin(name))
    return nodes


def input_extents(declared: ValueInfoProto, shapes: Shapes) -> list[int | str]:
    """An open extent is its name, or "?" without one."""
    if not declared.type.HasField("tensor_type"):
        found = (declared.type.WhichOneof("value") or "no_type").replace("_", " ")
        raise AneError(f"input {declared.name!r}: found {found}, expected a tensor")
    tensor = declared.type.tensor_type
    if not tensor.HasField("shape"):
        if declared.name not in shapes:
            raise AneError(f"input {declared.name!r}: found no shape; give --shape {declared.name}=N,N,...")
        return list(shapes[declared.name])
    return [
        each.dim_value if each.HasField("dim_value") and each.dim_value >= 0 else each.dim_param or "?"
        for each in tensor.shape.dim
    ]
