"""The one table of what runs where: a node runs on the engine unless a constraint gives a reason against it."""

from collections.abc import Callable

from anetools.base.tensors import ELEMENT_SIZES
from anetools.compiler.selection.windowed import LARGEST_WINDOW
from anetools.graph.node import Node
from anetools.graph.ops.boundary import Foreign
from anetools.graph.ops.pooling import Pool, Upsample, is_upsampling_factor
from anetools.graph.values import image_shape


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
    return None if node.is_real or node.dtype in ELEMENT_SIZES else f"the engine has no {node.dtype} tensors"


def _pool_size(node: Node) -> str | None:
    op = node.op
    if not isinstance(op, Pool) or max(op.size) <= LARGEST_WINDOW:
        return None
    if op.size == image_shape(node.inputs[0].shape)[2:] and not any(op.padding):
        return None
    return f"size: found {list(op.size)}, expected at most {LARGEST_WINDOW}, or the whole input unpadded"


def _upsampling_factor(node: Node) -> str | None:
    if not isinstance(node.op, Upsample) or all(map(is_upsampling_factor, node.op.factor)):
        return None
    return f"factor: found {list(node.op.factor)}, expected products of 2 and 3; `resize` takes any size"


CONSTRAINTS: tuple[Callable[[Node], str | None], ...] = (_foreign_op, _tensor_type, _pool_size, _upsampling_factor)


def unsupported_reason(node: Node) -> str | None:
    """Why no tasks can compute this node. A model then runs it on the CPU."""
    return next(filter(None, (constraint(node) for constraint in CONSTRAINTS)), None)
