"""The `inputs` and `outputs` mappings."""

from typing import Any, NamedTuple

from anetools.base.tensors import Tensor, default_strides
from anetools.formats.yaml.schema.nodes import Hex, ValueNode
from anetools.program.declared import Declared
from anetools.specs import hwx
from anetools.specs.generations import SCRATCH_BAR

_U32 = 0xFFFFFFFF


def tensor_values(tensor: Tensor, everything: bool = False) -> dict[str, Any]:
    """`everything` adds what is at its default."""
    values: dict[str, Any] = {"shape": list(tensor.shape)}
    if everything or tensor.dtype != "float16":
        values["dtype"] = tensor.dtype
    if everything or tensor.strides != default_strides(tensor.shape, tensor.dtype, max(tensor.interleave, 1)):
        values["strides"] = list(map(Hex, tensor.strides))
    if everything or tensor.interleave != 1:
        values["interleave"] = tensor.interleave
    return values | {"bar": tensor.bar}


class Declaration(NamedTuple):
    tensor: Declared
    node: ValueNode

    def require_four_axes(self) -> None:
        """At register level. The compiler folds the axes of an op's tensor itself."""
        if self.tensor.shape and len(self.tensor.shape) > 4:
            shape = self.node if isinstance(self.node.value, list) else ValueNode(None, (*self.node.path, "shape"))
            shape.fail(f"found {len(self.tensor.shape)} axes, expected 1 to 4: N, C, H, W")


def read_tensors(node: ValueNode, is_output: bool) -> list[Declaration]:
    """Outputs may be a list of names, or one name, where ops give them their shapes."""
    if is_output and not isinstance(node.value, dict):
        names = [node] if isinstance(node.value, str) and node.value else node.items()
        return [Declaration(Declared(each.text(), True), each) for each in names]
    return [Declaration(_declared(name, each, is_output), each) for name, each in node.entries().items()]


def _declared(name: str, node: ValueNode, is_output: bool) -> Declared:
    is_shape = isinstance(node.value, list)
    required = () if is_output else ("shape",)
    fields = {"shape": node} if is_shape else node.fields(("shape", "dtype", "strides", "interleave", "bar"), required)
    shape = fields["shape"].integers(0, _U32) if "shape" in fields else None
    if shape == ():
        fields["shape"].fail("found 0 axes, expected 1 to 4: N, C, H, W")
    strides = fields["strides"].integers() if "strides" in fields else None
    if strides is not None and len(strides) != 4:
        fields["strides"].fail(f"found {len(strides)} strides, expected 4: the bytes of N, C, H and W")
    dtype = fields["dtype"].choice([*hwx.TYPES, "fp16"]).replace("fp16", "float16") if "dtype" in fields else None
    interleave = fields["interleave"].integer(0, _U32) if "interleave" in fields else 1
    bar = fields["bar"].integer(SCRATCH_BAR + 1, 255) if "bar" in fields else None
    return Declared(name, is_output, shape, dtype, strides, interleave, bar)
