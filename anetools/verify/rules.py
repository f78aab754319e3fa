"""Every rule of `check`, by its stable name. `make docs` writes docs/check.md's tables from it."""

from enum import StrEnum
from typing import NamedTuple


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"


class Effect(StrEnum):
    """What breaking a placement rule does on a device, though the emulator runs the program."""

    HANG = "hang"
    CORRUPTION = "corruption"


class CheckRule(NamedTuple):
    severity: Severity
    meaning: str
    effect: Effect | None = None


def _error(meaning: str, effect: Effect | None = None) -> CheckRule:
    return CheckRule(Severity.ERROR, meaning, effect)


def _warning(meaning: str, effect: Effect | None = None) -> CheckRule:
    return CheckRule(Severity.WARNING, meaning, effect)


VALIDITY = {
    "unknown-mode": _error("A field has a value whose effect is unknown"),
    "unknown-bits": _error("A bit or a register without a known effect is set, in a part that the task uses"),
    "unknown-record": _error("A record has an unknown form or target (H14 and later)"),
    "unknown-table": _error("An activation LUT has an unknown mode"),
    "unwritten-register": _error("A register whose default is unknown is not written (H14 and later)"),
    "zero-extent": _error("A dimension, or the count of channels or groups, is 0"),
    "zero-window": _error("A kernel size, a stride or an upsampling factor is 0"),
    "zero-format": _error("A DMA's format word has an interleave of 0"),
    "shape-mismatch": _error("The output's dimensions do not follow from the input's"),
    "format-mismatch": _error("A DMA's element type differs from the task's or the tensor's"),
    "dma-disabled": _error("A DMA's enable or selector disagrees with the L2 type"),
    "unmapped-bar": _error("A DMA names a BAR that has no buffer"),
    "out-of-bounds": _error("A DMA passes the end of a tensor, of scratch, of the constants or of L2"),
    "row-stride": _error("A DMA's row stride disagrees with its tensor's"),
    "overlapping-write": _error("The rows of a result share bytes"),
    "read-only-write": _error("A task writes into an input or the constants"),
    "unwritten-output": _error("An output, or part of one, is never written"),
    "undefined-read": _error("An output depends on L2, scratch or padding that nothing wrote"),
    "missing-table": _error("A task in LUT mode has no LUT"),
    "missing-stream": _error("A core with channels has no coefficient stream"),
    "stream-length": _error("A stream's length does not fit its layout"),
    "sparse-block": _error("A sparse block's packets do not fit its length or its lanes"),
    "broken-chain": _error("A chained task has no partner of the same shape"),
    "broken-link": _error("A link, a size or the task count leads to no task"),
    "task-count": _error("The task count skips tasks"),
    "tensor-layout": _error("DMA cannot address a tensor's type or strides"),
    "bar-slots": _error("An H13 program needs more than 32 BARs"),
    "address-window": _error("The buffers exceed the device's 3.5 GiB of addresses"),
}

DRIVER_FILES = {
    "driver-output-bar": _error("A .ane file's tasks write another BAR than its header's output"),
    "driver-input-bar": _error("A .ane file's input is on another BAR than its header implies"),
    "driver-tiling": _error("libane cannot tile a tensor of an H13 .ane file"),
    "driver-payload": _error("An H14 .ane file's payload is not as its loader demands"),
    "driver-ports": _error("libane refuses an H14 .ane file's port table, or a task leaves its ports"),
    "driver-binding": _error("Without a port table, libane binds an H14 .ane file's BARs to the wrong buffers"),
    "driver-load": _error("The H16 and H17 Linux driver refuses an .hwx that was made for it"),
    "driver-container": _warning("The H16 and H17 Linux driver refuses an .hwx for macOS, or a model's"),
    "driver-surfaces": _warning("The H16 and H17 Linux driver takes only plain fp16: 1 to 3 inputs and one output"),
    "driver-constants": _warning("On H16 and H17, omarchy's libane binds no constants but `__KERN_0`"),
    "driver-input-order": _warning("omarchy's libane takes a .ane file's inputs in another order than the header's"),
}

