"""A model's inputs, with their open extents fixed."""

from collections.abc import Sequence

from onnx import ValueInfoProto

from anetools.base.errors import AneError
from anetools.frontends.onnx.file import check_shape, element_type
from anetools.frontends.onnx.host import graph_type
from anetools.frontends.shapes import Shapes, by_name, fixed
from anetools.graph.node import Node, Origin
from anetools.graph.ops.boundary import Input
from anetools.program.declared import Declared


def input_nodes(declared: Sequence[ValueInfoProto], shapes: Shapes) -> dict[str, Node]:
    """A shape that is given for one input fixes the extents of the same name in the others."""
    shapes = by_name(shapes, [each.name for each in declared])
    outlines = {each.name: _outline(each, shapes) for each in declared}
    named: dict[int | str, int] = {
        extent: given
        for name in shapes
        for extent, given in zip(outlines[name], fixed(name, outlines[name], shapes), strict=True)
        if isinstance(extent, str) and extent != "?"
    }
    nodes = {}
    for each in declared:
        name = each.name
        outline = outlines[name] if name in shapes else [named.get(extent, extent) for extent in outlines[name]]
        shape = fixed(name, outline, shapes)
        try:
            dtype = element_type(each.type.tensor_type.elem_type)
            check_shape(shape, dtype, "shape")
            tensor = Declared(name, False, shape, graph_type(dtype))
        except AneError as error:
            raise AneError(f"input {name!r}: {error}") from None
        # Not through the op, which refuses an empty tensor such as a cache of no tokens.
        nodes[name] = Node(Input(tensor), (), shape, graph_type(dtype), Origin(name))
    return nodes


def _outline(declared: ValueInfoProto, shapes: Shapes) -> list[int | str]:
    """An open extent is its name, or "?" without one."""
    if not declared.type.HasField("tensor_type"):
        found = (declared.type.WhichOneof("value") or "no_type").replace("_", " ")
        raise AneError(f"input {declared.name!r}: found {found}, expected a tensor")
    tensor = declared.type.tensor_type
    if not tensor.HasField("shape"):
        if declared.name not in shapes:
            raise AneError(f"input {declared.name!r}: found no shape; give --shape {declared.name}=N,N,...")
        return list(shapes[declared.name])
    return [
        each.dim_value if each.HasField("dim_value") and each.dim_value >= 0 else each.dim_param or "?"
        for each in tensor.shape.dim
    ]
