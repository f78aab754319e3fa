"""A model's file as a list of steps, whatever its format, and how each step treats a factor on its operands."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Protocol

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


def _rules(ops: str, kind: Scaling, *keys: str, power: float = 1.0) -> dict[str, ScalingRule]:
    operands, biases, companions = (tuple(each.split()) for each in (*(keys or ["x 0"]), "", "")[:3])
    return dict.fromkeys(ops.split(), ScalingRule(kind, operands, biases, companions, power))


# A layer of one operand has its rule from its nodes' `scale_power`. Named here are only those that may have no such
# nodes (they change nothing, are fused, or stay in the format's terms), and those whose operands differ in their roles.
_KEEP_SCALE = """identity reshape reshape_like flatten2d expand_dims squeeze transpose tile slice_by_index slice_by_size
    gather gather_nd gather_along_axis cumsum resize_bilinear upsample_bilinear upsample_nearest_neighbor cast
    Identity Reshape Flatten Squeeze Unsqueeze Transpose Slice Expand Tile Gather GatherElements GatherND CumSum
    ReduceSum ReduceMean ReduceMax Resize Upsample Dropout Cast"""
_OF_ALL_OPERANDS = "add sub maximum minimum concat stack clip Add Sub Sum Mean Max Min Concat Clip"
_PRODUCTS = "mul matmul linear conv conv_transpose einsum Mul MatMul Gemm Conv ConvTranspose Einsum"
_NORMS = "layer_norm instance_norm l2_norm LayerNormalization RMSNormalization InstanceNormalization GroupNormalization"
# MIL's operands go by their names, and ONNX's by their positions.
_RULES = {
    **_rules(_KEEP_SCALE, Scaling.SAME),
    **_rules("pad Pad", Scaling.SAME, "x 0 constant_val 2"),
    **_rules("select Where", Scaling.SAME, "a 1 b 2"),
    **_rules("scaled_dot_product_attention", Scaling.SAME, "value"),
    **_rules(_PRODUCTS, Scaling.PRODUCT, "x values 0 y weight values.1 1", "bias 2"),
    **_rules("batch_norm BatchNormalization", Scaling.PRODUCT, "x 0 gamma 1", "beta 2", "mean 3"),
    **_rules("real_div Div", Scaling.QUOTIENT, "x 0 y 1"),
    **_rules(_NORMS, Scaling.NORM, "x 0 gamma 1", "beta 2", "epsilon"),
    **_rules("reduce_argmax reduce_argmin sign ArgMax ArgMin Sign", Scaling.NORM),
    **_rules("shape Shape Size", Scaling.SHAPE),
    **_rules("Sqrt", Scaling.POWER, power=0.5),
    **_rules("rsqrt", Scaling.POWER, "x", "", "epsilon", power=-0.5),
    **_rules("inverse Reciprocal", Scaling.POWER, "x 0", "", "epsilon", power=-1),
    **_rules("exp Exp", Scaling.EXP),
    **_rules("log Log", Scaling.LOG, "x 0", "", "epsilon"),
}


@dataclass(eq=False)
class SourceLayer:
    layer: str
    operands: dict[str, str]  # the names of tensors
    outputs: list[str]
    rule: ScalingRule
    message: Any  # the format's own, which takes on the names above when the file is saved
    is_plain: bool = True  # whether it is one op, and not several that the compiler takes apart
    takes_factors: bool = False  # whether converters fold a constant factor on its result into its weights


class ModelEditor:
    """Edits work on `steps`. A subclass reads and writes one function in one format."""

    def __init__(self, names: Iterable[str]) -> None:
        self.steps: list[SourceLayer] = []
        self.inputs: Collection[str] = ()
        self.outputs: Collection[str] = ()  # the tensors that must keep their names and their values
        self._taken = set(names)

    def rule(self, op: str, operands: Mapping[str, str]) -> ScalingRule:
        """With the keys of only those operands that are there."""
        rule = _RULES.get(op, ScalingRule())
        exponent = operands.get("y") or operands.get("1", "")
        if op in _OF_ALL_OPERANDS.split():
            rule = ScalingRule(Scaling.SAME, tuple(key for key in operands if key not in ("axis", "interleave")))
        elif op.lower() == "pow" and self.is_literal(exponent) and (power := self.literal(exponent)).size == 1:
            rule = ScalingRule(Scaling.POWER, ("x", "0"), power=power.item()) if 0 < abs(power.item()) <= 8 else rule
        rule = rule._replace(operands=tuple(key for key in rule.operands if key in operands))
        factors = [operands[key] for key in rule.operands]
        if rule.kind == Scaling.PRODUCT and factors[1:] == factors[:1]:  # both must keep one name, to stay a square
            return rule._replace(kind=Scaling.POWER, power=2)
        return rule if factors else ScalingRule()

    def take_traits(self, powers: Mapping[str, float | None]) -> None:
        """`powers` are by layer. The operand in question is the first."""
        for step in self.steps:
            keys = tuple(key for key in ("x", "0") if key in step.operands)
            if keys and step.rule.kind == Scaling.OPAQUE and (power := powers.get(step.layer)):
                step.rule = ScalingRule(Scaling.SAME if power == 1 else Scaling.POWER, keys, power=power)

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

    def fresh(self, stem: str, what: str) -> str:
        candidates = (f"{stem}_{what}_{number}" if number else f"{stem}_{what}" for number in count())
        name = next(each for each in candidates if each not in self._taken)
        self._taken.add(name)
        return name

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
        """The steps that lead to an output or write a state, and the tensors that they read."""
        needed, kept = set(self.outputs), []
        for step in reversed(self.steps):
            if not step.outputs or not needed.isdisjoint(step.outputs):  # a write to a state has none
                kept.append(step)
                needed.update(step.operands.values())
        return kept[::-1], needed


class EditedFile(Protocol):
    @property
    def functions(self) -> Mapping[str, ModelEditor]:
        """A file's only one has no name."""

    def save(self, path: Path) -> None: ...
