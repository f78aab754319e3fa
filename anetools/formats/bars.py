"""The BARs that tasks name, found and changed in their registers, so that undecodable tasks count too."""

from collections.abc import Iterable, Iterator, Mapping

from anetools.base.tensors import Bytes, align
from anetools.isa.kernel_dma import KERNEL_BAR, KERNEL_BAR_ENABLE, KERNEL_BASE, TABLE_BASE
from anetools.isa.task import Task
from anetools.program.stream_fields import with_values
from anetools.specs.coefficients import STREAM_ALIGNMENT
from anetools.specs.generations import CORES, Generation
from anetools.specs.ports import FIRST, PORTS, RESULT, RESULT_TYPE, SECOND, SOURCE2_TYPE, SOURCE_TYPE, PortFields

Moves = Mapping[int, tuple[int, int]]
"""Each old BAR's new one, and the offset in it."""

_PORT_TYPES = {FIRST: SOURCE_TYPE, SECOND: SOURCE2_TYPE, RESULT: RESULT_TYPE}
_BASES = (*(port.dma_base for port in _PORT_TYPES), KERNEL_BASE, TABLE_BASE)


def uses_dma(chip: Generation, task: Task, port: PortFields) -> bool:
    """Of a port's four types, 0 is L2 and 3 is a chain."""
    return task.get(chip, _PORT_TYPES[port]) in (1, 2)


def port_bars(chip: Generation, task: Task) -> Iterator[tuple[PortFields, int]]:
    """Each port that uses tile DMA, with its BAR."""
    for port in _PORT_TYPES:
        if uses_dma(chip, task, port):
            in_header = chip.traits.bars_in_header
            yield port, task.get(chip, port.selector) if in_header else task.bars.get(chip.address(port.dma_base), 0)


def kernel_bars(chip: Generation, task: Task) -> set[int]:
    if chip.traits.bars_in_header:
        return {task.get(chip, KERNEL_BAR)} if task.get(chip, KERNEL_BAR_ENABLE) else set()
    return {task.bars[at] for at in map(chip.address, (KERNEL_BASE, TABLE_BASE)) if at in task.bars}


def dma_bars(chip: Generation, tasks: Iterable[Task]) -> tuple[set[int], set[int]]:
    """Those that are read, and those that are written."""
    read, written = set[int](), set[int]()
    for task in tasks:
        read |= kernel_bars(chip, task)
        for port, bar in port_bars(chip, task):
            (written if port is RESULT else read).add(bar)
    return read, written


def joined(sections: Mapping[int, Bytes], target: int) -> tuple[Bytes, Moves]:
    """The sections end to end on one BAR, in the order given."""
    if len(sections) == 1:
        return next(iter(sections.values())), {bar: (target, 0) for bar in sections if bar != target}
    data, moves = bytearray(), {}
    for bar, section in sections.items():
        data += bytes(align(len(data), STREAM_ALIGNMENT) - len(data))
        moves[bar] = target, len(data)
        data += section
    return memoryview(data).toreadonly(), moves


def rebased(chip: Generation, task: Task, moves: Moves) -> Task:
    if not chip.traits.bars_in_header:
        return _rebased_records(chip, task, moves)
    cores = [core for core in range(CORES) if task.get(chip, f"kernel_dma_src.coeff_dma_cfg_{core}.en")]
    selectors = [(port.selector, port.selector_enable, [port.dma_base]) for port in PORTS.values()]
    selectors.append((KERNEL_BAR, KERNEL_BAR_ENABLE, [f"kernel_dma_src.coeff_base_{core}.addr" for core in cores]))
    for selector, enable, bases in selectors:
        if task.get(chip, enable) and task.get(chip, selector) in moves:
            bar, shift = moves[task.get(chip, selector)]
            shifted = {base: task.get(chip, base) + shift for base in bases if shift}
            task = with_values(chip, task, shifted | {selector: bar})
    return task


def _rebased_records(chip: Generation, task: Task, moves: Moves) -> Task:
    shifts = {path: moves.get(task.bars.get(chip.address(path), -1), (0, 0))[1] for path in _BASES}
    task = with_values(chip, task, {path: task.get(chip, path) + shift for path, shift in shifts.items() if shift})
    return task._replace(bars={at: moves[bar][0] if bar in moves else bar for at, bar in task.bars.items()})
