"""ABI 3, for H16 and H17: the kernel parses an .hwx, and owns its buffers. The tensors are its surfaces."""

from construct import Array, Int32ul, Int64ul, Struct

from anetools.specs.driver import Call, abi2

SURFACES = range(2, 5)
H16_LOAD = Call(
    "H16_LOAD",
    0xC0586447,
    Struct(
        "hwx" / Int64ul,
        "hwx_size" / Int64ul,
        "sections" / Int64ul,
        "section_count" / Int32ul,
        "flags" / Int32ul,
        "surface_count" / Int32ul,
        "pad" / Int32ul,
        "sizes" / Array(SURFACES[-1], Int64ul),
        "directions" / Array(SURFACES[-1], Int32ul),
    ),
)
Section = Struct("kind" / Int32ul, "size" / Int32ul, "data" / Int64ul)
H16_EXEC = Call("H16_EXEC", 0x40106448, Struct("buffers" / Int64ul, "count" / Int32ul, "flags" / Int32ul))
Buffer = Struct("data" / Int64ul, "size" / Int64ul)
IN_PLACE = 1

KINDS = {1: abi2.GENERIC, 2: abi2.OPERATION, 3: abi2.PROCEDURE, 4: abi2.PROPERTIES}
SECTION_SIZES = range(0x28, 0x10000 + 1, 4)
KERNEL_ID = 1007
MAPPING_STEP = 1 << 32  # surface i maps at i + 1 of these

# What the kernel demands of the file.
PROCEDURE = "main"
MAX_COMMANDS, MAX_TEXT_COMMAND, MIN_BINDING = 64, 0x1000, 0xD48
LENIENT = "h17"  # its BARs may start one lower, its stream with 0, and padding may follow its tasks
DESCRIPTOR_FIELDS = {
    "unknown_818": 0,
    "unknown_820": 4,
    "unknown_828": 0,
    "unknown_834": 0,
    "unknown_838": (1 << 64) - 1,
    "unknown_840": 0,
    "unknown_844": 0xFFFF,
    "unknown_84c": bytes(12),
    "log_event_count": 4,
}
REGISTERS = (
    range(0, 0x5C),
    range(0x4100, 0x41A4),
    range(0x44D0, 0x44D4),
    range(0x4500, 0x453C),
    range(0x4900, 0x4930),
    range(0x4D00, 0x4E44),
    range(0x5100, 0x5154),
    range(0x5500, 0x5620),
    range(0x5900, 0x5930),
)
