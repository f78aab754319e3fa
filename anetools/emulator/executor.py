"""Running a program's tasks, for a `Device` and for a session alike.

A task's path is kernel DMA, its operands, an engine and its result. `step` takes one task down it in Python. `replay`
takes them all down it as recorded kernel calls, and leaves to `step` those that no kernel covers or that raise a flag.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple
from weakref import finalize

import numpy as np

from anetools.base.arrays import Array
from anetools.base.tensors import Bytes
from anetools.emulator.context import Context, rectified
from anetools.emulator.formula import Formula
from anetools.emulator.memory import Memory, laid_out
from anetools.emulator.neural_engine import NeuralEngine
from anetools.emulator.planar_engine import PlanarEngine
from anetools.emulator.replay import moves, neural, planar
from anetools.emulator.replay.tape import TEMPORARY, Recording, Replayer, Tape, aligned, thread_count
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.operation import CHAIN, CHANNEL, COLUMN, Kernel, Neural, Operation, PlanarOp, View
from anetools.specs.generations import L2_SIZE, Generation
from anetools.verify import addressing
from anetools.verify.validity import read_coefficients

Engine = NeuralEngine | PlanarEngine

_MAX_SIDE_BY_SIDE, _MAX_TEMPORARY_BYTES = 32, 1 << 22  # of one group of tasks
_WORTH_KEEPING = 1 << 20  # bytes
_RELU = Formula(PlanarOp.ADD, second=0.0, low=0.0)


class Plan(NamedTuple):
    """What is known of a task before it runs."""

    chip: Generation
    operation: Operation
    coefficients: Coefficients | None  # those that are constant, less any weights that are read in place


class Executed(NamedTuple):
    """What a task read and made. The arrays may lie in memory, and are valid until the next task runs."""

    operands: list[Array]  # as the engine saw them
    coefficients: Coefficients
    result: Array
    hides_infinity: bool  # the engine made one on the way, which the result need not show

    @property
    def has_wide_bytes(self) -> bool:
        """Whether a uint8 tensor holds more than booleans."""
        return any(each.dtype == np.uint8 and each.max() > 1 for each in (*self.operands, self.result))


def make_engine(chip: Generation, operation: Operation, coefficients: Coefficients) -> Engine:
    engine = operation.engine
    if isinstance(engine, Neural):
        return NeuralEngine(operation, engine, coefficients)
    return PlanarEngine(operation, engine, chip.traits.arithmetic)


class Constants:
    """The buffers that no task writes, and the coefficients in them."""

    def __init__(self, spaces: Mapping[int, Bytes]) -> None:
        self.spaces = spaces
        self.found: dict[Kernel | None, Coefficients] = {None: Coefficients()}
        self.stored: dict[Kernel | None, neural.Matrix] = {}

    def keep(self, operation: Operation, coefficients: Coefficients) -> None:
        """Take a task's coefficients. Weights that the kernels can read where they lie are not kept a second time."""
        kernel, engine = operation.kernel, operation.engine
        if not kernel or kernel in self.found:
            return
        assert isinstance(engine, Neural)
        is_matrix = coefficients.weights is not None and not (engine.unicast or engine.winograd)
        if is_matrix and (matrix := neural.as_stored(kernel, coefficients, self.spaces[kernel.space])):
            self.stored[kernel], coefficients = matrix, coefficients._replace(weights=None, indexes=None)
        self.found[kernel] = coefficients

    def whole(self, kernel: Kernel | None, known: Coefficients) -> Coefficients:
        """With the weights too, if they are constant."""
        if not (kernel and kernel.layout.weights and known.weights is None and kernel.space in self.spaces):
            return known
        if not kernel.layout.aligned:
            return read_coefficients(kernel, dict(self.spaces))
        weights = addressing.load_weights(np.frombuffer(self.spaces[kernel.space], np.uint8), kernel, "float16")
        return known._replace(weights=weights.reshape(kernel.layout.weight_shape((1, 1))))


class _Span(NamedTuple):
    space: int
    start: int
    end: int


