"""A convolution's coefficients and options, checked and in the chip's formats."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from anetools._limits import enforce
from anetools.arrays import Array, chip_array, squeezed
from anetools.coefficients.layout import Pair
from anetools.coefficients.packing import bits_of
from anetools.coefficients.table import half
from anetools.compiler.activations import Activation, resolve
from anetools.compiler.values import choice, whole
from anetools.errors import AneError, one_of
from anetools.tensors import ELEMENT_SIZES

_LARGEST_SHIFT = 15


class FilterOptions(TypedDict, total=False):
    """The result is activation((sum + bias * 2**bias_shift) * scale * 2**-right_shift)."""

    activation: str | Activation | None
    scale: ArrayLike | None  # one number, or one for each output channel
    bias_shift: int
    right_shift: int
    input_relu: bool
    weight_format: str  # float16, int8 or uint8
    palette_bits: int  # 4 or 8: store each weight as an index among the weights' distinct values
    sparse: bool  # by default under a stride, as Apple's compiler chooses
    dtype: str  # of the result


class Filter(NamedTuple):
    weights: Array  # [out, phase row, phase column, in, rows, columns]
    bias: Array | None
    scale: Array | float
    activation: Activation | None
    palette: Array | None
    sparse: bool | None
    bias_shift: int
    right_shift: int
    input_relu: bool

    def outputs(self, first: int, count: int) -> "Filter":
        """The filter of some output channels."""
        index = slice(first, first + count)
        scale = self.scale if isinstance(self.scale, float) else self.scale[index]
        return self._replace(
            weights=self.weights[index], bias=None if self.bias is None else self.bias[index], scale=scale
        )


def known_dtype(name: str, dtype: str) -> str:
    return choice(name, dtype, list(ELEMENT_SIZES))


def chip_number(name: str, value: ArrayLike) -> float:
    return half(int(bits_of(chip_array(name, value).reshape(1))[0]))


def _weights(values: ArrayLike, options: FilterOptions) -> Array:
    return chip_array("weights", values, known_dtype("weight_format", options.get("weight_format", "float16")))


def weight_matrix(values: ArrayLike, terms: int, options: FilterOptions) -> Array:
    """[out, in], from that, from one row or from one number."""
    weights = _weights(values, options)
    if weights.ndim == 0:
        enforce("array_size", terms * weights.itemsize, "bytes of weights")
        return np.broadcast_to(weights, (1, terms))
    return weight_array(np.atleast_2d(weights), ("out", "in"), options)


def weight_array(values: ArrayLike, axes: Sequence[str], options: FilterOptions) -> Array:
    """Weights with these axes. A 1x1 kernel's two may be left off."""
    weights = _weights(values, options)
    if weights.ndim == 2 and len(axes) == 4:
        weights = weights[..., None, None]
    if weights.ndim != len(axes):
        raise AneError(f"weights: found shape {list(weights.shape)}, expected [{', '.join(axes)}]")
    return weights


def shaped(name: str, values: ArrayLike, shape: Sequence[int]) -> Array:
    """One number for all, or an array of this shape but for axes of extent 1."""
    array = chip_array(name, values)
    if array.size != 1 and squeezed(array.shape) != squeezed(shape):
        raise AneError(f"{name}: found shape {list(array.shape)}, expected {squeezed(shape) or [1]}")
    return np.broadcast_to(array.reshape(()), shape) if array.size == 1 else array.reshape(shape)


def require_known(options: Mapping[str, object], known: type) -> None:
    for name in options.keys() - known.__annotations__.keys():
        raise AneError(f"option: {one_of(name, known.__annotations__)}")


def _palette(weights: Array, bits: int) -> Array:
    distinct = np.unique(bits_of(weights))
    if bits in (4, 8) and len(distinct) == (1 << bits) + 1 and distinct[0] == 0:
        distinct = distinct[1:]  # sparse weights need no entry for zero
    if bits not in (4, 8) or len(distinct) > 1 << bits:
        raise AneError(
            f"palette_bits: found {bits} for {len(distinct)} distinct weights, expected 4 (to 16) or 8 (to 256)"
        )
    return np.pad(distinct, (0, (1 << bits) - len(distinct)), "edge").view(weights.dtype)


def _shift(name: str, shift: int, least: int) -> int:
    if not least <= whole(name, shift) <= _LARGEST_SHIFT:
        raise AneError(f"{name}: found {shift}, expected {least} to {_LARGEST_SHIFT}")
    return int(shift)


def make_filter(weights: Array, bias: ArrayLike | None, options: FilterOptions) -> Filter:
    require_known(options, FilterOptions)
    activation, given = resolve(options.get("activation")), options.get("scale")
    scale = np.asarray(1.0 if given is None else given)
    if activation and activation._before != 1:
        scale = scale * activation._before
    bits = whole("palette_bits", options.get("palette_bits", 0))
    return Filter(
        weights,
        None if bias is None else shaped("bias", bias, weights.shape[:1]),
        chip_number("scale", scale) if scale.ndim == 0 else shaped("scale", scale, weights.shape[:1]),
        activation,
        _palette(weights, bits) if bits else None,
        options.get("sparse"),
        _shift("bias_shift", options.get("bias_shift", 0), -16),
        _shift("right_shift", options.get("right_shift", 0), 0),
        options.get("input_relu", False),
    )


def dilated(weights: Array, dilation: Pair) -> Array:
    """No register holds a dilation: the filter gets zeros between its taps."""
    if dilation == (1, 1):
        return weights
    size = [(extent - 1) * step + 1 for extent, step in zip(weights.shape[2:], dilation, strict=True)]
    enforce("array_size", weights[..., 0, 0].nbytes * size[0] * size[1], "bytes of dilated weights")
    spread = np.zeros((*weights.shape[:2], *size), weights.dtype)
    spread[..., :: dilation[0], :: dilation[1]] = weights
    return spread


def split_into_phases(weights: Array, groups: int, stride: Pair, padding: Pair) -> tuple[Array, Pair]:
    """A transposed convolution's [in, out / groups, kh, kw] as a plain filter for each phase, and their padding."""
    inputs, outputs = weights.shape[:2]
    by_output = weights.reshape(groups, inputs // groups, outputs, *weights.shape[2:]).swapaxes(1, 2)
    by_output = np.pad(by_output.reshape(groups * outputs, -1, *weights.shape[2:]), [(0, 0), (0, 0), (0, 1), (0, 1)])
    taps, before = [], []
    for size, step, pad in zip(weights.shape[2:], stride, padding, strict=True):
        # Output y * step + phase takes input y + d through tap phase + pad - d * step.
        before.append(max((size - 1 - pad) // step, 0))
        tap = np.arange(step)[:, None] + pad - step * np.arange(-before[-1], (step - 1 + pad) // step + 1)
        taps.append(np.where((tap >= 0) & (tap < size), tap, size))
    phased = by_output[:, :, taps[0][:, None, :, None], taps[1][None, :, None, :]]
    return np.moveaxis(phased, 1, 3), (before[0], before[1])
