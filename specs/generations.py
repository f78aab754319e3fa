"""One record for each generation, and the register file that it describes."""

import re
from collections.abc import Mapping
from enum import IntEnum, StrEnum
from functools import cache
from importlib import import_module
from typing import NamedTuple

from anetools.specs.arithmetic import M1_SUMS, M4_SUMS, Arithmetic
from anetools.specs.compiler import CompilerQuirks, Events
from anetools.specs.fields import HEADER, Block, Field, Register
from anetools.specs.formats import CODE_BINARY_POINT
from anetools.specs.rates import A19_RATES, M1_RATES, M2_RATES, M3_RATES, M4_RATES, M5_RATES, Rates

CORES = 16
L2_SIZE = 2 << 20
L2_ALIGNMENT = 16  # bytes of its addresses and strides
TEXT_BAR, CONSTANTS_BAR, SCRATCH_BAR = 0, 1, 3


class Feature(StrEnum):
    """What only some generations do, or are known to do."""

    SHARED_SOURCE_WORD = "shared-source-word"  # one L2 word has the types of both sources
    SHARED_SOURCE_DMA = "shared-source-dma"  # source 1's DMA enable and interleave serve source 2 too
    NE_DEPTH = "ne-depth"  # an NE task runs once for each depth slice
    REDUCE_DEPTH = "reduce-depth"  # a reduction covers depth too
    ALIGNED_LAYOUT = "aligned-layout"  # blocks of weights at fixed strides, and a stream for the table
    WIDE_UNICAST = "wide-unicast"  # a core takes several channels of a copy or a pool at a time
    PRODUCT = "product"  # the NE multiplies pairs of channels
    REPORTED_HANGS = "reported-hangs"  # the settings of `verify/placement.py` were tried on it


class Evidence(IntEnum):
    """What is published of a chip, for the rules that most programs use."""

    NONE = 0
    PROGRAMS = 1  # the output of Apple's compiler
    RESULTS = 2  # that, and results from a device


class Traits(NamedTuple):
    """Everything that differs from one generation to the next."""

    name: str
    cpusubtype: int
    chips: str  # its products, which are its other names: "M4 family, A17 Pro" answers to m4 and a17
    registers: str | None  # its table's module in `specs.registers`
    arithmetic: Arithmetic
    quirks: CompilerQuirks
    rates: Rates
    features: frozenset[Feature]
    evidence: Evidence = Evidence.NONE
    verdicts_from: str | None = None  # without verdicts of Apple's on this chip, `plan` infers them from that one
    linked_tasks: bool = False  # each task points at the next; otherwise each states its size and the next follows
    dense_records: bool = False  # a record is a run of words; otherwise there are masked and relative records too
    bars_in_header: bool = False  # the header names each DMA's BAR; otherwise a relative record does
    writes_every_register: bool = False  # an unwritten register reads as 0; otherwise it holds its reset value
    first_bar: int = 6  # of the inputs and outputs
    kernel_segment: bool = False  # the compiler keeps coefficients out of __TEXT
    sparse_mask_bits: int = 16
    driver_file_alignment: int | None = None  # of the constants after the tasks, if it has .ane files
    driver_abi: int | None = None  # of its Linux driver

    @property
    def products(self) -> list[str]:
        return re.findall(r"\b[ma]\d+\b", self.chips.lower())


_LATER = frozenset({Feature.ALIGNED_LAYOUT, Feature.REDUCE_DEPTH, Feature.WIDE_UNICAST})
_H16_QUIRKS = CompilerQuirks(
    Events(0, 0x68, 0x4000000),
    Events(0xFFF800, 0x68, 0x60),
    gain_joins_linear=True,
    code_binary_point=CODE_BINARY_POINT,
    dataset_bar=4,
)

