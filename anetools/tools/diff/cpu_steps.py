"""What a model does around its programs, as text that can be compared, and kept in a digest."""

import pickle
from collections.abc import Iterator
from hashlib import sha256
from io import BytesIO
from types import BuiltinFunctionType, FunctionType

import numpy as np

from anetools import formats
from anetools.formats.convert import in_form
from anetools.frontends.interface import Interface
from anetools.graph.node import Node
from anetools.graph.ops.boundary import Foreign, Input
from anetools.program.digest import digest_of
from anetools.program.model import CpuSteps
from anetools.runtime.model import Model
from anetools.runtime.steps import ModelSegment


def cpu_steps(model: Model) -> CpuSteps:
    """An operand goes by where it comes from and not by its layer, since exporters number layers afresh."""
    ports = {"inputs": model.inputs, "outputs": model.outputs, "states": model.states}
    steps = CpuSteps({f"{side}.{x.name}": f"{x.dtype} {list(x.shape)}" for side in ports for x in ports[side]}, [])
    if model.function != "main":
        steps.ports["function"] = model.function
    steps.ports.update(_declared(model))
    tensors: dict[Node, str] = {}
    numbers: dict[Node, int] = {}

    def source(node: Node) -> str:
        if node in numbers:
            return f"the result of {len(numbers) - numbers[node]} nodes before"
        return tensors.get(node) or _given(node)

    for step in model.steps:
        if isinstance(step, ModelSegment):
            prefix = f"programs[{model.segments.index(step)}].inputs"
            wires = {name: source(node) for name, node in step.subgraph.inputs.items()}
            for name, pool in step.subgraph.pools.items():
                wires[name] += f", part {pool.members.index(name)} of {pool.tensor.name}, rows along axis {pool.column}"
            for name, window in step.subgraph.windows.items():
                wires[name] = " + ".join(f"{stride} bytes times {source(x)}" for x, stride in window.strides.items())
            steps.ports.update({f"{prefix}.{name}": x for name, x in wires.items() if x != f"the input {name}"})
            tensors |= {node: f"the tensor {name}" for node, name in step.subgraph.outputs.items()}
            continue
        op = step.op.name if isinstance(step.op, Foreign) else step.op.keyword
        fields = {"layer": step.source.layer, "op": op, "result": f"{step.dtype} {list(step.shape)}"}
        fields["settings"] = _hashed({name: each for name, each in vars(step.op).items() if name != "stream"})
        steps.nodes.append(fields | {f"operands[{at}]": source(x) for at, x in enumerate(step.inputs)})
        numbers[step] = len(numbers)
    return steps


def function_hashes(model: Model) -> Iterator[tuple[str, str]]:
    """Of the other functions of its file: their tasks, weights and CPU steps, without the names of layers."""
    for name, other in model.by_function().items():
        if isinstance(other, Model) and other is not model:
            ports, nodes = cpu_steps(other)
            result = sha256(repr((ports, [node | {"layer": ""} for node in nodes])).encode())
            for program in other.programs:
                result.update(repr(program.tensors).encode())
                for chunk in formats.write(in_form(program, "raw")).chunks():
                    result.update(chunk)
            yield f"functions.{name}", f"sha256 {result.hexdigest()}"


def _declared(model: Model) -> Iterator[tuple[str, str]]:
    """What changes a prediction without being a node."""
    interface = model.source.file.functions[model.function] if model.source else Interface()
    for name, feature in interface.features.items():
        if feature.colours:
            yield f"colours.{name}", feature.colours
        if feature.fill is not None:
            yield f"defaults.{name}", str(feature.fill)
    if interface.classifier:
        yield "labels", _hashed({"classes": interface.classifier.classes.tolist()})


def _given(operand: Node) -> str:
    if isinstance(operand.op, Input):
        return f"the input {operand.op.tensor.name}"
    assert operand.constant is not None
    return _array_text(operand.constant)


def _array_text(array: np.ndarray | np.generic) -> str:
    return f"{list(array.shape)} sha256 {digest_of(np.atleast_1d(array)).sha256}"


class _ValuePickler(pickle.Pickler):
    """Its bytes follow the values alone, and not which objects are shared or where a library keeps a class."""

    def persistent_id(self, value: object) -> str | None:
        if isinstance(value, np.ndarray | np.generic):
            return repr(value.tolist()) if value.dtype.hasobject else f"{value.dtype} {_array_text(value)}"
        if isinstance(value, type | FunctionType | BuiltinFunctionType | np.ufunc):
            return value.__name__
        return value.name if isinstance(value, np.dtype) else None


def _hashed(attributes: dict[str, object]) -> str:
    pickler = _ValuePickler(stream := BytesIO(), protocol=4)
    pickler.fast = True  # no memo
    pickler.dump(attributes)
    return f"sha256 {sha256(stream.getvalue()).hexdigest()}"
