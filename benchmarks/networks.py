"""The networks whose latencies are published, rebuilt from their papers. Costs do not depend on the weights' values."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anetools import Builder, Program, Value


class Net(Builder):
    """A Builder that makes up its weights, in a format as the published tables name it."""

    def __init__(self, generation: str, weights: str = "fp16") -> None:
        super().__init__(generation)
        self.format = weights
        self.result = {"dtype": "int8"} if weights == "W8A8" else {}

    def _filter(self, *shape: int) -> dict[str, Any]:
        pattern, keys = [1, 2, 3], dict[str, Any]()
        if self.format in ("int8", "W8A8"):
            keys = {"weight_format": "int8", "scale": 0.01}
        elif self.format.endswith("-bit palette"):
            keys = {"palette_bits": int(self.format[0])}
        elif self.format == "fp16, 74% zeros":
            pattern, keys = [1] * 13 + [0] * 37, {"sparse": True}
        repeated = np.tile(np.array(pattern, np.float16), np.prod(shape) // len(pattern) + 1)
        return keys | {"weights": repeated[: np.prod(shape)].reshape(shape), "bias": np.ones(shape[0])}

    def layer(self, x: Value, outputs: int, size: int = 1, activation: str | None = None, **keys: Any) -> Value:
        keys = {"padding": size // 2 * keys.get("dilation", 1), **self.result, **keys}
        return self.conv(
            x, **self._filter(outputs, x.shape[1] // keys.get("groups", 1), size, size), activation=activation, **keys
        )

    def dense(self, x: Value, outputs: int, activation: str | None = None) -> Value:
        return self.linear(x, **self._filter(outputs, x.shape[-1]), activation=activation)

    def norm(self, x: Value, axis: int = -1) -> Value:
        gain = np.full(x.shape[axis], 2.0)
        return self.layer_norm(x, axes=axis, weights=gain, bias=gain)

    def classify(self, x: Value) -> Value:
        return self.layer(self.reduce(x, "mean", axes=(2, 3)), 1000, dtype="float16")


def resnet50(b: Net, batch: int = 1) -> Value:
    x = b.layer(b.input("x", (batch, 3, 224, 224)), 64, 7, "relu", stride=2)
    x = b.pool(x, "max", size=3, stride=2, padding=1, **b.result)
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = b.layer(b.layer(b.layer(x, width, 1, "relu"), width, 3, "relu", stride=stride), 4 * width)
            x = b.add(y, x if block else b.layer(x, 4 * width, stride=stride), activation="relu", **b.result)
    return b.classify(x)


def inverted_residual(
    b: Net, x: Value, hidden: int, outputs: int, stride: int, size: int = 3, function: str = "relu6", squeezed: int = 0
) -> Value:
    y = x if hidden == x.shape[1] else b.layer(x, hidden, 1, function)
    y = b.layer(y, hidden, size, function, stride=stride, groups=hidden)
    if squeezed:
        y = b.mul(y, b.hard_sigmoid(b.layer(b.layer(b.reduce(y, "mean", axes=(2, 3)), squeezed, 1, "relu"), hidden)))
    y = b.layer(y, outputs)
    return b.add(x, y, **b.result) if x.shape == y.shape else y


def mobilenet_v2(b: Net) -> Value:
    x = inverted_residual(b, b.layer(b.input("x", (1, 3, 224, 224)), 32, 3, "relu6", stride=2), 32, 16, 1)
    for outputs, blocks, stride in ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)):
        for block in range(blocks):
            x = inverted_residual(b, x, 6 * x.shape[1], outputs, 1 if block else stride)
    return b.classify(b.layer(x, 1280, 1, "relu6"))


def mobilenet_v3_small(b: Net) -> Value:
    x = b.layer(b.input("x", (1, 3, 224, 224)), 16, 3, "hardswish", stride=2)
    for block in (
        (16, 16, 2, 3, "relu", 8), (72, 24, 2, 3, "relu", 0), (88, 24, 1, 3, "relu", 0),
        (96, 40, 2, 5, "hardswish", 24), *[(240, 40, 1, 5, "hardswish", 64)] * 2, (120, 48, 1, 5, "hardswish", 32),
        (144, 48, 1, 5, "hardswish", 40), (288, 96, 2, 5, "hardswish", 72), *[(576, 96, 1, 5, "hardswish", 144)] * 2,
    ):  # fmt: skip
        x = inverted_residual(b, x, *block)
    pooled = b.reduce(b.layer(x, 576, 1, "hardswish"), "mean", axes=(2, 3))
    return b.layer(b.layer(pooled, 1024, 1, "hardswish"), 1000)


def craft(b: Net) -> Value:
    """VGG-16 up to its twelfth layer, and a U-Net's way back up."""
    x, skips = b.input("x", (1, 3, 736, 1280)), []
    for width, layers in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 2)):
        x = b.pool(x, "max", size=2) if width > 64 else x
        for layer in range(layers):
            x = b.layer(x, width, 3, "relu")
            skips += [x] if layer == 1 else []
    x = b.layer(b.layer(b.pool(x, "max", size=3, stride=1, padding=1), 1024, 3, dilation=6), 1024)
    for width in (512, 256, 128, 64):
        x = b.resize(x, factor=2) if width < 512 else x
        x = b.layer(b.layer(b.concat([x, skips.pop()]), width, 1, "relu"), width // 2, 3, "relu")
    for width, size in ((32, 3), (32, 3), (16, 3), (16, 1)):
        x = b.layer(x, width, size, "relu")
    return b.layer(x, 2)


def encoder_block(b: Net, tokens: int, width: int, cached: int = 0, heads: int = 0) -> Value:
    """As PyTorch exports it, with the tokens as rows."""
    x, heads = b.input("x", (tokens, width)), heads or width // 64
    normed = b.norm(x)
    q, k, v = (b.transpose(b.reshape(b.dense(normed, width), (tokens, heads, -1)), (1, 0, 2)) for _ in range(3))
    if cached:
        k, v = (
            b.concat([b.input(name, (heads, cached, width // heads)), new], 1) for name, new in (("k", k), ("v", v))
        )
    mixed = b.matmul(b.softmax(b.matmul(b.mul(q, 0.125), b.transpose(k))), v)
    x = b.add(x, b.dense(b.reshape(b.transpose(mixed, (1, 0, 2)), x.shape), width))
    return b.add(x, b.dense(b.dense(b.norm(x), 4 * width, "gelu"), width))


def attention_by_head(b: Net, x: Value, heads: int, cached: int = 0) -> Value:
    """As apple/ml-ane-transformers has it: tokens are columns, and each head is apart."""
    _, width, _, _ = x.shape
    q, k, v = (b.layer(x, width) for _ in range(3))
    if cached:
        k, v = (b.concat([b.input(name, (1, width, 1, cached)), new], 3) for name, new in (("k", k), ("v", v)))
    mixed = []
    for query, key, value in zip(*(b.split(each, heads, axis=1) for each in (b.mul(q, 0.125), k, v)), strict=True):
        query, key, value = (b.reshape(each, (width // heads, -1)) for each in (query, key, value))
        scores = b.matmul(b.transpose(key), query)
        weights = b.softmax(b.reshape(scores, (1, scores.shape[0], 1, -1)), axis=1)  # the keys are its channels
        mixed.append(b.matmul(value, b.reshape(weights, scores.shape)))
    return b.layer(b.reshape(b.concat(mixed, 0), x.shape), width)


def channels_first_block(b: Net, tokens: int, width: int) -> Value:
    x = b.input("x", (1, width, 1, tokens))
    x = b.add(x, attention_by_head(b, b.norm(x, 1), width // 64))
    return b.add(x, b.layer(b.layer(b.norm(x, 1), 4 * width, 1, "gelu"), width))


def llama_block(b: Net) -> Value:
    """Without the rotation of queries and keys."""
    x = b.input("x", (1, 4096, 1, 64))
    x = b.add(x, attention_by_head(b, b.rms_norm(x, axes=1), 32, cached=448))
    normed = b.rms_norm(x, axes=1)
    return b.add(x, b.layer(b.mul(b.layer(normed, 11008, 1, "silu"), b.layer(normed, 11008)), 4096))


def whisper_stem(b: Net, width: int) -> Value:
    x = b.input("x", (1, 80, 3000))
    for stride in (1, 2):
        x = b.conv(x, np.ones((width, x.shape[1], 3)), padding=1, stride=stride, activation="gelu")
    return x


def linear(b: Net, inputs: int, outputs: int, rows: int = 1) -> Value:
    return b.dense(b.input("x", (rows, inputs)), outputs)


def pointwise_stack(b: Net, layers: int) -> Value:
    x = b.input("x", (1, 512, 64, 64), **b.result)
    for _ in range(layers):
        x = b.layer(x, 512)
    return x


class Part(NamedTuple):
    """A block that repeats is compiled once."""

    build: Callable[[Net], Value]
    repeats: int = 1

    def compiled(self, generation: str, weights: str) -> Program:
        b = Net(generation, weights)
        b.output("y", self.build(b))
        return b.build()


class Network(NamedTuple):
    family: str  # timings of one family are left out of a fit together
    parts: list[Part]
    calls: int = 1
    items: int = 1  # the published time is that of one in so many


def whisper(width: int, blocks: int) -> Network:
    block = Part(partial(encoder_block, tokens=1500, width=width), blocks)
    return Network("Whisper", [Part(partial(whisper_stem, width=width)), block])


def _linear(inputs: int, outputs: int) -> Network:
    return Network("linear", [Part(partial(linear, inputs=inputs, outputs=outputs))])


# By the published name, with the shape where one name has several.
NETWORKS = {
    "MobileNetV2-1.0": Network("MobileNet", [Part(mobilenet_v2)]),
    "MobileNetV3-small": Network("MobileNet", [Part(mobilenet_v3_small)]),
    "ResNet-50": Network("ResNet", [Part(resnet50)]),
    "ResNet-50, batch 16": Network("ResNet", [Part(partial(resnet50, batch=16))], items=16),
    "CRAFT": Network("CRAFT", [Part(craft)]),
    "DistilBERT (ane_transformers)": Network("BERT", [Part(partial(channels_first_block, tokens=128, width=768), 6)]),
    "ViT-B/16": Network(
        "ViT",
        [
            Part(partial(linear, inputs=768, outputs=768, rows=196)),
            Part(partial(encoder_block, tokens=197, width=768), 12),
        ],
    ),
    "Whisper tiny encoder": whisper(384, 4),
    "Whisper base encoder": whisper(512, 6),
    "Whisper small encoder": whisper(768, 12),
    "Whisper medium encoder": whisper(1024, 24),
    # The number of calls is not published; a file of at most 1 GB holds a quarter of it.
    "Llama-2-7B decode": Network(
        "Llama", [Part(llama_block, 32), Part(partial(linear, inputs=4096, outputs=4000, rows=64), 8)], calls=4
    ),
    "GPT-2 124M decode": Network(
        "GPT-2",
        [
            Part(partial(encoder_block, tokens=1, width=768, cached=63), 12),
            Part(partial(linear, inputs=768, outputs=50257)),
        ],
    ),
    "linear 5120->17408 on 1 rows": _linear(5120, 17408),
    "linear 5120->5120 on 1 rows": _linear(5120, 5120),
    "linear 16384->5120 on 1 rows": _linear(16384, 5120),
    "128 layers of 1x1 conv 512->512 on 4096 positions": Network(
        "stack", [Part(partial(pointwise_stack, layers=16), 8)]
    ),
}
