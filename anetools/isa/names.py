"""What summaries and comparisons call BARs, L2, the chain and a task's table."""

from collections.abc import Mapping

from anetools.base.tensors import Bytes, Tensor
from anetools.isa.operation import CHAIN, L2, Kernel
from anetools.numerics.table import Table, parse_table
from anetools.specs.coefficients import TABLE_SIZE
from anetools.specs.generations import CONSTANTS_BAR, SCRATCH_BAR


class Names(dict[int, str]):
    """What to call each space. With the bytes of the constants, by BAR, it can find a task's table too."""

    def __init__(
        self, tensors: tuple[Tensor, ...], kernel_bars: tuple[int, ...] = (), constants: Mapping[int, Bytes] = {}
    ) -> None:
        super().__init__({L2: "L2", CHAIN: "chain", SCRATCH_BAR: "scratch"})
        self.constant_bars = {CONSTANTS_BAR, *kernel_bars}
        self.update(dict.fromkeys(self.constant_bars, "constants"))
        self.update({tensor.bar: tensor.name for tensor in tensors})
        self._constants = constants

    def __missing__(self, bar: int) -> str:
        return f"bar{bar}"

    def table_of(self, kernel: Kernel) -> Table | None:
        """The table that all of a task's cores load, if it is among the constants."""
        if kernel.table_at:
            bar, offsets = kernel.table_at[0], {kernel.table_at[1]}
        else:
            bar, offsets = kernel.space, {stream.offset for stream in kernel.streams}
        section = self._constants.get(bar, b"")
        copies = {bytes(section[offset : offset + TABLE_SIZE]) for offset in offsets}
        if not kernel.layout.table or len(copies) != 1:
            return None
        data = copies.pop()
        return parse_table(data) if len(data) == TABLE_SIZE else None
