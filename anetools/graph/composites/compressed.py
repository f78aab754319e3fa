"""Constants that a model stores compressed. They stay so where they become the weights of a layer."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import warn
from anetools.base.limits import spend
from anetools.graph.node import ConstantOp, Node
from anetools.graph.ops.filters import Quantised
from anetools.specs.coefficients import PALETTE_BITS


class Compressed(ConstantOp):
    """`value`, and how the model stores it."""

    _: KW_ONLY
    quantised: Quantised | None = None  # its scale and zero point have the rank of the codes, and broadcast to them
    # Each block of the codes, or without them of the value, has only these numbers: [*blocks along each axis, entries]
    palettes: Array | None = None
    is_pruned: bool = False  # a mask gives its zeros

    def transposed(self, axes: Sequence[int]) -> "Compressed":
        return replace(
            self,
            value=self.value.transpose(axes),
            quantised=self.quantised and Quantised(*(each.transpose(axes) for each in self.quantised)),
            palettes=None if self.palettes is None else self.palettes.transpose(*axes, -1),
        )


def dequantised(codes: Node, scale: Array, zero_point: Array) -> Compressed:
    """Of constant codes, which may be the entries of palettes. The values take the type of the scale."""
    stored = codes.op if isinstance(codes.op, Compressed) and not codes.op.quantised else None
    assert codes.constant is not None
    spend("memory", codes.size * scale.itemsize, "bytes of computed constants")
    value = ((codes.constant.astype(np.float32) - zero_point) * scale).astype(scale.dtype)
    quantised = Quantised(codes.constant, *(np.array(each, ndmin=codes.rank) for each in (scale, zero_point)))
    if stored and not zero_point.any():
        return replace(stored, value=value, quantised=quantised)
    return Compressed(value, quantised=quantised)


def pruned(dense: Compressed, mask: Array) -> Compressed:
    """With zeros where the mask is false."""
    if quantised := dense.quantised:
        codes = np.where(mask, quantised.codes, quantised.zero_point.astype(quantised.codes.dtype))
        quantised = quantised._replace(codes=codes)
    return replace(dense, value=np.where(mask, dense.value, 0), quantised=quantised, is_pruned=True)


def filter_attributes(weights: Node, axis: int = 0, repeats: int = 1) -> dict[str, Any]:
    """The attributes of a Conv or a Linear that hold these constant weights, whose output channels lie along `axis`.

    The engine has a scale and a zero point for each output, and a palette for each group of outputs.
    The groups of a transposed convolution share that axis, so that it `repeats`.
    """
    op = weights.op
    assert isinstance(op, ConstantOp)
    attributes: dict[str, Any] = {"weights": op.value}
    if not isinstance(op, Compressed):
        return attributes
    attributes["sparse"] = op.is_pruned or None
    if op.quantised:
        attributes["quantised"] = _by_output(op.quantised, axis, repeats)
        if not attributes["quantised"]:
            warn("weights whose scale or zero point varies within an output channel are expanded to float16")
            return attributes
    if op.palettes is not None:
        palettes = np.moveaxis(op.palettes, axis, 0).reshape(op.palettes.shape[axis], -1)
        bits = max((palettes.shape[1] - 1).bit_length(), 1)
        if bits in PALETTE_BITS:
            palettes = np.pad(palettes, [(0, 0), (0, (1 << bits) - palettes.shape[1])], "edge")
            attributes |= {"palette_bits": bits, "palettes": np.tile(palettes, (repeats, 1))}
        else:
            warn("weights whose palettes give an output channel over 256 entries are expanded to float16")
    return attributes


def _by_output(quantised: Quantised, axis: int, repeats: int) -> Quantised | None:
    codes, scale, zero_point = quantised
    if any(each.size != each.shape[axis] for each in (scale, zero_point)):
        return None
    if codes.dtype not in (np.int8, np.uint8) and (codes.dtype.kind != "f" or zero_point.any()):
        return None
    shape = repeats, codes.shape[axis]
    return Quantised(codes, *(np.broadcast_to(each.ravel(), shape).ravel() for each in (scale, zero_point)))
