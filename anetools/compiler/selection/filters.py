"""A convolution's coefficients, and their forms on the chip."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array, chip_array
from anetools.base.limits import enforce
from anetools.graph.activations import Activation
from anetools.graph.values import to_fp16
from anetools.isa.coefficients.layout import Pair
from anetools.isa.coefficients.packing import bits_of
from anetools.isa.neural import ZERO_POINT
from anetools.numerics.table import half
from anetools.specs.formats import MAX_BINARY_POINT, MAX_RIGHT_SHIFT
from anetools.specs.generations import Generation

_ACCUMULATOR = 32768


class Filter(NamedTuple):
    """The result is activation((sum + bias * 2**bias_shift) * scale * 2**-right_shift).

    Quantised weights are held as codes less their zero point, so that a tap of 0 is always a tap that adds nothing.
    """

    weights: Array  # [out, phase row, phase column, in, rows, columns]
    bias: Array | None = None
    scale: Array | float = 1.0  # with any factor that the activation's table wants ahead of it
    activation: Activation | None = None
    palette: Array | None = None
    sparse: bool | None = None  # None leaves it to the compiler
    bias_shift: int = 0
    right_shift: int = 0
    input_relu: bool = False
    zero_point: Array | None = None  # for each output, in the type of the codes
    unit: Array | None = None  # for each output, the weight that a code of 1 stands for; `on_chip` removes it
    binary_point: int = 0

    @property
    def weight_type(self) -> str:
        return (self.weights if self.zero_point is None else self.zero_point).dtype.name

    def outputs(self, index: slice | Array) -> "Filter":
        """The filter of some output channels."""
        return self._replace(
            weights=self.weights[index],
            bias=None if self.bias is None else self.bias[index],
            scale=self.scale if isinstance(self.scale, float) else self.scale[index],
            zero_point=None if self.zero_point is None else self.zero_point[index],
            unit=None if self.unit is None else self.unit[index],
        )


def chip_number(name: str, value: ArrayLike) -> float:
    return half(int(bits_of(chip_array(name, value).reshape(1))[0]))


def on_chip(f: Filter, chip: Generation, input_dtype: str) -> Filter:
    """Quantised weights stay integers where the generation can hold them, and else become fp16."""
    if f.unit is None or f.zero_point is None:
        return f
    integers = _as_integers(f, f.zero_point, chip)
    point = _binary_point(f.unit, chip) if input_dtype == "float16" else 0
    scaled = integers and _with_unit_in_scale(integers._replace(binary_point=point), f.unit.astype(float) * 2**point)
    if scaled:
        return scaled
    weights = to_fp16(f.weights * f.unit.astype(np.float32).reshape(-1, 1, 1, 1, 1, 1))
    return f._replace(weights=weights, zero_point=None, unit=None)


def _binary_point(unit: Array, chip: Generation) -> int:
    """Where Apple's compiler expands integers to fp16, ours stand for about as much as those weights would."""
    if chip.traits.quirks.code_binary_point is not None:
        return chip.traits.quirks.code_binary_point
    return int(np.clip(-np.frexp(np.abs(unit).max())[1], 0, MAX_BINARY_POINT))


def _as_integers(f: Filter, zero_point: Array, chip: Generation) -> Filter | None:
    if zero_point.any() and ZERO_POINT in chip.fields:
        return f
    for dtype in (zero_point.dtype, np.dtype(np.int8)):
        if np.iinfo(dtype).min <= f.weights.min() and f.weights.max() <= np.iinfo(dtype).max:
            return f._replace(weights=f.weights.astype(dtype), zero_point=None)
    return None


@np.errstate(all="ignore")
def _with_unit_in_scale(f: Filter, unit: Array) -> Filter | None:
    """The sum is one of codes, so the scale takes the unit and the bias is divided by it. None where either is lost."""
    scale = unit * f.scale * 2.0**-f.right_shift
    bias = None if f.bias is None else np.where(f.bias == 0, 0, f.bias * 2.0**f.bias_shift / unit)
    if bias is not None and not (np.abs(bias) < _ACCUMULATOR).all():
        return None
    # The shift lifts small scales clear of fp16's subnormal numbers.
    right_shift = int(np.clip(-np.frexp(np.abs(scale).max())[1], 0, MAX_RIGHT_SHIFT))
    stored = to_fp16(scale * 2.0**right_shift)
    if not np.isfinite(stored).all():
        return None
    bias = None if bias is None else to_fp16(bias)
    return f._replace(scale=stored, right_shift=right_shift, bias=bias, bias_shift=0, unit=None)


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
