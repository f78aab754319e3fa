"""Differences in what two models leave to the host: their inputs and outputs, and the nodes that run in NumPy."""

import pickle
from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from anetools.graph.node import Node
from anetools.graph.ops.boundary import Foreign, Input
from anetools.program.digest import digest_of
from anetools.runtime.model import Model, ModelSegment
from anetools.tools.diff.alignment import align
from anetools.tools.diff.difference import Difference, changed


class _Step(NamedTuple):
    layer: str
    op: str
    fields: dict[str, str]


def host_differences(old: Model, new: Model) -> Iterator[Difference]:
    yield from changed("host.", "functional", _ports(old), _ports(new))
    before, after = list(_steps(old)), list(_steps(new))
    keys = [
        (lambda i: tuple(before[i].fields.items()), lambda j: tuple(after[j].fields.items())),
        (lambda i: before[i].op, lambda j: after[j].op),
    ]
    for i, j in align(range(len(before)), range(len(after)), keys):
        if i is not None and j is not None:
            for each in changed(f"host.nodes[{j}].", "functional", before[i].fields, after[j].fields):
                yield Difference(each.path, each.kind, each.old, each.new, layer=after[j].layer)
        elif j is not None:
            yield Difference(f"host.nodes[{j}]", "functional", None, after[j].op, "added", after[j].layer)
        elif i is not None:
            yield Difference(f"host.nodes[{i}]", "functional", before[i].op, None, "removed", before[i].layer)


def _ports(model: Model) -> dict[str, str]:
    """As the user sees them: a program's tensors have four axes, whatever the model's rank."""
    sides = {"inputs": model.inputs, "outputs": model.outputs}
    return {f"{side}.{port.name}": f"{port.dtype} {list(port.shape)}" for side in sides for port in sides[side]}


def _steps(model: Model) -> Iterator[_Step]:
    """An operand goes by where it comes from and not by its layer, since exporters number layers afresh."""
    tensors: dict[Node, str] = {}
    numbers: dict[Node, int] = {}
    for step in model.steps:
        if isinstance(step, ModelSegment):
            tensors |= {node: f"the tensor {name}" for node, name in step.subgraph.outputs.items()}
            continue
        op = step.op.name if isinstance(step.op, Foreign) else step.op.keyword
        settings = vars(step.op)
        fields = {"op": op, "result": f"{step.dtype} {list(step.shape)}", "settings": _hashed(settings)}
        for at, operand in enumerate(step.inputs):
            if operand in numbers:
                fields[f"operands[{at}]"] = f"the result of {len(numbers) - numbers[operand]} nodes before"
            else:
                fields[f"operands[{at}]"] = tensors.get(operand) or _given(operand)
        numbers[step] = len(numbers)
        yield _Step(step.source.layer, op, fields)


def _given(operand: Node) -> str:
    if isinstance(operand.op, Input):
        return f"the input {operand.op.tensor.name}"
    assert operand.constant is not None
    return f"{list(operand.shape)} sha256 {digest_of(np.atleast_1d(operand.constant)).sha256}"


def _hashed(settings: dict[str, object]) -> str:
    """They may hold functions and arrays, which a model can always pickle."""
    return f"sha256 {sha256(pickle.dumps(settings)).hexdigest()}"
