"""Arithmetic, logic and activations."""

from collections.abc import Callable
from functools import partial

import numpy as np

from anetools.base.arrays import Array
from anetools.frontends.mil.call import Call, converts
from anetools.frontends.mil.converters.constants import along
from anetools.graph import luts
from anetools.graph.activations import GELU_SIGMOID, GELU_TANH, NAMED, Activation
from anetools.graph.composites.apple_forms import MilAtan, MilRound, MilSigmoidGelu, MilSoftplus
from anetools.graph.composites.arithmetic import clipped, softsign
from anetools.graph.node import Node, Op, constant
from anetools.graph.ops import functions, logic
from anetools.graph.ops.arithmetic import Abs, Activate, Add, Div, Max, Min, Mul, Pow, Square, Sub
from anetools.graph.ops.boundary import is_bool_input
from anetools.graph.quantisation import CODE_TYPES, quantize
from anetools.graph.values import broadcast, choice, overflows_fp16

# Each op on the engine, and for integers and masks on the CPU.
_BINARY: dict[str, tuple[Op, Callable[..., Array]]] = {
    "add": (Add(), np.add),
    "sub": (Sub(), np.subtract),
    "mul": (Mul(), np.multiply),
    "maximum": (Max(), np.maximum),
    "minimum": (Min(), np.minimum),
    "real_div": (Div(), np.divide),
    "floor_div": (functions.FloorDiv(), np.floor_divide),
    "pow": (Pow(), np.float_power),
    "equal": (logic.Equal(), np.equal),
    "not_equal": (logic.NotEqual(), np.not_equal),
    "less": (logic.Less(), np.less),
    "less_equal": (logic.LessEqual(), np.less_equal),
    "greater": (logic.Greater(), np.greater),
    "greater_equal": (logic.GreaterEqual(), np.greater_equal),
    "logical_and": (Min(), np.logical_and),
    "logical_or": (Max(), np.logical_or),
    "logical_xor": (logic.NotEqual(), np.logical_xor),
}
_UNARY: dict[str, Op] = {
    **{name: Activate(NAMED[name]) for name in ("relu", "relu6", "sigmoid", "silu", "tanh", "exp", "exp2", "sqrt")},
    "erf": functions.Erf(),
    "softplus": MilSoftplus(),
    "sin": functions.Sin(),
    "cos": functions.Cos(),
    "atan": MilAtan(),
    "round": MilRound(),
}
_OF_INTEGERS_TOO: dict[str, tuple[Op, Callable[..., Array]]] = {
    "abs": (Abs(), np.abs),
    "square": (Square(), np.square),
    "floor": (functions.Floor(), np.floor),
    "ceil": (functions.Ceil(), np.ceil),
    "sign": (Activate(Activation._steps(-1, 0, 1)), np.sign),
    "logical_not": (Activate(Activation._steps(0, 1, 0)), np.logical_not),
}
_EPSILONS = {"inverse": ("reciprocal", 1e-4), "log": ("log", 1e-45), "rsqrt": ("rsqrt", 1e-12)}
_GELUS = {
    "EXACT": Activate(NAMED["gelu"]),
    "TANH_APPROXIMATION": Activate(GELU_TANH),
    "SIGMOID_APPROXIMATION": MilSigmoidGelu(GELU_SIGMOID),
}


def _real(node: Node) -> Node:
    """A constant of whole numbers or of truth values, as an operand of the engine."""
    return node if node.constant is None or node.is_real else constant(node.constant.astype(np.float64))


def _either(call: Call, op: Op, function: Callable[..., Array], *operands: Node) -> Node:
    """Truth values that the engine made are real numbers here, and so stay on it."""
    if any(each.is_real or is_bool_input(each) for each in operands):
        return op(*map(_real, operands))
    return call.on_cpu(function, *operands, shape=broadcast(*(each.shape for each in operands)))


@converts(*_BINARY)
def _binary(call: Call) -> Node:
    return _either(call, *_BINARY[call.op], call.node("x"), call.node("y"))


@converts("select")
def _select(call: Call) -> Node:
    operands = [call.node(key) for key in ("cond", "a", "b")]
    if call.is_real:
        return logic.Select()(*map(_real, operands))
    return call.on_cpu(np.where, *operands, shape=broadcast(*(each.shape for each in operands)))


