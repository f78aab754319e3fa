"""What a task asks of the emulator, so that the limits can refuse it before anything is spent."""

from math import prod

from anetools.isa.operation import ROW, Neural, Operation

_ELEMENT_WORK = 32  # an element outside the MAC costs about as much as this many multiply-adds
BLOCK_WORK = 1 << 20  # and a block of runtime weights, which Python handles, as this many


def work_of(operation: Operation) -> int:
    engine, results = operation.engine, prod(operation.result.shape)
    reads = 1  # for each result, outside the MAC
    if engine.window and not operation.multiply_adds:
        reads = prod(engine.window.size) * (engine.fan_in if isinstance(engine, Neural) else 1)
    return operation.multiply_adds + _ELEMENT_WORK * (prod(operation.shape) + results * reads)


def working_memory(operation: Operation) -> int:
    """The bytes of a task's padded input, its weights and its result, each with one copy."""
    (rows, columns), engine, weights = operation.extent, operation.engine, 0
    if window := engine.window:
        below, right = window.overhang(window.size, operation.extent)
        rows, columns = rows + window.padding[0] + max(below, 0), columns + window.padding[1] + max(right, 0)
        # Shared and unity weights take no room in the file, but the kernels hold a set for each group.
        weights = operation.multiply_adds // prod(window.positions)
    return 4 * (prod(operation.shape[:ROW]) * rows * columns + weights + prod(operation.result.shape))
