"""A model's matrix product as a node."""

from math import prod

from anetools.base.errors import AneError
from anetools.graph.composites.compressed import filter_keys
from anetools.graph.folding import folded
from anetools.graph.node import Node
from anetools.graph.ops.movement import Reshape, reshaped, with_rank
from anetools.graph.ops.products import Linear, MatMul


def product(a: Node, b: Node) -> Node:
    """As NumPy's matmul. One constant matrix on the right becomes the weights of a linear layer."""
    if not a.rank or not b.rank:
        raise AneError(f"found the shapes {list(a.shape)} and {list(b.shape)}, expected an axis or more in each")
    if b.rank == 1:
        return reshaped(product(a, Reshape((-1, 1))(b)), a.shape[:-1])
    if a.rank == 1:
        return reshaped(product(with_rank(a, 2), b), (*b.shape[:-2], b.shape[-1]))
    b = folded(b)
    if b.constant is None or prod(b.shape[:-2]) > 1:
        return MatMul()(a, b)
    return with_rank(Linear(**filter_keys(reshaped(b, b.shape[-2:]), transposed=True))(a), b.rank)
