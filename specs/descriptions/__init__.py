"""One line for each known field. Only `ane regs` and the manual load these.

Each table maps a pattern of register paths to the fields of those registers, on whichever generation has them.
For a field whose role is `unruled`, the line gives no more than its public name suggests.
"""

from anetools.specs.descriptions import engines, memory, task
from anetools.specs.fields import Register
from anetools.specs.patterns import matches

TABLES = task.FIELDS | engines.FIELDS | memory.FIELDS


def description(register: Register, field_name: str) -> str:
    """Raises KeyError for a field that no table describes."""
    for pattern, fields in TABLES.items():
        if field_name in fields and matches(pattern, register.path):
            return fields[field_name]
    raise KeyError(f"{register.path}.{field_name}")
