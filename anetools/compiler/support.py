"""The one table of what runs where: a node runs on the engine unless a constraint gives a reason against it."""

from collections.abc import Callable, Iterable

import numpy as np

from anetools.base.arrays import Array
from anetools.base.tensors import ELEMENT_SIZES
from anetools.compiler.selection.windowed import MAX_WINDOW
from anetools.graph.masks import ClampMask
from anetools.graph.node import Node
from anetools.graph.ops.arithmetic import MIN_DIVISOR, Div, Max, Min, Mul, Pow
from anetools.graph.ops.boundary import Foreign
from anetools.graph.ops.filters import FilterOp
from anetools.graph.ops.functions import FloorDiv, Prelu
from anetools.graph.ops.images import Pad
from anetools.graph.ops.norms import BatchNorm
from anetools.graph.ops.pooling import Pool, Upsample, is_upsampling_factor
from anetools.graph.ops.products import MatMul
from anetools.graph.ops.reductions import LayerNorm, Norm
from anetools.graph.values import image_shape, is_fp16_factor, overflows_fp16


def _foreign_op(node: Node) -> str | None:
    if not isinstance(node.op, Foreign):
        return None
    name = node.op.name.lower()
    if name.startswith(("gather", "scatter")):
        return "a lookup by index"
    if name.startswith(("cast", "quantize")):
        return f"a conversion from {node.inputs[0].dtype} to {node.dtype}"
    if not node.is_real or not any(each.is_real for each in node.inputs if each.constant is None):
        return "integer or mask logic"
    return "the compiler has no lowering for it"


def _tensor_type(node: Node) -> str | None:
    if not node.is_real and node.dtype not in ELEMENT_SIZES:
        return f"the engine has no {node.dtype} tensors"
    integers = (each.dtype for each in node.inputs if each.is_wide_integer and each.constant is None)
    return next((f"the engine has no {dtype} tensors" for dtype in integers), None)


def _pool_size(node: Node) -> str | None:
    op = node.op
    if not isinstance(op, Pool) or max(op.size) <= MAX_WINDOW:
        return None
    if op.size == image_shape(node.inputs[0].shape)[2:] and not any(op.padding):
        return None
    return f"size: found {list(op.size)}, expected at most {MAX_WINDOW}, or the whole input unpadded"


def _upsampling_factor(node: Node) -> str | None:
    if not isinstance(node.op, Upsample) or all(map(is_upsampling_factor, node.op.factor)):
        return None
    return f"factor: found {list(node.op.factor)}, expected products of 2 and 3; `resize` takes any size"


def _power_base(node: Node) -> str | None:
    base = node.inputs[0].constant if isinstance(node.op, Pow) else None
    if base is None or not (base < 0).any():
        return None
    return f"found the constant base {base.min():g}, expected 0 or more: the engine takes its logarithm"


def _fp16_constants(node: Node) -> list[Array | None]:
    """Those that the node's tasks would hold in fp16, less any that may as well be infinite."""
    op, constants = node.op, [each.constant for each in node.inputs]
    match op:
        case BatchNorm():
            return [*op.gain_and_offset()]
        case FilterOp():
            return [op.weights, op.bias, op.scale]
        case Norm():
            return [op.weights, op.bias, np.array(op.epsilon)]
        case Prelu():
            return [op.slope]
        case Pad():
            return [np.array(op.value)]
        case Pow():
            return constants[1:]
        case Max() | Min():  # a bound that no fp16 number reaches
            return [op.function(each, 0) for each in constants if each is not None]
    return constants


def constant_range(node: Node) -> str | None:
    """coremltools leaves such an op in float32 too. Masks have been clamped before."""
    if isinstance(node.op, ClampMask):
        return "it brings a mask into float16's range"
    if node.is_real and any(map(overflows_fp16, _fp16_constants(node))):
        return "a constant is beyond float16's range"
    if isinstance(node.op, Mul) and not all(is_fp16_factor(x.constant) for x in node.inputs if x.constant is not None):
        return "a factor is too small for float16"
    divisor = node.inputs[1].constant if isinstance(node.op, Div | FloorDiv) else None
    if divisor is not None and (np.abs(divisor[divisor != 0], dtype=np.float64) < MIN_DIVISOR).any():
        return "a divisor is too small for float16"
    return None


def weight_range(node: Node) -> str | None:
    """For ops that are written by hand, and so have no CPU. Other factors and addends are applied in steps."""
    op = node.op
    factors: dict[str, Array | None] = {}
    if isinstance(op, FilterOp):
        factors = {"weights": op.weights, "bias": op.bias, "scale": op.scale}
    elif isinstance(op, LayerNorm):
        factors = {"weights": op.weights, "bias": op.bias}
    elif isinstance(op, Prelu):
        factors = {"slope": op.slope}
    elif isinstance(op, MatMul):
        factors = {name: each.constant for name, each in zip(op.operands, node.inputs, strict=True)}
    for name, values in factors.items():
        if values is not None and (overflows_fp16(values) or (name == "scale" and not is_fp16_factor(values))):
            return (
                f"{name}: found a magnitude of {np.abs(values[np.isfinite(values)]).max():g}, expected one within"
                " float16's range; move a power of two into a `mul` of the result"
            )
    return None


Constraint = Callable[[Node], str | None]

LOWERABLE: tuple[Constraint, ...] = (_foreign_op, _tensor_type, _pool_size, _upsampling_factor, _power_base)
"""What any op must meet."""

CONSTRAINTS = (*LOWERABLE, constant_range)


def unsupported_reason(node: Node, constraints: Iterable[Constraint] = CONSTRAINTS) -> str | None:
    """Why no tasks can compute this node. A model then runs it on the CPU."""
    return next(filter(None, (constraint(node) for constraint in constraints)), None)