# An error where a device was seen to fail, and a warning where Apple's compiler merely never does otherwise.
PLACEMENT = {
    "zero-tile": _error("A task's tile height is 0", Effect.HANG),
    "ne-patch": _error("An NE task's `patch_cfg` is not 0", Effect.HANG),
    "l2-stride": _error("An L2 channel stride is smaller than a row, or than a staged strip's row", Effect.HANG),
    "buffer-mode": _error("The L2 result word and the destination DMA disagree on `l2_buffer_mode`", Effect.HANG),
    "pe-direct-result": _error("A PE's direct result has strips that start inside a line of DMA", Effect.CORRUPTION),
    "dram-dependency": _error("A task does not wait for the DRAM result of the one before it", Effect.CORRUPTION),
    "source-routing": _error("On H13, `source_routing` does not name the sources in DRAM", Effect.CORRUPTION),
    "tile-height": _warning("A tile is taller than the output"),
    "patch-width": _warning("A PE's patch is under 16 or over 512 columns; over 256 with two sources from H14 on"),
    "strip-width": _warning("An NE's strip shifts are out of order, or its strips do not divide the padded width"),
    "small-source": _warning("Small source mode is set for over 64 output positions, or with Winograd's form"),
    "ne-direct-result": _warning("An NE's direct result has strips that start inside a line of DMA", Effect.CORRUPTION),
    "staging-stride": _warning("A staging area's strides leave no room for all channels, or for a window's edge"),
    "staging-bounds": _warning("A staging area or a result's ring passes the end of L2", Effect.CORRUPTION),
    "staging-overlap": _warning("A staging area or a ring overlaps another area of its task", Effect.CORRUPTION),
    "staging-clobber": _warning("A staging area or a ring overwrites a tensor that a later task reads from L2"),
    "accumulators": _warning("A core takes more channels at a time than its accumulators hold"),
    "core-share": _warning("A task has twice the cores that its channels need, or unicast has blocks of channels"),
    "kernel-memory": _warning("A core's stream is over 64 KiB, in a task of over 128 output positions"),
    "kernel-width": _warning("A kernel is wider than 8 at stride 1"),
    "l2-dependency": _warning("A task reads a result in L2 without a wait for the engine that writes it"),
    "weights-dependency": _warning("`tde` and `dtid` do not name the task that writes a task's coefficients"),
    "weights-overwrite": _warning("A result overwrites an earlier task's coefficients without `unknown_19`"),
    "dram-flags": _warning("On H13, `src_loc` or `dst_loc` disagrees with where a source or the result lies"),
    "live-outs": _warning("From H14 on, `live_outs` lacks a part of L2 that a later task reads"),
    "first-task": _warning("The first task does not set all four alias bits in both L2 words"),
    "last-task": _warning("The last task lacks an event or a flag that marks the end"),
    "text-boundary": _warning("A descriptor crosses a multiple of 16 KiB in the task stream"),
}

LINTS = {
    "extent-limit": _warning("A width, height or depth is over 16384, or there are over 65536 channels"),
    "kernel-limit": _warning("An fp16 kernel is wider than 13, or a kernel is taller than 29 or than its padded input"),
    "weight-limit": _warning("A task streams over 16 MiB of weights"),
    "runtime-batch": _warning("Runtime weights serve more than one batch element on H13"),
    "accumulator-range": _warning("Inputs of magnitude 1 can take a sum past the accumulator's 32768"),
    "tiny-weights": _warning("Most weights are so small that the MAC loses them on inputs under 1"),
    "slice-gain": _warning("A copy has a gain of 16, which turns magnitudes over 4094 into infinity"),
    "column-slice": _warning("A model slices at a column offset, where Apple's compiler adds a gain of 16"),
    "core-ml-refusal": _warning("Core ML keeps a layer of the model off the engine; see `ane plan`"),
    "core-ml-defect": _warning("A layer of the model meets a known defect of Apple's stack"),
    "pool-scale": _warning("A pool has a `final_scale`, which is not known to act there"),
    "stray-coefficients": _warning("The padding of a coefficient stream is not zero, as when weights lie too late"),
}

RULES = VALIDITY | DRIVER_FILES | PLACEMENT | LINTS