class Executor:
    """Whoever makes one has checked the tasks. Any of the `aliased` BARs may share bytes with each other."""

    def __init__(
        self, chip: Generation, operations: Sequence[Operation], constants: Constants, aliased: frozenset[int]
    ) -> None:
        self._constants, self._aliased = constants, aliased
        self.plans = [Plan(chip, each, self._known(each.kernel)) for each in operations]
        self.chain_bytes = max((each.result.size for each in operations if each.result.space == CHAIN), default=0)
        self._engines: dict[int, Engine] = {}  # of the tasks that have been stepped
        self._spares: dict[int, Array] = {}
        self._whole: dict[Kernel | None, Coefficients] = {}

    def borrow(self, space: int, size: int, owner: object) -> Array:
        """Working memory for as long as its owner lives. A large one is kept for the next run: fresh pages are slow."""
        if size < _WORTH_KEEPING:
            return aligned(size)
        buffer = self._spares.pop(space, None)
        buffer = aligned(size) if buffer is None else buffer
        finalize(owner, self._spares.__setitem__, space, buffer)
        return buffer

    def _known(self, kernel: Kernel | None) -> Coefficients | None:
        is_only_weights = kernel and kernel.layout.is_matrix and not kernel.layout.table
        return self._constants.found.get(kernel, Coefficients() if is_only_weights else None)

    def _meet(self, these: Sequence[_Span], those: Sequence[_Span]) -> bool:
        return any(
            a.start < b.end and b.start < a.end if a.space == b.space else {a.space, b.space} <= self._aliased
            for a in these
            for b in those
        )

    @np.errstate(invalid="ignore", over="ignore", divide="ignore")
    def step(self, index: int, memory: Memory, context: Context) -> Executed:
        """Raises Refused if coefficients that are read only now do not fit their layout."""
        operation = self.plans[index].operation
        engine, coefficients = self._kernel_dma(index, memory)
        operands = self._fetch_operands(operation, memory)
        if context.probe:
            for operand in operands:
                context.probe.note("input", ~np.isfinite(operand), "an operand is already infinite or NaN")

        in_place = memory.in_place(operation.result)
        result = np.empty(operation.result.shape, memory.dtype(operation.result)) if in_place is None else in_place
        hides_infinity = engine(operands, _swapped(result, operation.transposed), context)
        if in_place is None:
            memory.store(operation.result, result)
        return Executed(operands, coefficients, result, hides_infinity)

    def _kernel_dma(self, index: int, memory: Memory) -> tuple[Engine, Coefficients]:
        """The task's engine, with all of its coefficients."""
        chip, operation, known = self.plans[index]
        kernel = operation.kernel
        if known is None:
            assert kernel
            coefficients = read_coefficients(kernel, {kernel.packed_space: memory.packed_bytes(kernel).data})
            engine = make_engine(chip, operation, coefficients)
        else:
            if kernel not in self._whole:
                self._whole[kernel] = self._constants.whole(kernel, known)
            coefficients = self._whole[kernel]
            engine = self._engines.get(index) or self._engines.setdefault(
                index, make_engine(chip, operation, coefficients)
            )
        if kernel and kernel.layout.is_matrix and coefficients.weights is None:
            assert isinstance(engine, NeuralEngine)
            engine = engine.with_weights(memory.load_weights(kernel).reshape(kernel.layout.weight_shape((1, 1))))
            coefficients = engine.coefficients
        return engine, coefficients

    def _fetch_operands(self, operation: Operation, memory: Memory) -> list[Array]:
        """A task reads all of its operands before it writes, even where they share bytes."""
        written, fetched = _spans(operation.written_views), []
        for source in operation.sources:
            elements = memory.load(source.view)
            fetched.append(elements.copy() if self._meet(_spans([source.view]), written) else elements)
        operands = []
        for source, elements in zip(operation.sources, fetched, strict=True):
            if source.kept:
                memory.store(source.kept, elements)
            operands.append(_swapped(rectified(elements) if source.relu else elements, source.transposed))
        return operands

    def replay(self, first: int, memory: Memory, watched: Array) -> Iterator[int]:
        """Run the tasks from `first` on. Yields those that the caller must `step` before it asks for the next.

        `watched` has for each task the flags that stop it, with its operands intact. The caller may change it.
        """
        index, recording = first, self._recording
        temporaries = {TEMPORARY: self.borrow(TEMPORARY, recording.temporary_bytes, memory)}
        replayer = Replayer(recording, memory.spaces | temporaries, watched)
        while index < len(self.plans):
            index, left = replayer.run(index) if index in recording.stretches else (index + 1, [index])
            yield from left

    @cached_property
    def _recording(self) -> Recording:
        tape, most = Tape(), _MAX_SIDE_BY_SIDE if thread_count() > 1 else 1
        count, group_reads, group_writes = 0, list[_Span](), list[_Span]()
        for index, (chip, operation, coefficients) in enumerate(self.plans):
            kernel, kept = operation.kernel, _spans(operation.written_views[:-1])
            reads, writes = _spans([source.view for source in operation.sources]), _spans(operation.written_views)
            if kernel and kernel.layout.is_matrix and kernel.space not in self._constants.spaces:
                reads.append(_Span(kernel.space, *addressing.weight_span(kernel)))
            is_fp16 = all(view.dtype == "float16" for _, view in operation.ports)
            engine = make_engine(chip, operation, coefficients) if is_fp16 and coefficients is not None else None
            if not (engine and engine.is_recordable) or self._meet(reads, kept):
                count = 0
                continue
            is_full = count in (0, most) or tape.temporary_bytes > _MAX_TEMPORARY_BYTES
            if is_full or self._meet(reads + writes, group_writes) or self._meet(writes, group_reads):
                tape.start_group()
                count, group_reads, group_writes = 0, [], []
            count, group_reads, group_writes = count + 1, group_reads + reads, group_writes + writes
            tape.start_task(index)
            self._record(tape, operation, engine, overwrites=self._meet(reads, writes))
        return tape.finish()

    def _record(self, tape: Tape, operation: Operation, engine: Engine, overwrites: bool) -> None:
        operands = []
        for source in operation.sources:
            elements = _record_load(tape, source.view)
            if source.kept:
                _record_store(tape, source.kept, elements)
            if source.relu:
                elements, fetched = tape.temporary(elements.shape), elements
                planar.combine(tape, _RELU, [fetched], elements)
            operands.append(_swapped(elements, source.transposed))

        view, kernel = operation.result, operation.kernel
        if isinstance(engine, NeuralEngine) and engine.is_copy and not overwrites:
            return _record_store(tape, view, _swapped(operands[0], operation.transposed), is_computed=True)
        is_direct = not (overwrites or view.wraps or view.interleave > 1)
        out = (
            _swapped(_record_load(tape, view), operation.transposed)
            if is_direct
            else tape.temporary(operation.computed_shape)
        )
        if isinstance(engine, PlanarEngine):
            engine.record(tape, operands, out)
        else:
            engine.record(tape, operands[0], out, self._weights_in_place(tape, kernel, engine))
        if not is_direct:
            _record_store(tape, view, _swapped(out, operation.transposed))

    def _weights_in_place(self, tape: Tape, kernel: Kernel | None, engine: NeuralEngine) -> neural.Matrix | None:
        if not (kernel and kernel.layout.weights and engine.coefficients.weights is None):
            return None
        data, stored = tape.stand_in(kernel.space, 0, 1), self._constants.stored.get(kernel)
        return stored._replace(data=data) if stored else neural.Matrix(data, neural.matrix_blocks(kernel), (1, 1))


