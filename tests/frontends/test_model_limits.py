"""Large models fit the default limits, and any model is refused before the work, from sizes and shapes."""

from math import prod

import numpy as np
import onnx
import pytest

import anetools
from anetools import AneError
from anetools.base.files.reading import mapping
from anetools.base.limits import DEFAULTS
from anetools.compiler.partition import Subgraph, partition
from anetools.graph.workload import enforce_limits, peak_bytes, weight_bytes, work_of
from anetools.runtime.model_files import read_model
from anetools.specs.generations import by_name
from support.common import peak_under
from support.onnx_models import model, saved


def sparse(built, weights, folder):
    """With fp16 weights of these shapes, in a file that takes no room."""
    size = 0
    for name, shape in weights.items():
        tensor = built.graph.initializer.add(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT16)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in ("location", "weights"), ("offset", size), ("length", 2 * prod(shape)):
            tensor.external_data.add(key=key, value=str(value))
        size += 2 * prod(shape)
    with (folder / "weights").open("wb") as stream:
        stream.truncate(size)
    (folder / "model.onnx").write_bytes(built.SerializeToString())
    return folder / "model.onnx"


def language_model(folder, layers=28, tokens=2048):
    """The products of Llama 3.2 3B, with a head of its own."""
    lines, weights = ["x0 = Gather(table, ids)"], {"table": (128256, 3072), "head": (3072, 128256)}
    for n in range(layers):
        sizes = {"q": 3072, "k": 1024, "v": 1024, "o": 3072, "g": 8192, "u": 8192}
        weights |= {f"w{key}{n}": (3072, size) for key, size in sizes.items()} | {f"wd{n}": (8192, 3072)}
        lines += [f"{key}{n} = MatMul(x{n}, w{key}{n})" for key in "qkv"]
        lines.append(
            f"""a{n} = Attention<q_num_heads=24, kv_num_heads=8, is_causal=1>(q{n}, k{n}, v{n})
            o{n} = MatMul(a{n}, wo{n}) g{n} = MatMul(o{n}, wg{n}) u{n} = MatMul(o{n}, wu{n}) m{n} = Mul(g{n}, u{n})
            d{n} = MatMul(m{n}, wd{n}) x{n + 1} = Add(d{n}, x{n})"""
        )
    text = f"(int64[1,{tokens}] ids) => (y) {{ {' '.join(lines)} y = MatMul(x{layers}, head) }}"
    return sparse(model(text, 23), weights, folder)


def unet(folder, side=64):
    """The residual and transformer blocks of Stable Diffusion 1.5, for a batch of two."""
    lines, weights = [], {}

    def op(text, *shapes):
        names = [f"w{len(lines)}_{at}" for at in range(len(shapes))]
        weights.update(zip(names, shapes, strict=True))
        lines.append(f"t{len(lines)} = {text.format(*names)}")
        return f"t{len(lines) - 1}"

    def conv(x, old, new, stride=1):
        return op(f"Conv<pads=[1,1,1,1], strides=[{stride},{stride}]>({x}, {{}})", (new, old, 3, 3))

    def residual(x, old, new):
        y = x
        for width in old, new:
            y = op(f"GroupNormalization<num_groups=32>({y}, {{}}, {{}})", (width,), (width,))
            y = conv(op(f"Mul({y}, {op(f'Sigmoid({y})')})"), width, new)
        return op(f"Add({y}, {x if old == new else op(f'Conv({x}, {{}})', (new, old, 1, 1))})")

    def linear(x, old, new):
        return op(f"MatMul({x}, {{}})", (old, new))

    def transformer(x, n):
        y = linear(op(f"Transpose<perm=[0,2,1]>({op(f'Reshape({x}, flat)')})"), n, n)
        for source, width in (y, n), ("text", 768):
            q = linear(op(f"LayerNormalization({y}, {{}})", (n,)), n, n)
            k, v = linear(source, width, n), linear(source, width, n)
            y = op(f"Add({y}, {linear(op(f'Attention<q_num_heads=8, kv_num_heads=8>({q}, {k}, {v})'), n, n)})")
        gated = op(f"Mul({linear(y, n, 4 * n)}, {op(f'Gelu({linear(y, n, 4 * n)})')})")
        y = op(f"Transpose<perm=[0,2,1]>({linear(linear(gated, 4 * n, n), n, n)})")
        return op(f"Add({x}, {op(f'Reshape({y}, ' + op(f'Shape({x})') + ')')})")

    skips, widths = [(conv("x", 4, 320), 320)], list(enumerate((320, 640, 1280, 1280)))
    for level, width in widths:
        for _ in range(2):
            x = residual(*skips[-1], width)
            skips.append((transformer(x, width) if level < 3 else x, width))
        skips += [(conv(*skips[-1], width, 2), width)] if level < 3 else []
    x, old = residual(transformer(residual(x, 1280, 1280), 1280), 1280, 1280), 1280
    for level, width in reversed(widths):
        for skip, more in [skips.pop() for _ in range(3)]:
            x, old = residual(op(f"Concat<axis=1>({x}, {skip})"), old + more, width), width
            x = transformer(x, width) if level < 3 else x
        x = conv(op(f"Resize({x}, , twice)"), width, width) if level else conv(x, width, 4)
    text = f"(float16[2,4,{side},{side}] x, float16[2,77,768] text) => ({x}) {{ {' '.join(lines)} }}"
    return sparse(model(text, 23, flat=[0, 0, -1], twice=[1.0, 1, 2, 2]), weights, folder)


