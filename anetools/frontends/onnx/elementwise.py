"""Elementwise ops: the graph's own for real numbers, and NumPy's for integers and truth values."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from math import inf

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.frontends.onnx.call import Call, NoGraphOp, converts
from anetools.frontends.onnx.cpu import as_bool, as_real, converted, foreign, is_comparison
from anetools.frontends.onnx.file import REAL_TYPES, cpu_type, element_type
from anetools.frontends.onnx.movement import expanded
from anetools.graph.activations import GELU_TANH, NAMED, Activation
from anetools.graph.composites.arithmetic import clipped, softsign
from anetools.graph.folding import fold_constants
from anetools.graph.luts import thresholded_relu
from anetools.graph.node import Elementwise, Node, Op, constant
from anetools.graph.ops import arithmetic, functions, logic
from anetools.graph.ops.arithmetic import Activate, Add, Max, Min, Mul
from anetools.graph.ops.boundary import Foreign, Input, is_bool_input
from anetools.graph.ops.movement import Movement, with_rank
from anetools.graph.ops.reductions import Reduce, Softmax
from anetools.graph.values import FP16_MAX, broadcast, choice, is_fp16_factor


def _divide(a: Array, b: Array) -> Array:
    """Integers round toward zero."""
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


def _power(a: Array, b: Array) -> Array:
    """In the type of the base. NumPy refuses negative exponents of an integer type."""
    exponents = b.astype(np.float64) if b.min(initial=0) < 0 else b
    return np.asarray(np.power(a, exponents)).astype(a.dtype)


# The graph's op, where it has one, and NumPy's.
_ELEMENTWISE: dict[str, tuple[Op | None, Callable[..., Array]]] = {
    "Add": (Add(), np.add),
    "Sum": (Add(), np.add),
    "Sub": (arithmetic.Sub(), np.subtract),
    "Mul": (Mul(), np.multiply),
    "Div": (arithmetic.Div(), _divide),
    "Pow": (arithmetic.Pow(), _power),
    "Max": (Max(), np.maximum),
    "Min": (Min(), np.minimum),
    "Neg": (arithmetic.Neg(), np.negative),
    "Abs": (arithmetic.Abs(), np.abs),
    "Sign": (Activate(Activation._steps(-1, 0, 1)), np.sign),
    "Equal": (logic.Equal(), np.equal),
    "Less": (logic.Less(), np.less),
    "LessOrEqual": (logic.LessEqual(), np.less_equal),
    "Greater": (logic.Greater(), np.greater),
    "GreaterOrEqual": (logic.GreaterEqual(), np.greater_equal),
    "Not": (Activate(Activation._steps(0, 1, 0)), np.logical_not),
    "And": (Min(), np.logical_and),
    "Or": (Max(), np.logical_or),
    "Xor": (logic.NotEqual(), np.logical_xor),
    "IsNaN": (None, np.isnan),
    "Floor": (functions.Floor(), np.floor),
    "Ceil": (functions.Ceil(), np.ceil),
    "Log1p": (None, np.log1p),
    "Expm1": (None, np.expm1),
}

_FUNCTIONS: dict[str, Callable[..., Op]] = {
    **{name: partial(Activate, NAMED[name.lower()]) for name in ("Relu", "Sigmoid", "Tanh", "Exp", "Log", "Sqrt")},
    "Reciprocal": partial(Activate, NAMED["reciprocal"]),
    "LeakyRelu": lambda alpha: Activate(Activation.leaky_relu(alpha)),
    "Gelu": lambda approximate: Activate(
        GELU_TANH if choice("approximate", approximate, ("none", "tanh")) == "tanh" else NAMED["gelu"]
    ),
    "Erf": functions.Erf,
    "Softplus": functions.Softplus,
    "Elu": functions.Elu,
    "HardSigmoid": functions.HardSigmoid,
    "HardSwish": functions.Hardswish,
    "ThresholdedRelu": lambda alpha: Activate(thresholded_relu(float(np.nextafter(alpha, inf)))),
    "Atan": functions.Atan,
    "Round": functions.Round,
    "Sin": functions.Sin,
    "Cos": functions.Cos,
}


def _in_numpy(call: Call, function: Callable[..., Array], *operands: Node) -> Node:
    dtype = function(*(np.ones(1, cpu_type(each)) for each in operands)).dtype
    return foreign(call, function, operands, broadcast(*(each.shape for each in operands)), dtype)


def _applied(call: Call, *operands: Node) -> Node:
    op, function = _ELEMENTWISE[call.op_type]
    is_logic = any(is_comparison(each) or is_bool_input(each) for each in operands)
    if op is None or not (operands[0].is_real or is_logic) or all(each.constant is not None for each in operands):
        return _in_numpy(call, function, *operands)
    result = op(*(each if is_bool_input(each) else as_real(call, each) for each in operands))
    return as_bool(call, result) if is_logic or isinstance(op, logic.Comparison) else result


@converts(*_ELEMENTWISE)
def _elementwise(call: Call) -> Node:
    if call.op_type in ("Sum", "Max", "Min"):
        return reduce(partial(_applied, call), call.operands)
    return _applied(call, *call.operands)


@converts(*_FUNCTIONS)
def _function(call: Call) -> Node:
    if not all(is_fp16_factor(np.array(each)) for each in call.attributes.values() if isinstance(each, float)):
        raise NoGraphOp
    return _FUNCTIONS[call.op_type](**call.attributes)(call.real())


@converts("Mean")
def _mean(call: Call) -> Node:
    return Mul()(reduce(Add(), call.operands), 1 / len(call.operands))


@converts("Mod")
def _mod(call: Call) -> Node:
    return _in_numpy(call, np.fmod if call.attributes["fmod"] else np.mod, *call.operands)


@converts("Softsign")
def _softsign(call: Call) -> Node:
    return softsign(call.real())


@converts("Swish")
def _swish(call: Call) -> Node:
    x, alpha = call.real(), call.attributes["alpha"]
    return Activate(NAMED["silu"])(x) if alpha == 1 else Mul()(x, Activate(NAMED["sigmoid"])(Mul()(x, alpha)))


@converts("PRelu")
def _prelu(call: Call) -> Node:
    x, slope = call.real(), with_rank(call.input(1), call.x.rank)
    if slope.constant is None:
        return Add()(Activate(NAMED["relu"])(x), Mul()(Min()(x, 0), slope))
    slopes = np.unique(slope.constant)
    return functions.Prelu(slopes.reshape(()) if len(slopes) == 1 else slope.constant)(x)


@converts("Clip")
def _clip(call: Call) -> Node:
    x = call.real()
    low, high = (
        call.optional(position) or constant(call.attributes.get(name, default))
        for name, position, default in (("min", 1, -inf), ("max", 2, inf))
    )
    return clipped(x, low, high)


class GuardedSoftmax(Softmax):
    """Gives 0 for a row that is all minus infinity. On the chip that takes a product with a flag for each row."""

    def evaluate(self, *arrays: Array) -> Array:
        return np.nan_to_num(super().evaluate(*arrays))


class _AboveMinusInfinity(Elementwise):
    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(arrays[0] > -inf)

    def expand(self, *inputs: Node) -> Node:
        """An infinity counts as 65536, so only that stays negative."""
        return Activate(Activation._steps(0, 1, 1))(Add()(Mul()(inputs[0], 0.5), FP16_MAX / 2))


def _may_be_infinite(x: Node) -> bool:
    """Whether an input or an infinite constant reaches x through no product or reduction."""
    seen, waiting = {x}, [x]
    while waiting:
        node = waiting.pop()
        if node.is_real and (
            isinstance(node.op, Input) or (node.constant is not None and np.isinf(node.constant).any())
        ):
            return True
        if node.op.is_pointwise or isinstance(node.op, Movement | Foreign):
            waiting += set(node.inputs) - seen
            seen.update(node.inputs)
    return False


def _unmasked_rows(scores: Node, axis: int) -> Node | None:
    """1 for each row that has a finite score, or None if all are sure to. It is read off the mask, which is smaller."""
    masks = list(filter(_may_be_infinite, scores.inputs if isinstance(scores.op, Add | logic.Select) else [scores]))
    if not masks:
        return None
    mask = masks[0] if len(masks) == 1 and isinstance(scores.op, Add) else scores
    if isinstance(mask.op, logic.Select) and mask.inputs[0].constant is not None:
        mask = mask.op(mask.inputs[0], *(x if x in masks else 0 for x in mask.inputs[1:]))
    rows = fold_constants(_AboveMinusInfinity()(Reduce("max", (axis,))(with_rank(mask, scores.rank))))
    return None if rows.constant is not None and rows.constant.all() else rows


def _guarded(condition: Node, fill: Node, x: Node) -> Node | None:
    """Where(IsNaN(softmax), fill, softmax), which exporters write for a row that is masked whole."""
    is_nan_test = isinstance(condition.op, Foreign) and condition.op.evaluator is np.isnan and condition.inputs == (x,)
    if not is_nan_test or not isinstance(x.op, Softmax):
        return None
    softmax, rows = replace(x, op=GuardedSoftmax(x.op.axis)), _unmasked_rows(x.inputs[0], x.op.axis)
    if rows is None:
        return softmax
    is_zero = fill.constant is not None and not fill.constant.any()
    return Mul()(softmax, rows) if is_zero else logic.Select()(rows, softmax, fill)


@converts("Where")
def _where(call: Call) -> Node:
    condition, a, b = call.input(0), call.input(1), call.input(2)
    shape = broadcast(condition.shape, a.shape, b.shape)
    if b.shape == shape and (softmax := _guarded(condition, a, b)):
        return softmax
    if condition.constant is not None and (condition.constant.all() or not condition.constant.any()):
        return expanded(a if condition.constant.all() else b, shape)
    if a.is_real and (a.constant is None or b.constant is None or is_comparison(condition)):
        return logic.Select()(as_real(call, condition), a, b)
    return _in_numpy(call, np.where, condition, a, b)


@converts("Cast", "CastLike")
def _cast(call: Call) -> Node:
    x = call.x
    dtype = element_type(call.attributes["to"]) if call.op_type == "Cast" else cpu_type(call.input(1))
    if dtype.name in REAL_TYPES:
        if x.constant is not None and not x.is_real and dtype.itemsize == 8:  # float32 would round large integers
            return foreign(call, partial(converted, dtype=dtype), [x], x.shape, dtype)
        return as_real(call, x)
    if dtype.kind not in "biu" or dtype.isbuiltin != 1:
        raise NoGraphOp
    if x.dtype == dtype.name:
        return x
    if dtype.kind == "b" and x.is_real and x.constant is None and not isinstance(x.op, Foreign):
        return as_bool(call, Activate(Activation._steps(1, 0, 1))(x))
    return foreign(call, partial(converted, dtype=dtype), [x], x.shape, dtype)


@converts("Identity")
def _identity(call: Call) -> Node:
    return call.x


@converts("Dropout")
def _dropout(call: Call) -> list[Node]:
    training = call.optional(2)
    if training is not None and (training.constant is None or training.constant.any()):
        raise AneError("found training mode, expected a model that was exported for inference")
    return [call.x, constant(np.broadcast_to(True, call.x.shape))]
