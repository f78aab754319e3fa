"""The kinds of value that register fields hold."""

from anetools.specs.fields import Kind, enum

UINT = Kind("uint")
BOOL = Kind("bool")
MASK = Kind("uint", hexadecimal=True)
FP16 = Kind("fp16")
FP32 = Kind("fp32")
INT = Kind("int")

# These read as bytes, whatever unit the hardware counts in.
WORDS_LESS_ONE = Kind("uint", unit=4, bias=1, hexadecimal=True)
OFFSET = Kind("address", unit=1, hexadecimal=True)
L2_ADDRESS = Kind("address", unit=16, hexadecimal=True)
L2_STRIDE = Kind("int", unit=16, hexadecimal=True)
L2_SIZE = Kind("uint", unit=16, hexadecimal=True)
DMA_ADDRESS = Kind("address", unit=64, hexadecimal=True)
DMA_STRIDE = Kind("int", unit=64, hexadecimal=True)
DMA_SIZE = Kind("uint", unit=64, hexadecimal=True)
WORDS = Kind("uint", unit=4, hexadecimal=True)
HIGH_ADDRESS = Kind("address", unit=1 << 32, hexadecimal=True)

# Enums are open: a code without a name stays a number. The names describe; they are not Apple's.
ELEMENT = enum(uint8=0, int8=1, float16=2)
ROUTING = enum(src1=1, src2=2, both=3)
TASK_TYPE = enum(
    ne=0,
    pe_pool=1,
    pe_one_operand=2,
    pe_two_operands=3,
    pe_gain_offset=4,
    pe_reduce_one_operand=5,
    pe_reduce_two_operands=6,
)
PADDING = enum(zero=0, negative=1, replicate=2, positive=3)
SOURCE = enum(l2_resident=0, dma_kept_in_l2=1, dma=2, chained=3)
BITS = enum(bits8=0, bits16=1)
RESULT = enum(l2_resident=0, dma_variant=1, dma=2, chained=3)
POOL = enum(sum=0, avg=1, max=2, min=3)  # in a pool both 0 and 1 are means, and only 1 counts the padding
PE_OP = enum(add=0, mul=1, max=2, min=3, sum_sqr=4)
CONDITION = enum(none=0, abs=1)
UNKNOWN_CONDITION = enum(none=0)
WIDE_CONDITION = enum(none=0, abs=7)
FINISH = enum(none=0, reciprocal=1, rsqrt=2, sqrt=3)
FIRST_OPERAND = enum(src1=0, negated_src1=1)
SECOND_OPERAND = enum(bias=0, src2=2, negated_src2=3)
NE_OP = enum(conv=0, elementwise_sqr=1, elementwise_mult=2, max=3, bypass=4)
KERNEL = enum(weights=0, unity=1)
NONLINEAR = enum(none=0, relu=1, lut=2)
READ_CACHE = enum(no_alloc=2, drop=4, deprioritize=12, alloc=14)
WRITE_CACHE = enum(no_alloc=3, deprioritize=13, alloc=15)
WIDE_BITS = enum(bits8=0, bits16=1, bits32=3)
WIDE_ELEMENT = enum(uint8=0, int8=1, float16=2, float32=3)
COMPRESSION = enum(off=0, macroblock_1=1, macroblock_2=3)
PLAIN_SOURCE = enum(l2_resident=0, dma=2, chained=3)
PLAIN_NE_OP = enum(conv=0, max=3, bypass=4)
TEXTURE = enum(off=0, gather=1, bilinear=2, bicubic=3, nearest=4)
PLAIN_CACHE = enum(no_alloc=2, deprioritize=12, alloc=14)
