"""What `ane plan` says of a model's layers, for the chip that the page shows."""

from collections import defaultdict
from collections.abc import Sequence

from anetools.compiler.defects import encounters
from anetools.compiler.residency import Outcome, Verdict, verdicts
from anetools.graph.layers import LayerGraph
from anetools.tools.inspector.records import Record

_WORST_FIRST = (Outcome.REFUSED, Outcome.UNKNOWN, Outcome.ELIGIBLE)


def verdict_records(graph: LayerGraph, generation: str) -> list[Record]:
    """One for all the layers that get the same words. A known defect of Apple's software counts as a verdict."""
    defects = defaultdict[tuple[str, str, str], list[str]](list)
    for each in encounters(graph, [generation]):
        defects[each.name, each.message, each.source].append(each.layer)
    layers = defaultdict[Verdict, list[str]](list)
    for layer, by_chip in verdicts(graph, [generation]).items():
        layers[by_chip[generation]].append(layer.name)
    ordered = sorted(layers, key=lambda each: _WORST_FIRST.index(each.verdict))
    return [_record(("defect", *defect), names) for defect, names in defects.items()] + [
        _record(verdict, layers[verdict]) for verdict in ordered
    ]


def _record(verdict: Sequence[str | None], layers: list[str]) -> Record:
    return dict(zip(Verdict._fields, verdict, strict=True)) | {"layers": layers}


def operand_names(graph: LayerGraph) -> dict[tuple[str, str], str]:
    """MIL's key for what a layer reads, by the names of its writer, a layer or an input, and of the layer."""
    writers = {variable: name for name, variable in graph.inputs.items()}
    writers |= {variable: layer.name for variable, layer in graph.producers.items()}
    keys = defaultdict[tuple[str, str], dict[str, None]](dict)
    for layer in graph.layers:
        for key, variables in layer.operands.items():
            for variable in (each for each in variables if each in writers):
                keys[writers[variable], layer.name][key] = None
    return {pair: " and ".join(names) for pair, names in keys.items()}
