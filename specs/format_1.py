"""The registers as version 1 of the YAML format names them, where that differs from the tables."""

from functools import cache

from anetools.specs.fields import FILES, SINGLE, UNRULED, Field, Register
from anetools.specs.generations import Generation
from anetools.specs.kinds import BOOL, UINT

_DUAL_SOURCE = Field("dual_source", 24, 1, BOOL, FILES)  # the upper bit of src2_type
_COMPRESSION = Field("compression", 25, 2, UINT, SINGLE, UNRULED)  # a misreading of src2_dependent
_RELU_TYPE = Field("relu_type", 24, 4, UINT, SINGLE, UNRULED)  # relu_mode and winograd as one

# By generation and register, the fields that only version 1 has.
_RETIRED = {
    ("h13", "l2.src_cfg"): (_DUAL_SOURCE,),
    ("h14", "l2.src_cfg"): (_DUAL_SOURCE._replace(evidence=SINGLE), _COMPRESSION),
    ("h17", "common.cfg"): (_RELU_TYPE,),
    ("h18", "common.cfg"): (_RELU_TYPE,),
}

# By register, the fields that version 1 lacks: it has their bits under a retired name or under `unknown_bits`.
_ADDED = {
    "l2.src_cfg": ("src2_type", "src2_dependent"),
    "common.cfg": ("unknown_23", "relu_mode", "winograd"),
    "tile_dma_dst.dma_cfg": ("unknown_19", "unknown_24", "unknown_26", "unknown_30"),
}
_WITHOUT_ZERO_POINTS = ("h14", "h15")


@cache
def former_register(chip: Generation, register: Register) -> Register:
    """A register with the fields of version 1, and so with the `unclaimed` bits of version 1."""
    added = _ADDED.get(register.path, ())
    if register.path == "ne.kernel_cfg" and chip.name in _WITHOUT_ZERO_POINTS:
        added = ("asym_quant_en",)
    if not any(name in register.fields for name in added):
        return register
    kept = [field for field in register.fields.values() if field.name not in added]
    fields = sorted([*kept, *_RETIRED.get((chip.name, register.path), ())], key=lambda field: field.lsb)
    former = Register(register.name, register.address, *fields)
    former.block = register.block
    return former
