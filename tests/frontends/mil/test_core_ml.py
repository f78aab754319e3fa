"""Packages that coremltools writes, against its own arithmetic on constants or a formula."""

import json

import numpy as np
import pytest

import anetools
from anetools import AneError
from support import op_reference
from support.mil import coremltools, inferred_by_coremltools, save_package

pytestmark = pytest.mark.filterwarnings("ignore", "error:.* takes no .* here")
RNG = np.random.default_rng(16)


def drawn(*shape, low=-2, high=2):
    return RNG.uniform(low, high, shape).astype(np.float16).astype(np.float32)


X, P, W, B = drawn(2, 4, 5, 6), drawn(2, 4, 5, 6, low=0.5), drawn(6, 2, 3, 3), drawn(6)
GAIN, IDS = drawn(4, low=0.5), np.int32([[3, 0], [1, 1]])

UNARY = ["abs", "cos", "erf", "exp", "exp2", "floor", "ceil", "atan", "relu", "relu6", "sigmoid", "sign", "sin"]
UNARY += ["softplus", "softsign", "square", "tanh"]
BINARY = ["add", "sub", "mul", "maximum", "minimum", "real_div"]
BINARY += ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"]
REDUCTIONS = ["sum", "mean", "max", "min", "l1_norm", "l2_norm", "sum_square", "log_sum_exp"]

# Ops that coremltools can compute for constants.
FAMILIES = {
    "unary": lambda mb, x, p: [getattr(mb, op)(x=x) for op in UNARY],
    "positive": lambda mb, x, p: [getattr(mb, op)(x=p) for op in ("sqrt", "rsqrt", "inverse", "log")],
    "binary": lambda mb, x, p: [*(getattr(mb, op)(x=x, y=p) for op in BINARY), mb.pow(x=p, y=x)],
    "activations": lambda mb, x, p: [
        mb.clip(x=x, alpha=-1.0, beta=0.5),
        mb.threshold(x=x, alpha=0.25),
        mb.thresholded_relu(x=mb.mul(x=x, y=2.0), alpha=-1.0),  # coremltools overwrites its operand
        mb.leaky_relu(x=x, alpha=0.3),
        mb.clamped_relu(x=x, alpha=0.3, beta=1.0),
        mb.elu(x=x, alpha=0.7),
        mb.sigmoid_hard(x=x, alpha=0.4, beta=0.25),
        mb.linear_activation(x=x, alpha=2.0, beta=1.0),
        mb.scaled_tanh(x=x, alpha=2.0, beta=0.5),
        mb.prelu(x=x, alpha=GAIN),
        mb.softplus_parametric(x=x, alpha=GAIN, beta=GAIN),
        mb.gelu(x=x),
        mb.gelu(x=x, mode="TANH_APPROXIMATION"),
        mb.gelu(x=x, mode="SIGMOID_APPROXIMATION"),
    ],
    "logic": lambda mb, x, p: [
        mb.select(cond=mb.logical_and(x=mb.less(x=x, y=p), y=mb.greater(x=x, y=0.0)), a=x, b=p),
        mb.cast(x=mb.logical_not(x=mb.less(x=x, y=0.0)), dtype="fp32"),
        mb.cast(x=x, dtype="int32"),
    ],
    "reductions": lambda mb, x, p: [
        *(getattr(mb, f"reduce_{op}")(x=x, axes=[1, -1]) for op in REDUCTIONS),
        mb.reduce_log_sum(x=p, axes=[2], keep_dims=True),
        mb.reduce_prod(x=p, axes=[0]),
        mb.reduce_argmax(x=x, axis=2),
        mb.softmax(x=x, axis=1),
        mb.layer_norm(x=x, axes=[-1], gamma=B, beta=B),
    ],
    "movement": lambda mb, x, p: [
        mb.reshape(x=x, shape=[-1, 10, 0]),
        mb.transpose(x=x, perm=[2, 0, 3, 1]),
        mb.squeeze(x=mb.expand_dims(x=x, axes=[0]), axes=[0]),
        mb.flatten2d(x=x, axis=2),
        mb.concat(values=[x, p], axis=1),
        mb.stack(values=[x, p], axis=2),
        *mb.split(x=x, split_sizes=[1, 5], axis=-1),
        mb.tile(x=x, reps=[1, 2, 1, 2]),
        mb.pad(x=x, pad=[1, 2, 0, 1], mode="reflect"),
        mb.reverse(x=x, axes=[1]),
        mb.slice_by_size(x=x, begin=[0, 1, 2, 0], size=[-1, 2, 3, 4]),
        mb.slice_by_index(
            x=x,
            begin=[1, 0, -4, 1],
            end=[2, 0, -1, 6],
            stride=[1, 1, 1, 2],
            end_mask=[False, True, False, False],
            squeeze_mask=[True, False, False, False],
        ),
    ],
    "host": lambda mb, x, p: [
        mb.gather(x=x, indices=IDS, axis=1),
        mb.gather_along_axis(x=x, indices=np.argsort(X, 3).astype(np.int32), axis=3),
        mb.cumsum(x=x, axis=2, reverse=True),
        *mb.topk(x=x, k=2, axis=1),
        mb.band_part(x=x, lower=1, upper=0),
    ],
    "products": lambda mb, x, p: [
        mb.linear(x=x, weight=W.reshape(-1, 6), bias=W.reshape(-1, 6)[:, 0]),
        mb.matmul(x=x, y=p, transpose_y=True),
        mb.matmul(x=x, y=p, transpose_x=True),
        mb.matmul(x=x, y=W.reshape(6, -1)),
    ],
}


