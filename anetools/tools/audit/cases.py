"""What an audit runs: each case's arrays, on the function of the model that they fit."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from math import prod
from typing import NamedTuple

import numpy as np

from anetools.base.arrays import squeezed
from anetools.base.errors import AneError, muted
from anetools.frontends.interface import Interface
from anetools.runtime.executable import Executable, Inputs, StateArrays

Load = Callable[[str | None, Inputs], tuple[Executable, Inputs]]
"""Compiles a function, or the default one, for these arrays, and gives them its inputs' names."""


class AuditCase(NamedTuple):
    name: str | None  # only one of several has one
    inputs: Inputs
    source: Executable
    function: str = ""  # where the model has several
    is_borrowed: bool = False  # whether its arrays were cut or repeated from those of another function

    @property
    def sequence(self) -> tuple[str, str]:
        """The cases that share this are steps on one state."""
        return self.source.generation, self.function if self.is_borrowed else ""


def copied(state: StateArrays) -> StateArrays:
    """A run may write into the arrays that it is given."""
    return {name: array.copy() for name, array in state.items()}


def _named(inputs: Inputs, interface: Interface) -> Inputs:
    return (
        dict.fromkeys(interface.inputs, inputs[""]) if list(inputs) == [""] and len(interface.inputs) == 1 else inputs
    )


def _fits(inputs: Inputs, interface: Interface) -> bool:
    inputs = _named(inputs, interface)
    optional = {name for name, feature in interface.features.items() if feature.fill is not None}
    if not interface.inputs.keys() - optional <= inputs.keys() <= interface.inputs.keys():
        return False
    for name, array in inputs.items():
        given, extents = np.shape(array), interface.inputs[name]
        known = tuple(filter(None, extents))
        if known == extents and squeezed(given) != squeezed(known) and given != (prod(known),):
            return False
    return True


def _borrowed(inputs: Inputs, interface: Interface) -> Inputs:
    """Each array is repeated or cut along each axis, to this function's shape."""
    arrays = {name: np.asarray(x) for name, x in _named(inputs, interface).items() if name in interface.inputs}
    for name, array in arrays.items():
        extents = interface.inputs[name]
        if array.ndim == len(extents) > 0 and array.size:
            arrays[name] = array[np.ix_(*(np.arange(new or old) % old for old, new in zip(array.shape, extents)))]  # noqa: B905
    return arrays


def bound(
    named: Iterable[tuple[str | None, Inputs]],
    load: Load,
    functions: Mapping[str, Interface],
    chosen: str | None,
    covers_all: bool = False,
) -> Iterator[AuditCase]:
    """With `covers_all`, a function that gets no case borrows those of the others, where it can run on them."""
    if len(functions) < 2:
        for name, given in named:
            source, inputs = load(chosen, given)
            yield AuditCase(name, inputs, source)
        return
    idle, seen = dict(functions), []
    for name, given in named:
        function = chosen or next((x for x in functions if _fits(given, functions[x])), next(iter(functions)))
        source, inputs = load(function, given)
        idle.pop(function, None)
        seen += [(name, inputs)] * covers_all
        yield AuditCase(name, inputs, source, function)
    for function, interface in idle.items():
        for name, given in seen:
            case = None
            with suppress(AneError), muted():
                source, inputs = load(function, _borrowed(given, interface))
                case = AuditCase(f"{name or 0} on {function}", inputs, source, function, True)
            if case:
                yield case
