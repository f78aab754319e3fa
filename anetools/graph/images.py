"""Pictures, with their colours last, as the planes that an image input takes."""

from typing import Any

import numpy as np

from anetools.base.arrays import Array

_LUMA = np.array([0.299, 0.587, 0.114])  # ITU-R 601, as Pillow has it


def is_picture(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    """Whether an array is [H, W] or [H, W, 3], and not the planes [1, C, H, W]. None is an open extent.

    Where both readings fit, four axes are planes, and three are a picture.
    """

    def fits(extents: tuple[int, ...]) -> bool:
        return all(b in (None, a) for a, b in zip(extents[::-1], wanted[::-1], strict=False))

    if len(shape) == 4 and (shape[0] != 1 or fits(shape)):
        return False
    return fits(shape) if len(shape) == 2 else len(shape) in (3, 4) and shape[-1] == 3 and fits(shape[-3:-1])


def as_planes(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> tuple[int, ...]:
    """A picture's shape as the input's. Any other stays."""
    if len(wanted) != 4 or not is_picture(shape, wanted):
        return shape
    return 1, wanted[1] or 1, *(shape if len(shape) == 2 else shape[-3:-1])


def planes(picture: Array, colours: str) -> Array:
    """From grey levels or RGB."""
    if colours.startswith("gray"):
        return picture if picture.ndim == 2 else np.rint(picture @ _LUMA)
    if picture.ndim == 2:
        return np.stack([picture] * 3)
    return np.moveaxis(picture, -1, -3).take(["rgb".index(colour) for colour in colours], -3)


class Picture(np.ndarray):
    """The pixels of an image, which only an image input takes: another input does not say how to scale them."""


def as_pixels(value: Any) -> Any:
    """A Picture for a Pillow image. Anything else stays."""
    return picture_of(value) if hasattr(value, "getbands") else value


def picture_of(image: Any) -> Picture:
    """From a Pillow image of any mode, without its alpha. Levels of 16 bits are scaled to 0..255."""
    if image.mode.startswith("I;16"):
        image = np.rint(np.asarray(image) / 257).astype(np.uint8)
    elif image.mode not in ("L", "I", "F", "RGB"):
        image = image.convert("RGBA").convert("RGB")  # by way of RGBA, as a palette with transparency needs
    return np.asarray(image).view(Picture)
