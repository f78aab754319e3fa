"""Cases for the arithmetic that no measurement settles, on inputs where the rival readings differ."""

from collections.abc import Iterator

import numpy as np

from anetools.base.arrays import Array
from anetools.hwtest.programs import (
    SHAPE,
    Case,
    Trial,
    binary,
    convolution,
    lookup,
    noise,
    pool,
    reduction,
    row,
    single,
    unary,
    unity,
)
from anetools.hwtest.rules import has, has_field
from anetools.isa.coefficients.known_luts import KNOWN_LUTS
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.neural import WINOGRAD
from anetools.isa.operation import Gather, PlanarOp
from anetools.numerics.arithmetic import round_11_bits
from anetools.numerics.reduction import Finish, unit_sums
from anetools.specs.arithmetic import WHOLE_PATCH, WIDE_PATCH
from anetools.specs.generations import Feature

INF, NAN = np.inf, np.nan
_PLANE_PATCH = {"patch_width": 5, "patch_height": 2}


def unsettled() -> Iterator[Case]:
    yield from _products()
    yield from _tables()
    yield from _sums()
    yield from _single_roundings()
    yield from _winograd()


def _matrix(*rows: tuple[float, ...]) -> Coefficients:
    return Coefficients(weights=np.array(rows, np.float16)[..., None, None])


def _products() -> Iterator[Case]:
    # 1.5 times an odd multiple of 2^-10 lies halfway between two fp16 numbers.
    odd = row(*(sign * (1 + n / 1024) for n in range(1, 64, 2) for sign in (1, -1)))
    exact = odd.astype(float) * 1.5
    rivals = {"ties to even": exact, "ties toward zero": exact * (1 - 2.0**-20)}
    yield Case("product-ties", "ties", binary(odd, np.full_like(odd, 1.5), op=PlanarOp.MUL), rivals)

    # The exponents add up to -17 for the first inputs, and to -16 for the others.
    small, weight = row(*np.outer([2.0**-9, 2.0**-8], np.linspace(1.25, 1.9375, 12)).flat), 1.875 * 2.0**-8
    kept = np.round(small.astype(float) * weight * 2**16) / 2**16
    rivals = {"no product is dropped": kept, "all are dropped": np.zeros(small.shape)}
    yield Case("dropped-products", "dropped-products", convolution(small, _matrix((weight,))), rivals)

    infinite, factor = row(INF, -INF), 2.0**-12
    rivals = {"it stays infinite": infinite}
    yield Case("infinity-in-the-mac", "infinity", convolution(infinite, _matrix((factor,))), rivals)
    yield Case("infinity-in-the-pe", "infinity", binary(infinite, row(factor, factor), op=PlanarOp.MUL), rivals)

    terms = row(20000, 20000, -20000, -20000).reshape(1, 4, 1, 1)
    rivals = {"descending channels": row(-INF), "only the total counts": row(0)}
    yield Case("overflow-order", "overflow-order", convolution(terms, _matrix((1, 1, 1, 1))), rivals)

    specials = row(NAN, -NAN, -0.0, 1)
    yield Case("copy-of-nan", "special-values", single(unity(specials), specials), {"the bits stay": specials})


def _tables() -> Iterator[Case]:
    table = KNOWN_LUTS["sigmoid"]._replace(x_high=int(row(2).view(np.uint16).item()))
    beyond = table._replace(x_high=table.x_high + 1)
    near = row(1.999, 2, 2.002)
    rivals: dict[str, Trial | Array] = {"it is interpolated": lookup(near, Coefficients(beyond))}
    yield Case("table-bound", "table-bound", lookup(near, Coefficients(table)), rivals)

    exp2, fractions = KNOWN_LUTS["exp2"], abs(noise(1, 1, 1, 512, scale=0.125))
    entries, place = np.array(exp2.entries, np.uint16).view(np.float16).astype(float), fractions.astype(float) * 32
    above = np.ceil(place).astype(int)
    downward = entries[above] + round_11_bits((above - place) * round_11_bits(entries[above - 1] - entries[above]))
    rivals = {"down from the last entry": round_11_bits(downward)}
    yield Case("exp2-direction", "exp2-direction", lookup(fractions, Coefficients(exp2)), rivals)


