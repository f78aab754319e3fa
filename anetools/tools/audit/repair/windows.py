"""The needs of layers, as windows on the tensors of a file."""

from collections import defaultdict
from math import ceil, floor, isfinite

from anetools.tools.audit.repair.needs import UNSCALED, Exponents, Need, Needs
from anetools.tools.audit.repair.steps import ModelEditor, Scaling, SourceLayer


class Windows:
    """A tensor's wish is its own window, narrowed by those of its readers, so that one change serves a whole stream."""

    def __init__(self, editor: ModelEditor, needs: Needs) -> None:
        self._editor, self._needs = editor, needs
        self._mains = {part: layer for layer, need in needs.items() for part in need.parts}
        self._makers = {name: self._main(step) for step in editor.steps for name in step.outputs}
        self._folding = {self._main(step) for step in editor.steps if step.takes_factors}
        self._rooms: dict[str, Exponents] = {}
        self.wishes: defaultdict[str, Exponents] = defaultdict(Exponents)
        for main, step in {self._main(step): step for step in editor.steps}.items():  # the last of each fused group
            for name in step.outputs if main in needs else ():
                self._rooms[name], self.wishes[name] = needs[main].room, needs[main].result
        for step in reversed(editor.steps):
            self._pass_back(step)

    def _main(self, step: SourceLayer) -> str:
        return step.layer if step.layer in self._needs else self._mains.get(step.layer, step.layer)

    def _need(self, step: SourceLayer) -> Need:
        return self._needs.get(self._main(step)) or Need()

    def room(self, name: str) -> Exponents:
        """Nothing is known of a computed constant, or of what lies inside a fused group."""
        if name not in self._makers and name in self._needs:  # an input
            return self._needs[name].room
        return self._rooms.get(name, UNSCALED)

    def entry(self, step: SourceLayer, name: str) -> Exponents:
        """For one operand of a step."""
        return Exponents() if self._makers.get(name) == self._main(step) else self._need(step).entry

    def gain(self, step: SourceLayer) -> Exponents:
        """For its constant factor. In a fused group, only a layer's weights and a norm's gain may change."""
        need = self._need(step)
        if not need.parts or (step.layer in self._needs and not need.is_norm and need.entry != UNSCALED):
            return need.gain
        literals = [name for name in step.operands.values() if self._editor.is_literal(name)]
        is_gain = need.is_norm and any(self._editor.literal(name).size > 1 for name in literals)
        return need.gain if is_gain else UNSCALED

    def is_foldable(self, name: str) -> bool:
        """Whether a converter would fold a factor on this tensor into the weights that made it."""
        return self._makers.get(name) in self._folding

    def _pass_back(self, step: SourceLayer) -> None:
        rule = step.rule
        names = [step.operands[key] for key in rule.operands if key in step.operands]
        variables = [name for name in names if not self._editor.is_literal(name)]
        wish = self.wishes[step.outputs[0]]
        is_carried = rule.kind == Scaling.PRODUCT and len(variables) == 1 and self.gain(step) == UNSCALED
        for name in variables:
            if rule.kind == Scaling.SAME or is_carried:
                self.wishes[name] = self.wishes[name].narrowed(wish)
            elif rule.kind == Scaling.POWER:
                self.wishes[name] = self.wishes[name].narrowed(_divided(wish, rule.power))
            self.wishes[name] = self.wishes[name].narrowed(self.entry(step, name))


def _divided(window: Exponents, power: float) -> Exponents:
    low, high = sorted(bound / power for bound in window)
    return Exponents(ceil(low) if isfinite(low) else low, floor(high) if isfinite(high) else high)