def _spans(views: Sequence[View]) -> list[_Span]:
    return [_Span(view.space, *span) for view in views for span in view.spans]


def _swapped(elements: Array, is_transposed: bool) -> Array:
    return elements.swapaxes(CHANNEL, COLUMN) if is_transposed else elements


def _wrapped_pieces(tape: Tape, view: View, unwrapped: Array) -> Iterator[tuple[Array, Array]]:
    """The words up to the end of L2 and those from its start, each beside its place in a copy without the break."""
    split = (L2_SIZE - view.base) // 2
    for offset, own in (view.base, unwrapped[:split]), (0, unwrapped[split:]):
        yield tape.stand_in(view.space, offset, own.nbytes).view(np.float16), own


def _buffer(tape: Tape, view: View) -> Array:
    """The bytes from a view's base on. Where it wraps, they are a copy."""
    if not view.wraps:
        return tape.stand_in(view.space, view.base, view.end - view.base)
    unwrapped = tape.temporary(((view.end - view.base) // 2,))
    for words, own in _wrapped_pieces(tape, view, unwrapped):
        moves.move(tape, words, own)
    return unwrapped.view(np.uint8)


def _interleaved(buffer: Array, view: View, elements: Array) -> Iterator[tuple[Array, Array]]:
    """The whole rows of channels and then the last, shorter one: as they are stored, and among the elements."""
    (groups, depth, channels, rows, columns), step = view.shape, view.interleave
    whole, rest = divmod(channels, step)
    for first, count, lanes in (0, whole, step), (whole, 1, rest):
        if count and lanes:
            shape = groups, depth, count, lanes, rows, columns
            strides = *view.strides[:3], 2, view.strides[3], 2 * step
            own = elements[:, :, first * step : first * step + count * lanes].reshape(shape)
            yield np.ndarray(shape, np.float16, buffer, first * view.strides[CHANNEL], strides), own


def _record_load(tape: Tape, view: View) -> Array:
    view = laid_out(view)
    buffer = _buffer(tape, view)
    if view.interleave == 1:
        return np.ndarray(view.shape, np.float16, buffer, 0, (*view.strides, 2))
    elements = tape.temporary(view.shape)
    for stored, own in _interleaved(buffer, view, elements):
        moves.move(tape, stored, own)
    return elements


def _record_store(tape: Tape, view: View, elements: Array, is_computed: bool = False) -> None:
    view = laid_out(view)
    buffer = _buffer(tape, view)
    for stored, own in _interleaved(buffer, view, elements):
        moves.move(tape, own, stored, is_computed)
    for words, own in _wrapped_pieces(tape, view, buffer.view(np.float16)) if view.wraps else ():
        moves.move(tape, own, words)