def _sums() -> Iterator[Case]:
    zero, negative = row(0), row(-4)
    rivals: dict[str, Trial | Array]
    for finish in (Finish.RECIPROCAL, Finish.RSQRT):
        rivals = {"the largest number": row(65504), "zero": zero}
        yield Case(f"{finish}-of-0", "finish-limits", reduction(zero, finish=finish), rivals)
    for finish in (Finish.SQRT, Finish.RSQRT):
        rivals = {"infinity": row(INF), "the sign is ignored": reduction(-negative, finish=finish)}
        yield Case(f"{finish}-of-a-negative", "finish-limits", reduction(negative, finish=finish), rivals)

    line = noise(1, 16, 1, 512 + 320)
    rivals = {"trees of 32": _summed(line, 32), "trees of 8": _summed(line, 8)}
    yield Case("last-patch", "sum-layout", reduction(line, patch_width=WHOLE_PATCH), rivals)
    plane = noise(1, 16, 4, 256)
    usual = reduction(plane, **_PLANE_PATCH)
    for width in (WIDE_PATCH, WHOLE_PATCH):
        wide = reduction(plane, patch_width=width, patch_height=WHOLE_PATCH - width)
        yield Case(f"rows-under-patch-{width}", "sum-layout", wide, {"the usual unit": usual})
    alone = {"each row alone": reduction(plane, patch_width=WIDE_PATCH)}
    yield Case("low-patch", "sum-layout", usual.edited(patch_height=1), alone)
    slices = noise(1, 2, 16, 2, 32)
    joined = {"slices are rows": reduction(np.concatenate(slices[0], axis=1)[None], **_PLANE_PATCH)}
    yield Case("sum-over-depth", "sum-layout", reduction(slices, **_PLANE_PATCH), joined, has(Feature.REDUCE_DEPTH))


def _summed(line: Array, lanes: int) -> Array:
    return np.asarray(round_11_bits(unit_sums(line.astype(float), (tuple(range(lanes)),)).sum(axis=-1)))


def _single_roundings() -> Iterator[Case]:
    """The square root is among the graded cases."""
    x = noise(*SHAPE)
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (1, 1), (1, 1)])
    taps = [padded[..., i : i + SHAPE[2] : 2, j : j + SHAPE[3] : 2] for i, j in np.ndindex(3, 3)]
    running = np.zeros_like(taps[0])
    for tap in taps:
        running = round_11_bits(running + tap)
    rivals = {
        "each addition is rounded": round_11_bits(running / 9),
        "the reciprocal is an fp16": round_11_bits(round_11_bits(np.sum(taps, axis=0)) * float(np.float16(1 / 9))),
    }
    yield Case("pool-rounding", "average-pool", pool(x, Gather.PADDED_AVG), rivals)

    halves = row(*np.arange(-8, 8, 0.25), -300, 300)
    rivals = {"ties to even": np.round(halves).clip(-128, 127), "truncation": np.trunc(halves).clip(-128, 127)}
    yield Case("integer-result", "integer-activations", unary(halves, "int8"), rivals)


def _winograd() -> Iterator[Case]:
    filters = Coefficients(weights=noise(4, 4, 3, 3, scale=0.25))
    for name, x, coefficients in (
        ("winograd", noise(*SHAPE), filters),
        ("winograd-bias", noise(*SHAPE), filters._replace(bias=noise(4))),
        ("winograd-overflow", noise(*SHAPE, scale=16000), filters),
        ("winograd-odd-width", noise(1, 4, 6, 15), filters),
    ):
        direct = convolution(x, coefficients)
        yield Case(name, "winograd", direct.edited(winograd=True), {"the direct form": direct}, has_field(WINOGRAD))
