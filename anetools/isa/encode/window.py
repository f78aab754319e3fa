"""The window that the NE and pooling share, to its registers."""

from anetools.isa.encode.writes import Writes
from anetools.isa.operation import Window
from anetools.isa.window import FILL, PADDING, PHASES, POSITIONS, SIZE, STRIDE


def encode_window(writes: Writes, window: Window) -> None:
    writes.update(POSITIONS, window.positions)
    writes.update(SIZE, window.size)
    writes.update(STRIDE, window.stride)
    writes.update(PADDING, window.padding)
    writes.update(PHASES, window.phases)
    writes[FILL] = window.fill
