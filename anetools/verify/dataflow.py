"""Which bytes are defined, task by task. This follows from the descriptors alone, whatever the inputs are.

Reading undefined bytes is no fault in itself: a result that depends on them is marked with the read that
brought them in, and that read is reported only if its mark reaches an output.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import Fault
from anetools.base.tensors import ELEMENT_SIZES
from anetools.isa import strided
from anetools.isa.coefficients.layout import Pair
from anetools.isa.operation import CHAIN, CHANNEL, COLUMN, DEPTH, ROW, Neural, Operation, View, Window
from anetools.program.buffers import Buffer, is_packed, tensor_view
from anetools.specs.coefficients import TABLE_SIZE
from anetools.specs.generations import Generation
from anetools.specs.ports import PORTS
from anetools.verify import addressing

# A byte's state. Those between are marks, so that the minimum over a result's inputs is its state.
_UNWRITTEN, DEFINED = 0, 0xFF
_WORDS = {1: "uint8", 2: "uint16"}  # hold the states of an element of that size


class Dataflow:
    def __init__(self, chip: Generation, buffers: Mapping[int, Buffer], states: Mapping[int, Array] = {}) -> None:
        """`states` are those of the buffers that earlier tasks have used."""
        self.chip, self.buffers = chip, buffers
        self.states = {space: np.zeros(each.size, np.uint8) for space, each in buffers.items() if not _is_full(each)}
        self.states |= states
        # Views that are wholly defined. Tasks come back to the same few, and only a marked write can spoil one.
        self._defined: dict[int, set[View]] = {space: set() for space in self.states}
        self.reads: list[Fault] = []
        self.chained: Array | None = None
        for buffer in buffers.values():
            if buffer.tensor and buffer.kind == "input":
                self._write(tensor_view(buffer.tensor), None)

    def step(self, index: int, operation: Operation) -> None:
        operands = []
        for port, source in zip(PORTS.values(), operation.sources, strict=False):
            operands.append(self._read(source.view, index, port.base(source.view.in_dram)))
        weights = self._read_kernel(operation, index)
        for source, states in zip(operation.sources, operands, strict=True):
            if source.kept:
                self._write(source.kept, states)
        if weights is None and all(states is None for states in operands):
            self._write(operation.result, None)
        else:
            self._write(operation.result, _propagate(operation, operands, weights))

    def output_faults(self) -> Iterator[Fault]:
        reported: set[Fault] = set()
        for buffer in self.buffers.values():
            states = self._states(tensor_view(buffer.tensor)) if buffer.tensor and buffer.kind == "output" else None
            if states is None:
                continue
            reads = [read for read in self._reads_behind(states) if read not in reported]
            reported.update(reads)
            yield from reads
            if (written := np.count_nonzero(states != _UNWRITTEN)) < states.size:
                found = f"{written} of its elements written"
                yield Fault("unwritten-output", f"outputs.{buffer.name}", found, f"all {states.size}")

    def result_faults(self, result: View) -> list[Fault]:
        """The undefined reads that reach the result of the latest task."""
        states = self._states(result)
        return [] if states is None else self._reads_behind(states)

    def _reads_behind(self, states: Array) -> list[Fault]:
        counts = np.bincount(states.reshape(-1), minlength=DEFINED + 1)
        return [self.reads[mark] for mark in np.flatnonzero(counts[1:DEFINED])]

    def _states(self, view: View) -> Array | None:
        """Each element's state, or None where all are defined."""
        if view.space not in self.states:
            return self.chained if view.space == CHAIN else None
        if view in self._defined[view.space]:
            return None
        states = _element_states(addressing.load(self.states[view.space], view, _WORDS[ELEMENT_SIZES[view.dtype]]))
        if states is None:
            self._defined[view.space].add(view)
        return states

    def _read(self, view: View, index: int, field: str) -> Array | None:
        states = self._states(view)
        if states is None or states.min() > _UNWRITTEN:
            return states
        unwritten = states == _UNWRITTEN
        *outer, column = (int(at) for at in np.unravel_index(unwritten.argmax(), states.shape))
        outer[CHANNEL], lane = divmod(outer[CHANNEL], view.interleave)
        offset = view.base + (column * view.interleave + lane) * ELEMENT_SIZES[view.dtype]
        offset += sum(at * stride for at, stride in zip(outer, view.strides, strict=True))
        offset %= self.buffers[view.space].size  # L2 wraps
        found = f"a read of {np.count_nonzero(unwritten)} elements that nothing wrote"
        found += f", the first at {self.buffers[view.space].name}+{offset:#x}"
        if len(self.reads) < DEFINED - 1:
            self.reads.append(Fault("undefined-read", self.chip.path(field), found, "0 that reach an output", index))
        states[unwritten] = len(self.reads)
        return states

    def _read_kernel(self, operation: Operation, index: int) -> Array | None:
        """The state of each output channel's coefficients, as [group, channel]."""
        kernel = operation.kernel
        if not kernel:
            return None
        layout, field = kernel.layout, "kernel_dma_src.coeff_base_0.addr"
        spans = [(*kernel.table_at, TABLE_SIZE)] if kernel.table_at else []
        parts: list[tuple[int | slice, slice, View]] = []
        if kernel.space in self.states and layout.is_matrix:
            if _element_states(addressing.load_weights(self.states[kernel.space], kernel, "uint16")) is not None:
                parts += strided.matrix_blocks(kernel)
        elif kernel.space in self.states:
            spans += [(kernel.space, offset, size) for _, offset, size in kernel.streams]
        parts += [(slice(None), slice(None), View(s, at, (1, 1, 1, 1, n), (0,) * 4, "uint8")) for s, at, n in spans]
        channels = None
        for group, outputs, view in parts:
            if (states := self._read(view, index, field)) is not None:
                channels = np.full((layout.groups, layout.outputs), DEFINED, np.uint8) if channels is None else channels
                worst = states[0, 0, 0].min(axis=0) if view.dtype == "float16" else states.min()
                channels[group, outputs] = np.minimum(channels[group, outputs], worst)
        return channels

    def _write(self, view: View, states: Array | None) -> None:
        if view.space == CHAIN:
            self.chained = states
            return
        if view.space not in self.states:
            return
        defined, size = self._defined[view.space], ELEMENT_SIZES[view.dtype]
        if states is not None:
            defined.clear()
        elif view in defined:
            return
        else:
            defined.add(view)
            states = np.asarray(DEFINED, np.uint8)
        both_bytes = states.astype(np.uint16) * np.uint16(0x0101) if size == 2 else states
        addressing.store(self.states[view.space], view, np.asarray(both_bytes))


