"""Which nodes of a model run on the engine, and in which programs. The others fall back to the CPU.

Every node runs as early as it can, so the CPU interrupts the engine as seldom as possible.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from anetools.base.limits import DEFAULTS
from anetools.base.tensors import ELEMENT_SIZES, STATE_MARK
from anetools.compiler.support import constant_range, unsupported_reason
from anetools.compiler.windows import Pool, StateInput, Window, is_addressable, pooled, state_columns
from anetools.graph.graph import Graph
from anetools.graph.masks import ClampMask
from anetools.graph.node import Node, Origin, with_origin
from anetools.graph.ops.boundary import Foreign, Input, Output
from anetools.graph.ops.logic import Select
from anetools.graph.ops.movement import Movement
from anetools.graph.positions import AtPosition, SliceAt, UpdateAt, UpdateInPlace
from anetools.graph.workload import weight_bytes
from anetools.program.declared import Declared
from anetools.specs import driver
from anetools.specs.generations import SCRATCH_BAR, Generation

_MAX_TENSORS = driver.BARS - SCRATCH_BAR - 2  # which leaves a BAR for the weights
_MAX_WEIGHT_BYTES = DEFAULTS["file_size"] * 15 // 16  # with room for padding; a program's offsets have 32 bits


class Subgraph(NamedTuple):
    """The graph of one program, and its boundary in the model's graph."""

    graph: Graph
    inputs: Mapping[str, Node]  # the model's node that each tensor is to hold
    outputs: Mapping[Node, str]  # the tensor that holds each node afterwards
    copies: Mapping[Node, Node]  # each node of the model that it computes, as a node of its graph
    pools: Mapping[str, Pool]  # of those inputs that are states
    windows: Mapping[str, Window]

    def tensor_of(self, name: str) -> str:
        """The program's tensor that holds an input or an output."""
        return self.pools[name].tensor.name if name in self.pools else name


def cpu_reason(node: Node) -> str:
    """Of a node that runs on the CPU."""
    if isinstance(node.op, AtPosition) and node.op.axes:
        return "a slice or an update at a position that no BAR can give"
    if reason := unsupported_reason(node):
        return reason
    return (
        "it only rearranges what the CPU has"
        if isinstance(node.op, Movement) or _is_lookup(node)
        else "its values may be beyond float16"
    )


def _beside_large_constants(graph: Graph) -> set[Node]:
    """The pointwise nodes ahead of and after an op with a constant beyond fp16. Their values may need float32 too."""
    ahead = {node for node in graph.nodes if node.inputs and constant_range(node)}
    after = {node for node in ahead if not isinstance(node.op, ClampMask)}
    for node in reversed(graph.nodes):
        if node.op.is_pointwise and ahead.issuperset(graph.users[node]):
            ahead.add(node)
    for node in graph.nodes:
        if (node.op.is_pointwise or isinstance(node.op, Foreign)) and not after.isdisjoint(node.inputs):
            after.add(node)
    return ahead | after


def _is_lookup(node: Node) -> bool:
    """A choice between two constants, as when truth values become a mask."""
    if not isinstance(node.op, Select):
        return False
    condition, a, b = node.inputs
    return not condition.is_real and a.constant is not None and b.constant is not None


def _is_in_place(node: Node, columns: Mapping[Node, int]) -> bool:
    """Whether it reads or writes through a window on a state."""
    if isinstance(node.op, SliceAt) and (x := node.inputs[0]) in columns:
        return is_addressable(node.op, x.shape, columns[x])
    return isinstance(node.op, UpdateAt) and node in columns


