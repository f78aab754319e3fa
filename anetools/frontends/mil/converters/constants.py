"""Constants, plain and compressed."""

from math import prod

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.limits import enforce
from anetools.frontends.mil.call import Call, converts
from anetools.frontends.mil.weights import unpacked_bits
from anetools.graph.composites.compressed import Compressed, dequantised, pruned
from anetools.graph.node import ConstantOp, Node, constant
from anetools.graph.quantisation import dequantize
from anetools.graph.scatters import counting_from, distance
from anetools.graph.values import Shape


def _limited(shape: Shape) -> Shape:
    enforce("array_size", prod(shape) * 8, "bytes of a constant")
    return shape


@converts("const")
def _const(call: Call) -> Node:
    return call.argument("val")


@converts("shape")
def _shape(call: Call) -> Node:
    return constant(np.array(call.node().shape, np.int32))


@converts("fill", "fill_like")
def _fill(call: Call) -> Node:
    shape = call.integers("shape") if call.op == "fill" else call.node("ref_tensor").shape
    return constant(np.broadcast_to(call.array("value", 0.0), _limited(shape)))


@converts("range_1d")
def _range(call: Call) -> Node:
    first = call.node("start")
    if first.constant is None and call.number("step") == 1 and (count := distance(first, call.node("end")) or 0) > 0:
        _limited((count,))
        return counting_from(first, count)
    start, end, step = (call.number(key) for key in ("start", "end", "step"))
    _limited((int((end - start) / step),))
    return constant(np.arange(start, end, step).astype(call.results[0].numpy))


@converts("constexpr_cast")
def _cast(call: Call) -> Node:
    return constant(call.array("source_val").astype(call.results[0].numpy))


def along(values: Array, axis: int, rank: int) -> Array:
    """One number, or one for each element of an axis, in a shape that broadcasts."""
    return values.reshape([-1 if each == axis % rank else 1 for each in range(rank)])


@converts("constexpr_affine_dequantize", "dequantize")
def _affine(call: Call) -> Node:
    codes, axis = call.node("input" if call.op == "dequantize" else "quantized_data"), call.integer("axis", 0)
    scale, zero_point = (along(each, axis, codes.rank) for each in (call.array("scale"), call.array("zero_point", 0)))
    if codes.constant is None:
        return dequantize(codes, scale, zero_point)
    return dequantised(codes, scale, zero_point)()


def _by_block(values: Array, shape: Shape) -> Array:
    """One value for each block of a tensor, repeated until it broadcasts to the tensor."""
    for axis, (blocks, extent) in enumerate(zip(values.shape, shape, strict=True)):
        if extent % blocks:
            raise AneError(f"found {blocks} blocks along an axis of {extent}, expected a divisor")
        if 1 < blocks < extent:
            values = values.repeat(extent // blocks, axis)
    return values


def _shift_and_scale(call: Call, data: Node) -> Compressed:
    scale = call.array("scale")
    offset = call.array("offset", np.zeros(scale.shape, data.dtype))
    return dequantised(data, _by_block(scale, data.shape), _by_block(offset, data.shape))


@converts("constexpr_blockwise_shift_scale")
def _blockwise(call: Call) -> Node:
    call.array("data")
    return _shift_and_scale(call, call.node("data"))()


def _looked_up(call: Call, indices: Array) -> Compressed:
    """coremltools moves a scale for each channel from the weights to their table. We move it back."""
    lut, op = call.array("lut"), call.node("lut").op
    if isinstance(op, Compressed) and op.quantised:
        codes, scale, zero_point = op.quantised
        if scale.shape[-2:] == (1, 1) and lut.shape[-1] == 1 and not zero_point.any():
            scale = _by_block(scale[..., 0, 0], indices.shape)
            return dequantised(_entries(call, codes, indices)(), scale, np.zeros((), codes.dtype))
    return _entries(call, lut, indices)


def _entries(call: Call, lut: Array, indices: Array) -> Compressed:
    """The table has an axis for each of the indices', to choose its block; then its entries; then their elements."""
    blocks = _by_block(np.arange(prod(lut.shape[:-2])).reshape(lut.shape[:-2]), indices.shape)
    _limited((*indices.shape, lut.shape[-1]))
    vectors = lut.reshape(-1, *lut.shape[-2:])[blocks, indices]
    axis = call.integer("vector_axis", 0) % indices.ndim
    shape = [extent * (lut.shape[-1] if each == axis else 1) for each, extent in enumerate(indices.shape)]
    return Compressed(np.moveaxis(vectors, -1, axis + 1).reshape(shape), palettes=lut.reshape(*lut.shape[:-2], -1))


@converts("constexpr_lut_to_dense")
def _palette(call: Call) -> Node:
    if not call.has("shape"):
        return _looked_up(call, call.array("indices"))()
    lut, shape = call.array("lut").ravel(), _limited(call.integers("shape"))
    bits = min(max((len(lut) - 1).bit_length(), 1), 8)
    values = lut[unpacked_bits(call.array("indices").tobytes(), bits, prod(shape))].reshape(shape)
    return Compressed(values, palettes=np.array(lut, ndmin=len(shape) + 1))()


class _NonZeros(ConstantOp):
    """What a mask leaves of a compressed constant. The op that spreads them out again gives that constant."""

    mask: Array
    dense: Compressed


def _with_mask(mask: Array, dense: Compressed) -> list[Node]:
    return [constant(mask), _NonZeros(dense.value[mask != 0], mask, pruned(dense, mask != 0))()]


def _dense(call: Call, mask: Array, key: str) -> Compressed:
    values, op = call.array(key), call.node(key).op
    if isinstance(op, _NonZeros) and np.array_equal(op.mask, mask):
        return op.dense
    dense = np.zeros(mask.shape, values.dtype)
    dense[mask != 0] = values
    return Compressed(dense, is_pruned=True)


@converts("constexpr_sparse_to_dense")
def _sparse(call: Call) -> Node:
    mask = call.array("mask")
    if call.has("shape"):
        shape = _limited(call.integers("shape"))
        mask = unpacked_bits(mask.tobytes(), 1, prod(shape)).reshape(shape)
    return _dense(call, mask, "nonzero_data")()


@converts("constexpr_sparse_blockwise_shift_scale")
def _sparse_blockwise(call: Call) -> list[Node]:
    mask = call.array("data_mask")
    return _with_mask(mask, _shift_and_scale(call, _dense(call, mask, "nonzero_data")()))


@converts("constexpr_lut_to_sparse")
def _sparse_palette(call: Call) -> list[Node]:
    mask = call.array("indices_mask")
    dense = _looked_up(call, _dense(call, mask, "indices_nonzero_data").value)
    return _with_mask(np.broadcast_to(_by_block(mask, dense.value.shape), dense.value.shape), dense)
