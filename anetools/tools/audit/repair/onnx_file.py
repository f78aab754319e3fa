"""An ONNX model for editing. Inputs go by their positions, and a norm's epsilon is one more of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, NodeProto, TensorProto, helper, numpy_helper

from anetools.base.arrays import Array
from anetools.frontends.onnx.call import domain_of
from anetools.frontends.onnx.file import ModelFile
from anetools.frontends.onnx.reader import BY_DEFINITION, layer_names
from anetools.tools.audit.repair.editor import ModelEditor, Scaling, ScalingRule, SourceLayer

_COMPOSITE = BY_DEFINITION | {"Attention", "Softsign"}
_REAL = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
_MAX_INLINE_BYTES = 1_900_000_000  # a protobuf ends at 2 GiB
_AXES_AS_INPUT = {"max": 18, "sum": 13}  # from these opsets on
_DEFAULT_EPSILON = 1e-5

_ABSOLUTE_ATTRIBUTES = ("min", "max", "value", "extrapolation_value")  # numbers that a factor would have to reach


def _inner_names(node: NodeProto) -> Iterator[str]:
    """Whatever the branches of a node read."""
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            yield from (each.name for each in graph.output)
            for inner in graph.node:
                yield from (*inner.input, *_inner_names(inner))


def _tensors(message: Any) -> Iterator[TensorProto]:
    """Wherever they lie: in attributes, branches and functions too."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        for each in () if not field.message_type else [value] if hasattr(value, "ListFields") else value:
            yield from _tensors(each)


