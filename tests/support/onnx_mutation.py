"""Mutations of small ONNX models, for the seeded test and for the fuzzer."""

import numpy as np
import onnx
from google.protobuf.message import DecodeError

import anetools
from support.onnx_models import model

_NUMBERS = 0, 1, 2, 3, -1, -2, 5, 7, 64, 1 << 20, 1 << 31, -(1 << 40), (1 << 63) - 1
_REALS = 0.0, -1.0, 0.5, 1e-12, 1e9, float("inf"), float("nan")
_OPS = sorted({schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain})
_LIMITS = {"array_size": 1 << 20, "memory": 1 << 26, "work": 10**7, "tasks": 500, "file_size": 1 << 22}


def seeds():
    image = "(float[1,2,6,6] x) => (y)"
    models = [
        model(
            f"""{image} {{ p = Pad(x, around) c = Conv<strides=[1,2], group=2, dilations=[1,1]>(p, w, b)
            n = BatchNormalization<epsilon=0.001>(c, b, b, b, v) r = LeakyRelu<alpha=0.1>(n)
            m = MaxPool<kernel_shape=[2,2], pads=[0,1,0,0], ceil_mode=1>(r) f = Flatten<axis=1>(m) y = Softmax(f) }}""",
            around=[0, 0, 1, 1, 0, 0, 1, 1],
            w=(2, 1, 3, 3),
            b=(2,),
            v=[1.0, 2.0],
        ),
        model(
            f"""{image} {{ t = ConvTranspose<strides=[2,2], output_padding=[1,0], pads=[1,1,0,0]>(x, w)
            r = Resize<mode="linear">(t, , s) a = AveragePool<kernel_shape=[3,3], strides=[2,2]>(r)
            d = DepthToSpace<blocksize=2>(a) y = ReduceL2<keepdims=0>(d, axes) }}""",
            w=(2, 4, 2, 2),
            s=[1.0, 1, 1.5, 2],
            axes=[2],
        ),
        model(
            """(int64[1,4] i) => (y) { e = Gather<axis=0>(table, i) n = LayerNormalization<axis=-1>(e, g, g)
            w = DequantizeLinear<axis=1>(codes, g) h = MatMul(n, w) a, b = Split<axis=2, num_outputs=2>(h)
            s = Einsum<equation="bik,bjk->bij">(a, b) z = Shape(s) k = Slice(z, one, three) r = Reshape(s, k)
            c = Clip(r, low) t = Tile(c, k) y = CumSum(t, zero) }""",
            table=(5, 6),
            g=(6,),
            codes=np.ones((6, 6), np.int8),
            one=[1],
            three=[3],
            low=0.5,
            zero=0,
        ),
        model(
            """(float[1,2,3,4] x) => (y) { a = Attention<is_causal=1>(x, x, x) f = own.F<k=2.0>(a)
            t = Transpose<perm=[0,2,1,3]>(f) u = Unsqueeze(t, axes) c = Concat<axis=1>(u, u) y = Cast<to=7>(c) }
            <domain: "own", opset_import: ["" : 23]> F <k> (v) => (r) { r = Elu<alpha: float = @k>(v) }""",
            23,
            axes=[1],
        ),
    ]
    return [each.SerializeToString() for each in models]


def _set_one(values, rng, choices):
    action = rng.random()
    if values and action < 0.7:
        values[rng.randrange(len(values))] = rng.choice(choices)
    elif values and action < 0.85:
        del values[-1]
    else:
        values.append(rng.choice(choices))


def _mutate(built, rng):
    graph = built.graph
    node, tensor = rng.choice(graph.node), rng.choice(graph.initializer)
    kind = rng.randrange(7)
    if kind == 0:
        node.op_type = rng.choice(_OPS)
        del node.attribute[:]
    elif kind == 1:
        _set_one(node.input, rng, ["", tensor.name, *rng.choice(graph.node).output, graph.input[0].name])
    elif kind in (2, 3):
        attribute = rng.choice([attribute for each in graph.node for attribute in each.attribute])
        attribute.i, attribute.f = rng.choice(_NUMBERS), rng.choice(_REALS)
        _set_one(attribute.ints, rng, _NUMBERS)
    elif kind == 4:
        values = onnx.numpy_helper.to_array(tensor).copy()
        values.flat[rng.randrange(values.size)] = rng.choice(_REALS if values.dtype.kind == "f" else _NUMBERS)
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    elif kind == 5:
        rng.choice(graph.input[0].type.tensor_type.shape.dim).dim_value = rng.choice(_NUMBERS)
    else:
        built.opset_import[0].version = rng.randrange(8, 30)


def mutated(data, rng):
    """Mostly a change of meaning, since nearly every change of bytes is only a damaged protobuf."""
    if rng.random() < 0.85:
        try:
            built = onnx.ModelProto.FromString(data)
            _mutate(built, rng)
            return built.SerializeToString()
        except (DecodeError, LookupError, ValueError, TypeError, OverflowError):
            pass  # it lacks the part that was to change
    at = rng.randrange(len(data) + 1)
    return data[:at] + rng.randbytes(1) + data[at + 1 :]


def runs(data, folder):
    """False for a refusal. Any error other than AneError is a fault."""
    (folder / "mutated.onnx").write_bytes(data)
    try:
        with anetools.limits(**_LIMITS):
            loaded = anetools.load(folder / "mutated.onnx")
            inputs = {each.name: np.ones(each.shape, each.dtype) for each in loaded.inputs}
            anetools.run(loaded, inputs, arithmetic="reference")
    except anetools.AneError:
        return False
    return True
