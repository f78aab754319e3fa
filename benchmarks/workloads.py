"""The single layers whose times on an M1 are published, rebuilt from their descriptions."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anetools import Builder, Program, Value

NORM_GROUPS = 32  # not published; the usual number

Workload = Mapping[str, Any]


def ones(*shape: int) -> NDArray[np.float16]:
    """Weights that are not 0 cost the same whatever their values."""
    return np.ones(shape, np.float16)


def linear(b: Builder, w: Workload) -> Value:
    x = b.input("x", (w["m"], w["k"]))
    for _ in range(w["layers"]):
        x = b.linear(x, ones(w["n"], x.shape[-1]))
    return x


def conv(b: Builder, w: Workload) -> Value:
    x, size = b.input("x", (w["batch"], w["cin"], w["height"], w["width"])), w["kernel"]
    padding = {"same": size // 2, "none": 0}[w["padding"]]
    for _ in range(w["layers"]):
        x = b.conv(
            x, ones(w["cout"], x.shape[1], size, size), padding=padding, activation="relu" if w["relu"] else None
        )
    return x


def attention(b: Builder, w: Workload) -> Value:
    """Self-attention with its four projections."""
    tokens, width, heads = w["sequence"], w["model_dim"], w["heads"]
    x, weights = b.input("x", (tokens, width)), ones(width, width)
    q, k, v = (b.reshape(b.linear(x, weights), (tokens, heads, -1)) for _ in range(3))
    scores = b.matmul(b.transpose(q, (1, 0, 2)), b.transpose(k, (1, 2, 0)))
    mixed = b.matmul(b.softmax(scores), b.transpose(v, (1, 0, 2)))
    return b.linear(b.reshape(b.transpose(mixed, (1, 0, 2)), (tokens, width)), weights)


def group_norm(b: Builder, w: Workload) -> Value:
    batch, _, _, columns = w["shape"]
    groups = b.reshape(b.input("x", w["shape"]), (batch, NORM_GROUPS, -1, columns))
    return b.reshape(b.layer_norm(groups, axes=(2, 3)), w["shape"])


def batched_matmul(b: Builder, w: Workload) -> Value:
    return b.matmul(b.input("a", (w["batch"], w["m"], w["k"])), b.input("b", (w["batch"], w["k"], w["n"])))


def add(b: Builder, w: Workload) -> Value:
    return b.add(b.input("a", (w["elements"],)), b.input("b", (w["elements"],)))


def activation(function: str, b: Builder, w: Workload) -> Value:
    return b.activation(b.input("x", w["shape"]), function)


RECIPES: dict[str, Callable[[Builder, Workload], Value]] = {
    "linear": linear,
    "conv": conv,
    "attention": attention,
    "group_norm": group_norm,
    "batched_matmul": batched_matmul,
    "add": add,
    "elementwise": add,
    "relu": partial(activation, "relu"),
    "gelu": partial(activation, "gelu"),
    "row_sum": lambda b, w: b.reduce(b.input("x", w["shape"]), "sum"),
    "row_softmax": lambda b, w: b.softmax(b.input("x", w["shape"])),
    "layer_norm": lambda b, w: b.layer_norm(b.input("x", w["shape"])),
}


def compiled(workload: Workload) -> Program:
    builder = Builder()
    builder.output("y", RECIPES[workload["op"]](builder, workload))
    return builder.build()
