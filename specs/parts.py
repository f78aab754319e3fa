"""The part of the chip that each register belongs to. A task ignores the parts that it does not use."""

from anetools.specs.fields import Register
from anetools.specs.ports import PORTS

ALWAYS, NE, PE, WINDOW = "always", "ne", "pe", "window"
SECOND_SOURCE, SOURCE_DMA = "two sources", "dma sources"
STREAMS = "streams"  # the cores' bases and sizes, which count only for the cores that are enabled

_STRIDES = {path for port in PORTS.values() for path in (*port.dma_strides, *port.l2_strides)}
_BY_NAME = {"pe_source_cfg": PE, "src2_cfg": SECOND_SOURCE, "conv_cfg": WINDOW}


def dma_of(port: str) -> str:
    return f"dma {port}"


def l2_of(port: str) -> str:
    return f"l2 {port}"


def part_of(register: Register) -> str:
    """Each stride is a part of its own, named by its path, since an axis of extent 1 does not use it."""
    stride = f"{register.path}.stride"
    if stride in _STRIDES:
        return stride
    if register.name.startswith(("coeff_base", "coeff_size")):
        return STREAMS
    if register.block in ("ne", "kernel_dma_src"):
        return NE
    if register.block == "pe":
        return PE
    port = register.name.partition("_")[0]
    if register.block == "tile_dma_src":
        return dma_of(port) if port in PORTS else SOURCE_DMA
    if register.block == "tile_dma_dst":
        return dma_of("result")
    if register.block == "l2" and port in PORTS and register.name.endswith("_base"):
        return l2_of(port)
    return _BY_NAME.get(register.name, ALWAYS)
