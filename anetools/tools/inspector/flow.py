"""The rows of the page in the order that they run, and an arc for what each reads of another.

A row is an input, a task, a layer on the CPU or an output. A state has two: as it is read, and as it is written.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from anetools.base.tensors import STATE_MARK, Tensor
from anetools.isa.operation import CHAIN, L2, Neural, Operation
from anetools.program.model import Program
from anetools.runtime.executable import CpuLayer, Executable, Port
from anetools.tools.cost.traffic import Handover, moved_bytes, transfers
from anetools.tools.inspector.records import Record, by

if TYPE_CHECKING:
    from anetools.graph.node import Node
    from anetools.runtime.model import Model


class Arc(NamedTuple):
    writer: int  # a row
    reader: int
    route: str  # l2, chain, dram, weights or cpu
    size: int | None  # bytes
    operand: str = ""  # of the reader
    doubt: int | None = None  # the row of a task that is not understood, and may be the true writer


class ShownProgram(NamedTuple):
    program: Program  # with any tensors that had to be inferred
    tasks: list[Record]
    transfers: list[Handover]


Writers = dict[int, int | None]
"""The rows that write a tensor, each with its bytes where it is a task."""


def _state_bars(program: Program) -> dict[int, int]:
    """The BAR of its state, for that of each window. They are one buffer, so arcs are those of position 0."""
    states = {each.name: each.bar for each in program.tensors if each.name.endswith(STATE_MARK)}
    owners = {each.bar: "".join(each.name.rpartition(STATE_MARK)[:2]) for each in program.tensors}
    return {bar: states[name] for bar, name in owners.items() if name in states and states[name] != bar}


def _operations(program: Program) -> dict[int, Operation]:
    """Of the tasks that are understood, with a state in place of each of its windows."""
    bars = _state_bars(program)

    def joined(operation: Operation) -> Operation:
        *views, result = (
            view._replace(space=bars.get(view.space, view.space))
            for view in (*(source.view for source in operation.sources), operation.result)
        )
        engine = operation.engine
        if isinstance(engine, Neural) and engine.kernel and engine.kernel.space in bars:
            engine = engine._replace(kernel=engine.kernel._replace(space=bars[engine.kernel.space]))
        sources = tuple(source._replace(view=view) for source, view in zip(operation.sources, views, strict=True))
        return operation._replace(sources=sources, engine=engine, result=result)

    return {
        at: joined(each) if bars else each for at, each in enumerate(program.decoded) if isinstance(each, Operation)
    }


def task_transfers(program: Program) -> list[Handover]:
    understood = _operations(program)
    indexes, found = list(understood), []
    for each in transfers(list(understood.values())):
        reader = indexes[each.reader]
        writer = None if each.writer is None else indexes[each.writer]
        found.append(each._replace(writer=reader - 1 if each.space == CHAIN and reader else writer, reader=reader))
    return found


class Flow:
    def __init__(self, source: Executable, programs: Sequence[ShownProgram]) -> None:
        self.rows: list[Record] = []
        self.arcs: list[Arc] = []
        self._unknown: list[int] = []  # the rows of the latest program's tasks that are not understood
        if not isinstance(source, Program):
            self._add_model(cast("Model", source), iter(programs))
        else:
            self._add_program(*programs)

    def _add_program(self, shown: ShownProgram) -> None:
        inputs = [each for each in shown.program.inputs if not each.is_state]
        states = [each for each in shown.program.inputs if each.name.endswith(STATE_MARK)]
        given = {each.name: self._add_tensor("state" if each.is_state else "input", each) for each in inputs + states}
        written = self._add_tasks(shown, given)
        for tensor in (each for each in shown.program.outputs if not each.is_state):
            self._add_tensor("output", tensor, written[tensor.name])
        for tensor in (each for each in states if written[each.name]):
            self._add_tensor("state", tensor, written[tensor.name])

    def _add_model(self, model: "Model", programs: Iterator[ShownProgram]) -> None:
        from anetools.graph.ops.boundary import Output
        from anetools.runtime.steps import ModelSegment  # a binary opens without importing the compiler

        graph, on_cpu = model.chip_graph, {each.layer: each for each in model.cpu_layers}
        writers = {graph.inputs[port.name]: self._add_tensor("input", port) for port in model.inputs}
        writers |= {graph.states[port.name]: self._add_tensor("state", port) for port in model.states}
        for step in model.steps:
            if isinstance(step, ModelSegment):
                given, tensor_of = dict[str, Writers](), step.subgraph.tensor_of
                for name, node in step.subgraph.inputs.items():
                    given.setdefault(tensor_of(name), {}).update(writers.get(node, {}))
                written = self._add_tasks(next(programs), given)
                # What a program does not write of a state stays as it was given.
                for node, name in step.subgraph.outputs.items():
                    writers[node] = given.get(tensor_of(name), {}) | written[tensor_of(name)]
                continue
            operands = {row: size for node in step.inputs for row, size in writers.get(node, {}).items()}
            is_layer = not isinstance(step.op, Output)
            writers[step] = self._add_cpu_node(step, on_cpu[step.source.layer], operands) if is_layer else operands
        for port in model.outputs:
            self._add_tensor("output", port, writers.get(graph.outputs[port.name], {}))
        for port in (each for each in model.states if each.name in graph.new_states):
            updates = writers.get(graph.new_states[port.name], {})
            self._add_tensor("state", port, {row: updates[row] for row in updates if self.rows[row]["kind"] != "state"})

    def _add_cpu_node(self, node: "Node", layer: CpuLayer, operands: Writers) -> Writers:
        """Nodes of one layer that follow each other share a row."""
        if not self.rows or (self.rows[-1]["kind"], self.rows[-1].get("layer")) != ("cpu", layer.layer):
            self.rows.append({"kind": "cpu", "layer": layer.layer, "module": node.source.module})
        self.rows[-1] |= {"action": layer.op, "operands": f"→ {by(node.shape)} {node.dtype}", "reason": layer.reason}
        return self._connect_last_row(operands)

    def _add_tensor(self, kind: str, tensor: Tensor | Port, writers: Writers | None = None) -> Writers:
        """`writers` is None for one that the caller gives."""
        row = {"kind": kind, "action": tensor.name, "operands": f"{by(tensor.shape)} {tensor.dtype}"}
        if kind == "state":
            access = "read" if writers is None else "written"
            row |= {"action": f"{tensor.name.removesuffix(STATE_MARK)}, {access}", "access": access}
        self.rows.append(row)
        if self._unknown and writers is not None:
            writers = writers or {self._unknown[-1]: 0}
        return self._connect_last_row(writers or {})

    def _connect_last_row(self, writers: Writers) -> Writers:
        row = len(self.rows) - 1
        self.arcs += [
            Arc(writer, row, "cpu" if size is None else "dram", size, doubt=self._doubt(writer, row))
            for writer, size in writers.items()
            if writer != row
        ]
        return {row: None}

    def _doubt(self, writer: int, reader: int) -> int | None:
        """Nothing says where a task that is not understood writes."""
        return next((row for row in reversed(self._unknown) if writer <= row < reader), None)

    def _add_tasks(self, shown: ShownProgram, given: Mapping[str, Writers]) -> dict[str, Writers]:
        """Returns the writers of each tensor. Constants get no arcs, since nearly every task reads some."""
        program, first, operations = shown.program, len(self.rows), _operations(shown.program)
        self.rows += shown.tasks
        self._unknown = [first + at for at in range(len(shown.tasks)) if at not in operations]
        inputs = {tensor.bar: given.get(tensor.name, {}) for tensor in program.inputs}
        for each in shown.transfers:
            reader, sources = first + each.reader, " and ".join(map(str, each.sources))
            if each.writer is not None:
                doubt = None if each.space == CHAIN else self._doubt(first + each.writer, reader)
                writers = [first + each.writer]
            elif each.space in inputs or each.space in program.constants:
                writers, doubt = list(inputs.get(each.space, ())), None
            else:  # no task that is understood wrote them
                doubt = self._doubt(first, reader)
                writers = [] if doubt is None else [doubt]
            route = {L2: "l2", CHAIN: "chain"}.get(each.space, "weights" if each.as_weights else "dram")
            operand = "coefficients" if each.as_weights else f"source {sources}"
            self.arcs += [Arc(writer, reader, route, each.size, operand, doubt) for writer in writers]
        written: dict[int, Writers] = {tensor.bar: {} for tensor in program.tensors}
        for at, operation in operations.items():
            if operation.result.space in written:
                written[operation.result.space][first + at] = moved_bytes(operation.result)
        return {tensor.name: written[tensor.bar] for tensor in program.tensors}
