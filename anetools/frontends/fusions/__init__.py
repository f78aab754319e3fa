"""The fusions of coremltools' default passes, and no others, for a model that has not been through them.

A shipped model reaches the engine by way of coremltools, so these decide where the chip rounds.
"""

from anetools.frontends.fusions import activations, filters, norms
from anetools.graph.graph import Graph, rewrite


def fused_functions(graph: Graph) -> Graph:
    """Spelled-out norms and activations as single ops."""
    for rule in (norms.product_for_division, norms.mean, norms.layer_norm, activations.activation):
        graph = rewrite(graph, rule)
    return graph


def fused(graph: Graph) -> Graph:
    """Functions come first: their first product would otherwise vanish into the convolution before them."""
    return Graph(rewrite(fused_functions(graph), filters.into_filter).nodes)
