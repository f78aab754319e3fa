"""A view to the registers of its port."""

from anetools.isa.operation import View
from anetools.specs.ports import (
    SECOND,
    Port,
)

Values = dict[str, float | str]
"""Field values by path: enums by name, and floats as numbers."""


def encode_view(port: Port, view: View) -> Values:
    """The H13 fields of a view, other than the L2 type and the DMA enable."""
    values: Values = {port.dtype: view.dtype, port.base(view.in_dram): view.base}
    # Like the compiler, give an axis of extent 1 the span of those inside it.
    span = max(view.end - view.base + 63 & -64, 64) if view.in_dram else 0
    for path, extent, stride in zip(port.strides(view.in_dram), view.rows, view.strides, strict=True):
        values[path] = stride if extent > 1 else min(span, 1 << 30)
    if view.in_dram:
        wide, word = view.dtype == "float16", port.dma_format
        values |= {port.selector: view.space, port.selector_enable: 1}
        values |= {f"{word}.mem_fmt": view.dtype, f"{word}.truncate": 3 * wide}
        if port is not SECOND:
            values |= {f"{word}.fmt_mode": wide, f"{word}.interleave": view.interleave}
    return values
