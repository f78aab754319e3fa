"""The variables of a MIL block as nodes, one statement at a time. The blocks of control flow are scopes too."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from anetools.base.arrays import Array
from anetools.base.errors import AneError, one_of
from anetools.frontends.mil import converters  # noqa: F401  (they register themselves)
from anetools.frontends.mil.call import CONVERTERS, DATA_DEPENDENT, Call
from anetools.frontends.mil.modules import modules
from anetools.frontends.mil.syntax import Argument, Block, Statement, Type
from anetools.graph.control_flow import OBJECT, Opaque, Subroutine, branch, item, loop
from anetools.graph.folding import fold_constants
from anetools.graph.node import Node, Origin, constant, translating
from anetools.graph.ops.boundary import Foreign, Input
from anetools.graph.ops.movement import reshaped
from anetools.graph.values import Shape
from anetools.program.declared import Declared


@dataclass
class Scope:
    values: dict[str, Node]  # a state's name stands for its latest value
    types: dict[str, Type]
    is_nested: bool = False

    def __getitem__(self, argument: Argument) -> Node:
        if not isinstance(argument, str):
            return constant(argument)
        if argument not in self.values:
            raise AneError(f"variable: {one_of(argument, reversed(list(self.values)))}")
        return self.values[argument]

    def run(self, statements: Sequence[Statement]) -> None:
        for statement, module in zip(statements, modules(statements), strict=True):
            with translating(Origin(statement.layer, module, place=statement.place, op=statement.op)):
                if statement.op == "write_state":
                    self._write_state(statement)
                elif statement.op != "classify":
                    self._define(statement)

    def _write_state(self, statement: Statement) -> None:
        name, data = (next(iter(statement.arguments.get(key, ())), "") for key in ("input", "data"))
        if not isinstance(name, str) or name not in self.types or not self.types[name].held:
            raise AneError(f"input: found {name!s:.40}, expected the name of a state")
        if (new := self[data]).shape != self[name].shape:
            raise AneError(f"data: found shape {list(new.shape)}, expected the state's {list(self[name].shape)}")
        self.values[name] = new

    def _define(self, statement: Statement) -> None:
        arguments = {key: [self[each] for each in given] for key, given in statement.arguments.items()}
        call = Call(statement, arguments, self.types)
        made: Node | Sequence[Node]
        if statement.op in ("cond", "while_loop"):
            if len(statement.blocks) != 2:
                raise AneError(f"found {len(statement.blocks)} blocks, expected 2 for {statement.op}")
            made = self._cond(statement, call) if statement.op == "cond" else self._while_loop(statement, call)
        elif statement.op in CONVERTERS:
            made = CONVERTERS[statement.op](call)
        else:
            raise AneError(f"op: {one_of(statement.op, sorted(CONVERTERS))}")
        nodes = [made] if isinstance(made, Node) else made
        if len(nodes) != len(statement.results):
            raise AneError(f"found {len(statement.results)} results, expected {len(nodes)} for {statement.op}")
        for (name, kind), node in zip(statement.results.items(), nodes, strict=True):
            if name in self.values:
                raise AneError(f"found {name!r}, which already has a value, expected a new name")
            if statement.op != "const":  # which may be a classifier's labels
                _require_lists([kind], [node])
            if kind.element != "list":
                if not statement.blocks:
                    node = fold_constants(node, kind.numpy.name if node.is_real and node.constant is None else None)
                node = _as_declared(node, kind)
            self.values[name], self.types[name] = node, kind

    def _cond(self, statement: Statement, call: Call) -> list[Node]:
        predicate, states = call.node("pred"), statement.written_states
        if predicate.size != 1:
            raise AneError(f"pred: found shape {list(predicate.shape)}, expected one truth value")
        if predicate.constant is not None:
            block = statement.blocks[not predicate.constant.item()]
            inner = Scope(dict(self.values), dict(self.types), self.is_nested)
            inner.run(block.statements)
            self.values |= {name: inner[name] for name in states}
            return [inner[name] for name in block.outputs]
        captured = self._captured(statement)
        blocks = [self._subroutine(each, [], captured, states) for each in statement.blocks]
        _require_same_shapes(blocks[0].results, blocks[1].results, "the branch")
        return self._results(statement, branch, blocks, [predicate, *captured.values()], blocks[0].results)

    def _while_loop(self, statement: Statement, call: Call) -> list[Node]:
        """A state that it writes is one more of its variables."""
        states = statement.written_states
        first = [*call.nodes("loop_vars"), *(self[name] for name in states)]
        captured = {name: node for name, node in self._captured(statement).items() if name not in states}
        condition, body = (
            each._replace(inputs={**each.inputs, **{name: self.types[name] for name in states}})
            for each in statement.blocks
        )
        for block in (condition, body):
            _require_lists(block.inputs.values(), first)
        step = self._subroutine(body, [each.shape for each in first], captured, states)
        _require_same_shapes(first, step.results, "the number of turns")
        shapes = [each.shape for each in step.results]
        if shapes != [each.shape for each in first]:  # a list has learnt the shape of its elements
            step = self._subroutine(body, shapes, captured, states)
        test = self._subroutine(condition, shapes, captured, ())
        if [each.size for each in test.results] != [1]:
            raise AneError("found another condition, expected a block that gives one truth value")
        return self._results(statement, loop, [test, step], [*first, *captured.values()], step.results)

    def _captured(self, statement: Statement) -> dict[str, Node]:
        """Constants are no operands: they go into the blocks."""
        known = {name: self.values[name] for name in statement.captured if name in self.values}
        return {name: node for name, node in known.items() if node.constant is None}

    def _subroutine(
        self, block: Block, shapes: Sequence[Shape], captured: Mapping[str, Node], states: Sequence[str]
    ) -> Subroutine:
        if len(block.inputs) != len(shapes):
            raise AneError(f"found a block of {len(block.inputs)} parameters, expected {len(shapes)}")
        layouts = {
            name: (shape, _dtype(kind)) for (name, kind), shape in zip(block.inputs.items(), shapes, strict=True)
        }
        layouts |= {name: (node.shape, node.dtype) for name, node in captured.items()}
        parameters = {name: Input(Declared(str(at), False, *layouts[name]))() for at, name in enumerate(layouts)}
        inner = Scope(self.values | parameters, {**self.types, **block.inputs}, True)
        inner.run(block.statements)
        return Subroutine(list(parameters.values()), [inner[name] for name in (*block.outputs, *states)])

    def _results(
        self,
        statement: Statement,
        function: Callable[..., Array],
        blocks: Sequence[Subroutine],
        operands: Sequence[Node],
        given: Sequence[Node],
    ) -> list[Node]:
        """`given` are the results of a block: the statement's, then the states'."""
        states, work = statement.written_states, max(each.work for each in blocks)
        kinds = [*statement.results.values(), *(self.types[name] for name in states)]
        if len(kinds) != len(given):
            raise AneError(f"found {len(statement.results)} results, expected {len(given) - len(states)}")
        _require_lists(kinds, given)
        evaluator = partial(function, blocks=blocks, is_nested=self.is_nested)
        results = Opaque("mil", statement.op, {}, (), OBJECT, evaluator, work)(*operands)
        nodes = [
            Foreign("mil", statement.op, {}, node.shape, _dtype(kind), partial(item, index=at))(results)
            for at, (node, kind) in enumerate(zip(given, kinds, strict=True))
        ]
        self.values.update(zip(states, nodes[len(statement.results) :], strict=True))
        return nodes[: len(statement.results)]


def _dtype(kind: Type) -> str:
    return OBJECT if kind.element == "list" else (kind.held or kind).numpy.name


def _require_lists(kinds: Iterable[Type], nodes: Sequence[Node]) -> None:
    """Where they are stated, and nowhere else."""
    for kind, node in zip(kinds, nodes, strict=False):
        if (kind.element == "list") != (node.dtype == OBJECT):
            raise AneError(f"found a {'list' if node.dtype == OBJECT else 'tensor'}, expected the type {kind.element}")


def _require_same_shapes(some: Sequence[Node], others: Sequence[Node], cause: str) -> None:
    if len(some) != len(others):
        raise AneError(f"found a block of {len(others)} results, expected {len(some)}")
    for a, b in zip(some, others, strict=True):
        if (a.dtype == OBJECT) != (b.dtype == OBJECT):
            raise AneError(f"found that {cause} decides between a list and a tensor, expected one type")
        if a.shape != b.shape and a.dtype != OBJECT and not a.size == b.size == 1:
            raise AneError(f"{DATA_DEPENDENT}: {cause} decides between {list(a.shape)} and {list(b.shape)}")


def _as_declared(node: Node, kind: Type) -> Node:
    """A stated shape that differs from ours means that one of the two misreads the op."""
    if node.size == 1 and set(kind.shape) <= {1, None}:
        return reshaped(node, (1,) * len(kind.shape))
    if len(kind.shape) != node.rank or any(a not in (None, b) for a, b in zip(kind.shape, node.shape, strict=True)):
        shown = ", ".join("?" if extent is None else str(extent) for extent in kind.shape)
        raise AneError(f"found a result of shape [{shown}], expected {list(node.shape)}, which the op gives")
    return node
