"""Other formulas for the same function: around a coarse table, and around an exponential that leaves fp16's range.

They rest on the tables for exp, log and the reciprocal, whose error is relative, and on erf's, which is finer.
"""

from collections.abc import Callable, Iterator, Sequence
from math import pi, sqrt
from typing import NamedTuple

from anetools.graph.composites.apple_forms import MilSoftplus
from anetools.graph.node import Node, Op, Origin
from anetools.graph.ops.arithmetic import Activate, Add, Div, function_name
from anetools.graph.ops.functions import SingleLut
from anetools.graph.ops.movement import Reshape
from anetools.graph.ops.norms import log_softmax, log_sum_exp, shifted_exponentials
from anetools.graph.ops.reductions import Reduce, Softmax
from anetools.graph.values import FP16_MAX
from anetools.tools.audit.graphs import GraphAudit
from anetools.tools.audit.repair.editor import ModelEditor, SourceLayer
from anetools.tools.audit.report import Cause, Change

_WORTH_A_CHANGE = 0.1  # of what the worst layer adds; the rest can wait for another round


class Rewrite(NamedTuple):
    """From the one tensor that enters these layers to the result of the last of them."""

    formula: str
    layer: str
    layers: frozenset[str]
    parameters: tuple[float, ...] = ()
    axes: tuple[int, ...] = ()
    keeps_axes: bool = True


class _Writer:
    def __init__(self, editor: ModelEditor, rewrite: Rewrite, x: str) -> None:
        self._editor, self.rewrite, self.x = editor, rewrite, x
        self.steps: list[SourceLayer] = []

    def _names(self, op: str) -> tuple[str, str]:
        return self._editor.fresh(self.x, op), self._editor.fresh(self.rewrite.layer, op)

    def __call__(self, op: str, a: str, *others: str | float) -> str:
        """The result has the shape of `a`."""
        self.steps.append(self._editor.step(op, [a, *others], *self._names(op), like=a))
        return self.steps[-1].outputs[0]

    def nodes(self, build: Callable[[Node, tuple[int, ...]], Node]) -> str:
        """What `build` makes of x and the axes from the graph's own ops."""
        axes = self.rewrite.axes
        x = Node(Op(), (), (2,) * (max(axes) + 1), "float16", Origin())
        result, names = build(x, axes), {x: self.x}

        def emit(node: Node) -> str:
            if node not in names:
                op, (a, *others) = node.op, map(emit, node.inputs)
                name = function_name(node) or op.keyword
                names[node] = self._reduce(op.function, a) if isinstance(op, Reduce) else self(name, a, *others)
            return names[node]

        return emit(result) if self.rewrite.keeps_axes else self._reduce("max", emit(result), keeps=False)

    def _reduce(self, function: str, x: str, keeps: bool = True) -> str:
        self.steps.append(self._editor.reduction(function, x, self.rewrite.axes, keeps, *self._names(function)))
        return self.steps[-1].outputs[0]


def _bell(do: _Writer, x: str) -> str:
    """1 + exp(-|x|)."""
    return do("add", do("exp", do("mul", do("abs", x), -1.0)), 1.0)


def _sigmoid(do: _Writer, x: str) -> str:
    return do("div", do("exp", do("min", x, 0.0)), _bell(do, x))


def _tanh(do: _Writer, x: str) -> str:
    twice = do("mul", x, 2.0)
    rising, falling = do("exp", do("min", twice, 0.0)), do("exp", do("mul", do("max", twice, 0.0), -1.0))
    return do("div", do("sub", rising, falling), do("add", rising, falling))


def _gelu(do: _Writer, x: str) -> str:
    """Converters know 0.5 * x * (1 + erf), and would make it the table again."""
    return do("mul", x, do("add", do("mul", do("erf", do("mul", x, sqrt(0.5))), 0.5), 0.5))


def _gelu_tanh(do: _Writer, x: str) -> str:
    held = do("min", do("max", x, -10.0), 10.0)  # beyond, the gate is 0 or 1 even in float64, and the cube overflows
    cubic = do("mul", held, do("add", do("mul", do("mul", held, held), 0.044715), 1.0))
    return do("mul", x, _sigmoid(do, do("mul", cubic, 2 * sqrt(2 / pi))))


def _elu(do: _Writer, x: str) -> str:
    negative = do("add", do("exp", do("min", x, 0.0)), -1.0)
    return do("add", do("max", x, 0.0), do("mul", negative, *do.rewrite.parameters))


def _softmax(x: Node, axes: tuple[int, ...]) -> Node:
    total = shifted_exponentials(x, axes)[-1]
    return Div()(total.inputs[0], total)


