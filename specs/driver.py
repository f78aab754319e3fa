"""The Linux driver: its ioctls, and its .ane file, which is a header without a magic number, tasks and constants."""

from construct import Array, Int32sl, Int32ul, Int64ul, Padding, Struct

BARS = 32
FIRST_SLOT = 4  # the driver's library expects the outputs from here on, then the inputs
PAYLOAD_OFFSETS = (0x1000, 0x800)  # as published files have it; as eiln's libane reads it
SHAPES_OFFSET = 0xA8  # of `nchw`
PAGE_SHIFT, SMALL_TILE_SHIFT = 14, 9  # `tiles` counts pages, or 512 bytes in omarchy's whole-program files
IDLE_PORT = 0x8880  # the DMA config word that omarchy's libane takes for an unused port
SECOND_INPUT_PORT = 0x33880  # the word that Apple's compiler gives a source 2 that reads an input

Header = Struct(
    "size" / Int64ul,  # of the payload
    "td_size" / Int32ul,  # of the first task
    "td_count" / Int32ul,
    "tsk_size" / Int64ul,
    "krn_size" / Int64ul,
    "src_count" / Int32ul,
    "dst_count" / Int32ul,  # on H14 a version, always 1
    "tiles" / Array(BARS, Int32ul),  # the size of each slot's buffer
    "nchw" / Array(BARS * 6, Int64ul),  # for each slot: N, C, H, W, channel stride, row stride
)

NODE = "/dev/accel/accel0"
FIRST_ADDRESS, ADDRESS_WINDOW = 0x4000, 0xE0000000  # the one address space that all open files share
NETWORK_ID = 0x40  # the driver's, which every client writes into the first task
VERSION_STRINGS = {"name": b"ane", "date": b"20230103", "description": b"Apple Neural Engine driver"}

VERSION, BO_INIT, BO_FREE, SUBMIT = 0xC0406400, 0xC0186441, 0xC0086442, 0xC0986443
ARGUMENTS = {
    VERSION: Struct(
        "version" / Array(3, Int32sl),
        Padding(4),
        "name_length" / Int64ul,
        "name" / Int64ul,
        "date_length" / Int64ul,
        "date" / Int64ul,
        "description_length" / Int64ul,
        "description" / Int64ul,
    ),
    BO_INIT: Struct("handle" / Int32ul, "pad" / Int32ul, "size" / Int64ul, "offset" / Int64ul),
    BO_FREE: Struct("handle" / Int32ul, "pad" / Int32ul),
    SUBMIT: Struct(
        "tsk_size" / Int64ul,
        "td_count" / Int32ul,
        "td_size" / Int32ul,
        "handles" / Array(BARS, Int32ul),
        "btsp_handle" / Int32ul,
        "pad" / Int32ul,
    ),
}
