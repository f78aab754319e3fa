"""Fusion into an elementwise task: op(a * first factor, b) * factor. No two constants are ever merged."""

from dataclasses import replace

from anetools.compiler.passes.matching import Affine, Uses, can_absorb, is_bare, number, remade, scaled, with_constant
from anetools.compiler.selection.gains import offset_form
from anetools.graph.activations import NAMED
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Activate, Add, BinaryOp, Mul, Sub
from anetools.graph.values import to_fp16


def _absorbed_factor(node: Node, uses: Uses) -> tuple[Node, float] | None:
    return scaled(node) if can_absorb(node, uses) else None


def shared_factor(node: Node, uses: Uses) -> Node | None:
    """a * c + b * c is (a + b) * c."""
    if not is_bare(node, Add, Sub):
        return None
    a, b = (_absorbed_factor(each, uses) for each in node.inputs)
    if a and b and a[1] == b[1]:
        return (Add if isinstance(node.op, Add) else Sub)(factor=a[1])(a[0], b[0])
    return None


def result_factor(node: Node, uses: Uses) -> Node | None:
    """A factor after a sum scales the result. After a product of two tensors it scales the first."""
    found = scaled(node)
    if not found:
        return None
    x, factor = found
    op = x.op
    if not isinstance(op, BinaryOp) or op.activation or op.factor != 1 or not can_absorb(x, uses):
        return None
    if isinstance(op, Add | Sub):
        return remade(x, replace(op, factor=factor))
    if is_bare(x, Mul) and all(number(each) is None for each in x.inputs):
        a, b = x.inputs
        return remade(x, Mul(first_factor=factor), *((a, b) if a.constant is None else (b, a)))
    return None


def operand_factor(node: Node, uses: Uses) -> Node | None:
    op = node.op
    if not isinstance(op, Add | Sub | Mul) or op.input_relu or op.first_factor != 1:
        return None
    a, b = node.inputs
    if isinstance(op, Mul) and (number(a) is not None or number(b) is not None):
        return None
    if found := _absorbed_factor(a, uses):
        return replace(op, first_factor=found[1])(found[0], b)
    if found := _absorbed_factor(b, uses):
        x, factor = found
        if isinstance(op, Sub):
            return Add(first_factor=-factor, factor=op.factor, activation=op.activation, dtype=op.dtype)(x, a)
        return replace(op, first_factor=factor)(x, a)
    return None


def gain_and_offset(node: Node, uses: Uses) -> Node | None:
    """x * gain + offset, with constants along one axis. It stays two tasks where offset / gain is beyond fp16."""
    total = with_constant(node, Add)
    product = with_constant(total[0], Mul) if total and can_absorb(total[0], uses) else None
    if not total or not product:
        return None
    gain, offset = product[1].constant, total[1].constant
    assert gain is not None
    assert offset is not None
    gains = offset_form(to_fp16(gain), to_fp16(offset))
    return gains and remade(total[0], Affine(gain, offset, gains), product[0])


def lut_after_gain(node: Node, uses: Uses) -> Node | None:
    """Some generations make one task of them. The gains are then its scales, so the LUT can have no factor."""
    if not isinstance(node.op, Activate) or node.op.epsilon or node.dtype != "float16":
        return None
    (x,), function = node.inputs, node.op.function
    if not function or not function._lut or (function._before, function._after) != (1, 1):
        return None
    if isinstance(x.op, Affine) and not x.op.activation and can_absorb(x, uses):
        return remade(x, replace(x.op, activation=function))
    return None


def relu(node: Node, uses: Uses) -> Node | None:
    if not isinstance(node.op, Activate) or node.op.function != NAMED["relu"] or node.op.epsilon:
        return None
    (x,) = node.inputs
    if isinstance(x.op, BinaryOp) and not x.op.activation and can_absorb(x, uses) and node.dtype == "float16":
        return remade(x, replace(x.op, activation=NAMED["relu"]))
    return None