def _is_full(buffer: Buffer) -> bool:
    """Whether every byte is defined from the start, so that it needs no states."""
    if buffer.tensor and buffer.tensor.is_state:
        return True
    if buffer.tensor and buffer.kind == "input":
        return is_packed(buffer.tensor)
    return buffer.kind == "constants"


def _element_states(words: Array) -> Array | None:
    """The worse state of each element's bytes, or None where all are defined."""
    if words.min() == np.iinfo(words.dtype).max:
        return None
    return np.asarray(np.minimum(words >> 8 * (words.itemsize - 1), words & 0xFF), np.uint8)


def _propagate(operation: Operation, operands: list[Array | None], weights: Array | None) -> Array:
    engine, states = operation.engine, np.full(operation.shape, DEFINED, np.uint8)
    for number, (source, operand) in enumerate(zip(operation.sources, operands, strict=True)):
        if operand is not None:
            operand = operand.swapaxes(CHANNEL, COLUMN) if source.transposed else operand
            pairs = number and not isinstance(engine, Neural) and engine.kind == "gain_offset"
            states = np.minimum(states, operand.min(axis=ROW, keepdims=True) if pairs else operand)
    if isinstance(engine, Neural):
        grouped = states.reshape(*states.shape[:CHANNEL], -1, engine.fan_in, *states.shape[ROW:]).min(axis=ROW)
        states = _over_windows(grouped, engine.window, engine.taps)
        if weights is not None:
            states = np.minimum(states, weights[:, None, :, None, None])
        states = states.repeat(engine.window.phases[0], ROW).repeat(engine.window.phases[1], COLUMN)
    elif engine.window:
        states = _over_windows(states, engine.window, engine.window.size)
    elif engine.kind == "reduce":
        states = states.min(axis=(DEPTH, ROW, COLUMN), keepdims=True)
    states = np.broadcast_to(states, operation.computed_shape)
    return states.swapaxes(CHANNEL, COLUMN) if operation.transposed else states


def _over_windows(states: Array, window: Window, taps: Pair) -> Array:
    fill = None if window.fill == "replicate" else DEFINED
    return np.asarray(strided.windows(states, window, taps, fill).min(axis=(-2, -1)))
