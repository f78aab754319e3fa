"""The `inputs` and `outputs` mappings."""

from collections.abc import Iterator
from typing import NamedTuple

from anetools.program.declared import Declared
from anetools.specs import hwx
from anetools.specs.generations import SCRATCH_BAR
from anetools.tensors import Tensor, default_strides
from anetools.text.nodes import Node
from anetools.text.scalars import flow, key, quote

_U32 = 0xFFFFFFFF


def tensor_fields(tensor: Tensor) -> dict[str, str]:
    fields = {"shape": str(list(tensor.shape))}
    if tensor.dtype != "float16":
        fields["dtype"] = quote(tensor.dtype)
    if tensor.strides != default_strides(tensor.shape, tensor.dtype, max(tensor.interleave, 1)):
        fields["strides"] = f"[{', '.join(map(hex, tensor.strides))}]"
    if tensor.interleave != 1:
        fields["interleave"] = str(tensor.interleave)
    return fields | {"bar": str(tensor.bar)}


def tensor_lines(title: str, tensors: tuple[Tensor, ...]) -> Iterator[str]:
    if tensors:
        yield f"{title}:"
    for tensor in tensors:
        yield f"{key(tensor.name, '  ')} {flow(tensor_fields(tensor))}"


class Declaration(NamedTuple):
    tensor: Declared
    node: Node


def read_tensors(node: Node, is_output: bool) -> list[Declaration]:
    """Outputs may be a list of names, or one name, where ops give them their shapes."""
    if is_output and not isinstance(node.value, dict):
        names = [node] if isinstance(node.value, str) and node.value else node.items()
        return [Declaration(Declared(each.text(), True), each) for each in names]
    return [Declaration(_declared(name, each, is_output), each) for name, each in node.entries().items()]


def _declared(name: str, node: Node, is_output: bool) -> Declared:
    is_shape = isinstance(node.value, list)
    fields = (
        {"shape": node}
        if is_shape
        else node.fields(("shape", "dtype", "strides", "interleave", "bar"), ("shape",) * (not is_output))
    )
    shape = fields["shape"].integers(0, _U32) if "shape" in fields else None
    if shape is not None and not 1 <= len(shape) <= 4:
        fields["shape"].fail(f"found {len(shape)} axes, expected 1 to 4: N, C, H, W")
    strides = fields["strides"].integers() if "strides" in fields else None
    if strides is not None and len(strides) != 4:
        fields["strides"].fail(f"found {len(strides)} strides, expected 4: the bytes of N, C, H and W")
    dtype = fields["dtype"].choice([*hwx.TYPES, "fp16"]).replace("fp16", "float16") if "dtype" in fields else None
    interleave = fields["interleave"].integer(0, _U32) if "interleave" in fields else 1
    bar = fields["bar"].integer(SCRATCH_BAR + 1, 255) if "bar" in fields else None
    return Declared(name, is_output, shape, dtype, strides, interleave, bar)
