"""The fields in which two tasks that do the same differ."""

import re

from anetools.isa.decode import active_parts
from anetools.isa.tiling import staged_ports
from anetools.specs import parts
from anetools.specs.ports import PORTS


def _used_parts(operation):
    used = active_parts(operation) | {parts.STREAMS}
    for port in staged_ports(operation):
        used |= {parts.l2_of(port), *PORTS[port].l2_strides}
    return used


def differing_fields(chip, operation, one, other):
    """Their paths, with `N` for a core's number, in the parts that the operation uses. A BAR counts as a field."""
    used, found = _used_parts(operation), set()
    kernel = operation.kernel
    cores = {stream.core * kernel.layout.spread for stream in kernel.streams} if kernel else set()
    for address in one.words.keys() | other.words.keys():
        register = chip.register(address)
        path, core = register.path, re.fullmatch(r"(kernel_dma_src\.coeff_\w+_)(\d+)", register.path)
        if parts.part_of(register) not in used or (core and int(core[2]) not in cores):
            continue
        path = f"{core[1]}N" if core else path
        changed = one.words.get(address, chip.defaults[address]) ^ other.words.get(address, chip.defaults[address])
        found |= {f"{path}.{field.name}" for field in register.fields.values() if changed & field.mask}
        if changed & register.unclaimed:
            found.add(f"{path}.unknown_bits")
        if one.bars.get(address) != other.bars.get(address):
            found.add(f"{path}.bar")
    return found
