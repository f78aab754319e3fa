"""Core ML's weight file, as apple/coremltools defines it in mlmodel/src/MILBlob/Blob/StorageFormat.hpp."""

from construct import Int32ul, Int64ul, Struct

BLOB_MARK = 0xDEADBEEF

# It takes 64 bytes, but older writers leave the rest uninitialised.
BlobRecord = Struct(
    "mark" / Int32ul,
    "type" / Int32ul,
    "size" / Int64ul,  # in bytes
    "offset" / Int64ul,  # of the data, in the file
)

BLOB_TYPES = {
    1: "fp16",
    2: "fp32",
    3: "uint8",
    4: "int8",
    5: "bf16",
    6: "int16",
    7: "uint16",
    8: "int4",
    9: "uint1",
    10: "uint2",
    11: "uint4",
    12: "uint3",
    13: "uint6",
    14: "int32",
    15: "uint32",
}
