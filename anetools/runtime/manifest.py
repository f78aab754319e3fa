"""What runs where in a model, as plain data: for `ane info`, and beside the programs of a folder."""

from typing import Any

from anetools.compiler.residency import verdicts
from anetools.graph.ops.boundary import Input
from anetools.runtime.model import Model
from anetools.runtime.steps import ModelSegment


def supplied_by_cpu(model: Model, part: ModelSegment) -> list[str]:
    """The inputs of a program that neither the user nor an earlier program gives."""
    from_engine = {node for each in model.segments for node in each.subgraph.outputs}
    return [
        name
        for name, node in part.subgraph.inputs.items()
        if node not in from_engine
        and not (isinstance(node.op, Input) and (node.is_real or node.dtype in ("int8", "uint8")))
    ]


def manifest(model: Model) -> dict[str, Any]:
    layers = model.layer_graph if model.cpu_layers else None
    found = verdicts(layers, [model.generation]) if layers else {}
    verdict = {layer.name: by_chip[model.generation].verdict.value for layer, by_chip in found.items()}
    programs = [
        {
            "first_task": part.first_task,
            "tasks": len(part.program.descriptors),
            "inputs": [tensor.name for tensor in part.program.inputs],
            "outputs": [tensor.name for tensor in part.program.outputs],
            "from_host": supplied_by_cpu(model, part),
        }
        for part in model.segments
    ]
    return {
        "generation": model.generation,
        "function": model.function,
        "functions": list(model.functions),
        "partition": model.origin.partition if model.origin else "engine",
        "states": [port._asdict() for port in model.states],
        "inputs": [port._asdict() for port in model.inputs],
        "outputs": [port._asdict() for port in model.outputs],
        "programs": programs,
        "host": [layer._asdict() | {"core_ml": verdict.get(layer.layer, "unknown")} for layer in model.cpu_layers],
    }
