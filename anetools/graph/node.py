"""A node of the graph: one op on its inputs, with one result of any rank."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from math import prod
from typing import ClassVar, NamedTuple, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.graph.values import Shape as Shape

_MAX_AXES = 16
REAL_TYPES = ("float16", "float32", "float64")


class Setting(NamedTuple):
    """A register field that replaces the compiler's choice, in the tasks of one op."""

    path: str  # as the user wrote it, such as tasks[1].ne.mac_cfg.op_mode
    value: int | float | str


class Origin(NamedTuple):
    """Where a node comes from. Whatever a pass makes of the node keeps it."""

    layer: str = ""  # the name that the user's model gives it
    module: str = ""  # its path among the model's modules, where the exporter kept one
    place: str = ""  # in a text, such as "line 7"
    settings: tuple[Setting, ...] = ()  # its `set:`, which keeps it from being fused with another op
    fused_layers: tuple[str, ...] = ()  # the other layers that a front end's fusion took into this one
    op: str = ""  # the layer's op as the model's format names it, such as Gemm or reduce_mean


class NodeError(AneError):
    """An op that cannot be compiled. Whoever has the source text may word the place better."""

    def __init__(self, source: Origin, problem: str, setting: str = "") -> None:
        super().__init__(": ".join(filter(None, (source.place, source.layer, setting, problem))))
        self.source, self.problem, self.setting = source, problem, setting


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A tensor in a program that is being built. Its public attributes are `shape` and `dtype`."""

    op: "Op"
    inputs: tuple["Node", ...]
    shape: Shape
    dtype: str  # the model's own, by NumPy's name. In the subgraph of a program all real numbers are float16
    source: Origin

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_real(self) -> bool:
        return self.dtype in REAL_TYPES

    @property
    def is_wide_integer(self) -> bool:
        """Bytes are the only integers that the engine has."""
        return self.dtype.removeprefix("u") in ("int16", "int32", "int64")

    @property
    def constant(self) -> Array | None:
        return self.op.value if isinstance(self.op, ConstantOp) else None

    def __repr__(self) -> str:
        return f"<{self.op.keyword} {self.source.layer!r}: {self.dtype} {list(self.shape)}>"


Value = Node
"""The public name."""

_source: ContextVar[Origin | None] = ContextVar("source", default=None)


@contextmanager
def with_origin(source: Origin) -> Iterator[None]:
    """Nodes that are made inside the block come from this source."""
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)


@contextmanager
def translating(source: Origin, prefix: str = "") -> Iterator[None]:
    """As `with_origin`, and errors name the layer. Converters let NumPy find most operands that do not fit."""
    try:
        with with_origin(source), np.errstate(all="ignore"):
            yield
    except NodeError:
        raise
    except AneError as error:
        raise NodeError(source, f"{prefix}{error}") from None
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise NodeError(source, f"found arguments that {source.op or 'it'} cannot take: {error}") from error


def current_origin() -> Origin:
    return _source.get() or Origin()


@dataclass_transform(frozen_default=True, eq_default=False)
class Op:
    """The one definition of an op. A subclass is a frozen dataclass, whose fields are the op's attributes.

    Calling an op on its operands makes a node. It converts real operands to its own type, so a cast between two
    real types needs no node.
    """

    keyword: ClassVar[str] = ""
    operands: ClassVar[tuple[str, ...]] = ("x",)  # ("values",) stands for a list of any length
    takes_constants: ClassVar[bool] = False  # whether a user may give numbers for some operands
    is_pointwise: ClassVar[bool] = False  # whether each result depends on one element of each operand
    keeps_integers: ClassVar[bool] = False  # whether integers of over 8 bits give exact integers
    accumulates: ClassVar[bool] = False  # whether its sums are sure to lie in the accumulator
    has_effect: ClassVar[bool] = False  # whether it stays although nothing reads it

    def __init_subclass__(cls, keyword: str = "") -> None:
        cls.keyword = keyword or cls.keyword
        dataclass(frozen=True, eq=False, repr=False)(cls)

    def __call__(self, *operands: "Node | ArrayLike") -> Node:
        inputs = tuple(each if isinstance(each, Node) else constant(each) for each in operands)
        op = self.checked(*inputs)
        shape = tuple(map(int, op.result_shape(*inputs)))
        if not isinstance(op, ConstantOp):
            require_storable(shape)
        return Node(op, inputs, shape, op.result_dtype(*inputs), current_origin())

    def checked(self, *inputs: Node) -> "Op":
        """The op with its attributes in their one canonical form, such as axes that count from 0. Raises AneError."""
        return self

    def result_shape(self, *inputs: Node) -> Shape:
        return inputs[0].shape

    def result_dtype(self, *inputs: Node) -> str:
        if self.keeps_integers and not any(each.is_real for each in inputs):
            for each in inputs:
                if each.is_wide_integer:
                    return each.dtype
        return getattr(self, "dtype", None) or widest_real(*inputs)

    def mask_signs(self, *inputs: Node) -> tuple[int, ...]:
        """For each operand, 1 if a mask in it is still one in the result, -1 if it is negated, and else 0."""
        return (0,) * len(inputs)

    def scale_power(self, *inputs: Node) -> float | None:
        """p, if a positive factor f on its real operands is a factor of f ** p on its result."""
        return None

    def reduction_length(self, node: Node) -> int:
        """The number of products in each sum that may lie in the accumulator; 0 if there is none."""
        return 0

    def bare_sum(self) -> "Op":
        """The op without what follows its accumulator."""
        return self

    def constant_factors(self, *inputs: Node) -> Array | None:
        """The constants that multiply its operand, through which a scale can enter or leave."""
        return None

    def evaluate(self, *arrays: Array) -> Array:
        """What the op means, in the precision of its operands, without LUTs or rounding."""
        raise NotImplementedError

    def expand(self, *inputs: Node) -> Node | None:
        """The same result from other ops, or None for a primitive, which the compiler lowers to tasks."""
        return None


class Elementwise(Op):
    """An op that treats all axes alike."""

    is_pointwise = True


class ConstantOp(Op, keyword="constant"):
    """Numbers in the precision that they were given. They become fp16 only when tasks are made."""

    operands = ()
    value: Array

    def result_shape(self, *inputs: Node) -> Shape:
        return self.value.shape

    def result_dtype(self, *inputs: Node) -> str:
        return self.value.dtype.name

    def evaluate(self, *arrays: Array) -> Array:
        return self.value


def constant(value: ArrayLike) -> Node:
    """A Python number is a real one, as in `Add()(x, 1)`."""
    return ConstantOp(np.asarray(float(value) if isinstance(value, int) else value))()


def widest_real(*operands: Node) -> str:
    """Constants do not count, as a Python number does not widen an array."""
    return max((each.dtype for each in operands if each.is_real and each.constant is None), default="float16")


def require_storable(shape: Shape) -> None:
    if len(shape) > _MAX_AXES or min(shape, default=1) < 1 or prod(shape) >> 32:
        raise AneError(
            f"shape: found {list(shape)}, expected at most {_MAX_AXES} axes, none empty, of under 2^32 elements"
        )