def _engine_nodes(graph: Graph, is_refused: Callable[[Node], bool], columns: Mapping[Node, int]) -> set[Node]:
    on_engine: set[Node] = set()
    needs_float32 = _beside_large_constants(graph)
    for node in graph.nodes:
        operands = [each for each in node.inputs if each.constant is None]
        if isinstance(node.op, Output):
            belongs = node.inputs[0] in on_engine
        elif not operands or is_refused(node):
            belongs = False
        elif _is_in_place(node, columns):
            belongs = node.inputs[0] in on_engine or isinstance(node.inputs[0].op, Input)
        elif (isinstance(node.op, AtPosition) and node.op.axes) or unsupported_reason(node):
            belongs = False
        elif not on_engine.isdisjoint(operands):
            belongs = True
        elif node in needs_float32 or _is_lookup(node):
            belongs = False
        else:
            belongs = not isinstance(node.op, Movement) or any(isinstance(each.op, Input) for each in operands)
        if belongs:
            on_engine.add(node)
    return on_engine


def partition(
    graph: Graph, chip: Generation, is_refused: Callable[[Node], bool] = lambda node: False
) -> Iterator[Node | Subgraph]:
    """The CPU's nodes and the engine's programs, in an order that they can run in."""
    columns = state_columns(graph)
    on_engine = _engine_nodes(graph, is_refused, columns)
    turns: dict[Node, int] = {}  # the CPU has the even ones
    by_turn: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        turn = max((turns[each] for each in node.inputs), default=0)
        turns[node] = turn + (turn % 2 != (node in on_engine))
        if node.inputs:
            by_turn[turns[node]].append(node)
    names = {node: name for name, node in (*graph.inputs.items(), *graph.outputs.items(), *graph.states.items())}
    names |= {node: f"{name}_out" for name, node in graph.new_states.items()}
    bars = min(_MAX_TENSORS, driver.BARS - chip.traits.first_bar)
    for turn, nodes in sorted(by_turn.items()):
        yield from _subgraphs(graph, nodes, names, columns, bars) if turn % 2 else nodes


def _subgraphs(
    graph: Graph, nodes: Sequence[Node], names: dict[Node, str], columns: Mapping[Node, int], bars: int
) -> Iterator[Subgraph]:
    subgraph = _subgraph(graph, nodes, names, columns)
    tensors = len(subgraph.graph.inputs) + len(subgraph.graph.outputs) + len(subgraph.windows)
    if (tensors <= bars and weight_bytes(subgraph.graph.nodes, 2) <= _MAX_WEIGHT_BYTES) or len(nodes) == 1:
        yield subgraph
    else:
        for half in (nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]):
            yield from _subgraphs(graph, half, names, columns, bars)


def _subgraph(graph: Graph, nodes: Sequence[Node], names: dict[Node, str], columns: Mapping[Node, int]) -> Subgraph:
    inside = set(nodes)
    windowed = dict.fromkeys(node for node in nodes if _is_in_place(node, columns))
    states = _state_names(windowed, names)
    pools = pooled({name: (x.shape, columns[x]) for x, name in states.items()})
    in_place = _left_in_place(nodes, states)
    written = {node: names[node] for node in nodes if isinstance(node.op, Output) and node not in in_place}
    outputs = written | in_place
    for node in nodes:
        if node not in in_place and not inside.issuperset(graph.users[node]):
            same = [user for user in graph.users[node] if user in written and _same_type(user, node)]
            if same:  # the model's own output serves those who read it later
                outputs[node] = names[node] = written[same[0]]
            else:
                outputs[node] = written[node] = _name(node, names)

    copies: dict[Node, Node] = {}
    inputs: dict[str, Node] = {}
    roots: list[Node] = []
    windows: dict[Declared, Window] = {}
    outside = {each for node in nodes for each in _tensor_operands(node)} - inside
    for node in _slices_first(graph, windowed):
        if node in outside and node.constant is not None:
            copies[node] = node
        elif node in outside:
            name = states.get(node) or _name(node, names)
            name = f"{name}_in" if name in written.values() else name  # a model may give an input's name to an output
            inputs[name] = node
            with with_origin(Origin(name)):
                copies[node] = _input(name, node, pools.get(name))
            roots.append(copies[node])
        elif node in inside:
            op = _with_window(node, pools[states[node.inputs[0]]], windows) if node in windowed else node.op
            operands = tuple(copies[each] for each in _tensor_operands(node))
            copies[node] = replace(node, op=op, inputs=operands, dtype=_engine_dtype(node))
            value = copies[node.inputs[0] if isinstance(node.op, Output) else node]
            roots.append(value)
            if node in written:
                with with_origin(node.source):
                    roots.append(Output(Declared(written[node], True, None, _engine_dtype(node)))(value))
    by_name = {tensor.name: window for tensor, window in windows.items()}
    return Subgraph(Graph.of(roots), inputs, outputs, {node: copies[node] for node in nodes}, pools, by_name)


