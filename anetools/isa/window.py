"""The window that the NE and pooling share."""

from anetools.isa.coefficients.layout import Pair
from anetools.isa.operation import Fill, Window
from anetools.isa.registers import Registers

FILL = "l2.l2_cfg.padding_mode"
POSITIONS = ("common.out_dim.height", "common.out_dim.width")
SIZE = ("common.conv_cfg.kh", "common.conv_cfg.kw")
STRIDE = ("common.conv_cfg.sy", "common.conv_cfg.sx")
PADDING = ("common.conv_cfg.pad_top", "common.conv_cfg.pad_left")
PHASES = ("common.conv_cfg.oy", "common.conv_cfg.ox")


def decode_window(r: Registers) -> Window:
    def pair(paths: tuple[str, str], rule: str = "zero-window") -> Pair:
        return r.positive(paths[0], rule), r.positive(paths[1], rule)

    return Window(
        positions=pair(POSITIONS, "zero-extent"),
        size=pair(SIZE),
        stride=pair(STRIDE),
        padding=(r[PADDING[0]], r[PADDING[1]]),
        phases=pair(PHASES),
        fill=Fill(r.name(FILL)),
    )


def require_fill_for_sum(r: Registers, window: Window, taps: Pair, extent: Pair) -> None:
    """What a sum makes of infinite padding is unknown."""
    if window.fill in (Fill.NEGATIVE, Fill.POSITIVE) and window.leaves(taps, extent):
        r.refuse(FILL, "zero or replicate under a sum whose window leaves the input")


def require_windows_meet_input(r: Registers, window: Window, extent: Pair) -> None:
    """What a pool makes of padding alone is unknown."""
    overhang = window.overhang(window.size, extent)
    for axis, size in enumerate(window.size):
        if window.padding[axis] >= size:
            r.refuse(PADDING[axis], f"under {size}, so that every pooling window meets the input")
        if overhang[axis] >= size:
            maximum = (extent[axis] + window.padding[axis] - 1) // window.stride[axis] + 1
            r.refuse(POSITIONS[axis], f"at most {maximum}, so that every pooling window meets the input")
