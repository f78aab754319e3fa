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


class KeyKind(Enum):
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


Axis = Annotated[int, KeyKind.AXIS]
Axes = Annotated[tuple[int, ...], KeyKind.AXES]
Padding = Annotated[tuple[int, ...] | str, KeyKind.PADDING]

_KINDS: Mapping[Any, KeyKind] = {
    bool: KeyKind.FLAG,
    int: KeyKind.INTEGER,
    float: KeyKind.REAL,
    str: KeyKind.WORD,
    tuple[int, ...]: KeyKind.INTEGERS,
    Array: KeyKind.ARRAY,
    Activation: KeyKind.ACTIVATION,
}


class Key(NamedTuple):
    kind: KeyKind
    default: Any  # MISSING where the key is required
    is_positional: bool

    @property
    def is_required(self) -> bool:
        return self.default is MISSING


_keys: dict[type[Op], dict[str, Key]] = {}


def _kind_of(annotation: Any) -> KeyKind:
    if get_origin(annotation) is Annotated:
        return KeyKind(get_args(annotation)[1])
    if get_origin(annotation) in (Union, UnionType):
        return _kind_of(next(each for each in get_args(annotation) if each is not NoneType))
    return _KINDS[annotation]


def keys_of(op: type[Op]) -> dict[str, Key]:
    """The keys that a user may give, the positional ones first."""
    if op not in _keys:
        _keys[op] = _declared_keys(op)
    return _keys[op]


def _declared_keys(op: type[Op]) -> dict[str, Key]:
    hints = get_type_hints(op, include_extras=True)
    declared = sorted(fields(op), key=lambda each: bool(each.kw_only))  # type: ignore[arg-type]
    keys = {each.name: Key(_kind_of(hints[each.name]), each.default, not each.kw_only) for each in declared}
    return {name: key for name, key in keys.items() if key.kind is not KeyKind.INTERNAL}


def own_axis(x: Node, axis: int) -> int:
    """An axis as counted from the first."""
    if not -x.rank <= axis < x.rank:
        raise AneError(f"axis: found {axis}, expected {-x.rank} to {x.rank - 1} for shape {list(x.shape)}")
    return axis % x.rank


def own_axes(x: Node, axes: tuple[int, ...]) -> tuple[int, ...]:
    found = tuple(own_axis(x, axis) for axis in axes)
    if not found or len(set(found)) < len(found):
        raise AneError(f"axes: found {list(axes)}, expected one or more, each at most once")
    return found


def channel_axis(x: Node) -> int:
    """The second, as in [N, C, ...]. Three axes are [C, H, W], unless they can be a single sequence, [1, C, L]."""
    return 0 if x.rank == 1 or (x.rank == 3 and x.shape[0] > 1) else 1
