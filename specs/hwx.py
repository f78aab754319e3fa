"""The .hwx container: a Mach-O file with a magic number and thread commands of its own.

No construct `Padding` appears here, since it would drop whatever a file holds in that place.
"""

import struct
from typing import NamedTuple

from construct import Array, Bytes, Int32ul, Int64ul, Struct

MAGIC = 0xBEEFFACE
PAGE = 0x4000
FIRST_ADDRESS = 0x30000000

SYMTAB, THREAD, WINDOW_32, IDENT, SEGMENT, NOTE, WINDOW_64 = 0x02, 0x04, 0x06, 0x08, 0x19, 0x31, 0x40
LINKED_PROGRAM, BINDING, SIZED_PROGRAM = 1, 3, 4  # thread flavors
INPUT, OUTPUT = 1, 2  # binding directions
SCRATCH_TAG, MAX_CYCLES_TAG = 2, 9  # program arguments
SCRATCH_ARGUMENT = 3, 8 << 32 | 0x08020004  # follows the size of scratch; meaning unknown
H16_ARGUMENT = 7, 0x461C4000  # fp32 10000; meaning unknown

Header = Struct(
    "magic" / Int32ul,
    "cputype" / Int32ul,
    "cpusubtype" / Int32ul,
    "filetype" / Int32ul,
    "ncmds" / Int32ul,
    "sizeofcmds" / Int32ul,
    "flags" / Int32ul,
    "reserved" / Int32ul,
)
USUAL_HEADER = {"cputype": 0x80, "filetype": 2, "flags": 0x200000, "reserved": 0}

# Opens every load command. Offsets stored in a command count from its start.
Command = Struct("cmd" / Int32ul, "cmdsize" / Int32ul)

Segment = Struct(
    "segname" / Bytes(16),
    "vmaddr" / Int64ul,
    "vmsize" / Int64ul,
    "fileoff" / Int64ul,
    "filesize" / Int64ul,
    "maxprot" / Int32ul,
    "initprot" / Int32ul,
    "nsects" / Int32ul,
    "flags" / Int32ul,
)

Section = Struct(
    "sectname" / Bytes(16),
    "segname" / Bytes(16),
    "addr" / Int64ul,
    "size" / Int64ul,
    "offset" / Int32ul,
    "align" / Int32ul,
    "reloff" / Int32ul,
    "nreloc" / Int32ul,
    "flags" / Int32ul,
    "reserved" / Bytes(12),
)

# Ties a tensor's symbol name, which follows, to the address of its segment.
WINDOWS = {
    WINDOW_32: Struct("name_offset" / Int32ul, "unknown_0c" / Int32ul, "address" / Int32ul),
    WINDOW_64: Struct("name_offset" / Int32ul, "unknown_0c" / Int32ul, "address" / Int64ul),
}

# `count` words of state follow, then strings.
Thread = Struct("flavor" / Int32ul, "count" / Int32ul)

# From compiler v7 on, a u64 count of arguments and the arguments end the state.
PROGRAMS = {
    LINKED_PROGRAM: Struct(
        "bars" / Array(256, Int64ul),
        "entry" / Int64ul,
        "first_task_size" / Int32ul,  # words, less one
        "task_count" / Int32ul,
        "unknown_820" / Int32ul,
        "unknown_824" / Int32ul,
        "unknown_828" / Bytes(20),
        "name_offset" / Int32ul,
        "unknown_840" / Int64ul,
        "cache_size" / Int64ul,
        "debug_event_count" / Int64ul,
        "log_event_count" / Int64ul,
    ),
    SIZED_PROGRAM: Struct(
        "bars" / Array(256, Int64ul),  # an address, then a zero, for each of 128 BARs
        "entry" / Int64ul,
        "unknown_818" / Int64ul,
        "unknown_820" / Int32ul,
        "text_words" / Int32ul,
        "unknown_828" / Int64ul,
        "task_count" / Int32ul,
        "unknown_834" / Int32ul,
        "unknown_838" / Int64ul,
        "unknown_840" / Int32ul,
        "unknown_844" / Int32ul,
        "name_offset" / Int32ul,
        "unknown_84c" / Bytes(12),
        "cache_size" / Int64ul,
        "debug_event_count" / Int64ul,
        "log_event_count" / Int64ul,
    ),
}
BAR_SPACING = {LINKED_PROGRAM: 1, SIZED_PROGRAM: 2}
Argument = Struct("tag" / Int32ul, "size" / Int32ul, "payload" / Int64ul)