def outputs_of(path, names, inputs, **options):
    model = anetools.load(path, partition="engine", **options)
    chip, reference = (anetools.run(model, inputs, arithmetic=each) for each in ("exact", "reference"))
    return [(name, chip[name], reference[name]) for name in names]


def check(path, build, expected, target="iOS18", **inputs):
    names = save_package(path / "m.mlpackage", build, target, **inputs)
    for (name, chip, reference), wanted in zip(outputs_of(path / "m.mlpackage", names, inputs), expected, strict=True):
        assert chip.shape == reference.shape == wanted.shape, name
        assert (chip.dtype.kind == "i") == (wanted.dtype.kind == "i"), name
        np.testing.assert_allclose(reference, wanted, rtol=1e-5, atol=2e-5, err_msg=name)
        np.testing.assert_allclose(chip, wanted, rtol=5e-3, atol=2e-2, err_msg=name)


@pytest.mark.parametrize("family", FAMILIES)
def test_ops_mean_what_coremltools_computes(family, tmp_path):
    check(tmp_path, FAMILIES[family], inferred_by_coremltools(FAMILIES[family], x=X, p=P), x=X, p=P)


def test_layers_over_windows(tmp_path):
    x, wide = X.astype(float), drawn(4, 3, 2, 2)
    padded = np.pad(x, [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=np.nan)
    centred = x - x.mean((2, 3), keepdims=True)
    cases = [
        (
            lambda mb, x: mb.conv(x=x, weight=W, bias=B, groups=2, strides=[2, 1], pad_type="custom", pad=[1, 0, 2, 1]),
            op_reference.conv(x, W, bias=B, groups=2, stride=[2, 1], padding=[1, 0, 2, 1]),
        ),
        (
            lambda mb, x: mb.conv(x=x, weight=W, groups=2, strides=[2, 2], pad_type="same"),
            op_reference.conv(x, W, groups=2, stride=2, padding=[1, 1, 0, 1]),
        ),
        (
            lambda mb, x: mb.conv_transpose(x=x, weight=wide, bias=B[:3], strides=[2, 2]),
            np.einsum("nchw,coij->nohiwj", x, wide).reshape(2, 3, 10, 12) + B[:3, None, None],
        ),
        (
            lambda mb, x: mb.max_pool(x=x, kernel_sizes=[2, 2], strides=[2, 2], pad_type="valid", ceil_mode=True),
            np.nanmax(padded.reshape(2, 4, 3, 2, 3, 2), (3, 5)),
        ),
        (
            lambda mb, x: mb.avg_pool(
                x=x, kernel_sizes=[2, 2], strides=[2, 2], pad_type="same", exclude_padding_from_average=True
            ),
            np.nanmean(padded.reshape(2, 4, 3, 2, 3, 2), (3, 5)),
        ),
        (lambda mb, x: mb.silu(x=x), x / (1 + np.exp(-x))),
        (lambda mb, x: mb.instance_norm(x=x), centred / np.sqrt(x.var((2, 3), keepdims=True) + 1e-5)),
        (
            lambda mb, x: mb.batch_norm(x=x, mean=GAIN, variance=GAIN),
            (x - GAIN[:, None, None]) / np.sqrt(GAIN[:, None, None] + 1e-5),
        ),
        (lambda mb, x: mb.l2_norm(x=x), x / np.sqrt((x * x).sum((1, 2, 3), keepdims=True) + 1e-6)),
        (lambda mb, x: mb.upsample_nearest_neighbor(x=x, scale_factor_height=2), x.repeat(2, 2)),
        (
            lambda mb, x: mb.depth_to_space(x=x, block_size=2),
            np.einsum("nijhw->nhiwj", x.reshape(2, 2, 2, 5, 6)).reshape(2, 1, 10, 12),
        ),
        (
            lambda mb, x: mb.scaled_dot_product_attention(query=x, key=x, value=x, attn_mask=np.tri(5, dtype=bool)),
            op_reference.softmax(np.where(np.tri(5), x @ x.swapaxes(2, 3) / 6**0.5, -np.inf)) @ x,
        ),
    ]
    check(tmp_path, lambda mb, x: [build(mb, x) for build, _ in cases], [each for _, each in cases], x=X)


def test_constant_lookups_and_empty_slices_stay_in_one_program(tmp_path):
    def build(mb, x):
        rolled = mb.gather(x=mb.relu(x=x), indices=np.int32([4, 5, 0, 1, 2, 3]), axis=3)
        nothing = mb.slice_by_index(x=rolled, begin=[0, 0, 0, 6], end=[2, 4, 5, 6])
        return mb.abs(x=mb.reverse(x=mb.concat(values=[rolled, nothing], axis=3), axes=[2]))

    check(tmp_path, build, [np.roll(X.clip(0), 2, 3)[:, :, ::-1]], x=X)
    assert not anetools.load(tmp_path / "m.mlpackage", partition="engine").cpu_layers


def test_blocks_windows_and_sequences(tmp_path):
    def build(mb, x):
        blocks = mb.space_to_batch(x=x, block_shape=[2, 3], paddings=[[1, 0], [0, 0]])
        return [
            blocks,
            mb.batch_to_space(x=blocks, block_shape=[2, 3], crops=[[1, 0], [0, 0]]),
            mb.sliding_windows(x=x, axis=2, size=3, stride=2),
            mb.reverse_sequence(x=x, lengths=[1, 3], seq_axis=1, batch_axis=0),
        ]

    taller = np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 0)])
    blocks = np.concatenate([taller[..., row::2, column::3] for row, column in np.ndindex(2, 3)])
    windows, sequences = np.stack([X[:, :, :3], X[:, :, 2:]], 2), np.stack([X[0], X[1, [2, 1, 0, 3]]])
    check(tmp_path, build, [blocks, X, windows, sequences], x=X)


