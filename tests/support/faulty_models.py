"""Small models with one planted fault among sound layers, each as ONNX and as an .mlpackage.

A model is a function of `m`, whose methods add a layer of the given name. So one description gives both formats.
"""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 64


class Weights:
    def __init__(self):
        self._rng = np.random.default_rng(3)

    def noise(self, *shape, gain=1.0):
        return (self._rng.normal(size=shape) * gain).astype(np.float32)

    def dense(self, x, name, gain=1.0, bias=0.1):
        """It multiplies the rms by `gain`."""
        return self.linear(x, self.noise(WIDTH, WIDTH, gain=gain / 8), self.noise(WIDTH, gain=bias), name)

    def filtered(self, x, name, gain=1.0, bias=0.1):
        return self.conv(x, self.noise(8, 8, 3, 3, gain=gain / 8), self.noise(8, gain=bias), name)


class OnnxLayers(Weights):
    NAMES = {"real_div": "Div"}

    def __init__(self):
        super().__init__()
        self.nodes, self.initializers = [], []

    def op(self, op, operands, name, **attributes):
        names = [each if isinstance(each, str) else f"{name}_{at}" for at, each in enumerate(operands)]
        for each, given in zip(names, operands, strict=True):
            if not isinstance(given, str):
                array = np.asarray(given)
                self.initializers.append(
                    numpy_helper.from_array(array.astype("f4" if array.dtype.kind == "f" else "i8"), each)
                )
        self.nodes.append(helper.make_node(op, names, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def apply(self, op, name, *operands):
        return self.op(self.NAMES.get(op, op.capitalize()), operands, name)

    def linear(self, x, weights, bias, name):
        return self.op("Add", [self.op("MatMul", [x, weights.T], name), bias], f"{name}_bias")

    def conv(self, x, weights, bias, name):
        return self.op("Conv", [x, weights, bias], name, pads=[1] * 4)

    def scores(self, a, b, name):
        return self.op("MatMul", [a, self.op("Transpose", [b], f"{name}_keys", perm=[0, 2, 1])], name)

    def matmul(self, a, b, name):
        return self.op("MatMul", [a, b], name)

    def reduce(self, function, x, name):
        return self.op(f"Reduce{function.capitalize()}", [x, [-1]], name)

    def layer_norm(self, x, epsilon, name):
        gain, offset = 1 + self.noise(WIDTH, gain=0.1), self.noise(WIDTH, gain=0.1)
        return self.op("LayerNormalization", [x, gain, offset], name, epsilon=epsilon)


class MilLayers(Weights):
    def __init__(self, builder):
        super().__init__()
        self.mb = builder

    def apply(self, op, name, *operands):
        operands = [np.float32(each) if isinstance(each, float) else each for each in operands]
        return getattr(self.mb, op)(**dict(zip("xy", operands, strict=False)), name=name)

    def linear(self, x, weights, bias, name):
        return self.mb.linear(x=x, weight=weights, bias=bias, name=name)

    def conv(self, x, weights, bias, name):
        return self.mb.conv(x=x, weight=weights, bias=bias, pad_type="same", name=name)

    def scores(self, a, b, name):
        return self.mb.matmul(x=a, y=b, transpose_y=True, name=name)

    def matmul(self, a, b, name):
        return self.mb.matmul(x=a, y=b, name=name)

    def reduce(self, function, x, name):
        return getattr(self.mb, f"reduce_{function}")(x=x, axes=[-1], keep_dims=True, name=name)

    def layer_norm(self, x, epsilon, name):
        gain, offset = 1 + self.noise(WIDTH, gain=0.1), self.noise(WIDTH, gain=0.1)
        return self.mb.layer_norm(x=x, axes=[-1], gamma=gain, beta=offset, epsilon=np.float32(epsilon), name=name)


class Planted(NamedTuple):
    body: object  # between two sound layers; the faulty one is called "bad"
    cause: str | None
    shape: tuple = (1, 16, WIDTH)

    def layers(self, m, x):
        layer = m.dense if len(self.shape) == 3 else m.filtered
        return layer(self.body(m, m.apply("relu", "rectify", layer(x, "first", 1.5))), "last")

    def inputs(self, seed=0):
        return {"x": np.random.default_rng(seed).normal(size=self.shape).astype(np.float32)}

    def as_onnx(self, path):
        m = OnnxLayers()
        y = self.layers(m, "x")
        ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, self.shape)] for name in ("x", y)]
        graph = helper.make_graph(m.nodes, "planted", *ports, m.initializers)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10), path)
        return path

    def as_package(self, path, precision="FLOAT32"):
        import coremltools as ct
        from coremltools.converters.mil import Builder

        target = ct.target.iOS17
        declared = Builder.program(input_specs=[Builder.TensorSpec(self.shape)], opset_version=target)
        program = declared(lambda x: self.layers(MilLayers(Builder), x))
        options = {"pass_pipeline": ct.PassPipeline.EMPTY} if precision == "FLOAT32" else {}
        options |= {"compute_precision": ct.precision[precision], "minimum_deployment_target": target}
        ct.convert(program, skip_model_load=True, **options).save(str(path))
        return path