_FORMULAS: dict[str, Callable[[_Writer, str], str]] = {
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "silu": lambda do, x: do("mul", x, _sigmoid(do, x)),
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "gelu_sigmoid": lambda do, x: do("mul", x, _sigmoid(do, do("mul", x, 1.702))),
    "softplus": lambda do, x: do("add", do("max", x, 0.0), do("log", _bell(do, x))),
    "elu": _elu,
    "log_sigmoid": lambda do, x: do("sub", do("min", x, 0.0), do("log", _bell(do, x))),
    "softmax": lambda do, x: do.nodes(_softmax),
    "log_softmax": lambda do, x: do.nodes(log_softmax),
    "log_sum_exp": lambda do, x: do.nodes(log_sum_exp),
}


def _table_name(node: Node) -> str:
    return node.op.lut()._name if isinstance(node.op, SingleLut) else function_name(node)


def _rewrite(formula: str, nodes: Sequence[Node], axes: tuple[int, ...] = (), keeps_axes: bool = True) -> Rewrite:
    layers = frozenset(layer for node in nodes for layer in (node.source.layer, *node.source.fused_layers))
    op = nodes[-1].op
    parameters = op.lut()._parameters if isinstance(op, SingleLut) else ()
    return Rewrite(formula, nodes[-1].source.layer, layers, parameters, axes, keeps_axes)


def _sum_of_exponentials(node: Node) -> Reduce | None:
    is_sum = isinstance(node.op, Reduce) and node.op.function == "sum" and function_name(node.inputs[0]) == "exp"
    return node.op if is_sum and isinstance(node.op, Reduce) else None


def _unstable(node: Node) -> tuple[Rewrite, list[Node]] | None:
    """A formula that ends at this node, and whose steps can leave fp16's range although its result does not."""
    if isinstance(node.op, Div):
        powers, total = node.inputs
        if (found := _sum_of_exponentials(total)) and total.inputs[0] is powers:
            return _rewrite("softmax", (nodes := [powers, total, node]), found.axes), nodes
    if function_name(node) != "log" or not isinstance(node.op, Activate):
        return None
    (x,) = node.inputs
    if isinstance(x.op, Softmax):
        return _rewrite("log_softmax", [x, node], (x.op.axis,)), [x, node]
    if function_name(x) == "sigmoid":
        return _rewrite("log_sigmoid", [x, node]), [x, node]
    if isinstance(x.op, Add):
        for powers, one in (x.inputs, x.inputs[::-1]):
            if function_name(powers) == "exp" and one.size == 1 and one.constant == 1 and powers.shape == x.shape:
                return _rewrite("softplus", [powers, x, node]), [powers, x, node]
    drops_axes = isinstance(x.op, Reshape) and x.source.layer == x.inputs[0].source.layer
    total = x.inputs[0] if drops_axes else x
    if found := _sum_of_exponentials(total):
        return _rewrite("log_sum_exp", (nodes := [total.inputs[0], total, node]), found.axes, not drops_axes), nodes
    return None


def rewrites_for(audited: GraphAudit) -> Iterator[Rewrite]:
    """A table that is too coarse for one layer is replaced in all, as it would be in the model's source."""
    blamed = {each.node for each, _ in audited.diagnoses}
    coarse = {
        _table_name(each.node)
        for each, adds in audited.diagnoses
        if (each.explanation.cause in (Cause.TABLE_ERROR, Cause.TABLE_RANGE) or isinstance(each.node.op, MilSoftplus))
        and adds >= audited.diagnoses[0][1] * _WORTH_A_CHANGE
    }
    covered: set[Node] = set()
    for node, span in reversed(audited.reference.spans.items()):
        name, unstable = _table_name(node), _unstable(node)
        if unstable and not blamed.isdisjoint(unstable[1]):
            covered.update(unstable[1])
            yield unstable[0]
        elif name in _FORMULAS and node not in covered and (name in coarse or span.peak > FP16_MAX):
            yield _rewrite(name, [node])  # as a product, it also lets a factor through


def rewrite_formulas(editor: ModelEditor, rewrites: Sequence[Rewrite]) -> list[Change]:
    """Layers that the file does not show as such, inside a function for one, are left as they are."""
    changes = []
    for rewrite in rewrites:
        group = [step for step in editor.steps if step.layer in rewrite.layers]
        made = {name for step in group for name in step.outputs}
        entering = {name for step in group for name in step.operands.values()} - made - editor.constants()
        if len(group) != len(rewrite.layers) or len(entering) != 1 or not all(step.is_plain for step in group):
            continue
        do = _Writer(editor, rewrite, entering.pop())
        _FORMULAS[rewrite.formula](do, do.x)
        do.steps[-1].outputs = list(group[-1].outputs)
        at = editor.steps.index(group[-1])
        editor.steps[at : at + 1] = do.steps
        changes.append((at, Change(rewrite.layer, f"{rewrite.formula} written out in {len(do.steps)} steps")))
    return [change for _, change in sorted(changes)]
