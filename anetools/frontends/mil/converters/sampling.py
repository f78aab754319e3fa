"""Images read at coordinates that the run gives, on the CPU."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.frontends.mil.call import Call, converts
from anetools.frontends.mil.converters.images import SAMPLINGS
from anetools.graph.node import Node, constant
from anetools.graph.values import choice

_MIN_COORDINATES = {"unnormalized": None, "normalized_minus_one_to_one": -1, "normalized_zero_to_one": 0}
_BOX_MODES = [f"{kind}_{first}_FIRST" for kind in ("CORNERS", "CENTER_SIZE") for first in ("HEIGHT", "WIDTH")]
_PADDINGS = ("constant", "border", "reflection", "symmetric")


def _in_pixels(coordinates: Array, extent: int, least: int | None, align_corners: bool) -> Array:
    if least is None:
        return coordinates
    share = (coordinates - float(least)) / (1 - least)
    return np.asarray(share * (extent - 1) if align_corners else share * extent - 0.5)


def _mirrored(positions: Array, extent: int, padding: str) -> Array:
    """Into the image, ahead of any rounding: about the centres of its outer pixels, or else about their edges."""
    if padding not in ("reflection", "symmetric"):
        return positions
    first, period = (0, max(2 * extent - 2, 1)) if padding == "reflection" else (-0.5, 2 * extent)
    return np.asarray(first + np.minimum((positions - first) % period, (first - positions) % period))


def _taps(positions: Array, extent: int, mode: str, padding: str) -> list[tuple[Array, Array]]:
    """Along one axis, the pixels to read and their weights. Those of a constant padding weigh nothing."""
    positions = _mirrored(positions.astype(np.float64), extent, padding)
    first = np.rint(positions) if mode == "nearest" else np.floor(positions)
    fraction = np.zeros_like(first) if mode == "nearest" else positions - first
    taps = []
    for indexes, weights in ((first.astype(int), 1 - fraction), (first.astype(int) + 1, fraction)):
        inside = indexes.clip(0, extent - 1)
        taps.append((inside, weights * (inside == indexes) if padding == "constant" else weights))
    return taps


def _sampled(
    x: Array, coordinates: Array, mode: str, padding: str, fill: float, least: int | None, align_corners: bool
) -> Array:
    """`coordinates` is [N, H, W, 2], with the column first."""
    down, across = (
        _taps(_in_pixels(coordinates[..., at], extent, least, align_corners), extent, mode, padding)
        for at, extent in zip((1, 0), x.shape[2:], strict=True)
    )
    images, y = np.arange(len(x))[:, None, None], np.asarray(fill, x.dtype)
    for (rows, row_weights), (columns, column_weights) in product(down, across):
        y = y + (x[images, :, rows, columns] - fill) * (row_weights * column_weights)[..., None]
    return np.moveaxis(y, -1, 1)


def _transformed(matrices: Array, size: tuple[int, int], align_corners: bool) -> Array:
    """Where each pixel of the result lies in the image, both from -1 to 1."""
    down, across = (np.linspace(-1, 1, n) * (1 if align_corners else 1 - 1 / n) * (n > 1) for n in size)
    grid = np.stack(np.broadcast_arrays(across, down[:, None], 1), -1)
    return np.asarray(grid @ matrices.reshape(-1, 1, 2, 3).swapaxes(-1, -2))


def _warped(x: Array, matrices: Array, size: tuple[int, int], **keys: Any) -> Array:
    return _sampled(x, _transformed(matrices, size, keys["align_corners"]), **keys)


@converts("resample", "affine")
def _resample(call: Call) -> Node:
    x, function = call.node(), partial(_sampled)
    if call.op == "affine":
        given, size = call.node("transform_matrix"), (call.integer("output_height"), call.integer("output_width"))
        function = partial(_warped, size=size)
    else:
        given = call.node("coordinates")
        size = given.shape[1], given.shape[2]
    function = partial(
        function,
        mode=choice("sampling_mode", call.word("sampling_mode"), ("bilinear", "nearest")),
        padding=choice("padding_mode", call.word("padding_mode"), _PADDINGS),
        fill=call.number("padding_value", 0.0),
        least=_MIN_COORDINATES[choice("coordinates_mode", call.word("coordinates_mode"), list(_MIN_COORDINATES))],
        align_corners=call.flag("align_corners"),
    )
    return call.on_cpu(function, x, given, shape=(*x.shape[:2], *size))


def _grid(start: Array, end: Array, count: int, sampling: str) -> Array:
    """[boxes, count]: the points of resize_bilinear, for an image that reaches from `start` to `end`."""
    span, steps = np.abs(end - start)[:, None], np.arange(count)
    if sampling == "DEFAULT":
        points = steps * (span + 1) / count
    elif sampling == "UNALIGN_CORNERS":
        points = (steps + 0.5) * (span + 1) / count - 0.5
    elif sampling == "OFFSET_CORNERS":
        points = (steps + 0.5) * np.maximum(span, 1) / count
    else:
        points = span / 2 if sampling == "ALIGN_CORNERS" and count == 1 else steps * span / max(count - 1, 1)
    return np.asarray(start[:, None] + np.sign(end - start)[:, None] * points.clip(0, span))


def _crops(
    x: Array, boxes: Array, images: Array, size: tuple[int, int], scale: Array, mode: str, sampling: str, fill: float
) -> Array:
    """[boxes, C, H, W]. A point beyond the image is `fill`, and is not mixed with its edge."""
    if not 0 <= images.min() <= images.max() < len(x):
        raise AneError(f"found a box of image {images.flat[np.abs(images).argmax()]:g}, expected 0 to {len(x) - 1}")
    start, end = (boxes.reshape(-1, 2, 2)[..., :: -1 if "WIDTH" in mode else 1] * scale).swapaxes(0, 1)
    if mode.startswith("CENTER"):
        start, end = start - end / 2, start + end / 2
    rows, columns = (_grid(start[:, at], end[:, at], size[at], sampling) for at in (0, 1))
    points = np.stack(np.broadcast_arrays(columns[:, None], rows[..., None]), -1)
    crops = [
        _sampled(x[image, None], each[None], "bilinear", "border", 0, None, True)
        for image, each in zip(images.astype(int).ravel(), points, strict=True)
    ]
    is_inside = ((points > -1e-9) & (points < np.array(x.shape[:1:-1]) - 1 + 1e-9)).all(-1)
    return np.where(is_inside[:, None], np.concatenate(crops), fill)


def _crops_of_regions(x: Array, regions: Array, **keys: Any) -> Array:
    """Before iOS 17 a box starts with the index of its image, or else is cut from every image."""
    boxes = regions.reshape(len(regions), -1)
    if boxes.shape[1] == 5:
        return _crops(x, boxes[:, 1:], boxes[:, 0], **keys)
    return _crops(x, boxes.repeat(len(x), 0), np.tile(np.arange(len(x)), len(boxes)), **keys)


@converts("crop_resize")
def _crop_resize(call: Call) -> Node:
    x, size = call.node(), (call.integer("target_height", 1), call.integer("target_width", 1))
    extents = np.array(x.shape[2:]) - 1 if call.flag("normalized_coordinates") else np.ones(2)
    keys: dict[str, Any] = {
        "size": size,
        "scale": extents * call.number("spatial_scale", 1.0),
        "mode": choice("box_coordinate_mode", call.word("box_coordinate_mode", _BOX_MODES[0]), _BOX_MODES),
        "sampling": choice("sampling_mode", call.word("sampling_mode", "DEFAULT"), SAMPLINGS),
        "fill": call.number("pad_value", 0.0),
    }
    if call.has("roi"):
        regions = call.node("roi")
        shape = (regions.shape[0], x.shape[0] if regions.shape[2] == 4 else 1, x.shape[1], *size)
        return call.on_cpu(partial(_crops_of_regions, **keys), x, regions, shape=shape)
    boxes = call.node("boxes")
    images = call.node("box_indices") if call.has("box_indices") else constant(np.arange(boxes.shape[0]))
    return call.on_cpu(partial(_crops, **keys), x, boxes, images, shape=(boxes.shape[0], x.shape[1], *size))
