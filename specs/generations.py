"""A generation as data: its framing, its registers, their defaults and what is known to work on it."""

from collections.abc import Mapping
from enum import StrEnum
from functools import cache
from importlib import import_module
from typing import NamedTuple

from anetools.specs.arithmetic import BY_GENERATION, Arithmetic
from anetools.specs.fields import HEADER, Block, Field, Register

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


class Traits(NamedTuple):
    name: str
    cpusubtype: int
    chips: str
    linked_tasks: bool = False  # each task points at the next; otherwise each states its size and the next follows
    dense_records: bool = False  # a record is a run of words; otherwise there are masked and relative records too
    bars_in_header: bool = False  # the header names each DMA's BAR; otherwise a relative record does
    writes_every_register: bool = False  # an unwritten register reads as 0; otherwise it holds its reset value
    first_bar: int = 6  # of the inputs and outputs
    kernel_segment: bool = False  # the compiler keeps coefficients out of __TEXT
    sparse_mask_bits: int = 16
    features: frozenset[Feature] = frozenset()

    @property
    def arithmetic(self) -> Arithmetic:
        """Where its rounding differs from other chips'. Only the described generations have one."""
        return BY_GENERATION[self.name]


_H13_FEATURES = frozenset({Feature.SHARED_SOURCE_WORD, Feature.SHARED_SOURCE_DMA, Feature.NE_DEPTH})
_LATER = frozenset({Feature.ALIGNED_LAYOUT, Feature.REDUCE_DEPTH, Feature.WIDE_UNICAST})

# fmt: off
_H13 = Traits("h13", 4, "M1 family, A14", first_bar=4, sparse_mask_bits=8, features=_H13_FEATURES,
              linked_tasks=True, dense_records=True, bars_in_header=True, writes_every_register=True)
KNOWN = {each.name: each for each in (
    _H13,
    Traits("h14", 5, "M2 family, A15", first_bar=4, features=_LATER | {Feature.SHARED_SOURCE_WORD, Feature.PRODUCT}),
    Traits("h15", 6, "M3 family, A16", features=_LATER),
    Traits("h16", 7, "M4 family, A17 Pro", kernel_segment=True, features=_LATER),
    Traits("h17", 9, "M5 family, A18", kernel_segment=True, features=_LATER),
    Traits("h18", 10, "A19", kernel_segment=True, features=_LATER),
)}
# fmt: on
_UNDESCRIBED = {1: "h11", 3: "h12"}


class Generation:
    """One generation's register file. Without a register table, its tasks can only be kept as words."""

    def __init__(self, traits: Traits) -> None:
        self.traits, self.name = traits, traits.name
        self.described = traits.name in KNOWN
        blocks: tuple[Block, ...] = ()
        defaults: Mapping[str, int] = {}
        moved: Mapping[str, str] = {}
        if self.described:
            table = import_module(f"anetools.specs.registers.{traits.name}")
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
    if cpusubtype < _H13.cpusubtype:
        return Generation(_H13._replace(name=name, cpusubtype=cpusubtype, chips="unknown"))
    return Generation(Traits(name, cpusubtype, "unknown", first_bar=4))


def by_name(name: str) -> Generation:
    """Raises KeyError for a name that is no generation."""
    numbers = {each.name: each.cpusubtype for each in KNOWN.values()} | {n: c for c, n in _UNDESCRIBED.items()}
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
