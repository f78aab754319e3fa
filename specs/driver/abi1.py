"""ABI 1, for H13: the client fills buffers, and SUBMIT names one for each BAR."""

from construct import Array, Int32ul, Int64ul, Struct

from anetools.specs.driver import BARS, Call
from anetools.specs.fields import SINGLE, Field
from anetools.specs.kinds import UINT

SUBMIT = Call(
    "SUBMIT",
    0xC0986443,
    Struct(
        "tsk_size" / Int64ul,
        "td_count" / Int32ul,
        "td_size" / Int32ul,
        "handles" / Array(BARS, Int32ul),
        "btsp_handle" / Int32ul,
        "pad" / Int32ul,
    ),
)
MAX_TASKS, MAX_FIRST_TASK = 0xFFFF, 0x40000

# Every client writes the driver's network id into word 0 of the bootstrap task. libane also clears its top bits.
NETWORK_ID = 0x40
NETWORK_FIELD = Field("nid", 16, 8, UINT, SINGLE)
LIBANE_CLEARED = Field("cleared", 28, 4, UINT, SINGLE)
