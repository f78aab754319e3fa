"""The types of an op's attributes, which YAML and the Builder take as keys and read by type."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from enum import Enum, auto
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.graph.activations import Activation
from anetools.graph.node import Node, Op


class AttributeKind(Enum):
    FLAG = auto()
    INTEGER = auto()
    REAL = auto()
    WORD = auto()
    INTEGERS = auto()  # one or several
    AXIS = auto()  # a number, or a letter of N, C, H, W
    AXES = auto()
    PADDING = auto()  # integers, or a word
    ARRAY = auto()
    ACTIVATION = auto()
    INTERNAL = auto()  # only a front end or a pass gives it


Axis = Annotated[int, AttributeKind.AXIS]
Axes = Annotated[tuple[int, ...], AttributeKind.AXES]
Padding = Annotated[tuple[int, ...] | str, AttributeKind.PADDING]

_KINDS: Mapping[Any, AttributeKind] = {
    bool: AttributeKind.FLAG,
    int: AttributeKind.INTEGER,
    float: AttributeKind.REAL,
    str: AttributeKind.WORD,
    tuple[int, ...]: AttributeKind.INTEGERS,
    Array: AttributeKind.ARRAY,
    Activation: AttributeKind.ACTIVATION,
}


class Attribute(NamedTuple):
    kind: AttributeKind
    default: Any  # MISSING where it is required
    is_positional: bool

    @property
    def is_required(self) -> bool:
        return self.default is MISSING


_attributes: dict[type[Op], dict[str, Attribute]] = {}


def _kind_of(annotation: Any) -> AttributeKind:
    if get_origin(annotation) is Annotated:
        return AttributeKind(get_args(annotation)[1])
    if get_origin(annotation) in (Union, UnionType):
        return _kind_of(next(each for each in get_args(annotation) if each is not NoneType))
    return _KINDS[annotation]


def attributes_of(op: type[Op]) -> dict[str, Attribute]:
    """The attributes that a user may give, the positional ones first."""
    if op not in _attributes:
        _attributes[op] = _declared_attributes(op)
    return _attributes[op]


def _declared_attributes(op: type[Op]) -> dict[str, Attribute]:
    hints = get_type_hints(op, include_extras=True)
    declared = sorted(fields(op), key=lambda each: bool(each.kw_only))  # type: ignore[arg-type]
    attributes = {each.name: Attribute(_kind_of(hints[each.name]), each.default, not each.kw_only) for each in declared}
    return {name: attribute for name, attribute in attributes.items() if attribute.kind is not AttributeKind.INTERNAL}


def normalise_axis(x: Node, axis: int) -> int:
    """An axis as counted from the first."""
    if not -x.rank <= axis < x.rank:
        raise AneError(f"axis: found {axis}, expected {-x.rank} to {x.rank - 1} for shape {list(x.shape)}")
    return axis % x.rank


def normalise_axes(x: Node, axes: tuple[int, ...]) -> tuple[int, ...]:
    found = tuple(normalise_axis(x, axis) for axis in axes)
    if not found or len(set(found)) < len(found):
        raise AneError(f"axes: found {list(axes)}, expected one or more, each at most once")
    return found


def channel_axis(x: Node) -> int:
    """The second, as in [N, C, ...]. Three axes are [C, H, W], unless they can be a single sequence, [1, C, L]."""
    return 0 if x.rank == 1 or (x.rank == 3 and x.shape[0] > 1) else 1
