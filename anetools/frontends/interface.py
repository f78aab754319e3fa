"""What a model's file offers in any format: its functions, and what each declares of its inputs and outputs."""

from collections.abc import Collection, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple, Protocol

from anetools.base.arrays import Array, squeezed
from anetools.base.errors import AneError, one_of
from anetools.graph.graph import Graph
from anetools.graph.images import as_planes
from anetools.graph.layers import LayerGraph
from anetools.graph.values import Shape

Shapes = Mapping[str, Shape]
"""By input. The name "" stands for a model's only input."""


class Feature(NamedTuple):
    """What a model declares of an input or an output, beyond its type."""

    colours: str = ""  # of an image: rgb, bgr, gray or gray16
    default_shape: tuple[int, ...] | None = None
    shapes: tuple[tuple[int, ...], ...] = ()  # the enumerated ones
    ranges: tuple[tuple[int, int], ...] = ()  # the lowest and the highest of each extent; -1 for no highest
    fill: float | None = None  # of an optional input: the value of every element where it is left out
    is_trimmed: bool = False  # of a detector's output: the graph pads it with rows of 0

    def admits(self, shape: tuple[int, ...]) -> bool:
        if self.shapes:
            return shape in self.shapes
        bounds = zip(shape, self.ranges, strict=False)
        return all(low <= extent and (high < 0 or extent <= high) for extent, (low, high) in bounds)

    @property
    def declared(self) -> str:
        if self.shapes:
            return " or ".join(str(list(each)) for each in dict.fromkeys(self.shapes))
        extents = (str(low) if low == high else f"{low}..{high if high >= 0 else ''}" for low, high in self.ranges)
        return f"[{', '.join(extents)}]"


class Classifier(NamedTuple):
    """Core ML's own step after the network. The graph gives the scores."""

    label: str
    probabilities: str
    scores: str
    classes: Array


class Interface(NamedTuple):
    features: Mapping[str, Feature] = {}
    open_inputs: Collection[str] = ()  # those with open extents
    states: Mapping[str, Shape] = {}
    classifier: Classifier | None = None
    inputs: Mapping[str, tuple[int | None, ...]] = {}  # where a file can have several functions. None is an open extent

    def shape_for(self, name: str, given: Shape, compiled: Shape) -> Shape:
        """Of an open input for an array, which may be a picture or lack leading axes."""
        if self.features.get(name, Feature()).colours:
            given = as_planes(given, (*compiled[:-2], None, None))
        return (1,) * (len(compiled) - len(given)) + given


def require_combination(features: Mapping[str, Feature], shapes: Shapes) -> None:
    """Core ML pairs the enumerated shapes of several inputs by their places in the lists."""
    lists = {name: features[name].shapes for name in shapes if name in features and features[name].shapes}
    if len(lists) > 1 and len(set(map(len, lists.values()))) == 1:
        found, declared = tuple(shapes[name] for name in lists), list(zip(*lists.values(), strict=True))
        in_order = zip(*map(sorted, lists.values()), strict=True)  # a writer may have moved each default to the front
        if found not in (*declared, *in_order, tuple(features[name].default_shape for name in lists)):
            given, *others = (" with ".join(str(list(x)) for x in each) for each in (found, *declared))
            raise AneError(f"inputs {', '.join(lists)}: found shapes {given}, expected {', or '.join(others)}")


class ModelFile(Protocol):
    partition: str  # the default for its format

    @property
    def functions(self) -> Mapping[str, Interface]:
        """The default one first."""

    def specification(self) -> Any:
        """Core ML's protobuf, where the file is one."""

    def graph(self, function: str, shapes: Shapes) -> Graph: ...

    def layer_graph(self, function: str, shapes: Shapes) -> LayerGraph: ...


def by_name(shapes: Shapes, inputs: Collection[str]) -> Shapes:
    if list(shapes) == [""] and len(inputs) == 1:
        return dict.fromkeys(inputs, shapes[""])
    for name in shapes:
        if name not in inputs:
            raise AneError(f"input: {one_of(name, inputs)}")
    return shapes


def _may_hold(given: Shape, known: Shape) -> bool:
    """`run` gives the shapes of its arrays, which may also be flat."""
    if len(given) != len(known):
        return prod(given) == prod(known)
    return squeezed(given) == squeezed(known)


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