def _input(name: str, node: Node, pool: Pool | None) -> Node:
    if pool:
        return StateInput(pool.tensor, pool=pool, member=pool.members.index(name))()
    return Input(Declared(name, False, node.shape, _engine_dtype(node)))()


def _slices_first(graph: Graph, windowed: Container[Node]) -> Iterable[Node]:
    """The graph's nodes. A window shows the latest version of a state, so each is read before the next is made."""
    ordered: dict[Node, None] = {}
    for node in graph.nodes:
        slices = [each for each in graph.users[node] if each in windowed and isinstance(each.op, SliceAt)]
        ordered |= dict.fromkeys([node, *(each for each in slices if each.inputs[0] is node)])
    return ordered


def _tensor_operands(node: Node) -> Sequence[Node]:
    """A position is no tensor, but an address."""
    return node.inputs[: len(node.inputs) - len(node.op.axes)] if isinstance(node.op, AtPosition) else node.inputs


def _state_names(windowed: Iterable[Node], names: dict[Node, str]) -> dict[Node, str]:
    """For each version of a state that these nodes read or make. All are named after the first."""
    states: dict[Node, str] = {}
    for node in windowed:
        x = node.inputs[0]
        name = states.get(x) or states.setdefault(x, _name(x, names) + STATE_MARK)
        if isinstance(node.op, UpdateAt):
            states[node] = name
    return states


def _left_in_place(nodes: Sequence[Node], states: Mapping[Node, str]) -> dict[Node, str]:
    """The nodes whose values lie in a state's buffer after the call."""
    last = {states[node]: node for node in nodes if node in states and isinstance(node.op, UpdateAt)}
    in_place = {node: name for name, node in last.items()}
    given_out = (node for node in nodes if isinstance(node.op, Output) and node.inputs[0] in in_place)
    return in_place | {node: in_place[node.inputs[0]] for node in given_out}


def _with_window(node: Node, pool: Pool, windows: dict[Declared, Window]) -> AtPosition:
    """Ops at the same position share a window, one for reading and one for writing."""
    op, state, moves = node.op, pool.tensor, dict[Node, int]()
    assert isinstance(op, AtPosition)
    for axis, position in op.positions(node.inputs).items():
        moves[position] = moves.get(position, 0) + pool.stride(axis)
    window, is_written = Window(state.name, moves), isinstance(op, UpdateAt)
    same = (tensor for tensor in windows if windows[tensor] == window and tensor.is_output == is_written)
    tensor = next(same, state._replace(name=f"{state.name}{len(windows)}", is_output=is_written))
    windows[tensor] = window
    return (UpdateInPlace if is_written else SliceAt)(op.starts, op.extents, op.axes, tensor)


def _same_type(a: Node, b: Node) -> bool:
    return a.dtype == b.dtype or (a.is_real and b.is_real)


def _engine_dtype(node: Node) -> str:
    """Truth values are bytes, as Apple's compiler has them."""
    return "uint8" if node.dtype == "bool" else node.dtype if node.dtype in ELEMENT_SIZES else "float16"


def _name(node: Node, names: dict[Node, str]) -> str:
    """A tensor between the CPU and the engine is named after its layer."""
    if node not in names:
        stem, taken = node.source.layer or "tensor", set(names.values())
        candidates = (f"{stem}_{number}" if number else stem for number in count())
        names[node] = next(name for name in candidates if name not in taken)
    return names[node]