def test_a_diffusion_unet_fits_the_defaults(tmp_path):
    with mapping():
        _, graph = read_model(unet(tmp_path), None, None)
    assert weight_bytes(graph.nodes) > 1.6e9
    enforce_limits(graph.nodes, peak_bytes(graph.nodes, 8))


def test_three_billion_parameters_fit_the_defaults(tmp_path):
    with mapping():
        _, graph = read_model(language_model(tmp_path), None, None)
    assert weight_bytes(graph.nodes) > 7e9 and sum(map(work_of, graph.nodes)) > 2 * 3e9 * 1024
    enforce_limits(graph.nodes, peak_bytes(graph.nodes, 8))
    programs = [each.graph.nodes for each in partition(graph, by_name("h13")) if isinstance(each, Subgraph)]
    assert max(map(weight_bytes, programs)) < DEFAULTS["file_size"]


@pytest.mark.parametrize("name", ["file_size", "memory", "work"])
def test_a_large_model_is_refused_in_little_memory(name, tmp_path):
    path = language_model(tmp_path, layers=8, tokens=64)
    limits = anetools.limits(**{name: 2 << 30})
    with limits, peak_under(32 << 20), pytest.raises(AneError, match=f"over the {name} limit"):
        anetools.load(path)


def test_a_loaded_model_does_not_change_with_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr("anetools.base.files.reading._MIN_MAPPED_FILE", 0)
    text = "(int64[1] i) => (y) { y = Gather(w, i) }"
    loaded = anetools.load(saved(model(text, w=np.ones((4, 2))), tmp_path))
    saved(model(text, w=np.zeros((4, 2))), tmp_path)
    assert anetools.run(loaded, {"i": [3]})["y"].all()


FILLED = "c = ConstantOfShape(n)"


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        (f"{FILLED} t = Det(c)", "work=1G"),
        (f"{FILLED} t = MatMul(c, c)", "work=1G"),
        (f"{FILLED} i = Cast<to=6>(c) t = MatMul(i, i)", "work=1G"),
        (f"{FILLED} t = NonZero(c)", "memory=40M"),
        (f"{FILLED} a = Floor(c) b = Floor(a) d = Floor(b) t = Floor(d)", "memory=40M"),
        ("c = Expand(x, n) t = MaxPool<kernel_shape=[64], dilations=[2]>(c)", "work=200M"),
    ],
)
def test_cpu_nodes_count_in_info(body, limit, ane, tmp_path):
    saved(model(f"(float[1] x) => (t) {{ {body} }}", n=[1, 2000, 2000]), tmp_path)
    assert f"over the {limit.split('=')[0]} limit" in ane("info", "model.onnx", "--limit", limit, status=2).output


@pytest.mark.parametrize("arithmetic", ["exact", "reference"])
@pytest.mark.parametrize("name", ["work", "memory"])
def test_cpu_nodes_count_in_a_run(name, arithmetic, tmp_path):
    text = "(float[2000,1] x) => (y) { f = Floor(x) t = Transpose(f) y = Mod<fmod=1>(f, t) }"
    loaded, inputs = anetools.load(saved(model(text), tmp_path)), {"x": np.ones((2000, 1))}
    with anetools.limits(**{name: 8 << 20}), peak_under(1 << 20), pytest.raises(AneError, match=f"{name} limit"):
        anetools.run(loaded, inputs, arithmetic=arithmetic)


def test_cpu_nodes_of_mil_count(ane, tmp_path):
    (tmp_path / "model.mil").write_text(
        """program(1.0) { func main<ios16>(tensor<int32, [9000, 1]> a, tensor<int32, [9000]> b) {
            tensor<int32, [9000, 9000]> y = mod(x = a, y = b); } -> (y); }"""
    )
    ane("info", "model.mil")
    with peak_under(8 << 20):
        assert "memory limit" in ane("info", "model.mil", "--limit", "memory=100M", status=2).output
