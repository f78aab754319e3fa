"""The M1's published rates, and how far estimates from them are off. docs/cost.md has the sources."""

from typing import NamedTuple

GENERATION = "h13"  # whose rates these are
PEAK_RATE = 11e12  # operations a second; a multiply-add is two
KERNEL_DMA_RATE, TILE_DMA_RATE = 37.99e9, 59.08e9  # bytes a second
TASK_SECONDS = 2.8e-6
SLOW_SHARE, SLOW_SHARE_MARGIN = 1 << 20, 16 << 10  # kernel DMA is slow where a core's bytes are so near a multiple
WINOGRAD_PRODUCTS = 4 / 6  # of a direct convolution's: two outputs of three taps take four


class Platform(NamedTuple):
    floor: float  # seconds of one call
    copy_rate: float | None  # bytes a second, where the call copies its inputs and outputs
    median_error: float  # of the estimates, as benchmarks/timings.py measures it
    timings: int  # how many published timings that error is over


# No source times the engine alone, so its error is that of all the platforms together.
PLATFORMS = {
    "engine": Platform(0.0, None, 0.21, 55),
    "linux": Platform(40e-6, None, 0.37, 6),
    "macos-m1": Platform(190e-6, 2e9, 0.26, 15),
    "macos-m1-max": Platform(190e-6, 7e9, 0.20, 34),
}
