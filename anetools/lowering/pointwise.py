"""Elementwise ops in the PE, and activations."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from anetools.lowering.activations import Activation
from anetools.lowering.graph import Graph, Step, tasks_over
from anetools.lowering.movement import copy
from anetools.lowering.region import Region
from anetools.operation.model import GROUP, Planar


def over_groups(region: Region, groups: int) -> Region:
    """The PE has no bit to broadcast a group, but a stride of 0 does it."""
    return region if region.shape[GROUP] == groups else region.part(GROUP, 0, groups, 0)


def combine(graph: Graph, engine: Planar, sources: Sequence[Region], target: Region, input_relu: bool = False) -> None:
    """Regions are [group, channel, row, column]; a source's axes of extent 1 are broadcast."""
    for shape, (*operands, y) in tasks_over((*sources, target), target.shape, (0, 1, 2, 3)):
        graph.add(Step(engine, shape, tuple(over_groups(x, shape[GROUP]) for x in operands), y, input_relu=input_relu))


@contextmanager
def finishing(graph: Graph, activation: Activation | None, target: Region) -> Iterator[Region]:
    """Where a table's result goes, so that a factor after it can be applied on the way to the target."""
    if activation is None or activation._after == 1:
        yield target
        return
    unscaled = Region.fresh(target.shape)
    yield unscaled
    combine(graph, Planar("elementwise", scale=activation._after), [unscaled], target)


def activate(graph: Graph, source: Region, activation: Activation | None, target: Region) -> None:
    with finishing(graph, activation, target) as result:
        copy(graph, source, result, activation, activation._before if activation else 1.0)
