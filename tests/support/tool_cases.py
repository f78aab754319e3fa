"""Programs and models that the tests of `diff`, `cost` and `plot` share."""

import json
import lzma
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import anetools
from support.common import SHARED


def listed(ane, *arguments, status=1):
    """What `ane diff` finds."""
    report = json.loads(ane("diff", *arguments, "--json", status=status).stdout)
    return [(each["class"], each["path"], each["old"], each["new"]) for each in report["differences"]]


@cache
def corpus_program(name):
    path = SHARED / "corpus" / name
    return anetools.load(lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path)


def interrupted_model(name, last="Sigmoid", order=(3, 0, 0, 2)):
    """Two programs of one task each: between them the host gathers elements in this order."""
    onnx = pytest.importorskip("onnx")
    make, real = onnx.helper, onnx.TensorProto.FLOAT
    nodes = [
        make.make_node("Tanh", ["x"], ["t"], name="first"),
        make.make_node("GatherElements", ["t", "order"], ["g"], name="shuffle", axis=0),
        make.make_node(last, ["g"], ["y"], name="last"),
    ]
    indexes = onnx.numpy_helper.from_array(np.repeat(np.array(order)[:, None], 32, axis=1), "order")
    x, y = (make.make_tensor_value_info(each, real, [4, 32]) for each in "xy")
    graph = make.make_graph(nodes, "interrupted", [x], [y], [indexes])
    onnx.save(make.make_model(graph, opset_imports=[make.make_opsetid("", 17)]), name)
    return Path(name)
