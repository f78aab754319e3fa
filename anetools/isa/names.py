"""The names of BARs, L2 and the chain in summaries and comparisons."""

from anetools.isa.operation import CHAIN, L2
from anetools.specs.generations import CONSTANTS_BAR, SCRATCH_BAR
from anetools.tensors import Tensor


class Names(dict[int, str]):
    """What to call each space."""

    def __init__(self, tensors: tuple[Tensor, ...], kernel_bars: tuple[int, ...] = ()) -> None:
        super().__init__({L2: "L2", CHAIN: "chain", SCRATCH_BAR: "scratch"})
        self.update(dict.fromkeys((CONSTANTS_BAR, *kernel_bars), "constants"))
        self.update({tensor.bar: tensor.name for tensor in tensors})
        self.constant_bars = {CONSTANTS_BAR, *kernel_bars}

    def __missing__(self, bar: int) -> str:
        return f"bar{bar}"