def by_onnxruntime(op, outputs, attributes, **inputs):
    helper, runtime = pytest.importorskip("onnx").helper, pytest.importorskip("onnxruntime")
    names = [f"y{at}" for at in range(outputs)]
    node = helper.make_node(op, [name if x is not None else "" for name, x in inputs.items()], names, **attributes)
    inputs = {name: x for name, x in inputs.items() if x is not None}
    ports = [[helper.make_tensor_value_info(name, 1, None) for name in each] for each in (inputs, names)]
    graph = helper.make_graph([node], "g", *ports)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
    return runtime.InferenceSession(model.SerializeToString()).run(None, inputs)


# MIL's gates in the order of ONNX's.
@pytest.mark.parametrize(
    ("op", "gates", "direction"),
    [
        ("rnn", [0], "forward"),
        ("gru", [2, 0, 1], "reverse"),
        ("lstm", [0, 2, 1, 3], "reverse"),
        ("lstm", [0, 2, 1, 3], "bidirectional"),
    ],
)
def test_recurrent_layers_are_those_of_onnxruntime(op, gates, direction, tmp_path):
    ways, is_lstm = 1 + (direction == "bidirectional"), op == "lstm"
    x, state = drawn(5, 2, 4), drawn(1 + is_lstm, ways, 2, 3)
    shapes = {"weight_ih": (3, 4), "weight_hh": (3, 3), "bias": (3,)}
    weights = {key: drawn(ways, len(gates), *shape) / 2 for key, shape in shapes.items()}

    def side_by_side(array):
        return np.concatenate(list(array), -1)

    def build(mb, x):
        keys = dict(zip(("initial_h", "initial_c"), map(side_by_side, state), strict=False))
        for way, suffix in enumerate(("", "_back")[:ways]):
            keys |= {key + suffix: np.concatenate(each[way]) for key, each in weights.items()}
        return getattr(mb, op)(x=x, direction=direction, output_sequence=True, **keys)

    w, r, b = (each[:, gates].reshape(ways, -1, *each.shape[3:]) for each in weights.values())
    inputs = {
        "x": x,
        "w": w,
        "r": r,
        "b": np.hstack([b, 0 * b]),
        "lengths": None,
        **dict(zip("hc", state, strict=False)),
    }
    y, *final = by_onnxruntime(op.upper(), 2 + is_lstm, {"hidden_size": 3, "direction": direction}, **inputs)
    y = y[::-1] if direction == "reverse" else y  # coremltools' tests have it in the order of processing
    check(tmp_path, build, list(map(side_by_side, (y.swapaxes(0, 1), *final))), x=x)


