"""Which fields belong to each of a task's ports: its two sources and its result."""

from typing import NamedTuple

from anetools.specs.generations import Generation


class PortFields(NamedTuple):
    """The paths of one port's fields. Strides are in the order of a view's."""

    name: str
    dtype: str
    selector: str
    selector_enable: str
    dma_base: str
    dma_strides: tuple[str, ...]
    dma_format: str
    l2_base: str
    l2_strides: tuple[str, ...]

    def base(self, in_dram: bool) -> str:
        return self.dma_base if in_dram else self.l2_base

    def strides(self, in_dram: bool) -> tuple[str, ...]:
        return self.dma_strides if in_dram else self.l2_strides

    def bar(self, chip: Generation) -> str:
        """Where the task names this port's BAR."""
        return self.selector if chip.traits.bars_in_header else chip.beside(self.dma_base, "bar")


def _port(name: str, dtype: str, selector: str, enable: str, dma: str) -> PortFields:
    return PortFields(
        name,
        f"common.channel_cfg.{dtype}",
        f"header.bases.{selector}",
        f"header.bases.{enable}",
        f"{dma}base.addr",
        tuple(f"{dma}{axis}_stride.stride" for axis in ("group", "depth", "plane", "row")),
        f"{dma}fmt",
        f"l2.{name}_base.addr",
        tuple(f"l2.{name}_{axis}_stride.stride" for axis in ("group", "depth", "channel", "row")),
    )


PORTS = {
    port.name: port
    for port in (
        _port("src1", "in_fmt", "rbase0", "rbe0", "tile_dma_src.src1_"),
        _port("src2", "src2_in_fmt", "rbase1", "rbe1", "tile_dma_src.src2_"),
        _port("result", "out_fmt", "wbase", "wbe", "tile_dma_dst."),
    )
}
FIRST, SECOND, RESULT = PORTS.values()
SOURCE_ENABLE, RESULT_ENABLE = "tile_dma_src.src1_dma_cfg.en", "tile_dma_dst.dma_cfg.en"
SOURCE_TYPE, SOURCE2_TYPE, RESULT_TYPE = "l2.src_cfg.type", "l2.src_cfg.src2_type", "l2.result_cfg.type"
SOURCE2_ENABLE = "tile_dma_src.src2_dma_cfg.en"
