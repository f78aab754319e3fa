"""Constant blocks as values: a task's coefficients as what they are, and the top-level named blocks."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np

from anetools.base.arrays import Array, squeezed
from anetools.base.errors import AneError, one_of
from anetools.formats.yaml.migrations import FORMAT_VERSION, migrated_layout
from anetools.formats.yaml.schema.arrays import BYTE_KEYS, ArrayReader, bytes_values, read_digest
from anetools.formats.yaml.schema.nodes import (
    Hex,
    Lazy,
    Quoted,
    ValueNode,
    field_number,
    field_value,
    float_bits,
    float_value,
)
from anetools.isa.coefficients.known_luts import KNOWN_LUTS
from anetools.isa.coefficients.layout import Layout
from anetools.isa.coefficients.packing import ARRAYS, OPTIONAL_ARRAYS, Coefficients, needed_arrays
from anetools.numerics.lut import CONTROL_FIELDS, HALVES, Lut
from anetools.program.blocks import Constant, Relocatable, packed, stored_layout
from anetools.program.container import Patch
from anetools.program.link import place
from anetools.specs.coefficients import ENTRIES, INDEX_MODE
from anetools.specs.generations import CONSTANTS_BAR, SCRATCH_BAR

TABLE_KEYS = (*HALVES, "index_scale", *(field.name for field in CONTROL_FIELDS), "entries", "padding")
_COEFFICIENT_KEYS = ("table", *ARRAYS)
_PLACEMENT_KEYS = ("bar", "offset")
_ENABLED_BY = {
    "table": "ne.mac_cfg.nonlinear_mode: lut",
    "palette": "ne.kernel_cfg.palettized_en",
    "scale": "ne.mac_cfg.post_scale_mode",
    "bias": "ne.mac_cfg.bias_mode",
    "zero_point": "ne.kernel_cfg.asym_quant_en",
    "weights": "ne.mac_cfg.kernel_mode: weights",
}
_UNBOUNDED = {"x_low": 0xFC00, "y_low": 0xFC00, "x_high": 0x7C00, "y_high": 0x7C00}


def table_values(table: Lut) -> dict[str, Any]:
    values: dict[str, Any] = {
        field.name: field_value(field, field.get(table.control))
        for field in CONTROL_FIELDS
        if field.kind.codes or table.control & field.mask
    }
    values["index_scale"] = table.index_scale
    values |= {name: float_value(getattr(table, name)) for name in HALVES}
    if any(table.padding):
        values["padding"] = Quoted(table.padding.hex())
    return values | {"entries": np.array(table.entries, np.uint16).view(np.float16)}


def read_table(node: ValueNode, reader: ArrayReader) -> Lut:
    if node.is_scalar:
        return KNOWN_LUTS[node.choice(tuple(KNOWN_LUTS))]
    fields = node.fields(TABLE_KEYS, ("entries",))
    entries = reader.read(fields["entries"], "float16").reshape(-1)
    if len(entries) != ENTRIES:
        fields["entries"].fail(f"found {len(entries)} entries, expected {ENTRIES}")
    halves, control = {name: _UNBOUNDED.get(name, 0) for name in HALVES}, INDEX_MODE.put(0, 0)
    padding = bytes(Lut._field_defaults["padding"])
    for name, each in fields.items():
        with each.blamed():
            if name in halves:
                halves[name] = float_bits(each.text())
            elif name == "padding":
                if len(given := each.hexadecimal()) > len(padding):
                    each.fail(f"found {len(given)} bytes, expected at most {len(padding)}")
                padding = given.ljust(len(padding), b"\0")
            for field in (field for field in CONTROL_FIELDS if field.name == name):
                control = field.put(control, field_number(field, each.text()))
    scale = fields["index_scale"].integer(-0x8000, 0x7FFF) if "index_scale" in fields else 0
    words = tuple(entries.view(np.uint16).tolist())
    return Lut(entries=words, index_scale=scale, control=control, padding=padding, **halves)


def placement_values(constant: Constant, usual_bar: int) -> dict[str, Any]:
    values: dict[str, Any] = {}
    if constant.bar != usual_bar:
        values["bar"] = constant.bar
    if constant.offset is not None:
        values["offset"] = Hex(constant.offset)
    if constant.layout and constant.stream_offsets is not None:
        values["streams"] = list(map(Hex, constant.stream_offsets))
    return values


def coefficient_values(constant: Constant, usual_bar: int) -> dict[str, Any]:
    arrays = {name: table_values(each) if isinstance(each, Lut) else each for name, each in constant.contents().items()}
    return placement_values(constant, usual_bar) | arrays


def constant_values(constant: Constant) -> dict[str, Any]:
    """A named block: shared coefficients, or plain data."""
    if constant.layout:
        return coefficient_values(constant, CONSTANTS_BAR)
    placement = placement_values(constant, CONSTANTS_BAR)
    if constant.digested:
        return placement | {"array": constant.digested["data"]}
    if constant.is_zero:
        return placement | {"zeros": Hex(constant.size)}
    return placement | bytes_values(constant.pieces[0].data, constant.dtype)


class ConstantReader:
    """A named block of coefficients is packed for each layout that uses it."""

    def __init__(
        self,
        named: Mapping[str, ValueNode],
        reader: ArrayReader,
        is_digest: bool = False,
        version: int = FORMAT_VERSION,
    ) -> None:
        self.named, self.reader, self.is_digest, self.version = named, reader, is_digest, version
        reader.foresee(node for node in named.values() if not isinstance(node.value, Lazy))
        self.expanded: dict[str, ValueNode] = {}
        self.made: dict[tuple[str, Layout | None], Constant] = {}
        self.offset_nodes: dict[Constant, ValueNode] = {}

    def _node(self, user: ValueNode, name: str) -> ValueNode:
        if name not in self.named:
            user.fail(f"constant: {one_of(name, self.named)}")
        if name not in self.expanded:
            self.expanded[name] = self.named[name].expanded()
        return self.expanded[name]

    def data(self, user: ValueNode, name: str) -> Constant:
        if (name, None) not in self.made:
            node = self._node(user, name)
            fields = node.fields((*BYTE_KEYS, *_PLACEMENT_KEYS))
            constant = Constant(_bar(fields, CONSTANTS_BAR), (), 0, name=name, offset=_offset(fields))
            if self.is_digest and "array" in fields:
                constant.digested = {"data": read_digest(fields["array"])}
            elif fields.keys() - set(_PLACEMENT_KEYS) == {"zeros"}:
                constant.size = fields["zeros"].integer(0, 1 << 48)
            else:
                data = self.reader.bytes_of(node, fields)
                constant.pieces, constant.size = (Patch(0, data),), len(data)
            self.made[name, None] = constant
            if "offset" in fields:
                self.offset_nodes[constant] = fields["offset"]
        return self.made[name, None]

    def unused(self) -> tuple[Constant, ...]:
        used, constants = {name for name, _ in self.made}, []
        for name, node in sorted(self.named.items()):
            if name not in used and any(key.lower() in _COEFFICIENT_KEYS for key in self._node(node, name).entries()):
                node.leave_out("no task uses these coefficients")
            elif name not in used:
                constants.append(self.data(node, name))
        return tuple(constants)

    def coefficients(self, node: ValueNode, layout: Layout | None, usual_bar: int) -> Constant | None:
        """A task's `coefficients`: its own, or the name of a shared block."""
        if not isinstance(node.value, str):
            return self._pack(node, layout, usual_bar)
        shared = self._node(node, node.value)
        key = (node.value, layout and stored_layout(layout, () if "streams" in shared.entries() else None))
        if key not in self.made and (constant := self._pack(shared, layout, CONSTANTS_BAR)):
            constant.name, self.made[key] = node.value, constant
        return self.made.get(key)

    def _pack(self, node: ValueNode, layout: Layout | None, usual_bar: int) -> Constant | None:
        fields = node.fields((*_COEFFICIENT_KEYS, *_PLACEMENT_KEYS, "streams", *OPTIONAL_ARRAYS))
        offsets = fields["streams"].integers(0, 0xFFFFFFFF) if "streams" in fields else None
        layout = None if layout is None or (layout.aligned and not layout.table) else stored_layout(layout, offsets)
        layout = layout and migrated_layout(self.version, layout, fields)
        needed = needed_arrays(layout) if layout else []
        for name in _COEFFICIENT_KEYS:
            if name in needed and name not in fields:
                node.fail(f"found no {name}, which {_ENABLED_BY[name]} asks for")
            if name in fields and name not in needed:
                fields[name].leave_out(f"{_ENABLED_BY[name]} is not set")
        if layout is None:
            for name in sorted(fields.keys() - set(_COEFFICIENT_KEYS)):
                fields[name].leave_out("the task has no coefficients")
            return None
        table = read_table(fields["table"], self.reader) if layout.table else None
        optional = [name for name in OPTIONAL_ARRAYS if name in fields]
        if self.is_digest:
            needed += optional
            contents = {name: table if name == "table" and table else read_digest(fields[name]) for name in needed}
            pieces = tuple(Patch(offset, b"") for offset in offsets or ())
            return Constant(_bar(fields, usual_bar), pieces, 0, layout, offset=_offset(fields), digested=contents)
        found: dict[str, Any] = {name: self._array(fields[name], name, layout) for name in needed if name != "table"}
        found |= {name: self._optional(fields[name], name, layout) for name in optional}
        with node.blamed():
            constant = packed(_bar(fields, usual_bar), layout, Coefficients(table, **found), offsets)
        if "offset" in fields:
            constant.offset, self.offset_nodes[constant] = _offset(fields), fields["offset"]
        return constant

    def warn_of_moved(self, relocatable: Relocatable) -> None:
        """Once, since a block that grows moves all those after it."""
        offsets = place(relocatable) if self.offset_nodes else {}
        if moved := [
            block for block, offset in offsets.items() if block in self.offset_nodes and offset != block.offset
        ]:
            others = f", and {len(moved) - 1} more move too" * (len(moved) > 1)
            self.offset_nodes[moved[0]].warn(
                f"the block would overlap another there, so it moves to {offsets[moved[0]]:#x}{others}"
            )

    def _optional(self, node: ValueNode, name: str, layout: Layout) -> Array | None:
        """An optional array is dropped if an edit of the layout has changed its shape."""
        array, shapes = self.reader.read(node, layout.dtype(name)), layout.shapes(name)
        for shape in shapes:
            if squeezed(array.shape) == squeezed(shape):
                return array.reshape(shape)
        node.leave_out(f"its shape is {list(array.shape)} and the task's registers give {list(shapes[0])}")
        return None

    def _array(self, node: ValueNode, name: str, layout: Layout) -> Array:
        shapes = layout.shapes(name)

        def full_shape(given: tuple[int, ...]) -> tuple[int, ...]:
            """Axes of 1 do not matter, and a channel's values may be one flat row."""
            for shape in shapes:
                if given == (shape[0], prod(shape[1:])) or squeezed(given) == squeezed(shape):
                    return shape
            raise AneError(f"found shape {list(given)}, expected {list(shapes[0])} for the task's registers")

        array = self.reader.read(node, layout.dtype(name), full_shape)
        return array.reshape(full_shape(array.shape))


def _bar(fields: Mapping[str, ValueNode], usual: int) -> int:
    bar = fields["bar"].integer(0, 255) if "bar" in fields else usual
    if bar != CONSTANTS_BAR and bar <= SCRATCH_BAR and "bar" in fields:
        fields["bar"].fail(f"found {bar}, expected 1 for __const, or 4 and up for a kernel segment")
    return bar if bar > SCRATCH_BAR else CONSTANTS_BAR


def _offset(fields: Mapping[str, ValueNode]) -> int | None:
    return fields["offset"].integer(0, 0xFFFFFFFF) if "offset" in fields else None
