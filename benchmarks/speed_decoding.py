"""One token of a language model: a small Llama with its cache as inputs, and SmolLM2 from the example."""

import runpy
import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from measure import ROOT, Row, best_time, process
from speed_models import exports, onnxruntime_time

import anetools

WIDTH, HIDDEN, HEADS, GROUPS, SIZE = 576, 1536, 9, 3, 64  # as in SmolLM2-135M
POSITION = 128

_STEP = """
import sys, numpy, anetools
anetools.run(anetools.load(sys.argv[1]), dict(numpy.load(sys.argv[2])))
"""
_TOKENS = """
import sys, anetools
model = anetools.load(sys.argv[1], function="decode")
state = model.make_state()
for position in range(8):
    model.predict({"ids": [504], "position": [position]}, state)
"""


def llama_step(path: Path, layers: int, positions: int) -> dict[str, np.ndarray]:
    """Write it as ONNX, with seeded weights, and give inputs for it."""
    from onnx import TensorProto, helper, numpy_helper, save

    rng, nodes, constants, inputs = np.random.default_rng(0), [], [], {}

    def op(kind: str, *operands: object, **attributes: object) -> str:
        names = [each if isinstance(each, str) else f"constant{len(nodes)}.{at}" for at, each in enumerate(operands)]
        for name, each in zip(names, operands, strict=True):
            constants.extend([] if isinstance(each, str) else [numpy_helper.from_array(np.asarray(each), name)])
        nodes.append(helper.make_node(kind, names, [f"value{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def given(name: str, *shape: int) -> str:
        inputs[name] = rng.standard_normal(shape, np.float32)
        return name

    def linear(x: str, terms: int, outputs: int) -> str:
        return op("MatMul", x, rng.standard_normal((terms, outputs), np.float32) / np.float32(3 * terms) ** 0.5)

    def norm(x: str) -> str:
        root = op("Sqrt", op("Add", op("ReduceMean", op("Mul", x, x), [-1]), np.float32(1e-5)))
        return op("Mul", op("Div", x, root), rng.uniform(0.5, 1.5, WIDTH).astype(np.float32))

    def heads(x: str, count: int) -> str:
        return op("Reshape", linear(x, WIDTH, count * SIZE), [GROUPS, -1, SIZE])

    def rotated(x: str) -> str:
        low, high = (op("Slice", x, [start], [start + SIZE // 2], [-1]) for start in (0, SIZE // 2))
        return op("Add", op("Mul", x, "cos"), op("Mul", op("Concat", op("Neg", high), low, axis=-1), "sin"))

    x, _, _, results = given("x", 1, WIDTH), given("cos", SIZE), given("sin", SIZE), {}
    for layer in range(layers):
        h = norm(x)
        q, k, v = rotated(heads(h, HEADS)), rotated(heads(h, GROUPS)), heads(h, GROUPS)
        keys, values = (
            op("Concat", given(f"{name}{layer}", GROUPS, positions, SIZE), new, axis=1)
            for name, new in (("keys", k), ("values", v))
        )
        scores = op("Mul", op("MatMul", q, op("Transpose", keys, perm=[0, 2, 1])), np.float32(SIZE**-0.5))
        mixed = op("Reshape", op("MatMul", op("Softmax", scores), values), [1, WIDTH])
        h = norm(x := op("Add", x, linear(mixed, WIDTH, WIDTH)))
        gate = linear(h, WIDTH, HIDDEN)
        gated = op("Mul", op("Mul", gate, op("Sigmoid", gate)), linear(h, WIDTH, HIDDEN))
        x = op("Add", x, linear(gated, HIDDEN, WIDTH))
        results |= dict.fromkeys((k, v), (GROUPS, 1, SIZE))

    shapes = {name: array.shape for name, array in inputs.items()}, {x: (1, WIDTH)} | results
    ports = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, each[name]) for name in each] for each in shapes)
    graph = helper.make_graph(nodes, "llama", *ports, constants)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)
    return inputs


def _step_time(path: Path, inputs: dict[str, np.ndarray]) -> float:
    model = anetools.load(path)
    return best_time(lambda: anetools.run(model, inputs), 50)


def decode(folder: Path) -> Iterator[Row]:
    path = folder / "llama.onnx"
    inputs = llama_step(path, 12, POSITION)
    yield Row("A decode step / onnxruntime", _step_time(path, inputs), onnxruntime_time(path, inputs, 50), "s", 2.5)


def decode_scaling(folder: Path) -> Iterator[Row]:
    def usage(layers: int, positions: int) -> tuple[float, int]:
        path, arrays = folder / "llama.onnx", folder / "inputs.npz"
        np.savez(arrays, **(inputs := llama_step(path, layers, positions)))
        return _step_time(path, inputs), process(
            sys.executable, "-W", "ignore", "-c", _STEP, path, arrays, repeats=1
        ).peak

    small = usage(6, 512)
    for what, large in ("layers", usage(60, 512)), ("cached positions", usage(6, 5120)):
        yield Row(f"A decode step, 10 times the {what}: time", large[0], small[0], "s", 12)
        yield Row(f"A decode step, 10 times the {what}: memory", large[1], small[1], "B", 12)


def _pytorch_token_time(name: str) -> float:
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    with torch.inference_mode():
        cache = model(torch.arange(POSITION)[None]).past_key_values
        return best_time(lambda: model(torch.tensor([[504]]), past_key_values=cache), 30)


def smollm2(_: Path) -> Iterator[Row]:
    example = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "llm.py")))
    package = exports.FOLDER / "smollm2.mlpackage"
    if not package.exists():
        example.convert(package)
    model = anetools.load(package, function="decode")
    state = model.make_state()
    example.logits(model, [1], 0, state)
    seconds = best_time(lambda: example.logits(model, [504], POSITION, state), 30)
    yield Row("SmolLM2-135M, a token / PyTorch", seconds, _pytorch_token_time(example.MODEL), "s", 0.6)
    size = sum(each.stat().st_size for each in package.rglob("*") if each.is_file())
    peak = process(sys.executable, "-W", "ignore", "-c", _TOKENS, package, repeats=1).peak
    yield Row("SmolLM2-135M: memory / package", peak, size, "B", 2)
