"""Where a graph meets what is outside it. Front ends make these nodes; they are no ops of YAML or the Builder."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.node import Node, Op, Shape
from anetools.program.blocks import Entry
from anetools.program.declared import Declared


class Input(Op, keyword="input"):
    """A tensor that the caller supplies. In a model its type may be any of NumPy's."""

    operands = ()
    has_effect = True
    tensor: Declared
    colours: str = ""  # for an image: rgb, bgr, gray or gray16
    is_state: bool = False  # what the last run left, and at first 0
    fill: float | None = None  # of an optional input: the value of every element where it is left out

    def result_shape(self, *inputs: Node) -> Shape:
        return self.tensor.shape or ()

    def result_dtype(self, *inputs: Node) -> str:
        return self.tensor.dtype or "float16"


def is_bool_input(node: Node) -> bool:
    """The engine reads a model's truth values as bytes, so logic on them needs no CPU."""
    return isinstance(node.op, Input) and node.dtype == "bool"


class Output(Op, keyword="output"):
    """Gives its operand a name and, where the tensor states one, a type."""

    has_effect = True
    tensor: Declared
    is_state: bool = False  # the new value of the state of that name

    def result_dtype(self, *inputs: Node) -> str:
        return self.tensor.dtype or inputs[0].dtype

    def evaluate(self, *arrays: Array) -> Array:
        return arrays[0]


class Foreign(Op, keyword="foreign"):
    """One result of an op of the model's format that the graph has no op for.

    The evaluator gets real operands as float32, or as float64 for the reference, and truth values that the engine
    made as 0 and 1. It must be one that pickle can store.
    """

    operands = ("values",)
    format: str  # onnx or mil
    name: str  # the op's, in that format
    attributes: Mapping[str, Any]
    shape: Shape
    dtype: str
    evaluator: Callable[..., Array]
    multiply_adds: int = 0  # for the work limit, where they outnumber its elements

    def result_shape(self, *inputs: Node) -> Shape:
        return self.shape

    def evaluate(self, *arrays: Array) -> Array:
        return self.evaluator(*arrays)


_repeats_draws: ContextVar[bool] = ContextVar("repeats_draws", default=False)
_generators: WeakKeyDictionary["Random", "np.random.Generator"] = WeakKeyDictionary()


class Random(Foreign):
    """Draws anew in each run, and is never folded. The evaluator gets a NumPy generator ahead of its operands."""

    seed: int | None = None  # the model's own: its runs then draw the same sequence each time that it is loaded
    stream: str = ""  # tells a model's random ops apart under `same_draws`

    def evaluate(self, *arrays: Array) -> Array:
        if _repeats_draws.get():
            return self.evaluator(np.random.default_rng(list(self.stream.encode())), *arrays)
        return self.evaluator(_generators.setdefault(self, np.random.default_rng(self.seed)), *arrays)


@contextmanager
def same_draws() -> Iterator[None]:
    """Inside the block each random op always draws the same numbers, so that two runs can be compared."""
    token = _repeats_draws.set(True)
    try:
        yield
    finally:
        _repeats_draws.reset(token)


class RegisterTask(Op, keyword="task"):
    """A task that is given at register level. Nothing may move across it."""

    operands = ()
    has_effect = True
    entry: Entry

    def result_shape(self, *inputs: Node) -> Shape:
        return ()
