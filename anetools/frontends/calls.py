"""An op as a user calls it, in YAML or on the Builder: loose arguments become a checked node."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array, as_array, chip_array
from anetools.base.errors import AneError, one_of
from anetools.compiler.support import LOWERABLE, unsupported_reason, weight_range
from anetools.graph.activations import NAMED, Activation
from anetools.graph.node import Node, Op, constant
from anetools.graph.ops import registry
from anetools.graph.ops.arithmetic import MAX_ADDEND, Additive, Div, Mul
from anetools.graph.ops.attributes import Attribute, AttributeKind, attributes_of
from anetools.graph.ops.functions import SingleLut
from anetools.graph.ops.logic import Comparison
from anetools.graph.ops.movement import Split, reshaped, with_rank
from anetools.graph.ops.norms import BatchNorm
from anetools.graph.values import FP16_MAX, choice, integer, integers, known_dtype, like

_LETTERS = ("n", "c", "h", "w")


def function_ops() -> dict[str, type[Op]]:
    """The ops that may also be named as an activation: those of one operand that need no attribute."""
    kinds = {AttributeKind.REAL}
    return {
        name: op
        for name, op in registry().items()
        if op.operands == ("x",)
        and all(attribute.kind in kinds and not attribute.is_required for attribute in attributes_of(op).values())
    }


def call(op: type[Op], operands: Sequence[Any], arguments: Mapping[str, Any]) -> list[Node]:
    """The op's results: one, but for `split`. Arrays are copied, so the caller may go on to change them."""
    attributes = attributes_of(op)
    for name in arguments:
        if name not in attributes:
            raise AneError(f"option: {one_of(name, attributes)}")
    inputs = _inputs(op, operands)
    given = {name: each for name, each in arguments.items() if each is not None or attributes[name].is_required}
    values = {name: _argument(name, attributes[name], each) for name, each in given.items()}
    if "dtype" in values:
        known_dtype("dtype", values["dtype"])
    if op is Mul:
        values["keeps_each_factor"] = True

    longest = max(inputs, key=lambda each: each.rank).shape
    if any(attribute.kind in (AttributeKind.AXIS, AttributeKind.AXES) for attribute in attributes.values()):
        rank = max(len(longest), *(_axes_needed(attributes[name], given.get(name)) for name in attributes))
        inputs = [with_rank(each, rank) for each in inputs]
    results = _results(op, inputs, values)
    has_added_axes = inputs[0].rank > len(longest)
    return [reshaped(each, like(longest, each.shape)) if has_added_axes else each for each in results]


def _results(op: type[Op], inputs: Sequence[Node], values: dict[str, Any]) -> list[Node]:
    if op is Split:
        return Split(**values).results(*inputs)
    for name, function in values.items():
        if isinstance(function, Op):  # an activation of several tasks follows the op
            dtype = values.pop("dtype", None)
            y = function(*(inputs if name == "function" else _results(op, inputs, values | {name: None})))
            return _results(registry()["activation"], [y], {"function": None, "dtype": dtype}) if dtype else [y]
    node = op(**values)(*inputs)
    if reason := unsupported_reason(node, (*LOWERABLE, weight_range)):
        raise AneError(reason)
    return [node]


def _inputs(op: type[Op], operands: Sequence[Any]) -> list[Node]:
    if not operands:
        raise AneError("inputs: found none, expected at least one")
    for each in operands:
        if not isinstance(each, Node) and not op.takes_constants:
            found = type(each).__name__
            raise AneError(f"found {found}, expected a value from this builder's `input` or from one of its ops")
    if not any(isinstance(each, Node) for each in operands):
        raise AneError(f"found {'two' if len(operands) == 2 else 'only'} constants, expected at least one tensor")
    return [each if isinstance(each, Node) else constant(_real(_array("constant", each))) for each in operands]


def _real(array: Array) -> Array:
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def _array(name: str, value: Any) -> Array:
    array = as_array(name, value)
    if array.dtype.kind not in "biuf":
        raise AneError(f"{name}: found dtype {array.dtype}, expected real numbers")
    if not array.size:
        raise AneError(f"{name}: found shape {list(array.shape)}, expected no empty axis")
    return array.copy()


def warn_of_range(op: type[Op], name: str, values: ArrayLike) -> None:
    """Of a constant whose rounding to infinity or 0 changes the result. Factors and addends are applied in steps."""
    if issubclass(op, Additive):
        values = np.where(np.abs(values) <= MAX_ADDEND, np.clip(values, -FP16_MAX, FP16_MAX), values)
    if not issubclass(op, Mul | Div | Comparison | BatchNorm):
        chip_array(name, values)


def _axis(axis: Any) -> int:
    if isinstance(axis, str):
        return _LETTERS.index(choice("axis", axis.lower(), _LETTERS)) - len(_LETTERS)
    return integer("axis", axis)


def _several(axes: Any) -> Sequence[Any]:
    return list(axes) if isinstance(axes, Sequence | np.ndarray) else [axes]


def _axes_needed(attribute: Attribute, given: Any) -> int:
    """A letter may name an axis that the tensor leaves off, as may a default."""
    if attribute.kind not in (AttributeKind.AXIS, AttributeKind.AXES):
        return 0
    if given is None:
        return -int(min(_several(attribute.default or 0)))
    return max((-_axis(each) for each in _several(given) if isinstance(each, str)), default=0)


def _activation(value: Any) -> Activation | Op | None:
    if isinstance(value, str):
        if (name := value.lower()) == "clamp":
            raise AneError("activation: found clamp without its bounds, expected Activation.clamp(low, high)")
        choice("activation", name, [*NAMED, *function_ops(), "none"])
        value = function_ops()[name]() if name in function_ops() else NAMED.get(name)
    if value is None or isinstance(value, Activation | Op):
        return value.lut() if isinstance(value, SingleLut) else value
    found = type(value).__name__
    raise AneError(f"activation: found a {found}, expected a name or an Activation, such as `fit_table` makes")


def _argument(name: str, attribute: Attribute, value: Any) -> Any:
    match attribute.kind:
        case AttributeKind.FLAG if isinstance(value, bool | np.bool_ | int | np.integer) and value in (0, 1):
            return bool(value)
        case AttributeKind.FLAG:
            raise AneError(f"{name}: found {value!r}, expected true or false")
        case AttributeKind.INTEGER:
            return integer(name, value)
        case AttributeKind.REAL if chip_array(name, value).size == 1:
            return float(np.asarray(value).item())
        case AttributeKind.REAL:
            raise AneError(f"{name}: found shape {list(np.shape(value))}, expected one number")
        case AttributeKind.WORD | AttributeKind.PADDING if isinstance(value, str):
            return value
        case AttributeKind.WORD:
            raise AneError(f"{name}: found {value!r}, expected a name")
        case AttributeKind.AXIS:
            return _axis(value)
        case AttributeKind.AXES:
            return tuple(map(_axis, _several(value)))
        case AttributeKind.ARRAY:
            return _array(name, value)
        case AttributeKind.ACTIVATION:
            return _activation(value)
    return integers(name, value)
