"""What the Linux drivers' three ABIs share: the node, its common ioctls, and the .ane file of H13 and H14."""

from typing import NamedTuple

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

FOLDER = "/dev/accel"
NODE = f"{FOLDER}/accel0"
FIRST_ADDRESS, ADDRESS_WINDOW = 0x4000, 0xE0000000  # the one address space that all open files share
VERSION_STRINGS = {"name": b"ane", "date": b"20230103", "description": b"Apple Neural Engine driver"}


class Call(NamedTuple):
    """An ioctl. A field named `pad` must be 0."""

    name: str
    number: int
    argument: Struct

    @property
    def has_reply(self) -> bool:
        return bool(self.number >> 31)


def is_core_call(number: int) -> bool:
    """Whether an ioctl is DRM's own, and no driver's."""
    return not 0x40 <= number & 0xFF < 0xA0


VERSION = Call(
    "VERSION",
    0xC0406400,
    Struct(
        "major" / Int32sl,
        "minor" / Int32sl,
        "patch" / Int32sl,
        Padding(4),
        "name_length" / Int64ul,
        "name" / Int64ul,
        "date_length" / Int64ul,
        "date" / Int64ul,
        "description_length" / Int64ul,
        "description" / Int64ul,
    ),
)
GET_CAPS = Call(
    "GET_CAPS",
    0xC0206440,
    Struct(
        "flags" / Int32ul,
        "size" / Int32ul,
        "abi" / Int32ul,
        "family" / Int32ul,  # 13 for H13
        "section_size" / Int32ul,
        "bind_size" / Int32ul,
        "entry_size" / Int32ul,
        "pad" / Int32ul,
    ),
)
BO_INIT = Call("BO_INIT", 0xC0186441, Struct("handle" / Int32ul, "pad" / Int32ul, "size" / Int64ul, "offset" / Int64ul))
BO_FREE = Call("BO_FREE", 0xC0086442, Struct("handle" / Int32ul, "pad" / Int32ul))
