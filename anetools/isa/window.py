"""The window that the NE and pooling share: registers to a Window, and back."""

from anetools.coefficients.layout import Pair
from anetools.isa.operation import Window
from anetools.isa.registers import Registers

FILL = "l2.l2_cfg.padding_mode"
POSITIONS = ("common.out_dim.height", "common.out_dim.width")
SIZE, STRIDE, PADDING, PHASES = (
    (f"common.conv_cfg.{rows}", f"common.conv_cfg.{columns}")
    for rows, columns in (("kh", "kw"), ("sy", "sx"), ("pad_top", "pad_left"), ("oy", "ox"))
)


def decode_window(r: Registers) -> Window:
    def pair(paths: tuple[str, str], rule: str = "zero-window") -> Pair:
        return r.positive(paths[0], rule), r.positive(paths[1], rule)

    padding = r[PADDING[0]], r[PADDING[1]]
    return Window(pair(POSITIONS, "zero-extent"), pair(SIZE), pair(STRIDE), padding, pair(PHASES), r.name(FILL))


def require_defined_edges(r: Registers, window: Window, taps: Pair, extent: Pair, gather: str) -> None:
    """Refuse what windows that leave the input would make of it. `gather` is sum, or names a pool."""
    overhang = window.overhang(taps, extent)
    is_sum = gather in ("sum", "pool sum", "pool avg")
    if is_sum and window.fill in ("negative", "positive") and window.leaves(taps, extent):
        r.refuse(FILL, "zero or replicate under a sum whose window leaves the input")
    for axis in (0, 1) if gather != "sum" else ():
        if window.padding[axis] >= taps[axis]:
            r.refuse(PADDING[axis], f"under {taps[axis]}, so that every pooling window meets the input")
        if overhang[axis] >= taps[axis]:
            most = (extent[axis] + window.padding[axis] - 1) // window.stride[axis] + 1
            r.refuse(POSITIONS[axis], f"at most {most}, so that every pooling window meets the input")
