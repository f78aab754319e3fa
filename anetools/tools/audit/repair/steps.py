"""A model's file as a list of steps, whatever its format, and how each step treats a factor on its operands."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from anetools.base.arrays import Array


class Scaling(Enum):
    """What becomes of factors f and g on the operands."""

    OPAQUE = auto()  # it must get the true values
    SHAPE = auto()  # it reads no values
    SAME = auto()  # they must be equal, and the result has f
    PRODUCT = auto()  # f * g
    QUOTIENT = auto()  # f / g
    POWER = auto()  # f ** power
    NORM = auto()  # g, which is the gain's if there is one
    EXP = auto()  # as OPAQUE, but an offset on the operand is a factor on the result
    LOG = auto()  # f becomes an offset on the result


class ScalingRule(NamedTuple):
    """Operands go by their keys, and may be absent. Any that is not listed gets its true value."""

    kind: Scaling = Scaling.OPAQUE
    operands: tuple[str, ...] = ()
    biases: tuple[str, ...] = ()  # they need the result's factor
    companions: tuple[str, ...] = ()  # they need f, as a mean does; the epsilon of a NORM needs its square
    power: float = 1.0


@dataclass(eq=False)
class SourceLayer:
    layer: str
    operands: dict[str, str]  # the names of tensors
    outputs: list[str]
    rule: ScalingRule
    message: Any  # the format's own, which takes on the names above when the file is saved
    is_plain: bool = True  # whether it is one op, and not several that the compiler takes apart
    takes_factors: bool = False  # whether converters fold a constant factor on its result into its weights

    def __post_init__(self) -> None:
        factors = [self.operands.get(key) for key in self.rule.operands]
        if self.rule.kind == Scaling.PRODUCT and factors[0] == factors[1]:  # both must keep one name, to stay a square
            self.rule = self.rule._replace(kind=Scaling.POWER, power=2)


class ModelEditor:
    """Edits work on `steps`. A subclass reads and writes one format."""

    def __init__(self, names: Iterable[str]) -> None:
        self.steps: list[SourceLayer] = []
        self.inputs: Collection[str] = ()
        self.outputs: Collection[str] = ()  # the tensors that must keep their names and their values
        self._taken = set(names)

    def is_literal(self, name: str) -> bool:
        """Whether it is real numbers that the file spells out, and that can therefore be changed."""
        raise NotImplementedError

    def literal(self, name: str) -> Array:
        raise NotImplementedError

    def with_values(self, name: str, values: Array) -> str:
        """A new literal like that one. Others may share the old one, which is dropped if none does."""
        raise NotImplementedError

    def step(self, op: str, operands: Sequence[str | float], output: str, layer: str, like: str) -> SourceLayer:
        """Of add, sub, mul, div, min, max, abs, exp, log or erf, whose result has the type and shape of `like`."""
        raise NotImplementedError

    def reduction(
        self, function: str, x: str, axes: Sequence[int], keeps: bool, output: str, layer: str
    ) -> SourceLayer:
        """Of max or sum. With `keeps`, the axes stay with extent 1."""
        raise NotImplementedError

    def rename(self, step: SourceLayer, position: int) -> str:
        """Give one of a step's outputs a new name."""
        step.outputs[position] = self.fresh(step.outputs[position], "scaled")
        return step.outputs[position]

    def save(self, path: Path) -> None:
        raise NotImplementedError

    def fresh(self, stem: str, what: str) -> str:
        candidates = (f"{stem}_{what}_{number}" if number else f"{stem}_{what}" for number in count())
        name = next(each for each in candidates if each not in self._taken)
        self._taken.add(name)
        return name

    @np.errstate(over="ignore")
    def scaled_literal(self, name: str, exponent: int) -> str:
        """Numbers that stand for infinity stay finite."""
        values = self.literal(name)
        largest = np.finfo(values.dtype).max
        scaled = np.ldexp(values, exponent)
        return self.with_values(name, np.where(np.isfinite(values), scaled.clip(-largest, largest), values))

    def constants(self) -> set[str]:
        """The tensors that do not depend on the inputs."""
        names = {name for step in self.steps for name in (*step.operands.values(), *step.outputs)}
        variable = set(self.inputs)
        for step in self.steps:
            if step.rule.kind != Scaling.SHAPE and not variable.isdisjoint(step.operands.values()):
                variable.update(step.outputs)
        return names - variable

    def live(self) -> tuple[list[SourceLayer], set[str]]:
        """The steps that lead to an output, and the tensors that they read."""
        needed, kept = set(self.outputs), []
        for step in reversed(self.steps):
            if not needed.isdisjoint(step.outputs):
                kept.append(step)
                needed.update(step.operands.values())
        return kept[::-1], needed