# From compiler v5 on, zeros pad the state to 0x34a words.
Binding = Struct(
    "unknown_10" / Int32ul,
    "direction" / Int32ul,
    "procedure_offset" / Int32ul,
    "unknown_1c" / Int32ul,
    "tensor_offset" / Int32ul,
    "element_type" / Int32ul,
    "shape" / Array(4, Int32ul),
    "depth" / Int32ul,
    "unknown_3c" / Bytes(20),
    "strides" / Array(4, Int64ul),
    "size" / Int64ul,
    "interleave" / Int32ul,
    "symbol_offset" / Int32ul,
    "used_size" / Int64ul,
)

Symtab = Struct("symoff" / Int32ul, "nsyms" / Int32ul, "stroff" / Int32ul, "strsize" / Int32ul)

# A large program has tens of thousands of these two, too many for construct's interpreter.
SYMBOL = struct.Struct("<IBBHQ")  # n_strx, n_type, n_sect, n_desc, n_value
RELOCATION = struct.Struct("<II")  # offset in the section, info
RELOCATION_INFO = 0x05000000  # plus the number of the target section
DEFINED_SYMBOL, TYPE_SYMBOL, SHAPE_SYMBOL = 0x0F, 0x80, 0x20

# The type catalog, numbered from 1: each name with its stabs definition.
TYPES = {
    "void": "1",
    "int8": "r2;0;127",
    "uint8": "r1;0;255",
    "int16": "r1;-32768;32767",
    "float16": "r1;2;0",
    "float": "r1;4;0",
    "raw10": "r1;-512;511",
    "lut": "",
    "uint4": "r1;0;15",
    "uint6": "r1;0;63",
    "uint1": "r1;0,1",
    "uint2": "r1;0;3",
    "packed10": "r1;-512;511",
    "y10": "r1;-512;511",
    "uint16": "r1;0;65535",
    "e4m3": "r1;1;0",
    "int32": "r1;-2147483648;2147483647",
    "uint32": "r1;0;4294967295",
    "int64": "r1;-9223372036854775808;9223372036854775807",
    "uint64": "r1;0;18446744073709551615",
    "raw12": "r1;-512;511",
    "y12": "r1;-512;511",
    "int4": "r1;-8;7",
}
TYPE_NAMES = dict(enumerate(TYPES, 1))
TYPE_NUMBERS = {name: number for number, name in TYPE_NAMES.items()}


class SectionRole(NamedTuple):
    """How a section of one purpose and its segment are declared."""

    segment: str
    protection: int
    segment_flags: int
    section: str
    align: int  # log2
    flags: int


TEXT = SectionRole("__TEXT", 5, 4, "__text", 14, 0x28)
CONSTANTS = SectionRole("__TEXT", 5, 4, "__const", 6, 0x26)
SCRATCH = SectionRole("__DATA", 3, 4, "__bss", 6, 0x25)
INPUT_WINDOW = SectionRole("__FVMLIB", 1, 6, "__const", 14, 0x21)
OUTPUT_WINDOW = SectionRole("__FVMLIB", 2, 6, "__data", 14, 0x23)
KERNEL = SectionRole("__KERN_{}", 1, 4, "__kern_{}", 6, 0x26)
DEBUG = SectionRole("__DEBUG", 0, 4, "__debug_info", 2, 0x32)
RELOCATED = 0x100  # section flag; the segment then loses its flag 4

Note = Struct("owner" / Bytes(16), "offset" / Int64ul, "size" / Int64ul)  # the offset counts from the command
LAYERS_OWNER = b"anetools layers\0"  # of the note or the string in which our own files name each task's layer


class Style(NamedTuple):
    """What differs between compiler versions."""

    text_first: bool  # tasks and scratch come before the windows
    sorted_windows: bool  # by name; else the inputs, then the outputs
    window_command: int
    arguments: bool
    binding_words: int
    output_suffix: str  # of the symbol name
    exact_used_size: bool  # an output's used size ends with its last element
    catalog: int
    input_desc: int
    for_linux: bool = False  # the descriptor states scratch, and layer names lie among the strings


# By the lowest major version that each applies to. Files of v4, v5, v7 and v9 confirm them.
STYLES = {
    0: Style(True, False, WINDOW_32, False, 0x1E, "@output", True, 10, 2),
    5: Style(True, False, WINDOW_32, False, 0x34A, "", True, 15, 2),
    7: Style(True, True, WINDOW_64, True, 0x34A, "", False, 15, 2),
    9: Style(False, True, WINDOW_64, True, 0x34A, "", False, 23, 0),
}