class OnnxEditor(ModelEditor):
    def __init__(self, path: Path) -> None:
        file = ModelFile(path)
        self._types = _element_types(file.model)
        self._model = onnx.load(path, format="protobuf", load_external_data=False)
        graph = self._model.graph
        for tensor in _tensors(self._model):
            if tensor.data_location == TensorProto.EXTERNAL:
                values = file.array(tensor).astype(helper.tensor_dtype_to_np_dtype(tensor.data_type), copy=False)
                tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        layers, inner = layer_names(graph.node), {name for node in graph.node for name in _inner_names(node)}
        tensors = [name for node in graph.node for name in node.output]
        super().__init__((*layers, *tensors, *inner, *(each.name for each in (*graph.input, *graph.initializer))))
        self._opset = next((each.version for each in self._model.opset_import if not domain_of(each.domain)), 0)
        self._literals = {each.name: each for each in graph.initializer if each.data_type in _REAL}
        self._added: list[TensorProto] = []
        self.inputs = {each.name for each in graph.input} - {each.name for each in graph.initializer}
        self.outputs = {each.name for each in graph.output} | inner
        for node, layer in zip(graph.node, layers, strict=True):
            self.steps.append(self._read(node, layer))

    @property
    def functions(self) -> dict[str, ModelEditor]:
        return {"": self}

    def _read(self, node: NodeProto, layer: str) -> SourceLayer:
        operands = {str(at): name for at, name in enumerate(node.input) if name}
        attributes = {each.name: each for each in node.attribute}
        is_standard = not domain_of(node.domain)
        if is_standard and node.op_type == "Constant":
            if "value" in attributes and attributes["value"].t.data_type in _REAL:
                self._literals[node.output[0]] = attributes["value"].t
            elif "value_float" in attributes:
                self._literals[node.output[0]] = numpy_helper.from_array(np.array(attributes["value_float"].f, "f4"))
        rule = self._rule(node, attributes, operands) if is_standard else ScalingRule()
        if rule.kind == Scaling.NORM and rule.companions:
            epsilon = attributes["epsilon"].f if "epsilon" in attributes else _DEFAULT_EPSILON
            operands["epsilon"] = self.fresh(layer, "epsilon")
            self._literals[operands["epsilon"]] = numpy_helper.from_array(np.array(epsilon, np.float32))
        is_plain = is_standard and node.op_type not in _COMPOSITE and not node.op_type.startswith("ReduceLog")
        return SourceLayer(
            layer, operands, list(node.output), rule, node, is_plain, node.op_type in ("Conv", "ConvTranspose")
        )

    def _rule(self, node: NodeProto, attributes: dict[str, AttributeProto], operands: dict[str, str]) -> ScalingRule:
        op, inputs = node.op_type, node.input
        is_opaque = (
            (op != "Split" and any(node.output[1:]))
            or any(attributes[name].f for name in _ABSOLUTE_ATTRIBUTES if name in attributes)
            or (op == "Cast" and not (attributes["to"].i in _REAL and self._types.get(inputs[0]) in _REAL))
            or (op == "Einsum" and len(inputs) != 2)
        )
        return ScalingRule() if is_opaque else self.rule(op, operands)

    def is_literal(self, name: str) -> bool:
        return name in self._literals

    def literal(self, name: str) -> Array:
        return numpy_helper.to_array(self._literals[name])

    def with_values(self, name: str, values: Array) -> str:
        return self._initializer(self.fresh(name, "scaled"), values)

    def _initializer(self, name: str, values: Array) -> str:
        self._added.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def step(self, op: str, operands: Sequence[str | float], output: str, layer: str, like: str) -> SourceLayer:
        self._types[output] = self._types.get(like, TensorProto.FLOAT)
        dtype = helper.tensor_dtype_to_np_dtype(self._types[output])
        names = [
            each if isinstance(each, str) else self._initializer(self.fresh(output, "by"), np.array(each, dtype))
            for each in operands
        ]
        return self._read(helper.make_node(op.capitalize(), names, [output], layer), layer)

    def reduction(
        self, function: str, x: str, axes: Sequence[int], keeps: bool, output: str, layer: str
    ) -> SourceLayer:
        self._types[output] = self._types.get(x, TensorProto.FLOAT)
        node = helper.make_node(f"Reduce{function.capitalize()}", [x], [output], layer, keepdims=int(keeps))
        if self._opset >= _AXES_AS_INPUT[function]:
            node.input.append(self._initializer(self.fresh(output, "axes"), np.array(axes, np.int64)))
        else:
            node.attribute.append(helper.make_attribute("axes", list(axes)))
        return self._read(node, layer)

    def rename(self, step: SourceLayer, position: int) -> str:
        known = self._types.get(step.outputs[position], TensorProto.FLOAT)
        self._types[super().rename(step, position)] = known
        return step.outputs[position]

    def _node(self, step: SourceLayer) -> NodeProto:
        node = NodeProto()
        node.CopyFrom(step.message)
        node.name, node.output[:] = step.layer, step.outputs
        node.input[:] = [step.operands.get(str(at), "") for at in range(len(node.input))]
        for scaled in self._added if "epsilon" in step.operands else ():
            if scaled.name == step.operands["epsilon"]:
                kept = [each for each in step.message.attribute if each.name != "epsilon"]
                del node.attribute[:]
                node.attribute.extend([*kept, helper.make_attribute("epsilon", numpy_helper.to_array(scaled).item())])
        return node

    def save(self, path: Path) -> None:
        graph, nodes = self._model.graph, [self._node(step) for step in self.live()[0]]
        read = {name for node in nodes for name in (*node.input, *node.output)}.union(self.outputs, self.inputs)
        del graph.node[:]
        graph.node.extend(nodes)
        graph.initializer.extend(self._added)
        for listed in (graph.initializer, graph.input, graph.value_info):
            for at in reversed(range(len(listed))):
                if listed[at].name not in read:
                    del listed[at]
        self._model.ir_version = max(self._model.ir_version, 4)  # before, every initializer had to be an input
        is_large = sum(each.ByteSize() for each in _tensors(self._model)) > _MAX_INLINE_BYTES
        data = f"{path.name}.data"
        onnx.save(self._model, path, "protobuf", save_as_external_data=is_large, location=data, convert_attribute=True)


def _element_types(skeleton: onnx.ModelProto) -> dict[str, int]:
    """Inference needs the values of small constants only for shapes, so a model without its weights will do."""
    try:
        graph = onnx.shape_inference.infer_shapes(skeleton).graph
    except onnx.shape_inference.InferenceError:
        graph = skeleton.graph
    declared = {each.name: each.type.tensor_type.elem_type for each in (*graph.input, *graph.value_info, *graph.output)}
    types = {name: kind for name, kind in declared.items() if kind}
    types |= {each.name: each.data_type for each in graph.initializer}
    for node in graph.node:  # where inference gave up, a result has the type of the op's data
        data = node.input[1:] if node.op_type == "Where" else node.input
        cast = next((each.i for each in node.attribute if node.op_type == "Cast" and each.name == "to"), None)
        known = cast or next((types[name] for name in data if name in types), None)
        if known and (known in _REAL or cast):
            types |= {name: known for name in node.output if name not in types}
    return types
