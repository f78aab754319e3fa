"""Maximum and minimum pooling."""

import numba
import numpy as np

from anetools.base.arrays import Array
from anetools.emulator.kernels.compiler import LANES, PAIR, kernel, source, target
from anetools.emulator.kernels.memory import lanes_between, read, write
from anetools.emulator.kernels.rounding import store_float32, widen
from anetools.emulator.kernels.threads import QUEUE, batches, claim, share
from anetools.emulator.kernels.vectors import larger, smaller, splat
from anetools.emulator.kernels.windows import Pair, lanes_inside
from anetools.numerics.fp16 import INFINITY_WORD, SIGN_BIT


def pool_extreme(x: Array, out: Array, *, size: Pair, stride: Pair, padding: Pair, maximum: bool) -> None:
    """Fill out [C, Ho, Wo] with the extreme of each window of x [C, H, W]. Padding never wins."""
    if len(x) != len(out):
        raise ValueError(f"input {x.shape} and output {out.shape} differ in channels")
    x, out = x.view(np.uint16), out.view(np.uint16)
    channels, height, width = out.shape
    nanoseconds = 4 * channels * height * -(-width // LANES) * size[0] * size[1]
    share(lambda queue: _pool(queue, x, out, size, stride, padding, maximum), channels * height, nanoseconds)


@kernel(QUEUE, source(3), target(3), PAIR, PAIR, PAIR, numba.boolean)
def _pool(queue: Array, x: Array, out: Array, size: Pair, stride: Pair, padding: Pair, maximum: bool) -> None:
    losers = splat(np.uint16(INFINITY_WORD | SIGN_BIT if maximum else INFINITY_WORD))
    step = x.strides[2] * stride[1]
    for _ in batches(queue):
        for job in claim(queue):
            channel, row = divmod(job, out.shape[1])
            top = row * stride[0] - padding[0]
            for column in range(0, out.shape[2], LANES):
                lanes = lanes_between(0, out.shape[2] - column)
                left = column * stride[1] - padding[1]
                best = widen(losers)
                for x_column in range(left, left + size[1]):
                    inside = lanes & lanes_inside(x_column, stride[1], x.shape[2])
                    for x_row in range(max(top, 0), min(top + size[0], x.shape[1])):
                        values = widen(read(x, (channel, x_row, x_column), step, inside, losers))
                        best = larger(best, values) if maximum else smaller(best, values)
                write(out, (channel, row, column), out.strides[2], lanes, store_float32(best))
