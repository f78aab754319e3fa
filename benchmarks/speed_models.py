"""Whole networks, beside onnxruntime and PyTorch. `tests/support/exports.py` fetches the models and caches them."""

import lzma
import os
import runpy
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from measure import ANE, ROOT, Row, Skipped, best_time, process

import anetools
from anetools.emulator.replay.tape import thread_count

exports = SimpleNamespace(**runpy.run_path(str(ROOT / "tests" / "support" / "exports.py")))
CORPUS = ROOT / os.environ.get("ANE_SHARED", "../shared") / "corpus"

_ONNXRUNTIME_PROCESS = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
onnxruntime.InferenceSession(sys.argv[1], options).run(None, dict(numpy.load(sys.argv[2])))
"""


def onnxruntime_time(path: Path, inputs: dict[str, np.ndarray], repeats: int = 10) -> float:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count()
    session = onnxruntime.InferenceSession(path, options)
    return best_time(lambda: session.run(None, inputs), repeats)


def networks(_: Path) -> Iterator[Row]:
    for work, name in (
        ("MiniLM, 128 tokens", "minilm.onnx"),
        ("distilgpt2, 64 tokens", "distilgpt2.onnx"),
        ("whisper-tiny's encoder", "whisper-encoder.onnx"),
        ("ResNet-50", "resnet50.onnx"),
    ):
        path, (inputs, _) = exports.exported(name), exports.sample(name)
        model = anetools.load(path, shapes={key: array.shape for key, array in inputs.items()})
        seconds = best_time(partial(anetools.run, model, inputs), 10)
        yield Row(f"{work} / onnxruntime", seconds, onnxruntime_time(path, inputs), "s", 2.5)


def resnet(_: Path) -> Iterator[Row]:
    from resnet_reference import PHOTOS, Reference, example

    weights, image = example.load_weights(), example.preprocess(PHOTOS[0])
    program, reference = example.build(weights), Reference(weights)
    times = best_time(lambda: anetools.run(program, {"image": image})), best_time(lambda: reference(image))
    yield Row("ResNet-18 / PyTorch", *times, "s", 5)


def corpus(folder: Path) -> Iterator[Row]:
    packed, large, small = CORPUS / "h13_resnet50.hwx.xz", folder / "resnet50.hwx", folder / "tanh.hwx"
    if not packed.is_file():
        raise Skipped(f"Apple's ResNet-50 is not at {packed}; set ANE_SHARED")
    large.write_bytes(lzma.decompress(packed.read_bytes()))
    program, (photograph,) = anetools.load(large), exports.sample("resnet50.onnx")[0].values()
    inputs = {program.inputs[0].name: photograph.astype(np.float16)}
    seconds = best_time(lambda: anetools.run(program, inputs), 10)
    baseline = onnxruntime_time(exports.exported("resnet50.onnx"), exports.sample("resnet50.onnx")[0])
    yield Row("Apple's ResNet-50 / onnxruntime", seconds, baseline, "s", 2.5)

    anetools.save(anetools.load(ROOT / "fixtures" / "tanh.yaml"), small)
    for command in (["info"], ["disasm", "--tasks", "0:1"]):
        times = [process(ANE, *command, path, repeats=10).seconds for path in (large, small)]
        yield Row(f"ane {' '.join(command)}, ResNet-50 / one task", *times, "s", 3)


def _files(name: str) -> tuple[Path, Path]:
    """A model and its sample input."""
    model = exports.exported(name)
    return model, model.with_suffix(".inputs.npz")


def first_run(folder: Path) -> Iterator[Row]:
    model, inputs = _files("minilm.onnx")
    command = ANE, "run", model, "--input", inputs, "-o", folder / "y.npz"
    own_cache = os.environ | {"NUMBA_CACHE_DIR": str(folder / "kernels")}
    cold = process(*command, repeats=1, environment=own_cache).seconds
    cached = process(*command, environment=own_cache).seconds
    baseline = process(sys.executable, "-c", _ONNXRUNTIME_PROCESS, model, inputs, thread_count()).seconds
    yield Row("ane run, MiniLM / onnxruntime's process", cached, baseline, "s", 3.5)
    yield Row("ane run, MiniLM, no cache / cached (4 s more)", cold, cached, "s", (cached + 4) / cached)


def memory(folder: Path) -> Iterator[Row]:
    model, inputs = _files("distilgpt2.onnx")
    peak = process(ANE, "run", model, "--input", inputs, "-o", folder / "y.npz", repeats=2).peak
    yield Row("ane run, distilgpt2: memory / file", peak, model.stat().st_size, "B", 3)


def _compile_and_run(layers: int) -> None:
    """Layers of a transformer: 32 tokens, 4 heads of 16."""
    net, rng = anetools.Builder(), np.random.default_rng(1)

    def linear(x: anetools.Value, outputs: int) -> anetools.Value:
        return net.linear(x, rng.standard_normal((outputs, x.shape[-1])) / x.shape[-1] ** 0.5)

    x = net.input("x", (32, 64))
    for _ in range(layers):
        q, k, v = (net.reshape(linear(x, 64), (32, 4, 16)) for _ in range(3))
        scores = net.matmul(net.transpose(q, (1, 0, 2)), net.transpose(k, (1, 2, 0)))
        mixed = net.matmul(net.softmax(scores), net.transpose(v, (1, 0, 2)))
        x = net.layer_norm(net.add(x, linear(net.reshape(net.transpose(mixed, (1, 0, 2)), x.shape), 64)))
        x = net.layer_norm(net.add(x, linear(net.activation(linear(x, 256), "gelu"), 64)))
    net.output("y", x)
    anetools.run(net.build(), {"x": rng.standard_normal(x.shape).astype(np.float16)})


def layers(_: Path) -> Iterator[Row]:
    many, few = best_time(lambda: _compile_and_run(100), 2), best_time(lambda: _compile_and_run(10), 5)
    yield Row("100 layers, compile and run / 10 layers", many, few, "s", 12)
