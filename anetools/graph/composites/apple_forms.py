"""Functions that Apple's compiler computes less accurately than we can. MIL has its forms; ONNX and ops have ours."""

from anetools.graph.activations import NAMED, Activation
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import Abs, Activate, Add, Mul
from anetools.graph.ops.functions import Atan, Round, Softplus, trunc
from anetools.isa.coefficients.known_luts import KNOWN_LUTS


class MilSoftplus(Softplus):
    """The 1 is added in the accumulator, which overflows from x = 10.395 on. The log LUT makes 0 of that."""

    def expand(self, *inputs: Node) -> Node:
        return Activate(NAMED["log"], epsilon=1.0)(Activate(NAMED["exp"])(*inputs))


class MilSigmoidGelu(Activate):
    """Apple's tasks for this mode are not published. The gelu LUT would miss its formula by up to 0.02."""

    def expand(self, *inputs: Node) -> Node:
        return Mul()(*inputs, Activate(NAMED["sigmoid"])(Mul()(*inputs, 1.702)))


class MilAtan(Atan):
    """The sum of two LUTs, which is off by up to 0.034."""

    def expand(self, *inputs: Node) -> Node:
        return Add()(*(Activate(Activation(KNOWN_LUTS[name]))(*inputs) for name in ("atan_outer", "atan_inner")))


class MilRound(Round):
    """sign(x) * floor(|x| + 0.5). The sum is rounded to fp16, so 1025 gives 1026."""

    def expand(self, *inputs: Node) -> Node:
        size = trunc(Add()(Abs()(*inputs), 0.5))
        return Mul()(Activate(Activation._steps(-1, 0, 1))(*inputs), size)
