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
from anetools.numerics.lut import half
from anetools.specs.formats import MAX_BINARY_POINT, MAX_RIGHT_SHIFT
from anetools.specs.generations import Generation

_ACCUMULATOR = 32768
_MAX_BIAS_SHIFT, _MAX_INTEGER_BIAS = 15, 2**30
_SMALLEST_NORMAL = 2.0**-14
_NIBBLE = 16  # entries


class Filter(NamedTuple):
    """The result is activation((sum + bias * 2**bias_shift) * scale * 2**-right_shift).

    Quantised weights are held as codes less their zero point, so that a tap of 0 is always a tap that adds nothing.
    """

    weights: Array  # [out, phase row, phase column, in, rows, columns]
    bias: Array | None = None
    scale: Array | float = 1.0  # with any factor that the activation's LUT wants ahead of it
    activation: Activation | None = None
    palettes: Array | None = None  # [1, entry], or one for each output
    sparse: bool | None = None  # None leaves it to the compiler
    bias_shift: int = 0
    right_shift: int = 0
    input_relu: bool = False
    zero_point: Array | None = None  # for each output, in the type of the codes
    unit: Array | None = None  # for each output, the weight that a code of 1 stands for; `on_chip` removes it
    input_unit: float = 1.0  # what an input of 1 stands for; `on_chip` removes it too
    binary_point: int = 0
    insists_on_mask: bool = False  # sparse because the model or a palette requires it, and not just by Apple's default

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
            palettes=self.palettes if self.palettes is None or len(self.palettes) == 1 else self.palettes[index],
        )


def chip_number(name: str, value: ArrayLike) -> float:
    return half(int(bits_of(chip_array(name, value).reshape(1))[0]))


def on_chip(f: Filter, chip: Generation, input_dtype: str) -> Filter:
    """With fp16 biases and scales. Quantised weights stay so where a task can hold them, and else become fp16."""
    if f.unit is not None and f.zero_point is not None and input_dtype != "float16":
        f = _with_room_for_bias(f, f.unit)
    if f.unit is not None:
        stored = f if f.zero_point is None else _as_integers(f, f.zero_point, chip)
        has_integers, unit = f.zero_point is not None, _with_empty_channels(f.weights, f.unit.astype(np.float64))
        point = _binary_point(unit, chip) if has_integers and input_dtype == "float16" else 0
        unit = unit * f.input_unit * 2**point
        if stored and (scaled := _in_units(stored, unit, has_integers and input_dtype != "float16")):
            return scaled._replace(binary_point=point)
        f = _expanded(f, f.unit)
    if f.input_unit != 1:
        if scaled := _in_units(f, np.array([f.input_unit]), False):
            return scaled
        f = _expanded(f, np.array(f.input_unit))
    scale = float(to_fp16(f.scale)) if isinstance(f.scale, float) else to_fp16(f.scale)
    return f._replace(bias=None if f.bias is None else to_fp16(f.bias), scale=scale)


@np.errstate(all="ignore")
def _with_room_for_bias(f: Filter, unit: Array) -> Filter:
    """onnxruntime lets the bias of a nearly dead channel fill all 32 bits. Beside it, coarser codes lose nothing."""
    if f.bias is None or f.palettes is not None:
        return f
    excess = np.nan_to_num(np.abs(f.bias / unit.astype(np.float64) / f.input_unit) / _MAX_INTEGER_BIAS, posinf=0)
    factors = np.exp2(np.frexp(excess)[1].clip(0))
    if (factors == 1).all():
        return f
    weights = np.rint(f.weights / factors.reshape(-1, 1, 1, 1, 1, 1)).astype(f.weights.dtype)
    return f._replace(weights=weights, unit=unit * factors)


def _with_empty_channels(weights: Array, unit: Array) -> Array:
    """Pruning leaves channels of zeros, whose scale may be too small to carry their bias. Any other serves as well."""
    is_used = weights.any((1, 2, 3, 4, 5))
    return np.where(is_used, unit, np.abs(unit[is_used]).max(initial=0) or 1.0)


def _expanded(f: Filter, unit: Array) -> Filter:
    weights = to_fp16(f.weights * unit.astype(np.float32).reshape(-1, 1, 1, 1, 1, 1))
    return f._replace(weights=weights, palettes=None, zero_point=None, unit=None)


def _binary_point(unit: Array, chip: Generation) -> int:
    """Where Apple's compiler expands integers to fp16, ours stand for about as much as those weights would."""
    if chip.traits.quirks.code_binary_point is not None:
        return chip.traits.quirks.code_binary_point
    return int(np.clip(-np.frexp(np.abs(unit).max())[1], 0, MAX_BINARY_POINT))


def _as_integers(f: Filter, zero_point: Array, chip: Generation) -> Filter | None:
    """Codes of up to 4 bits are the indexes of a palette of integers. Sparse weights can have no zero point."""
    low, high = int(f.weights.min(initial=0)), int(f.weights.max(initial=0))
    fitting = [each for each in (zero_point.dtype, np.int8) if np.iinfo(each).min <= low and high <= np.iinfo(each).max]
    if zero_point.any() and ZERO_POINT in chip.fields and not (f.sparse and fitting):
        codes = f.weights + zero_point.reshape(-1, 1, 1, 1, 1, 1)
        low, high = int(codes.min(initial=zero_point.min())), int(codes.max(initial=zero_point.max()))
    elif fitting:
        f = f._replace(weights=f.weights.astype(fitting[0]), zero_point=None)
    else:
        return None
    if f.palettes is None and high - low < _NIBBLE:
        return f._replace(palettes=np.minimum(low + np.arange(_NIBBLE), high).astype(f.weight_type)[None])
    return f


@np.errstate(all="ignore")
def _in_units(f: Filter, unit: Array, is_integer_sum: bool) -> Filter | None:
    """The sum counts units, so the scale takes the unit and the bias is divided by it. None where either is lost."""
    scale = unit * f.scale * 2.0**-f.right_shift
    bias, bias_shift = None, 0
    if f.bias is not None:
        bias = np.where(f.bias == 0, 0, f.bias.astype(np.float64) * 2.0**f.bias_shift / unit)
        if is_integer_sum:  # whose accumulator has all its bits ahead of the binary point
            bias_shift = int(np.clip(np.frexp(np.abs(bias).max() / _ACCUMULATOR)[1], 0, _MAX_BIAS_SHIFT))
        if not (np.abs(bias) < _ACCUMULATOR << bias_shift).all():
            return None
        bias = to_fp16(bias / 2**bias_shift)
    right_shift = 0
    if (np.abs(scale[scale != 0]) < _SMALLEST_NORMAL).any():  # the shift lifts it clear of fp16's subnormal numbers
        right_shift = int(np.clip(14 - np.frexp(np.abs(scale).max())[1], 0, MAX_RIGHT_SHIFT))
    stored = to_fp16(scale * 2.0**right_shift)
    if not np.isfinite(stored).all():
        return None
    uniform = float(stored[0]) if (stored == stored[0]).all() else stored
    return f._replace(
        scale=uniform, right_shift=right_shift, bias=bias, bias_shift=bias_shift, unit=None, input_unit=1.0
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
