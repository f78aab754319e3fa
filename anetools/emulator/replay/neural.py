"""Recording the NE's sums. A convolution becomes a matrix product, whose weights are read as they are stored."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from anetools.base.arrays import Array
from anetools.base.tensors import Bytes, align
from anetools.emulator.formula import Formula
from anetools.emulator.replay import records
from anetools.emulator.replay.moves import Pair, dense, move, padded
from anetools.emulator.replay.planar import combine
from anetools.emulator.replay.records import MAX_BLOCK, AddInOrder, Dot, Multiply, ReadOut, Weights
from anetools.emulator.replay.tape import Tape, thread_count
from anetools.isa import strided
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.operation import COLUMN, ROW, Kernel, PlanarOp
from anetools.numerics.arithmetic import round_11_bits, round_half_away
from anetools.numerics.mac import GRID, RANGE
from anetools.numerics.winograd import INPUT_FORMS, transform_weights
from anetools.specs.coefficients import LANE_ARRAYS, STREAM_ALIGNMENT

_WORD = 2
_MAX_DOT_POSITIONS = 8  # beyond this the general kernel is faster, idle lanes and all
_SURELY_IN_RANGE = 0.99 * RANGE  # the 1% covers the rounding of a bound and of the products
_FORMATS = {"float16": records.FP16, "int8": records.INT8, "uint8": records.UINT8}
_NO_PALETTES = np.zeros(1, np.float16)


class Matrix(NamedTuple):
    """Weights [group, output, channel, row, column], in blocks of outputs."""

    data: Array
    blocks: Array  # [group, block, field], in the order of their outputs; one group if all share it
    taps: Pair
    format: int = records.FP16
    step: float = 1.0
    palettes: Array = _NO_PALETTES

    def with_binary_point(self, point: int) -> "Matrix":
        """For integer weights, each of which stands for itself over 2 to this power."""
        return self._replace(step=2.0**-point, palettes=np.ldexp(self.palettes, -point))


def in_blocks(weights: Array) -> Matrix:
    """A copy of logical fp16 weights."""
    if not weights.strides[0]:
        weights = weights[:1]
    groups, outputs, _, *taps = weights.shape
    words = weights.view(np.uint16).reshape(groups, outputs, -1)
    pitch, terms = min(1 << (outputs - 1).bit_length(), MAX_BLOCK), words.shape[-1]
    firsts = np.arange(0, outputs, pitch)
    data = np.zeros((groups, len(firsts), terms, pitch), np.uint16)
    whole, rest = divmod(outputs, pitch)
    data[:, :whole] = words[:, : whole * pitch].reshape(groups, whole, pitch, terms).swapaxes(2, 3)
    data[:, whole:, :, :rest] = words[:, None, whole * pitch :].swapaxes(2, 3)

    blocks = np.zeros((groups, len(firsts), records.BLOCK_FIELDS), np.int64)
    blocks[..., records.OFFSET] = np.arange(groups * len(firsts)).reshape(groups, -1) * data[0, 0].nbytes
    blocks[..., records.FIRST], blocks[..., records.COUNT] = firsts, np.minimum(outputs - firsts, pitch)
    blocks[..., records.PITCH] = pitch
    return Matrix(data, blocks, (taps[0], taps[1]))


def matrix_blocks(kernel: Kernel) -> Array:
    """Those of a layout of plain matrices, in the kernel's space."""
    found: list[list[tuple[int, ...]]] = [[] for _ in range(kernel.layout.groups)]
    for group, outputs, view in strided.matrix_blocks(kernel):
        count, pitch = view.shape[COLUMN], view.strides[ROW] // _WORD
        for lane in range(0, count, MAX_BLOCK):
            found[group].append(
                (view.base + _WORD * lane, outputs.start + lane, min(count - lane, MAX_BLOCK), pitch, 0)
            )
    return np.array([sorted(each, key=lambda block: block[records.FIRST]) for each in found], np.int64)


def as_stored(kernel: Kernel, coefficients: Coefficients, constants: Bytes) -> Matrix | None:
    """The weights inside a kernel's streams, unless they must be unpacked first."""
    layout, data = kernel.layout, np.frombuffer(constants, np.uint8)
    is_plain = layout.stride == (1, 1) and not (layout.sparse_slots or layout.zero_point or layout.aligned)
    if not (layout.weights and is_plain and layout.palette_bits in (0, 4)):
        return None
    if layout.block_size * prod(layout.phases) > MAX_BLOCK:
        return None
    palettes = coefficients.palette
    head = layout.table_size + (0 if palettes is None else palettes.itemsize * palettes.shape[-1])
    lane_bytes, found = sum(LANE_ARRAYS[name] for name in layout.lane_arrays), []
    for core, start, size in kernel.streams:
        at, palette = align(head, STREAM_ALIGNMENT), 16 * core if palettes is not None and palettes.ndim > 1 else 0
        is_padded = not data[start + head : start + at].any()
        for group in range(layout.groups):
            for lanes in layout.lane_slices(core):
                count = lanes.stop - lanes.start
                found.append((group, lanes.start, start + at + count * lane_bytes, lanes.start, count, count, palette))
                at += count * lane_bytes + layout.dense_size(count)
            at = align(at, STREAM_ALIGNMENT)
        if not (is_padded and at == size):  # a short palette that is not padded
            return None
    blocks = np.array(sorted(found), np.int64)[:, 2:].reshape(layout.groups, -1, records.BLOCK_FIELDS).copy()
    if palettes is None:
        return Matrix(data, blocks, layout.taps, _FORMATS[layout.weights])
    return Matrix(data, blocks, layout.taps, records.PALETTE4, palettes=palettes.astype(np.float16, order="C"))


