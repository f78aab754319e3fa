"""MIL texts and a weight file for fuzzing, and what must hold for any change of them."""

import warnings

import numpy as np

import anetools
from support.mil import mil_text, weight_file

WEIGHTS, _OFFSETS = weight_file((1, np.arange(36, dtype="<f2").tobytes()), (11, bytes(range(4))), (4, bytes(8)))
_BLOBS = [f'BLOBFILE(path = string("@model_path/w.bin"), offset = uint64({offset}))' for offset in _OFFSETS]
SEEDS = [
    mil_text(
        "tensor<fp16, [1, 2, 4, 4]> x",
        f"tensor<fp16, [2, 2, 3, 3]> w = const()[val = tensor<fp16, [2, 2, 3, 3]>({_BLOBS[0]})]",
        'tensor<fp16, [1, 2, 4, 4]> c = conv(x = x, weight = w, pad_type = string("same"), strides = [1, 1])',
        'tensor<fp16, [1, 2, 2, 2]> p = max_pool(x = c, kernel_sizes = [2, 2], strides = [2, 2], pad_type = "valid")',
        "tensor<fp16, [1, 1, 2, 2]> a, tensor<fp16, [1, 1, 2, 2]> b = split(x = p, num_splits = 2, axis = int32(1))",
        "tensor<fp16, [1, 1, 2, 2]> m = matmul(x = a, y = b, transpose_y = bool(true))",
        "tensor<fp16, [1, 1, 2]> y = reduce_mean(x = m, axes = tensor<int32, [1]>([-1]))",
    ),
    mil_text(
        "tensor<int32, [2]> ids, tensor<fp32, [2, 4]> x",
        f"tensor<uint4, [2, 4]> i = const()[val = tensor<uint4, [2, 4]>({_BLOBS[1]})]",
        "tensor<fp16, [2, 4]> w = constexpr_lut_to_dense(indices = i, lut = tensor<fp16, [1, 1, 16, 1]>(0x1p-1))",
        f"tensor<fp16, [2, 4]> q = constexpr_affine_dequantize()[quantized_data = tensor<int8, [2, 4]>({_BLOBS[2]}),"
        " scale = fp16(0.5), zero_point = int8(3), axis = int32(0)]",
        "tensor<fp16, [2, 4]> g = gather(x = q, indices = ids, axis = 0)",
        "tensor<fp16, [4, 4]> j = concat(values = (g, x), axis = 0, interleave = false)",
        "tensor<fp16, [4, 4]> n = layer_norm(x = j, axes = [1], epsilon = 1e-05)",
        "tensor<fp16, [3, 4]> s = slice_by_index(x = n, begin = [1, 0], end = [4, 4])",
        "tensor<fp16, [3, 2]> l = linear(x = s, weight = w)",
        "tensor<fp16, [6]> y = reshape(x = l, shape = [-1])",
    ),
]


def exercise(folder, text, weights=WEIGHTS):
    (folder / "m.mil").write_bytes(text)
    (folder / "w.bin").write_bytes(weights)
    return compiles(folder / "m.mil")


def compiles(path):
    """Whether a model compiles and runs. Any failure must be an AneError."""
    with warnings.catch_warnings(), anetools.limits(tasks=300, array_size=1 << 20, memory=1 << 24, work=10**7):
        warnings.simplefilter("ignore", anetools.AneWarning)
        try:
            model = anetools.load(path)
            if all(np.prod(each.shape) < 1 << 12 for each in (*model.inputs, *model.outputs)):
                anetools.run(model, {each.name: np.ones(each.shape, each.dtype) for each in model.inputs})
        except anetools.AneError:
            return False
    return True