def there_and_back(gain, layer="dense"):
    def body(m, x):
        h = m.apply("relu", "act", getattr(m, layer)(x, "bad", gain, bias=gain / 10))
        return getattr(m, layer)(m.apply("mul", "half_back", h, gain**-0.5), "back", gain**-0.5)

    return body


def gated(m, x):
    product = m.apply("mul", "bad", m.dense(x, "gate", 300), m.dense(x, "up", 300))
    return m.layer_norm(product, 1e-5, "norm")


def stream(m, x):
    h = m.apply("mul", "grow", m.apply("tanh", "squash", m.dense(x, "embed", 3)), 55000.0)
    h = m.apply("add", "bad", h, m.dense(m.layer_norm(h, 1e-5, "norm_1"), "branch_1", 7000))
    h = m.apply("sub", "later", h, m.dense(m.layer_norm(h, 1e-5, "norm_2"), "branch_2", 3000))
    return m.apply("mul", "flip", m.apply("sub", "rest", m.apply("mul", "shrink", h, 2e-4), x), -1.0)


def tiny_weights(m, x):
    return m.apply("mul", "back", m.dense(m.apply("mul", "grow", x, 8000.0), "bad", 1e-7, bias=0), 1000.0)


def quiet(m, x):
    """With an rms of 1e-4, and exact to 11 bits."""
    return m.apply("mul", "shrink", m.dense(x, "mix"), 1e-4)


def spelled_rms_norm(m, x):
    h = quiet(m, x)
    power = m.apply("add", "bad", m.reduce("mean", m.apply("mul", "square", h, h), "mean"), 1e-8)
    return m.apply("real_div", "norm", h, m.apply("sqrt", "root", power))


def small_gelu(m, x):
    return m.apply("mul", "grow", m.apply("gelu", "bad", m.dense(x, "mix", 0.1, bias=0)), 20.0)


def sigmoid_tail(m, x):
    far = m.apply("add", "shift", m.dense(x, "mix", 0.3), -10.0)
    return m.apply("mul", "grow", m.apply("sigmoid", "bad", far), 20000.0)


def log_of_sum(m, x):
    powers = m.apply("exp", "powers", m.apply("add", "shift", m.dense(x, "mix", 0.3), 7.7))
    return m.apply("add", "join", m.apply("log", "log", m.reduce("sum", powers, "bad")), x)


def spelled_softmax(m, x):
    powers = m.apply("exp", "bad", m.dense(x, "mix", 6))
    return m.apply("mul", "grow", m.apply("real_div", "share", powers, m.reduce("sum", powers, "total")), 8.0)


def attention(gain, mask=-np.inf):
    def body(m, x):
        query, key, value = m.dense(x, "query", gain), m.dense(x, "key", gain), m.dense(x, "value")
        scores = m.apply("mul", "scale", m.scores(query, key, "bad"), 0.125 / gain**2)
        hidden = np.triu(np.full((16, 16), mask, np.float32), 1)
        return m.matmul(m.apply("softmax", "softmax", m.apply("add", "mask", scores, hidden)), value, "mix")

    return body


IMAGE = (1, 8, 8, 8)
FAULTS = {
    "large sums": Planted(there_and_back(2e4), "accumulator overflow"),
    "large convolution": Planted(there_and_back(2e4, "filtered"), "accumulator overflow", IMAGE),
    "large scores": Planted(attention(64.0), "accumulator overflow"),
    "large product": Planted(gated, "fp16 range"),
    "large stream": Planted(stream, "fp16 range"),
    "log of a sum": Planted(log_of_sum, "fp16 range"),
    "spelled softmax": Planted(spelled_softmax, "fp16 range"),
    "small products": Planted(there_and_back(2e-4), "dropped products"),
    "small convolution": Planted(there_and_back(2e-4, "filtered"), "dropped products", IMAGE),
    "tiny weights": Planted(tiny_weights, "weights round to 0"),
    "layer norm": Planted(lambda m, x: m.layer_norm(quiet(m, x), 1e-8, "bad"), "epsilon vanishes"),
    "spelled norm": Planted(spelled_rms_norm, "epsilon vanishes"),
    "small gelu": Planted(small_gelu, "table error"),
    "sigmoid tail": Planted(sigmoid_tail, "table range"),
}
