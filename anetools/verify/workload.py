"""The work and memory that a task takes on the emulator, so that the limits can refuse it in advance."""

from math import prod

from anetools.base.limits import ELEMENT_WORK
from anetools.isa.operation import ROW, Neural, NeuralMode, Operation

BLOCK_WORK = 1 << 20  # and a block of runtime weights, which Python handles, as this many
_MULTIPLY_ADD_SECONDS, _ELEMENT_SECONDS, _LOOK_UP_SECONDS, _TASK_SECONDS = 15e-9, 12e-9, 1.5e-9, 100e-6


def numpy_seconds(operation: Operation) -> float:
    """Roughly what NumPy takes, to decide whether the compiled kernels are worth loading."""
    engine = operation.engine
    is_look_up = isinstance(engine, Neural) and engine.mode == NeuralMode.COPY
    for_elements = prod(operation.shape) * (_LOOK_UP_SECONDS if is_look_up else _ELEMENT_SECONDS)
    return _TASK_SECONDS + operation.multiply_adds * _MULTIPLY_ADD_SECONDS + for_elements


def elements_checked(operation: Operation) -> int:
    """The most elements that following a task's undefined bytes can look at. It does no arithmetic."""
    window = operation.engine.window
    return prod(operation.shape) + prod(operation.result.shape) * (prod(window.size) if window else 1)


def work_of(operation: Operation) -> int:
    engine, results = operation.engine, prod(operation.result.shape)
    reads = 1  # for each result, outside the MAC
    if engine.window and not operation.multiply_adds:
        reads = prod(engine.window.size) * (engine.fan_in if isinstance(engine, Neural) else 1)
    return operation.multiply_adds + ELEMENT_WORK * (prod(operation.shape) + results * reads)


def working_memory(operation: Operation) -> int:
    """The bytes of a task's working elements, each in fp16 and with one copy."""
    return 4 * working_elements(operation)


def working_elements(operation: Operation) -> int:
    """Those of a task's padded input, its weights and its result."""
    (rows, columns), engine, weights = operation.extent, operation.engine, 0
    if window := engine.window:
        below, right = window.overhang(window.size, operation.extent)
        rows, columns = rows + window.padding[0] + max(below, 0), columns + window.padding[1] + max(right, 0)
        # Shared and unity weights take no room in the file, but the kernels hold a set for each group.
        weights = operation.multiply_adds // prod(window.positions)
    return prod(operation.shape[:ROW]) * rows * columns + weights + prod(operation.result.shape)
