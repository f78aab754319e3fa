"""The rows of the page in the order that they run, and an arc for what each reads of another.

A row is an input, a task, a layer on the host or an output.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from anetools.isa.operation import CHAIN, L2, Operation
from anetools.program.model import Program
from anetools.tools.cost.traffic import Handover, moved_bytes, transfers
from anetools.tools.inspector.records import Record, by

if TYPE_CHECKING:
    from anetools.base.tensors import Tensor
    from anetools.graph.node import Node
    from anetools.runtime.executable import CpuLayer, Port
    from anetools.runtime.model import Model

Makers = dict[int, int | None]
"""The rows that make a tensor, each with the bytes that it writes where it is a task."""


class Arc(NamedTuple):
    writer: int  # a row
    reader: int
    route: str  # l2, chain, dram, weights or host
    size: int | None  # bytes


def task_transfers(program: Program) -> list[Handover]:
    """Among the tasks that are understood."""
    understood = {index: each for index, each in enumerate(program.decoded) if isinstance(each, Operation)}
    indexes, found = list(understood), []
    for each in transfers(list(understood.values())):
        reader = indexes[each.reader]
        writer = None if each.writer is None else indexes[each.writer]
        found.append(each._replace(writer=reader - 1 if each.space == CHAIN and reader else writer, reader=reader))
    return found


class Flow:
    def __init__(self, tasks: Sequence[Record], moved: Mapping[Program, Sequence[Handover]]) -> None:
        self.rows: list[Record] = []
        self.arcs: list[Arc] = []
        self._tasks, self._moved = iter(tasks), moved

    def add_program(self, program: Program) -> None:
        inputs = {tensor.name: self._add_tensor("input", tensor, {}) for tensor in program.inputs}
        outputs = self._add_tasks(program, inputs)
        for tensor in program.outputs:
            self._add_tensor("output", tensor, outputs[tensor.name])

    def add_model(self, model: "Model") -> None:
        from anetools.graph.ops.boundary import Output
        from anetools.runtime.model import ModelSegment  # a binary opens without importing the compiler

        graph, host = model.chip_graph, {each.layer: each for each in model.cpu_layers}
        makers: dict[Node, Makers] = {}
        for port in model.inputs:
            makers[graph.inputs[port.name]] = self._add_tensor("input", port, {})
        for port in model.states:
            makers[graph.states[port.name]] = self._add_tensor("input", port._replace(name=f"{port.name} (state)"), {})
        for step in model.steps:
            if isinstance(step, ModelSegment):
                inputs = {name: makers.get(node, {}) for name, node in step.subgraph.inputs.items()}
                outputs = self._add_tasks(step.program, inputs)
                for name, window in step.subgraph.windows.items():
                    outputs[window.state] = outputs.get(window.state, {}) | outputs.get(name, {})
                makers |= {node: outputs[name] for node, name in step.subgraph.outputs.items()}
                continue
            operands = {row: size for node in step.inputs for row, size in makers.get(node, {}).items()}
            if isinstance(step.op, Output):
                makers[step] = operands
                continue
            makers[step] = self._add_host_node(step, host[step.source.layer], operands)
        for port in model.outputs:
            self._add_tensor("output", port, makers.get(graph.outputs[port.name], {}))

    def _add_host_node(self, node: "Node", layer: "CpuLayer", operands: Makers) -> Makers:
        """Nodes of one layer that follow each other share a row."""
        if not self.rows or (self.rows[-1]["kind"], self.rows[-1].get("layer")) != ("host", layer.layer):
            self._add({"kind": "host", "layer": layer.layer, "module": node.source.module})
        row = len(self.rows) - 1
        self.rows[row] |= {"action": layer.op, "operands": f"→ {by(node.shape)} {node.dtype}", "reason": layer.reason}
        self._connect(operands, row)
        return {row: None}

    def _add(self, row: Record) -> int:
        self.rows.append(row)
        return len(self.rows) - 1

    def _connect(self, makers: Makers, reader: int) -> None:
        """To a row that is no task."""
        for writer, size in makers.items():
            if writer != reader:
                self.arcs.append(Arc(writer, reader, "host" if size is None else "dram", size))

    def _add_tensor(self, kind: str, tensor: "Tensor | Port", makers: Makers) -> Makers:
        row = self._add({"kind": kind, "action": tensor.name, "operands": f"{by(tensor.shape)} {tensor.dtype}"})
        self._connect(makers, row)
        return {row: None}

    def _add_tasks(self, program: Program, inputs: Mapping[str, Makers]) -> dict[str, Makers]:
        """Returns the makers of each output. Constants get no arcs, since nearly every task reads some."""
        first = len(self.rows)
        by_bar = {tensor.bar: inputs.get(tensor.name, {}) for tensor in program.inputs}
        written: dict[int, Makers] = {tensor.bar: {} for tensor in program.outputs}
        for operation in program.decoded:
            row = self._add(next(self._tasks))
            if isinstance(operation, Operation) and operation.result.space in written:
                written[operation.result.space][row] = moved_bytes(operation.result)
        for each in self._moved[program]:
            writers = by_bar.get(each.space, {}) if each.writer is None else [first + each.writer]
            self.arcs += [Arc(writer, first + each.reader, _route(each), each.size) for writer in writers]
        return {tensor.name: written[tensor.bar] for tensor in program.outputs}


def _route(transfer: Handover) -> str:
    return {L2: "l2", CHAIN: "chain"}.get(transfer.space, "weights" if transfer.as_weights else "dram")
