"""How long a task and a call take. docs/cost.md has the reasons, and benchmarks/latencies.py fits the constants."""

from typing import NamedTuple

from anetools.specs.generations import CORES
from anetools.specs.rates import M1_RATES, Rates

CAUSES = ("compute", "weights", "activations", "l2", "planar", "transposes", "overhead")
"""What a task's time is spent on."""

TASK_SECONDS = 44 / 1.14e9  # a layer's cycles in the model of Apple's compiler, at the M1's clock
MIN_POSITIONS = 32  # a core's 256 lanes hold at most 8 output channels, so with fewer positions some are idle
WINOGRAD_PRODUCTS = 4 / 6  # of a direct convolution's: two outputs of three taps take four
CPU_RATE, CPU_STREAM = 0.755e12, 100e9  # operations and bytes a second, as Core ML estimates them on an M4


class Constants(NamedTuple):
    """The fitted ones. The first two are the M1's; another chip's are scaled as its fp16 rate."""

    l2_rate: float  # bytes a second between L2 and the NE or the PE
    transpose_rate: float  # elements a second
    # Bytes a second of calls from Python, on the two machines whose single layers are published.
    copy_in: float
    m1_copy_out: float
    m1_max_copy_out: float


FITTED = Constants(l2_rate=75e9, transpose_rate=13e9, copy_in=9.1e9, m1_copy_out=1.08e9, m1_max_copy_out=6.5e9)


class Platform(NamedTuple):
    floor: float | None = None  # seconds of one call; by default the chip's on macOS
    copies: bool = True
    median_error: float | None = None  # as benchmarks/latencies.py measures it; by default the chip's
    timings: int = 0  # how many published timings that error is over


PLATFORMS = {
    "engine": Platform(copies=False),  # which leaves out the first call, but waits for the others
    "linux": Platform(40e-6, False, 0.68, 6),
    "macos": Platform(),
    "macos-m1": Platform(190e-6, True, 0.36, 15),
    "macos-m1-max": Platform(190e-6, True, 0.17, 34),
}


class Work(NamedTuple):
    """All that a task's time depends on."""

    products: float  # that are made: without those of zero weights, and those that Winograd's form saves
    is_int8: bool
    cores: float  # how many are busy, on average
    positions: int  # of each output channel
    is_planar: bool
    l2_bytes: int  # that the engine reads and writes there, row padding included
    transposed: int  # elements
    weight_bytes: float
    read_bytes: int  # by tile DMA
    written_bytes: int


def task_times(work: Work, rates: Rates, constants: Constants = FITTED) -> dict[str, float]:
    """Seconds by cause. What is hidden behind something else is not counted, so they add up to the task's time."""
    clock = rates.fp16.value / M1_RATES.fp16.value
    lanes_in_use = max(work.cores, 1) / CORES * min(work.positions / MIN_POSITIONS, 1)
    compute = 2 * work.products / ((rates.int8 if work.is_int8 else rates.fp16).value * lanes_in_use)
    feed = work.l2_bytes / (constants.l2_rate * clock)
    # The lanes, L2 and tile DMA are stages of one pipeline, which goes at the pace of the slowest.
    engine = {"compute": compute} if compute > feed else {"planar" if work.is_planar else "l2": feed}
    engine["transposes"] = work.transposed / (constants.transpose_rate * clock)
    tiles = {"activations": max(work.read_bytes, work.written_bytes) / rates.activations.value}
    kernel = {"weights": work.weight_bytes / rates.weights.value}
    # In one pass over the lanes each weight is used as it arrives, though the two DMAs take turns. With more passes,
    # the kernel is loaded before the first.
    times = _longer(kernel | tiles, engine) if work.positions <= MIN_POSITIONS else kernel | _longer(tiles, engine)
    return dict.fromkeys(CAUSES, 0.0) | times | {"overhead": TASK_SECONDS / clock}


def _longer(*times: dict[str, float]) -> dict[str, float]:
    return max(times, key=lambda each: sum(each.values()))


def call_seconds(platform: str, rates: Rates) -> float:
    return PLATFORMS[platform].floor or rates.call.value


def copy_seconds(platform: str, rates: Rates, bytes_in: int, bytes_out: int, constants: Constants = FITTED) -> float:
    from_python = {"macos-m1": constants.m1_copy_out, "macos-m1-max": constants.m1_max_copy_out}
    if platform in from_python:
        return bytes_in / constants.copy_in + bytes_out / from_python[platform]
    return (bytes_in + bytes_out) / rates.copies.value if PLATFORMS[platform].copies else 0.0


def cpu_seconds(multiply_adds: int, moved_bytes: int) -> float:
    return max(2 * multiply_adds / CPU_RATE, moved_bytes / CPU_STREAM)
