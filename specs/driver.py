"""The Linux driver's .ane file: a header without a magic number, then tasks and constants."""

from construct import Array, Int32ul, Int64ul, Struct

BARS = 32
FIRST_SLOT = 4  # the driver's library expects the outputs from here on, then the inputs
PAYLOAD_OFFSETS = (0x1000, 0x800)  # as published files have it; as eiln's libane reads it
SHAPES_OFFSET = 0xA8  # of `nchw`
CONSTANTS_ALIGNMENT = 16  # the driver itself points BAR 1 at this boundary after the tasks

Header = Struct(
    "size" / Int64ul,  # of the payload
    "td_size" / Int32ul,  # of the first task
    "td_count" / Int32ul,
    "tsk_size" / Int64ul,
    "krn_size" / Int64ul,
    "src_count" / Int32ul,
    "dst_count" / Int32ul,
    "tiles" / Array(BARS, Int32ul),  # pages for each BAR
    "nchw" / Array(BARS * 6, Int64ul),  # for each BAR: N, C, H, W, channel stride, row stride
)
