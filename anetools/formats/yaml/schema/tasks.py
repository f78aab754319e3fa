"""A whole task as values, and back: its layer, its registers, how it is stored, and its coefficients."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from anetools.base.faults import Refused
from anetools.formats.yaml.schema.coefficients import ConstantReader, coefficient_values
from anetools.formats.yaml.schema.nodes import Folded, SourceError, ValueNode
from anetools.formats.yaml.schema.registers import FRAMING_KEYS, RegisterReader
from anetools.formats.yaml.schema.shown_registers import RegisterLister, framing_values
from anetools.isa.neural import decode_layout
from anetools.isa.registers import Registers
from anetools.program.blocks import Entry
from anetools.program.stream_fields import home_bar
from anetools.specs.generations import CONSTANTS_BAR, Generation

NAME_KEYS = ("layer", "module")


def task_values(registers: RegisterLister, entry: Entry) -> dict[str, Any]:
    """Its own coefficients stay folded, and shared ones go by their name."""
    task, constant = entry.task, entry.coefficients
    values: dict[str, Any] = {key: getattr(task, key) for key in NAME_KEYS if getattr(task, key)}
    values |= registers.values(entry) | framing_values(task)
    if constant and constant.name:
        values["coefficients"] = constant.name
    elif constant:
        usual_bar = home_bar(registers.chip, task, entry.layout) if entry.layout else CONSTANTS_BAR
        values["coefficients"] = Folded(entry, partial(coefficient_values, constant, usual_bar))
    return values


def is_op(task: ValueNode) -> bool:
    return isinstance(task.value, dict) and not task.value.keys().isdisjoint(("op", "Op", "OP"))


class TaskReader:
    """Tasks at register level."""

    def __init__(self, chip: Generation, constants: ConstantReader) -> None:
        self.chip, self.constants = chip, constants
        self.registers = RegisterReader(chip, constants.data)
        self.keys = dict.fromkeys((*self.registers.blocks, *FRAMING_KEYS, *NAME_KEYS, "coefficients", "op"))

    def read(self, node: ValueNode) -> Entry:
        fields: Mapping[str, ValueNode] = node.fields(self.keys)
        entry = self.registers.read(fields)
        if "op" in fields:
            fields["op"].fail("found an op, expected registers: ops are compiled only when a file is read")
        if not fields.keys().isdisjoint(NAME_KEYS):
            layer, module = (fields[key].text() if key in fields else "" for key in NAME_KEYS)
            entry = entry._replace(task=entry.task._replace(layer=layer, module=module))
        return self._with_coefficients(entry, fields["coefficients"]) if "coefficients" in fields else entry

    def _with_coefficients(self, entry: Entry, node: ValueNode) -> Entry:
        try:
            layout = decode_layout(Registers(self.chip, entry.task))
        except Refused as refusal:
            fault = refusal.fault
            problem = f"found {fault.found}, expected {fault.expected} to pack the task's coefficients"
            raise SourceError((*node.path[:-1], *fault.field.split(".")), problem) from None
        bar = home_bar(self.chip, entry.task, layout) if layout else CONSTANTS_BAR
        if isinstance(node.value, Folded) and layout:
            before: Entry = node.value.item
            if layout == before.layout and bar == home_bar(self.chip, before.task, layout):  # so nothing is unpacked
                return entry._replace(coefficients=before.coefficients, layout=layout)
        constant = self.constants.coefficients(node.unfolded(), layout, bar)
        return entry._replace(coefficients=constant, layout=layout) if constant else entry