def test_resampling_is_that_of_onnxruntime(tmp_path):
    grid = drawn(2, 3, 7, 2)
    cases = [
        ("bilinear", "constant", "zeros", False),
        ("nearest", "border", "border", True),
        ("bilinear", "reflection", "reflection", True),
        ("bilinear", "symmetric", "reflection", False),
    ]

    def build(mb, x, grid):
        keys = {"x": x, "coordinates": grid, "padding_value": 0.0, "coordinates_mode": "normalized_minus_one_to_one"}
        return [mb.resample(sampling_mode=a, padding_mode=b, align_corners=c, **keys) for a, b, _, c in cases]

    attributes = [{"mode": a, "padding_mode": b, "align_corners": int(c)} for a, _, b, c in cases]
    expected = [by_onnxruntime("GridSample", 1, each, x=X, grid=grid)[0] for each in attributes]
    check(tmp_path, build, expected, x=X, grid=grid)


def test_bilinear_sampling_follows_the_examples_of_coremltools_manual(tmp_path):
    modes = {
        "UNALIGN_CORNERS": [0, 0.1, 0.5, 0.9, 1],
        "STRICT_ALIGN_CORNERS": [0, 0.25, 0.5, 0.75, 1],
        "DEFAULT": [0, 0.4, 0.8, 1, 1],
        "OFFSET_CORNERS": [0.1, 0.3, 0.5, 0.7, 0.9],
    }

    def build(mb, x):
        return [mb.resize_bilinear(x=x, target_size_width=5, sampling_mode=mode) for mode in modes]

    check(tmp_path, build, [np.array([[each]]) for each in modes.values()], x=np.float32([[[0, 1]]]))


CODES, SCALES = RNG.integers(-127, 128, (32, 256), np.int8), drawn(32, low=1e-3, high=2e-3)
PALETTE, INDEXES = np.linspace(-0.25, 0.25, 16, dtype=np.float32), RNG.integers(0, 16, (32, 256), np.uint8)
MASK = INDEXES > 7


def narrow(array, name):
    return array.astype(getattr(coremltools().converters.mil.mil.types, f"np_{name}_dtype"))