def read_out(bias: Array, scale: Array, relu: bool) -> ReadOut | None:
    """From both as [group, output]. None where the kernels' int32 and float32 would not be exact."""
    steps, size = round_half_away(bias * GRID), np.abs(scale)
    largest = float(np.abs(steps).max())
    is_like_fp16 = (round_11_bits(scale) == scale) & (size < 2.0**64) & ((size > 2.0**-64) | (size == 0))
    if largest >= _SURELY_IN_RANGE / 2 or not is_like_fp16.all():
        return None
    arrays = steps.astype(np.int32, order="C"), (scale / GRID).astype(np.float32, order="C")
    return ReadOut(bias.shape[1], *arrays, 0.0 if relu else -np.inf, largest, _SURELY_IN_RANGE)


class Convolution(NamedTuple):
    """The padding is (top, left); the size of the output implies the other two sides."""

    weights: Matrix
    read_out: ReadOut
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    drops: bool = True  # false for weights that stand for integers

    def record(self, tape: Tape, x: Array, out: Array) -> None:
        """Fill out [G, O, Ho, Wo] from x [G, U, H, W]."""
        matrix, (groups, outputs, rows, columns) = self.weights, out.shape
        if (groups, outputs) != self.read_out.bias.shape or len(x) != groups:
            raise ValueError(f"input {x.shape} and output {out.shape} do not fit the weights")
        terms, (_, count, fields) = x.shape[1] * prod(matrix.taps), matrix.blocks.shape
        layout = count * fields if len(matrix.blocks) > 1 else 0, count, terms
        weights = Weights(matrix.data, matrix.blocks, *layout, matrix.format, matrix.step, matrix.palettes, self.drops)
        if rows * columns <= _MAX_DOT_POSITIONS and rows * columns * terms <= records.MAX_DOT_INPUTS:
            self._dot(tape, x, out, weights)
        else:
            self._multiply(tape, x, out, weights)

    def _dot(self, tape: Tape, x: Array, out: Array, weights: Weights) -> None:
        (groups, outputs, rows, columns), taps, (down, across) = out.shape, self.weights.taps, self.stride
        x = padded(tape, x, self.padding, ((rows - 1) * down + taps[0], (columns - 1) * across + taps[1]))
        windows = x[..., None, None] if taps == (1, 1) else sliding_window_view(x, taps, axis=(2, 3))
        inputs = dense(tape, windows[:, :, ::down, ::across].transpose(0, 2, 3, 1, 4, 5))
        results = out if 1 in (rows, columns) else tape.temporary(out.shape)
        out_strides = results.strides[0], results.strides[1], results.strides[3 if columns > 1 else 2]

        # In the order of their addresses, so that the CPU foresees the next.
        order = np.argsort(weights.blocks[0, :, records.OFFSET])
        weights, positions = weights._replace(blocks=np.ascontiguousarray(weights.blocks[:, order])), rows * columns
        in_words = out_strides[0] // _WORD, out_strides[1] // _WORD, out_strides[2] // _WORD
        x_strides = positions * weights.terms, weights.terms
        record = Dot(results, in_words, inputs, x_strides, positions, weights, self.read_out)
        tape.add(
            record,
            groups * weights.block_count,
            groups * positions * (0.04 * outputs * weights.terms + 20 * weights.block_count),
        )
        if results is not out:
            move(tape, results, out)

    def _multiply(self, tape: Tape, x: Array, out: Array, weights: Weights) -> None:
        """Each phase of the stride gets a plane of its own, where a term's inputs are adjacent for all positions.

        The planes are wider than the output by what the taps reach over, and those positions are thrown away.
        """
        (groups, outputs, rows, columns), taps, (down, across) = out.shape, self.weights.taps, self.stride
        height, width = rows + (taps[0] - 1) // down, columns + (taps[1] - 1) // across
        phases = min(down, taps[0]), min(across, taps[1])
        x = padded(tape, x, self.padding, ((height - 1) * down + phases[0], (width - 1) * across + phases[1]))
        if self.stride != (1, 1):
            strides = *x.strides, down * x.strides[2], across * x.strides[3]
            x = dense(tape, as_strided(x, (*x.shape[:2], *phases, height, width), strides))
        elif not x[0, 0].flags.c_contiguous:
            x = dense(tape, x)
        offsets = _offsets(x.shape[1], x.strides[1] // _WORD, taps, self.stride, (height, width))

        is_direct = out[0, 0].flags.c_contiguous and (rows == 1 or width == columns)
        results = out if is_direct else tape.temporary((groups, outputs, rows, width))
        positions, widest = (rows - 1) * width + columns, int(weights.blocks[..., records.COUNT].max())
        job_blocks, job_positions, jobs = _divide(groups, weights.block_count, widest, positions, weights.terms)
        out_strides, x_group = (results.strides[0] // _WORD, results.strides[1] // _WORD), x.strides[0] // _WORD
        record = Multiply(
            results, out_strides, x, x_group, offsets, positions, job_blocks, job_positions, weights, self.read_out
        )
        tape.add(
            record, jobs, 0.012 * groups * (outputs + 8) * (weights.terms + 8) * align(positions, records.POSITION_STEP)
        )
        if not is_direct:
            move(tape, results[..., :columns], out)


@lru_cache(maxsize=256)
def _offsets(channels: int, channel_stride: int, taps: Pair, stride: Pair, plane: Pair) -> Array:
    channel, row, column = np.ogrid[:channels, : taps[0], : taps[1]]
    phase = row % stride[0] * min(stride[1], taps[1]) + column % stride[1]
    found = channel * channel_stride + (phase * plane[0] + row // stride[0]) * plane[1] + column // stride[1]
    return np.ascontiguousarray(found, np.int64)


@lru_cache(maxsize=256)
def _divide(groups: int, blocks: int, widest: int, positions: int, terms: int) -> tuple[int, int, int]:
    """A job's blocks and positions, and the number of jobs. Each widens its own weights and inputs, so few are best."""
    vectors, threads = -(-positions // records.POSITION_STEP), thread_count()
    least_slices, least_bands = (
        -(-blocks // (records.MAX_JOB_OUTPUTS // widest)),
        -(-positions // records.MAX_JOB_POSITIONS),
    )

    def cost(cuts: Pair) -> float:
        """Of the thread that ends last, in units of one output at one vector of positions."""
        job_blocks, job_vectors = -(-blocks // cuts[0]), -(-vectors // cuts[1])
        jobs = groups * -(-blocks // job_blocks) * -(-vectors // job_vectors)
        return -(-jobs // threads) * (
            (job_blocks * widest + 8) * job_vectors + 0.25 * job_blocks * widest + 256 / terms
        )

    spare = [more for more in (0, 1, 2, 3, 5, 7, 11, 15, 23, 31, 63) if more < 2 * threads - 1]
    slices, bands = min(((least_slices + a, least_bands + b) for a in spare for b in spare), key=cost)
    job_blocks, job_vectors = -(-blocks // slices), -(-vectors // bands)
    return (
        job_blocks,
        job_vectors * records.POSITION_STEP,
        groups * -(-blocks // job_blocks) * -(-vectors // job_vectors),
    )


class Winograd(NamedTuple):
    """Without an overflow, the even and the odd columns of Winograd's form are each one sum over three forms."""

    sides: tuple[Convolution, ...]
    left: int

    @classmethod
    def of(cls, weights: Array, ends: ReadOut, stride: Pair, padding: Pair) -> "Winograd":
        g0, g1, g2, g3 = transform_weights(weights)[..., None]
        # The sum of one form is the difference between two partial sums, so half the limit keeps it in range too.
        halved = ends._replace(limit=ends.limit / 2)
        sides = (in_blocks(np.concatenate(forms, axis=2)) for forms in ((g0, g1, g2), (g1, -g2, -g3)))
        return cls(tuple(Convolution(each, halved, stride, (padding[0], 0)) for each in sides), padding[1])

    def record(self, tape: Tape, x: Array, out: Array) -> None:
        (groups, channels, height, _), pairs = x.shape, -(-out.shape[-1] // 2)
        wide = padded(tape, x, (0, self.left), (height, 2 * pairs + 2))
        forms = tape.temporary((groups, len(INPUT_FORMS), channels, height, pairs))
        for form, (i, sign, j) in enumerate(INPUT_FORMS):
            columns = [wide[..., first : first + 2 * pairs : 2] for first in (i, j)]
            combine(tape, Formula(PlanarOp.ADD, second=sign), columns, forms[:, form])
        for first, side in enumerate(self.sides[: out.shape[-1]]):
            side.record(
                tape,
                forms.reshape(groups, -1, height, pairs)[:, first * channels :][:, : 3 * channels],
                out[..., first::2],
            )


def sums_in_order(inputs: Array, weights: Array, bias: Array, drops: bool = True) -> Array:
    """`mac.sums`, compiled. The leading axes of the three are the same."""
    (terms, positions), outputs = inputs.shape[-2:], weights.shape[-2]
    sums = np.repeat(round_half_away(bias * GRID)[..., None], positions, axis=-1)
    arrays = sums, np.ascontiguousarray(inputs, np.float64), np.ascontiguousarray(weights, np.float64)
    tape = Tape()
    tape.add(
        AddInOrder(*arrays, outputs, terms, positions, drops), bias.size, 0.2 * bias.size * terms * max(positions, 16)
    )
    tape.run_now()
    return sums
