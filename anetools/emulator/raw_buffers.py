"""A tensor as the padded bytes of a device's buffer."""

import numpy as np

from anetools.base.arrays import Array, convert
from anetools.base.errors import AneError
from anetools.base.tensors import Tensor
from anetools.isa import strided
from anetools.program.buffers import tensor_view


def from_buffer(tensor: Tensor, data: bytes) -> Array:
    """Padding may hold anything, and more may follow, as in a buffer of whole pages."""
    view = tensor_view(tensor)
    if len(data) < view.end:
        layout = f"{tensor.dtype} {list(tensor.shape)} with strides {list(tensor.strides)}"
        raise AneError(f"found {len(data)} bytes, expected at least {view.end} for {tensor.name}, {layout}")
    return strided.load(np.frombuffer(data, np.uint8), view, tensor.dtype)[:, 0].copy()


def to_buffer(tensor: Tensor, elements: Array) -> Array:
    """Padding is 0. The results of a run in float64 are rounded to the tensor's type."""
    data = np.zeros(tensor.size, np.uint8)
    strided.store(data, tensor_view(tensor), convert(elements, tensor.dtype, tensor.name)[0][:, None])
    return data
