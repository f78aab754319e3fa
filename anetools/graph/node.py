"""A node of the graph: one op on its inputs, with one result of any rank."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, ClassVar, NamedTuple, dataclass_transform

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.graph.values import Shape as Shape

if TYPE_CHECKING:
    from anetools.compiler.selection.region import Region
    from anetools.compiler.selection.schedule import Schedule

_MOST_AXES = 16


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
    parts: tuple[str, ...] = ()  # the other layers that a front end's fusion took into this one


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
    dtype: str  # float16 for any real numbers; int8 or uint8; and on the host any other type of NumPy
    source: Origin

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def constant(self) -> Array | None:
        return self.op.value if isinstance(self.op, ConstantOp) else None

    def __repr__(self) -> str:
        return f"<{self.op.keyword} {self.source.layer!r}: {self.dtype} {list(self.shape)}>"


Value = Node
"""The public name."""

_source: ContextVar[Origin | None] = ContextVar("source", default=None)


@contextmanager
def sourced(source: Origin) -> Iterator[None]:
    """Nodes that are made inside the block come from this source."""
    token = _source.set(source)
    try:
        yield
    finally:
        _source.reset(token)


@dataclass_transform(frozen_default=True, eq_default=False)
class Op:
    """The one definition of an op. A subclass is a frozen dataclass, whose fields are the op's keys.

    Calling an op on its operands makes a node. An op either lowers itself to tasks, or expands into other ops.
    """

    keyword: ClassVar[str] = ""
    operands: ClassVar[tuple[str, ...]] = ("x",)  # ("values",) stands for a list of any length
    takes_constants: ClassVar[bool] = False  # whether a user may give numbers for some operands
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
        return Node(op, inputs, shape, op.result_dtype(*inputs), _source.get() or Origin())

    def checked(self, *inputs: Node) -> "Op":
        """The op with its keys in their one canonical form, such as axes that count from 0. Raises AneError."""
        return self

    def result_shape(self, *inputs: Node) -> Shape:
        return inputs[0].shape

    def result_dtype(self, *inputs: Node) -> str:
        return getattr(self, "dtype", None) or "float16"

    def evaluate(self, *arrays: Array) -> Array:
        """What the op means, in the precision of its operands, without tables or roundings."""
        raise NotImplementedError

    def beyond_the_engine(self, *inputs: Node) -> str | None:
        """Why no tasks can do this. A model then runs the op on the host."""
        return None

    def expand(self, *inputs: Node) -> Node | None:
        """The same result from other ops, or None where the op lowers itself."""
        return None

    def operand_column(self, column: int, *inputs: Node) -> int | None:
        """The axis that its operands had best have along their rows, for a result that has `column` there.

        Both count from the end. An op that gives an axis takes regions of any rank and layout. With None, all its
        regions have their last axis along the rows.
        """
        return None

    def view(self, schedule: "Schedule", source: "Region") -> "Region | None":
        """The result as another view of its operand, where that needs no task."""
        return None

    def lower(self, schedule: "Schedule", target: "Region", *sources: "Region") -> None:
        """Add the tasks that write `target`. Regions get leading axes of extent 1, up to four axes."""
        raise NotImplementedError


class Elementwise(Op):
    """An op that treats all axes alike, and so works in whatever layout its result is wanted in."""

    def operand_column(self, column: int, *inputs: Node) -> int:
        return column


class ConstantOp(Op, keyword="constant"):
    """Numbers in the precision that they were given. They become fp16 only when tasks are made."""

    operands = ()
    value: Array

    def result_shape(self, *inputs: Node) -> Shape:
        return self.value.shape

    def result_dtype(self, *inputs: Node) -> str:
        return "float16" if self.value.dtype.kind == "f" else self.value.dtype.name

    def evaluate(self, *arrays: Array) -> Array:
        return self.value


def constant(value: ArrayLike) -> Node:
    """A Python number is a real one, as in `Add()(x, 1)`."""
    return ConstantOp(np.asarray(float(value) if isinstance(value, int) else value))()


def require_storable(shape: Shape) -> None:
    if len(shape) > _MOST_AXES or min(shape, default=1) < 1 or prod(shape) >> 32:
        raise AneError(
            f"shape: found {list(shape)}, expected at most {_MOST_AXES} axes, none empty, of under 2^32 elements"
        )
