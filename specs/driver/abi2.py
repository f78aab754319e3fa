"""ABI 2, for H14: the firmware loads a program from sections, and EXEC binds buffers to it by id."""

from construct import Int32ul, Int64ul, Padding, Struct

from anetools.specs.driver import Call

PROG_LOAD = Call(
    "PROG_LOAD",
    0xC0206444,
    Struct(
        "sections" / Int64ul,
        "binds" / Int64ul,
        "section_count" / Int32ul,
        "bind_count" / Int32ul,
        "program" / Int32ul,
        "pad" / Int32ul,
    ),
)
Section = Struct("id" / Int32ul, "handle" / Int32ul, "size" / Int64ul, "offset" / Int64ul)
Bind = Struct("id" / Int32ul, "handle" / Int32ul, "type" / Int32ul, "pad" / Int32ul, "size" / Int64ul)
PROC_CREATE = Call("PROC_CREATE", 0xC0086445, Struct("program" / Int32ul, "process" / Int32ul))
EXEC = Call(
    "EXEC",
    0xC0206446,
    Struct(
        "program" / Int32ul,
        "process" / Int32ul,
        "priority" / Int32ul,
        "timeout" / Int32ul,  # ms
        "count" / Int32ul,
        "pad" / Int32ul,
        "entries" / Int64ul,
    ),
)
Entry = Struct(
    "id" / Int32ul, "handle" / Int32ul, "type" / Int32ul, "flags" / Int32ul, "pad" / Int64ul, "size" / Int64ul
)
PROG_LOOKUP = Call(
    "PROG_LOOKUP",
    0xC0186447,
    Struct("digest" / Int64ul, "length" / Int32ul, "pad" / Int32ul, "found" / Int32ul, "program" / Int32ul),
)
DigestHead = Struct("id" / Int64ul, "size" / Int64ul)  # ahead of each section's bytes, in a program's SHA-256

MAX_SECTIONS, MAX_BUFFERS, MAX_PROGRAMS = 9, 64, 250
PRIORITIES = range(2, 8)
BARS = 61

# The sections, by id. ABI 3 takes four of them too.
GENERIC, KERNEL, DESCRIPTOR, OPERATION, PROCEDURE, PROPERTIES = 1, 2, 3, 4, 5, 7
INPUT, OUTPUT = 0, 1  # a buffer's type; scratch counts as an input
CONSTANTS_ID, OUTPUT_ID, FIRST_INPUT_ID, SCRATCH_ID = 2, 4, 5, 0x40

Generic = Struct("one" / Int32ul, "version" / Int32ul, Padding(0x1FC), "count" / Int32ul)
GENERIC_VERSION = 0x10
GenericEntry = Struct(
    "one" / Int32ul,
    "id" / Int32ul,
    "type" / Int32ul,
    Padding(4),
    "direction" / Int32ul,  # the type plus 1
    Padding(12),
    "size" / Int64ul,
    "unknown_28" / Int32ul,  # 0xffff
    Padding(4),
)
Operation = Struct("records" / Int32ul, Padding(8), "count" / Int32ul)  # then pairs, by rising BAR
Pair = Struct("bar" / Int32ul, "id" / Int32ul)
OPERATION_SIZE = 4 + 0x40C
PROCEDURE_WORDS = (1, 0, 0x18, 0, 0x20, 0, 1, 3, 0, 0, 1, 0, 0xFFFFFFFF, 4)
Properties = Struct("one" / Int32ul, Padding(8), "task_count" / Int32ul, Padding(16), "stream_size" / Int64ul)

# The port table that libane takes beside a .anec file, and its limits without one.
PORT_KEYS = ("name", "direction", "bar_slot", "buffer_id", "tile_bytes", "surface_bytes")
OPTIONAL_PORT_KEYS = ("channel", "shape", "dtype", "strides", "confidence")
PORT_BARS = range(2, BARS)
PORT_IDS = frozenset(range(32)) - {KERNEL, DESCRIPTOR}
GUESSED_LIMITS = {"inputs": 3, "outputs": 1, "tasks": 128}