# No sum from an M3 or from H18 is published. Each is taken to add like the chip before it.
# fmt: off
KNOWN = {each.name: each for each in (
    Traits(
        "h13", 4, "M1 family, A14", registers="h13", arithmetic=M1_SUMS, rates=M1_RATES, evidence=Evidence.RESULTS,
        quirks=CompilerQuirks(Events(0x400, 0x8, 0x22), Events(0xFFF800, 0x68, 0x6A), widest_pair_patch=9,
                              uneven_pieces=True, sparse_under_stride=True, slices_with_gain=True, splits_rows=True,
                              widens_int8=True),
        features=frozenset({Feature.SHARED_SOURCE_WORD, Feature.SHARED_SOURCE_DMA, Feature.NE_DEPTH,
                            Feature.REPORTED_HANGS}),
        linked_tasks=True, dense_records=True, bars_in_header=True, writes_every_register=True,
        first_bar=4, sparse_mask_bits=8, driver_file_alignment=16, driver_abi=1,
    ),
    Traits(
        "h14", 5, "M2 family, A15", registers="h14", arithmetic=M1_SUMS, rates=M2_RATES, evidence=Evidence.RESULTS,
        quirks=CompilerQuirks(Events(0, 0x8, 0x22), Events(0xFFF800, 0x68, 0x68), sparse_under_stride=True,
                              slices_with_gain=True, debug_events_per_task=1, dataset_id=0xE),
        features=_LATER | {Feature.SHARED_SOURCE_WORD, Feature.PRODUCT}, first_bar=4, driver_file_alignment=64,
        driver_abi=2,
    ),
    Traits(
        "h15", 6, "M3 family, A16", registers="h15", arithmetic=M1_SUMS, rates=M3_RATES, evidence=Evidence.PROGRAMS,
        quirks=CompilerQuirks(Events(0, 0x8, 0x3000022), Events(0xFFF800, 0x68, 0x68), dataset_bar=4), features=_LATER,
    ),
    Traits(
        "h16", 7, "M4 family, A17 Pro", registers="h16", arithmetic=M4_SUMS, rates=M4_RATES, evidence=Evidence.RESULTS,
        quirks=_H16_QUIRKS, features=_LATER, kernel_segment=True, driver_abi=3,
    ),
    Traits(
        "h17", 9, "M5 family, A18", registers="h17", arithmetic=M4_SUMS, rates=M5_RATES, evidence=Evidence.RESULTS,
        quirks=_H16_QUIRKS._replace(winograd=True, gain_joins_table=True), features=_LATER, kernel_segment=True,
        driver_abi=3,
    ),
    Traits(
        "h18", 10, "A19", registers="h18", arithmetic=M4_SUMS, rates=A19_RATES, evidence=Evidence.PROGRAMS,
        quirks=_H16_QUIRKS._replace(gain_joins_table=True), features=_LATER, kernel_segment=True,
    ),
)}
# fmt: on
_UNDESCRIBED = {1: "h11", 3: "h12"}


class Generation:
    """One generation's register file. Without a register table, its tasks can only be kept as words."""

    def __init__(self, traits: Traits) -> None:
        self.traits, self.name = traits, traits.name
        self.described = traits.registers is not None
        blocks: tuple[Block, ...] = ()
        defaults: Mapping[str, int] = {}
        moved: Mapping[str, str] = {}
        if self.described:
            table = import_module(f"anetools.specs.registers.{traits.registers}")
            blocks, defaults, moved = table.BLOCKS, table.DEFAULTS, table.MOVED
        self.blocks = {block.name: block for block in blocks}
        self.registers = {r.address: r for block in blocks for r in block.registers.values()}
        self.fields = {f"{r.path}.{f.name}": (r, f) for r in self.registers.values() for f in r.fields.values()}
        # Code names a field by its first path, wherever this generation keeps it.
        self.fields |= {path: self.fields[here] for path, here in moved.items()}
        self.defaults = dict.fromkeys(self.registers, 0)
        for path, value in defaults.items():
            for each in {path.replace("*", str(core)) for core in range(CORES)}:
                register, field = self.fields[each]
                self.defaults[register.address] = field.put(self.defaults[register.address], value)
        # The last header word exists only when the task announces a dependency.
        self.header_words = sum(address >= HEADER for address in self.registers) - 1

    def __repr__(self) -> str:
        return self.name

    def register(self, address: int) -> Register:
        """The register at an address; one without fields where the table has none."""
        return self.registers.get(address) or Register(f"reg_{address:05x}", address)

    def field(self, path: str) -> Field:
        return self.fields[path][1]

    def address(self, path: str) -> int:
        return self.fields[path][0].address

    def path(self, path: str) -> str:
        """What this generation calls a field."""
        register, field = self.fields[path]
        return f"{register.path}.{field.name}"

    def beside(self, path: str, name: str) -> str:
        """The path of `name` in the register that holds a field."""
        return f"{self.fields[path][0].path}.{name}"


@cache
def by_cpusubtype(cpusubtype: int) -> Generation:
    for traits in KNOWN.values():
        if traits.cpusubtype == cpusubtype:
            return Generation(traits)
    name = _UNDESCRIBED.get(cpusubtype, f"subtype{cpusubtype}")
    like = KNOWN["h13"] if cpusubtype < KNOWN["h13"].cpusubtype else KNOWN["h15"]  # in its container
    return Generation(
        like._replace(
            name=name, cpusubtype=cpusubtype, chips="unknown", registers=None, first_bar=4, driver_file_alignment=None
        )
    )


def known_names() -> dict[str, Traits]:
    """By each generation's own name, then by its products'."""
    products = {product: each for each in KNOWN.values() for product in each.products}
    return KNOWN | dict(sorted(products.items()))


def by_name(name: str) -> Generation:
    """Raises KeyError for a name that is no generation."""
    numbers = {n: each.cpusubtype for n, each in known_names().items()} | {n: c for c, n in _UNDESCRIBED.items()}
    number = name.removeprefix("subtype")
    if number != name and number.isascii() and number.isdigit() and len(number) <= 10 and int(number) < 1 << 32:
        return by_cpusubtype(int(number))
    return by_cpusubtype(numbers[name])


class CoreRegisters(NamedTuple):
    """The addresses that set up one core's coefficient stream."""

    config: int
    base: int
    size: int


@cache
def core_registers(generation: Generation) -> tuple[CoreRegisters, ...]:
    block = generation.blocks["kernel_dma_src"].registers
    names = ("coeff_dma_cfg", "coeff_base", "coeff_size")
    return tuple(CoreRegisters(*(block[f"{name}_{core}"].address for name in names)) for core in range(CORES))
