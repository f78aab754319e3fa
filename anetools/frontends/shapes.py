"""The extents of a model's inputs, where the model leaves some open."""

from collections.abc import Collection, Mapping, Sequence
from math import prod

from anetools.base.arrays import squeezed
from anetools.base.errors import AneError, one_of
from anetools.graph.values import Shape

Shapes = Mapping[str, Shape]
"""By input. The name "" stands for a model's only input."""


def by_name(shapes: Shapes, inputs: Collection[str]) -> Shapes:
    if list(shapes) == [""] and len(inputs) == 1:
        return dict.fromkeys(inputs, shapes[""])
    for name in shapes:
        if name not in inputs:
            raise AneError(f"input: {one_of(name, inputs)}")
    return shapes


def _may_hold(given: Shape, known: Shape) -> bool:
    """`run` gives the shapes of its arrays, which may also be flat, or pictures with their colours last."""
    if len(given) != len(known):
        return prod(given) == prod(known)
    return squeezed(given) == squeezed(known) or given == (*known[:-3], *known[-2:], *known[-3:-2])


def fixed(name: str, extents: Sequence[int | str], shapes: Shapes) -> Shape:
    """An input's shape. An open extent is its name in the model, or "?"."""
    shown = f"[{', '.join(map(str, extents))}]"
    known = tuple(each for each in extents if isinstance(each, int))
    if len(known) == len(extents):
        if name in shapes and not _may_hold(shapes[name], known):
            raise AneError(f"input {name!r}: found shape {list(shapes[name])}, expected {shown}")
        return known
    if name not in shapes:
        is_open = ", ".join(each for each in extents if isinstance(each, str))
        example = ",".join(str(each) if isinstance(each, int) else "N" for each in extents)
        raise AneError(
            f"input {name!r}: found the shape {shown} with {is_open} open, expected fixed extents;"
            f" give --shape {name}={example}"
        )
    shape = (1,) * (len(extents) - len(shapes[name])) + tuple(shapes[name])
    if len(shape) != len(extents) or any(isinstance(a, int) and a != b for a, b in zip(extents, shape, strict=True)):
        raise AneError(f"input {name!r}: found shape {list(shapes[name])}, expected {shown}")
    return shape