# The opset, the weights, and the most bytes that the program may store for each of them.
COMPRESSED = {
    "int8": (
        "iOS16",
        lambda mb: mb.constexpr_affine_dequantize(quantized_data=CODES, zero_point=np.int8(0), scale=SCALES, axis=0),
        1.3,
    ),
    "palette": (
        "iOS16",
        lambda mb: mb.constexpr_lut_to_dense(
            indices=INDEXES.ravel()[::2] | INDEXES.ravel()[1::2] << 4, lut=PALETTE, shape=np.uint32([32, 256])
        ),
        0.8,
    ),
    "sparse": (
        "iOS16",
        lambda mb: mb.constexpr_sparse_to_dense(
            nonzero_data=PALETTE[INDEXES[MASK]], mask=np.packbits(MASK, bitorder="little"), shape=np.uint32([32, 256])
        ),
        2.3,
    ),
    "int8 by channel": ("iOS18", lambda mb: mb.constexpr_blockwise_shift_scale(data=CODES, scale=SCALES[:, None]), 1.3),
    "int4 by block": (
        "iOS18",
        lambda mb: mb.constexpr_blockwise_shift_scale(data=narrow(CODES >> 4, "int4"), scale=SCALES.reshape(4, 8)),
        2.3,
    ),
    "4-bit indexes": (
        "iOS18",
        lambda mb: mb.constexpr_lut_to_dense(indices=narrow(INDEXES, "uint4"), lut=PALETTE.reshape(1, 1, 16, 1)),
        0.8,
    ),
    "a table for each group": (
        "iOS18",
        lambda mb: mb.constexpr_lut_to_dense(indices=narrow(INDEXES >> 1, "uint3"), lut=PALETTE.reshape(2, 1, 8, 1)),
        0.8,
    ),
    "vectors": (
        "iOS18",
        lambda mb: mb.constexpr_lut_to_dense(
            indices=narrow(INDEXES[:16] >> 1, "uint3"), lut=PALETTE.reshape(1, 1, 8, 2), vector_axis=0
        ),
        0.8,
    ),
}


@pytest.mark.parametrize("case", COMPRESSED)
def test_compressed_weights_have_their_values_and_stay_small(case, tmp_path):
    (target, weights, most), x = COMPRESSED[case], drawn(3, 256)
    (dense,) = inferred_by_coremltools(weights, target)
    expected = x.astype(float) @ dense.T + SCALES
    check(tmp_path, lambda mb, x: mb.linear(x=x, weight=weights(mb), bias=SCALES), [expected], target, x=x)
    model = anetools.load(tmp_path / "m.mlpackage", partition="engine")
    assert sum(map(len, model.programs[0].constants.values())) < most * dense.size


def test_an_image_takes_its_scale_and_bias_in_either_layout(tmp_path):
    ct, picture = coremltools(), RNG.integers(0, 256, (4, 5, 3), np.uint8)
    image = ct.ImageType("x", scale=1 / 128, bias=[-1, 0, 1], color_layout=ct.colorlayout.BGR)
    planes = np.moveaxis(picture[..., ::-1], -1, 0)[None]
    (name,) = save_package(
        tmp_path / "m.mlpackage", lambda mb, x: mb.relu(x=x), convert={"inputs": [image]}, x=planes.astype(np.float32)
    )
    model = anetools.load(tmp_path / "m.mlpackage")
    expected = np.maximum(planes / 128 + np.array([-1, 0, 1])[:, None, None], 0)
    for given in (picture, planes):
        np.testing.assert_allclose(anetools.run(model, {"x": given})[name], expected, atol=2e-3)


def test_the_commands_take_a_package_and_say_nothing_of_coremltools(ane, tmp_path):
    save_package(tmp_path / "m.mlpackage", lambda mb, x: mb.tanh(x=x, name="y"), x=X)
    np.save("x.npy", X)
    assert ane("asm", "m.mlpackage", "--generation", "m2", "--partition", "engine", "-o", "m.hwx").stderr == ""
    assert json.loads(ane("info", "m.hwx", "--json").stdout)["generation"] == "h14"
    ane("run", "m.mlpackage", "--input", "x.npy", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), np.tanh(X), atol=2e-3)


def test_the_older_format_says_how_to_convert(tmp_path):
    model = coremltools().proto.Model_pb2.Model()
    model.neuralNetwork.layers.add(name="dense")
    (tmp_path / "old.mlmodel").write_bytes(model.SerializeToString())
    (tmp_path / "old.mlmodelc").mkdir()
    (tmp_path / "old.mlmodelc/model.espresso.net").write_text("{}")
    for name in ("old.mlmodel", "old.mlmodelc"):
        with pytest.raises(AneError, match='older neuralNetwork format.*convert_to="mlprogram"'):
            anetools.load(tmp_path / name)


def test_without_coremltools_the_error_has_the_command(tmp_path, monkeypatch):
    from anetools.frontends.mil import package

    (tmp_path / "m.mlmodel").write_bytes(b"\x08\x01")
    monkeypatch.setattr(package, "schema", package.schema.__wrapped__)
    monkeypatch.setattr(package, "find_spec", lambda name: None)
    with pytest.raises(AneError, match=r'pip install ".\[coreml\]"'):
        anetools.load(tmp_path / "m.mlmodel")
