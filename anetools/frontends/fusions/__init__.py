"""The fusions of coremltools' default passes, and no others, for a model that has not been through them.

A shipped model reaches the engine by way of coremltools, so these decide where the chip rounds.
"""

from anetools.frontends.fusions import activations, filters, norms
from anetools.graph.graph import Graph, rewrite

# A spelled-out function comes first: its first product would otherwise vanish into the convolution before it.
_RULES = (
    norms.product_for_division,
    norms.mean,
    norms.layer_norm,
    activations.activation,
    filters.into_filter,
)


def fused(graph: Graph) -> Graph:
    for rule in _RULES:
        graph = rewrite(graph, rule)
    return Graph(graph.nodes)
