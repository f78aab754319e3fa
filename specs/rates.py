"""How fast each chip is, as others have published it. Base, Pro and Max differ; a source says which it measured."""

from typing import NamedTuple


class Rate(NamedTuple):
    value: float
    source: str
    borrowed_from: str | None = None  # where none is published for this chip: whose it is

    def lent(self, chip: str, factor: float = 1.0) -> "Rate":
        if self.borrowed_from:
            return self._replace(value=self.value * factor)
        source = f"the {chip}'s" + ", scaled as the fp16 rate" * (factor != 1)
        return Rate(self.value * factor, source, chip)


class Rates(NamedTuple):
    fp16: Rate  # operations a second; a multiply-add is two
    int8: Rate  # the same, where both the weights and the input are 8-bit integers
    weights: Rate  # bytes a second of kernel DMA
    activations: Rate  # bytes a second of tile DMA, each way
    call: Rate  # seconds of the shortest call on macOS
    copies: Rate  # bytes a second at which such a call copies its inputs and outputs
    # Of estimates of whole networks, as benchmarks/latencies.py measures it. By default, over those of all chips.
    median_error: float = 0.15
    timings: int = 43  # how many published latencies that is over


_GUIDE, _STUDY = "sbryngelson/ane-guide", "751K/Apple-Neural-Engine-Microarchitecture-Study-M6"

M1_RATES = Rates(
    fp16=Rate(11e12, "Apple's rating"),
    int8=Rate(1.4 * 11e12, f"the low end of 1.4 to 2 times fp16; {_GUIDE}"),
    weights=Rate(37.99e9, "M1; Eileen Yoon"),
    activations=Rate(59.08e9, "M1, reads; Eileen Yoon"),
    call=Rate(190e-6, _GUIDE),
    copies=Rate(7.5e9, "M1 Max, whole calls of a ReLU; sbryngelson/ANEForge"),
    median_error=0.49,
    timings=9,
)


def _scaled_from_m1(rate: Rate, fp16: float) -> Rate:
    """A unit is taken to do as much in a cycle as the M1's, and the fp16 rate to follow the clock."""
    return rate.lent("M1", fp16 / M1_RATES.fp16.value)


# The M5's "activation stream" is quoted as 24 GB/s. Its author's figure for the M1 is that of the host's copies, and
# the M1's own DMA is faster, so it serves as the rate of copies.
_M5_COPIES = Rate(24e9, f"M5, quoted as its activation stream; {_STUDY}")

M2_RATES = Rates(
    fp16=Rate(15.8e12, "Apple's rating"),
    int8=_scaled_from_m1(M1_RATES.int8, 15.8e12),
    weights=Rate(54e9, f"the slope of two matrix-vector products; {_GUIDE}"),
    activations=_scaled_from_m1(M1_RATES.activations, 15.8e12),
    call=Rate(130e-6, "the intercept of that line"),
    copies=M1_RATES.copies.lent("M1"),
    median_error=0.14,
    timings=4,
)
M3_RATES = Rates(
    fp16=Rate(18e12, "Apple's rating of the M3"),
    int8=_scaled_from_m1(M1_RATES.int8, 18e12),
    weights=Rate(124e9, "M3 Max, the slope of two matrix-vector products; chrishayuk/larql"),
    activations=_scaled_from_m1(M1_RATES.activations, 18e12),
    call=Rate(160e-6, "the intercept of that line"),
    copies=_M5_COPIES.lent("M5"),
    median_error=0.15,
    timings=17,
)
M4_RATES = Rates(
    fp16=Rate(18.5e12, f"M4; maderix, in {_STUDY}"),
    int8=Rate(36e12, f"M4; {_STUDY}"),
    weights=Rate(67e9, f"M4; {_STUDY}"),
    activations=_scaled_from_m1(M1_RATES.activations, 18.5e12),
    call=Rate(90e-6, f"M4; {_STUDY}"),
    copies=_M5_COPIES.lent("M5"),
    median_error=0.15,
    timings=9,
)
M5_RATES = Rates(
    fp16=Rate(19.6e12, f"M5; {_GUIDE}"),
    int8=Rate(1.87 * 19.6e12, "M5, 1.87 times fp16; cadamcat/llms-on-apple-neural-engine"),
    weights=Rate(145e9, f"M5; {_GUIDE}"),
    activations=_scaled_from_m1(M1_RATES.activations, 19.6e12),
    call=Rate(70e-6, f"M5 Pro; {_STUDY}"),
    copies=_M5_COPIES,
    median_error=0.07,
    timings=4,
)
RATE_NAMES = tuple(name for name, each in M1_RATES._asdict().items() if isinstance(each, Rate))
A19_RATES = Rates(**{name: getattr(M5_RATES, name).lent("M5") for name in RATE_NAMES})
