"""Resize and Upsample. Along each axis the result is a matrix times the input."""

from collections.abc import Callable, Mapping
from math import ceil
from typing import Any

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.frontends.onnx.call import Call, NoGraphOp, converts
from anetools.frontends.onnx.file import check_shape
from anetools.graph.composites.movement import moved
from anetools.graph.node import Node
from anetools.graph.ops.attributes import normalise_axis
from anetools.graph.ops.images import Resize
from anetools.graph.ops.products import Linear
from anetools.graph.values import choice

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda positions: np.ceil(positions - 0.5),
    "round_prefer_ceil": lambda positions: np.floor(positions + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _targets(call: Call) -> dict[int, tuple[int, float]]:
    """For each axis that changes, its new extent and its scale."""
    x = call.x
    axes = [normalise_axis(x, axis) for axis in call.attributes.get("axes", range(x.rank))]
    extents = np.array([x.shape[axis] for axis in axes])
    scales, sizes = call.setting(1 if call.opset < 11 else 2), call.setting(3)
    if scales is not None and scales.size:
        sizes = np.floor(scales.astype(np.float32) * extents.astype(np.float32))
    elif sizes is None:
        raise AneError("found neither scales nor sizes, expected one of them")
    else:
        scales = sizes / extents
        policy = call.attributes.get("keep_aspect_ratio_policy", "stretch")
        if choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller")) != "stretch":
            scales = np.full_like(scales, scales.min() if policy == "not_larger" else scales.max())
            sizes = np.floor(scales * extents + 0.5)
    if not np.all(sizes >= 1):
        raise AneError(f"found the sizes {sizes.tolist()}, expected 1 or more")
    targets = zip(axes, sizes, scales, strict=True)
    return {axis: (int(size), float(scale)) for axis, size, scale in targets if scale != 1}


def _positions(mode: str, old: int, new: int, scale: float) -> Array:
    """Where each element of the result lies in the input."""
    steps = np.arange(new, dtype=np.float64)
    centred = (steps + 0.5) / scale - 0.5
    by_mode = {
        "asymmetric": steps / scale,
        "half_pixel": centred,
        "half_pixel_symmetric": centred + (old - new / scale) / 2,
        "pytorch_half_pixel": centred if new > 1 else steps,
        "align_corners": steps * (old - 1) / max(new - 1, 1),
        "tf_half_pixel_for_nn": centred + 0.5,
    }
    return by_mode[choice("coordinate_transformation_mode", mode, list(by_mode))]


def _cubic(distances: Array, a: float) -> Array:
    near = ((a + 2) * distances - (a + 3)) * distances**2 + 1
    far = ((distances - 5) * distances + 8) * distances * a - 4 * a
    return np.where(distances <= 1, near, np.where(distances < 2, far, 0))


def _matrix(given: Mapping[str, Any], old: int, new: int, scale: float) -> Array:
    """[new, old]: the weight of each input in each result."""
    narrowing = min(scale, 1) if given.get("antialias") else 1
    margin = ceil(2 / narrowing) + 1
    check_shape((new, old + 2 * margin), np.dtype(np.float64), "interpolation weights")
    positions = _positions(given.get("coordinate_transformation_mode", "asymmetric"), old, new, scale)
    if choice("mode", given["mode"], ("nearest", "linear", "cubic")) == "nearest":
        rounding = choice("nearest_mode", given.get("nearest_mode", "floor" if scale > 1 else "ceil"), list(_ROUNDINGS))
        nearest = _ROUNDINGS[rounding](positions.round(5)).clip(0, old - 1)  # scales have float32's error
        return np.asarray(nearest[:, None] == np.arange(old), np.float64)
    distances = np.abs(positions[:, None] - np.arange(-margin, old + margin)) * narrowing
    contributions = (
        np.maximum(1 - distances, 0) if given["mode"] == "linear" else _cubic(distances, given["cubic_coeff_a"])
    )
    matrix = contributions[:, margin:-margin]
    if not given.get("exclude_outside"):  # what lies outside is the edge again
        matrix[:, 0] += contributions[:, :margin].sum(1)
        matrix[:, -1] += contributions[:, -margin:].sum(1)
    return np.asarray(matrix / matrix.sum(1, keepdims=True))


def _same_op(x: Node, matrices: Mapping[int, Array]) -> Resize | None:
    """Our own op where it means the same, for it has shorter ways than two products."""
    if x.rank != 4 or min(matrices) < 2:
        return None
    wanted = [matrices[axis] if axis in matrices else np.eye(x.shape[axis]) for axis in (2, 3)]
    for mode in ("nearest", "bilinear"):
        op = Resize(tuple(map(len, wanted)), mode=mode)
        if all(map(np.allclose, op._matrices(x.shape), wanted)):
            return op
    return None


@converts("Resize", "Upsample")
def _resize(call: Call) -> Node:
    targets, x = _targets(call), call.real()
    if call.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise NoGraphOp
    matrices = {axis: _matrix(call.attributes, x.shape[axis], *target) for axis, target in targets.items()}
    if matrices and (op := _same_op(x, matrices)):
        return op(x)
    last = x.rank - 1
    for axis in sorted(matrices, reverse=True):
        x = moved(Linear(matrices[axis])(moved(x, axis, last)), last, axis)
    return x