@converts(*_OF_INTEGERS_TOO)
def _of_integers_too(call: Call) -> Node:
    return _either(call, *_OF_INTEGERS_TOO[call.op], call.node())


@converts(*_UNARY)
def _unary(call: Call) -> Node:
    return _UNARY[call.op](call.node())


@converts(*_EPSILONS)
def _with_epsilon(call: Call) -> Node:
    name, default = _EPSILONS[call.op]
    epsilon = call.number("epsilon", float(call.results[0].numpy.type(default)))
    return Activate(NAMED[name], epsilon=epsilon)(call.node())


@converts("gelu")
def _gelu(call: Call) -> Node:
    return _GELUS[choice("mode", call.word("mode", "EXACT"), list(_GELUS))](call.node())


@converts("leaky_relu")
def _leaky_relu(call: Call) -> Node:
    slope = np.array(call.number("alpha", 0.01))
    op = functions.Prelu(slope) if overflows_fp16(slope) else Activate(Activation.leaky_relu(slope.item()))
    return op(call.node())


@converts("clamped_relu")
def _clamped_relu(call: Call) -> Node:
    return Min()(Activate(Activation.leaky_relu(call.number("alpha")))(call.node()), call.number("beta"))


@converts("clip", "threshold")
def _clip(call: Call) -> Node:
    x, low, high = call.node(), call.number("alpha"), call.number("beta", np.inf)
    if not call.is_real:
        return call.on_cpu(partial(np.clip, a_min=low, a_max=high), x)
    return clipped(x, constant(low), constant(high))


@converts("thresholded_relu")
def _thresholded_relu(call: Call) -> Node:
    return Activate(luts.thresholded_relu(call.number("alpha", 1.0)))(call.node())


@converts("elu")
def _elu(call: Call) -> Node:
    return functions.Elu(call.number("alpha", 1.0))(call.node())


@converts("sigmoid_hard")
def _hard_sigmoid(call: Call) -> Node:
    return functions.HardSigmoid(call.number("alpha", 0.2), call.number("beta", 0.5))(call.node())


@converts("prelu")
def _prelu(call: Call) -> Node:
    x = call.node()
    return functions.Prelu(along(call.array("alpha"), 1, x.rank))(x)


@converts("linear_activation")
def _linear_activation(call: Call) -> Node:
    return Add()(Mul()(call.node(), call.number("alpha")), call.number("beta", 0.0))


@converts("scaled_tanh")
def _scaled_tanh(call: Call) -> Node:
    return Mul()(Activate(NAMED["tanh"])(Mul()(call.node(), call.number("beta", 1.0))), call.number("alpha", 1.0))


@converts("softplus_parametric")
def _softplus_parametric(call: Call) -> Node:
    x = call.node()
    alpha, beta = (along(call.array(key), 1, x.rank) for key in ("alpha", "beta"))
    return Mul()(functions.Softplus()(Mul()(x, beta)), alpha)


@converts("softsign")
def _softsign(call: Call) -> Node:
    return softsign(call.node())


@converts("quantize")
def _quantize(call: Call) -> Node:
    x, axis = call.node("input"), call.integer("axis", 0)
    scale, zero_point = (along(each, axis, x.rank) for each in (call.array("scale"), call.array("zero_point", 0)))
    dtype = choice("output_dtype", call.dtype, CODE_TYPES)
    return quantize(x, scale, zero_point, dtype)


def _converted(x: Array, dtype: np.dtype) -> Array:
    return x.astype(dtype)


@converts("cast")
def _cast(call: Call) -> Node:
    """The engine has one type of real numbers, so a cast between two of them is nothing."""
    x = call.node()
    if x.constant is not None:
        return constant(x.constant.astype(call.results[0].numpy))
    if x.dtype == call.dtype or (x.is_real and call.is_real):
        return x
    if call.is_real and x.dtype in ("int8", "uint8"):
        return Activate(None)(x)
    if call.dtype == "bool" and x.is_real:
        return Activate(Activation._steps(1, 0, 1))(x)
    dtype = np.dtype(np.float64 if call.is_real else call.dtype)
    return call.on_cpu(partial(_converted, dtype=dtype), x, shape=x.shape)
