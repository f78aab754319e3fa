"""Pictures, with their colours last, as the planes that an image input takes."""

import numpy as np

from anetools.base.arrays import Array

_LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R 601, as Pillow has it


def is_picture(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    """Whether an array is [H, W] or [H, W, 3], and not the planes [1, C, H, W]. None is an open extent."""
    if len(shape) == 4 and (shape[0] != 1 or shape[1] == wanted[1]):
        return False
    sides = shape if len(shape) == 2 else shape[-3:-1] if shape[-1:] == (3,) and len(shape) in (3, 4) else None
    return sides is not None and all(b in (None, a) for a, b in zip(sides, wanted[-2:], strict=True))


def planes(picture: Array, colours: str) -> Array:
    """From grey levels or RGB."""
    if colours.startswith("gray"):
        return picture if picture.ndim == 2 else np.rint(picture @ _LUMA)
    if picture.ndim == 2:
        return np.stack([picture] * 3)
    return np.moveaxis(picture, -1, -3).take(["rgb".index(colour) for colour in colours], -3)
