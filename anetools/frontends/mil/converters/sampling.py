"""Images read at coordinates that the run gives, on the host."""

from functools import partial
from itertools import product

import numpy as np

from anetools.base.arrays import Array
from anetools.frontends.mil.call import Call, converts
from anetools.graph.node import Node
from anetools.graph.values import choice

_LEAST_COORDINATES = {"unnormalized": None, "normalized_minus_one_to_one": -1, "normalized_zero_to_one": 0}
_PADDINGS = ("constant", "border", "reflection", "symmetric")


def _in_pixels(coordinates: Array, extent: int, least: int | None, align_corners: bool) -> Array:
    if least is None:
        return coordinates
    share = (coordinates - least) / (1 - least)
    return np.asarray(share * (extent - 1) if align_corners else share * extent - 0.5)


def _inside(indexes: Array, extent: int, padding: str) -> Array:
    """The pixel that stands for each one beyond the image."""
    if padding == "reflection":
        period = max(2 * extent - 2, 1)
        return np.asarray(np.minimum(indexes % period, -indexes % period))
    if padding == "symmetric":
        return np.asarray(np.minimum(indexes % (2 * extent), (-1 - indexes) % (2 * extent)))
    return np.asarray(indexes.clip(0, extent - 1))


def _taps(positions: Array, extent: int, mode: str, padding: str) -> list[tuple[Array, Array]]:
    """Along one axis, the pixels to read and their weights. Those of a constant padding weigh nothing."""
    first = np.rint(positions) if mode == "nearest" else np.floor(positions)
    fraction = np.zeros_like(first) if mode == "nearest" else positions - first
    taps = []
    for indexes, weights in ((first.astype(int), 1 - fraction), (first.astype(int) + 1, fraction)):
        inside = _inside(indexes, extent, padding)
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


@converts("resample")
def _resample(call: Call) -> Node:
    x, coordinates = call.node(), call.node("coordinates")
    function = partial(
        _sampled,
        mode=choice("sampling_mode", call.word("sampling_mode"), ("bilinear", "nearest")),
        padding=choice("padding_mode", call.word("padding_mode"), _PADDINGS),
        fill=call.number("padding_value", 0.0),
        least=_LEAST_COORDINATES[choice("coordinates_mode", call.word("coordinates_mode"), list(_LEAST_COORDINATES))],
        align_corners=call.flag("align_corners"),
    )
    return call.on_host(function, x, coordinates, shape=(*x.shape[:2], *coordinates.shape[1:3]))
