"""Resizing and shuffling of the last two axes."""

from math import floor

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.limits import enforce
from anetools.frontends.mil.call import Call, converts
from anetools.graph.node import Node
from anetools.graph.ops.images import PixelShuffle, PixelUnshuffle, Resize, interpolation_matrix, resampled
from anetools.graph.ops.movement import reshaped
from anetools.graph.values import Shape, choice

SAMPLINGS = ("DEFAULT", "STRICT_ALIGN_CORNERS", "ALIGN_CORNERS", "OFFSET_CORNERS", "UNALIGN_CORNERS")


@converts("pixel_shuffle")
def _pixel_shuffle(call: Call) -> Node:
    return PixelShuffle(call.integer("upscale_factor"))(call.node())


@converts("pixel_unshuffle")
def _pixel_unshuffle(call: Call) -> Node:
    return PixelUnshuffle(call.integer("downscale_factor"))(call.node())


def _size(call: Call) -> Shape:
    if call.op == "resize":
        if call.integer("resized_dims") != 2:
            raise AneError(f"resized_dims: found {call.integer('resized_dims')}, expected 2")
        return tuple(new or old for new, old in zip(call.integers("shape")[-2:], call.node().shape[-2:], strict=True))
    if call.op.startswith("resize"):
        return call.integer("target_size_height", 1), call.integer("target_size_width", 1)
    (rows, columns), sides = call.node().shape[-2:], ("scale_factor_height", "scale_factor_width")
    # In float32, as coremltools works it out: 5 x 1.4 is 7 there.
    return floor(rows * np.float32(call.number(sides[0], 1))), floor(columns * np.float32(call.number(sides[1], 1)))


def _positions(sampling: str, old: int, new: int) -> Array:
    enforce("array_size", new * 8, "bytes of interpolation weights")
    if sampling == "NEAREST":  # by the pixels' centres
        return np.floor((np.arange(new) + 0.5) * old / new)
    if sampling == "DEFAULT":
        return np.arange(new) * old / new
    if sampling == "OFFSET_CORNERS":
        return (np.arange(new) + 0.5) * max(old - 1, 1) / new
    if sampling == "ALIGN_CORNERS" and new == 1:
        return np.array([(old - 1) / 2])
    return np.linspace(0, old - 1, new)


def _sampling(call: Call) -> str:
    if "nearest" in call.op or call.word("interpolation_mode") == "NEAREST_NEIGHBOR":
        return "NEAREST"
    if call.op != "upsample_bilinear":
        return choice("sampling_mode", call.word("sampling_mode", "DEFAULT"), SAMPLINGS)
    if call.flag("align_corners", True):
        return "STRICT_ALIGN_CORNERS"
    return "UNALIGN_CORNERS" if call.flag("half_pixel_centers", True) else "DEFAULT"


@converts("resize", "resize_bilinear", "resize_nearest_neighbor", "upsample_bilinear", "upsample_nearest_neighbor")
def _resize(call: Call) -> Node:
    x, size = call.node(), _size(call)
    planes = reshaped(x, (-1, *x.shape[-3:]))
    is_repeated = not any(new % old for new, old in zip(size, x.shape[-2:], strict=True))
    if call.op == "upsample_nearest_neighbor" or (_sampling(call) == "NEAREST" and is_repeated):
        y = Resize(size, mode="nearest")(planes)
    elif _sampling(call) == "UNALIGN_CORNERS":
        y = Resize(size)(planes)
    else:
        extents = zip(x.shape[-2:], size, strict=True)
        y = resampled(planes, *(interpolation_matrix(_positions(_sampling(call), *each), each[0]) for each in extents))
    return reshaped(y, (*x.shape[:-2], *size))
