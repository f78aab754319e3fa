"""A convolution in Winograd's form: four convolutions of one column, whose sums are combined before the read-out."""

import numba
import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.formula import Formula
from anetools.emulator.kernels import panels
from anetools.emulator.kernels.accumulator import saturate
from anetools.emulator.kernels.compiler import LANES, PAIR, dense, inline, kernel, source, target
from anetools.emulator.kernels.elementwise import combine
from anetools.emulator.kernels.memory import broadcast, load, save
from anetools.emulator.kernels.panels import add_terms, write_results
from anetools.emulator.kernels.threads import QUEUE, batches, claim, share
from anetools.emulator.kernels.vectors import Vector, magnitude, splat, where
from anetools.emulator.kernels.windows import Pair, find_runs
from anetools.isa.modes import PlanarOp
from anetools.numerics.arithmetic import round_half_away
from anetools.numerics.mac import GRID
from anetools.numerics.winograd import INPUT_FORMS, transform_weights

_FORMS = len(INPUT_FORMS)


class Winograd:
    """Like `Convolution`, for a kernel of three columns at a stride of one column."""

    def __init__(self, weights: Array, bias: Array, scale: Array, *, stride: Pair, padding: Pair, relu: bool) -> None:
        groups, outputs, _, height, _ = weights.shape
        by_form = transform_weights(weights).swapaxes(0, 1).reshape(groups * _FORMS, outputs, -1)
        self._packed = panels.pack(by_form.view(np.uint16))
        self._bias = round_half_away(np.array(bias, np.float64, order="C") * GRID)
        self._scale = np.array(scale, np.float64, order="C")
        self._floor = 0.0 if relu else -np.inf
        self._geometry, self._left = ((height, 1), stride, (padding[0], 0)), padding[1]

    def __call__(self, x: Array, out: Array) -> Array:
        """Fill out [G, O, Ho, Wo] from x [G, U, H, W], and give the flat indices that overflowed."""
        width = out.shape[-1]
        pairs = -(-width // 2)
        forms = self._forms(x, pairs).view(np.uint16)
        even = out if width % 2 == 0 else np.empty((*out.shape[:-1], 2 * pairs), np.float16)
        overflowed = np.zeros(even.shape, np.bool_)
        settings = (*self._packed, self._bias, self._scale, self._floor, *self._geometry)
        jobs, tiles, nanoseconds = panels.divide((*out.shape[:-1], pairs), _FORMS * x.shape[1] * self._geometry[0][0])

        def work(queue: Array) -> bool:
            own = panels.scratch((_FORMS,), tiles, self._geometry[0])
            return bool(_convolve(queue, forms, even.view(np.uint16), overflowed, *settings, *own))

        any_overflowed = any(share(work, jobs, nanoseconds))
        if even is not out:
            out[...] = even[..., :width]
        return np.flatnonzero(overflowed[..., :width]) if any_overflowed else np.empty(0, np.int64)

    def _forms(self, x: Array, pairs: int) -> Array:
        """The transformed inputs, as [G * 4 forms, U, H, pairs]."""
        padded = np.zeros((len(x), 1, *x.shape[1:3], 2 * pairs + 2), np.float16)
        inside = padded[:, 0, :, :, self._left : self._left + x.shape[-1]]
        inside[...] = x[..., : inside.shape[-1]]
        forms = np.empty((len(x), _FORMS, *x.shape[1:3], pairs), np.float16)
        for form, (i, sign, j) in enumerate(INPUT_FORMS):
            columns = [padded[..., first : first + 2 * pairs : 2] for first in (i, j)]
            combine(Formula(PlanarOp.ADD, second=sign), columns, forms[:, form : form + 1])
        return forms.reshape(-1, *forms.shape[2:])


@inline
def _add(total: Vector, sums: Vector) -> Vector:
    return where(magnitude(total) < np.inf, total + sums, total)


@kernel(
    *(QUEUE, source(4), target(4), dense("boolean", 4), dense("float32", 2), dense("float32", 3)),
    *(dense("float64", 2), dense("float64", 2), numba.float64, PAIR, PAIR, PAIR),
    *(dense("float64", 3), *panels.SCRATCH),
)
def _convolve(
    queue: Array,
    forms: Array,
    out: Array,
    overflowed: Array,
    weights: Array,
    weight_norms: Array,
    bias: Array,
    scale: Array,
    floor: float,
    size: Pair,
    stride: Pair,
    padding: Pair,
    sums: Array,
    bounds: Array,
    panel: Array,
    guards: Array,
    input_norms: Array,
    all_runs: Array,
) -> bool:
    outputs, height, pairs, longest = out.shape[1], out.shape[2], forms.shape[3], sums.shape[1]
    vectors, slices = -(-height * pairs // LANES), -(-outputs // longest)
    geometry, room = (size, stride, padding), (bounds, panel, guards, input_norms)
    any_overflowed = False
    for _ in batches(queue):
        for job in claim(queue):
            rest, vector = divmod(job, vectors)
            group, part = divmod(rest, slices)
            first = part * longest
            count = min(longest, outputs - first)
            runs = all_runs[: find_runs(all_runs, vector * LANES, (height, pairs), pairs, 1, 0)]
            for form in range(_FORMS):
                for output in range(count):
                    save(sums, (form, output, 0), splat(0.0))
                at = group * _FORMS + form
                totals = sums[form][:count]
                add_terms(totals, forms[at], runs, weights[at], weight_norms[at], first, geometry, room, True)

            # The totals of the even and the odd columns take the places of the first two sums.
            for output in range(count):
                m0, m1 = load(sums, (0, output, 0)), load(sums, (1, output, 0))
                m2, m3 = load(sums, (2, output, 0)), load(sums, (3, output, 0))
                own_bias = broadcast(bias, (group, first + output))
                save(sums, (0, output, 0), saturate(_add(_add(m0, m1), m2) + own_bias))
                save(sums, (1, output, 0), saturate(_add(_add(m1, m2 * -1), m3 * -1) + own_bias))
            for side in range(2):
                own_out, own_flags = out[group, first:, :, side::2], overflowed[group, first:, :, side::2]
                own_scale = scale[group, first:]
                any_overflowed |= write_results(own_out, own_flags, sums[side][:count], runs, own_scale, floor)
    return any_overflowed
