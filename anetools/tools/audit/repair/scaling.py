"""Move powers of two through a model, which changes no bit of its function.

Every tensor holds its true value times 2^k. Steps are visited in order, and each gets its operands with the exponents
that its rule demands: a constant is rewritten, and anything else passes through a new multiplication. So the result is
right whatever the preferred ranges are; they only decide which exponents are chosen. A state is read
and written with its true values, so all functions that share it still agree.
"""

from collections import defaultdict
from fractions import Fraction
from math import copysign, log

from anetools.tools.audit.repair.editor import ModelEditor, Scaling, SourceLayer
from anetools.tools.audit.repair.ranges import Exponents, RangesByLayer, TensorRanges
from anetools.tools.audit.report import Change

_MAX_EXPONENT = 14  # the exponent of one factor, which must be a normal fp16 number


def rescale(editor: ModelEditor, ranges: RangesByLayer) -> list[Change]:
    editor.take_traits({layer: each.power for layer, each in ranges.items()})
    return _Scaling(editor, TensorRanges(editor, ranges)).run()


class _Scaling:
    def __init__(self, editor: ModelEditor, tensors: TensorRanges) -> None:
        self._editor, self._tensors = editor, tensors
        self._done: list[SourceLayer] = []
        self._versions: dict[str, dict[int, str]] = {}  # of each tensor by exponent, the computed one first
        self._changes: defaultdict[str, list[str]] = defaultdict(list)
        self._wanted: dict[str, int] = {}  # for the operands of the step at hand, by key

    def run(self) -> list[Change]:
        for step in self._editor.steps:
            self._wanted = dict.fromkeys(step.operands, 0)
            exponent = self._decide(step)
            self._wanted |= {key: exponent for key in step.rule.biases if key in step.operands}
            for key, name in step.operands.items():
                step.operands[key] = self._version(step, key, name)
            self._add(step, exponent)
        self._editor.steps = self._done
        return [Change(layer, ", ".join(dict.fromkeys(changes))) for layer, changes in self._changes.items()]

    def _exponent(self, name: str) -> int:
        return next(iter(self._versions.get(name, (0,))))

    def _decide(self, step: SourceLayer) -> int:
        """The exponent of the result. Those of the operands go into `_wanted`."""
        rule, preferred = step.rule, self._tensors.of_result(step)
        keys = [key for key in rule.operands if key in step.operands]
        variables = [key for key in keys if not self._editor.is_literal(step.operands[key])]
        for key in variables:
            self._wanted[key] = self._tensors.entry(step, step.operands[key]).nearest(
                self._exponent(step.operands[key])
            )
        match rule.kind:
            case Scaling.SAME:
                exponent = self._common(step, variables, preferred)
                self._wanted |= dict.fromkeys(keys, exponent)
            case Scaling.PRODUCT | Scaling.QUOTIENT:
                exponent = self._product(step, keys, variables, preferred)
            case Scaling.POWER:
                exponent = self._power(keys[0], rule.power, preferred)
                self._wanted |= dict.fromkeys(keys, self._wanted[keys[0]])
            case Scaling.NORM:
                has_gain = len(keys) > 1 and keys[1] not in variables
                exponent = self._tensors.gain(step).nearest(preferred.nearest(0)) if has_gain else 0
                self._wanted |= dict.fromkeys(keys[1:], exponent)
            case Scaling.EXP:
                self._wanted[keys[0]], exponent = 0, preferred.nearest(0)
            case _:
                exponent = 0
        for key in step.operands.keys() & rule.companions:
            self._wanted[key] = self._wanted[keys[0]] * (2 if rule.kind == Scaling.NORM else 1)
        return exponent

    def _common(self, step: SourceLayer, variables: list[str], preferred: Exponents) -> int:
        """One that an operand has already, if it can be."""
        present = sorted((self._wanted[key] for key in variables), key=abs) or [0]
        if len(set(present)) > 1:
            for key in variables:
                preferred = preferred.narrowed(self._tensors.fits(step.operands[key]))
        return preferred.nearest(min(present, key=lambda exponent: abs(preferred.nearest(exponent) - exponent)))

    def _product(self, step: SourceLayer, keys: list[str], variables: list[str], preferred: Exponents) -> int:
        """Weights take what they can, and bring the result back toward its true value. The operands take the rest."""
        signs = {key: -1 if at and step.rule.kind == Scaling.QUOTIENT else 1 for at, key in enumerate(keys)}
        exponent = sum(signs[key] * self._wanted[key] for key in variables)
        if weights := [key for key in keys if key not in variables]:
            is_reciprocal = step.rule.kind == Scaling.QUOTIENT and weights[-1] == keys[0]  # whose 1 had best stay
            gain = self._tensors.gain(step).nearest(preferred.nearest(exponent if is_reciprocal else 0) - exponent)
            self._wanted[weights[-1]] = signs[weights[-1]] * gain
            exponent += gain
        for key in variables:
            missing, had = preferred.nearest(exponent) - exponent, self._wanted[key]
            fits = self._tensors.fits(step.operands[key])
            self._wanted[key] = Exponents(min(fits.low, had), max(fits.high, had)).nearest(had + signs[key] * missing)
            exponent += signs[key] * (self._wanted[key] - had)
        return exponent

    def _power(self, key: str, power: float, preferred: Exponents) -> int:
        """The result's exponent must be whole, so that of a root's operand is even."""
        ratio, had = Fraction(power), self._wanted[key]
        nearby = range(had - 128, had + 129)
        exponents = {each: int(each * ratio) for each in nearby if (each * ratio).denominator == 1} | {0: 0}
        self._wanted[key] = min(
            exponents, key=lambda k: (abs(preferred.nearest(exponents[k]) - exponents[k]), abs(k - had))
        )
        return exponents[self._wanted[key]]

    def _version(self, step: SourceLayer, key: str, name: str) -> str:
        """The tensor with the exponent that the step wants."""
        editor, wanted, had = self._editor, self._wanted[key], self._exponent(name)
        versions = self._versions.setdefault(name, {0: name})
        if editor.is_literal(name):
            if wanted:
                what = _constant_name(step, key, editor.literal(name).size)
                self._changes[step.layer].append(f"{what} times 2^{wanted}")
                return editor.scaled_literal(name, wanted)
        elif wanted != had:
            self._changes[step.layer].append(f"input times 2^{wanted - had}")
            if wanted not in versions:
                versions[wanted] = self._multiplied(name, wanted - had, editor.fresh(name, "times"), step.layer)
        return versions[wanted]

    def _multiplied(self, name: str, exponent: int, output: str, layer: str) -> str:
        x = self._versions[name][self._exponent(name)]
        if self._tensors.is_foldable(name):  # a sum in between keeps the factor out of the weights
            x, exponent = self._emit("add", [x, x], self._editor.fresh(name, "twice"), layer), exponent - 1
        while abs(exponent) > _MAX_EXPONENT:
            part = int(copysign(_MAX_EXPONENT, exponent))
            x, exponent = self._emit("mul", [x, 2.0**part], self._editor.fresh(name, "times"), layer), exponent - part
        return self._emit("mul", [x, 2.0**exponent], output, layer)

    def _emit(self, op: str, operands: list[str | float], output: str, layer: str) -> str:
        like = str(operands[0])
        self._done.append(self._editor.step(op, operands, output, self._editor.fresh(layer, "scale"), like))
        return output

    def _add(self, step: SourceLayer, exponent: int) -> None:
        """The step, with the offset that an exponential or a logarithm needs. An output gets its true value again."""
        editor, kind, names = self._editor, step.rule.kind, list(step.outputs)
        key = step.rule.operands[0] if step.rule.operands else ""
        if kind == Scaling.EXP and exponent:
            shifted = editor.fresh(step.operands[key], "shifted")
            step.operands[key] = self._emit("add", [step.operands[key], exponent * log(2)], shifted, step.layer)
            self._changes[step.layer].append(f"input plus {exponent} ln 2")
        self._done.append(step)
        if kind == Scaling.LOG and self._wanted[key]:
            self._emit("add", [editor.rename(step, 0), -self._wanted[key] * log(2)], names[0], step.layer)
            self._changes[step.layer].append(f"result plus {-self._wanted[key]} ln 2")
        for at, name in enumerate(names):
            is_output = exponent != 0 and name in editor.outputs
            self._versions[name] = {exponent: editor.rename(step, at) if is_output else name}
            if is_output:
                self._versions[name][0] = self._multiplied(name, -exponent, name, step.layer)
                self._changes[step.layer].append(f"result times 2^{-exponent}")


def _constant_name(step: SourceLayer, key: str, size: int) -> str:
    if key in step.rule.biases:
        return "bias"
    if key in step.rule.companions:
        return "epsilon" if key == "epsilon" else "mean"
    return "constant" if step.rule.kind == Scaling.SAME or size == 1 else "weights"
