"""A model's graph keeps its types and op names, and the format has no say in what runs where."""

import numpy as np
import pytest

import anetools
from anetools.graph.ops.boundary import Foreign
from support.mil import mil_text
from support.onnx_models import model, saved

pytestmark = pytest.mark.filterwarnings("ignore::anetools.AneWarning")
TABLE = np.arange(12.0).reshape(4, 3) / 4 - 1
ROWS = "tensor<fp32, [2, 3]>"
IN_ONNX = """(int32[2] ids, float[2,3] x) => (y) {
    rows = Gather(table, ids) a = Add(rows, x) above = Greater(a, zero) below = Less(a, one) both = And(above, below)
    outside = Not(both) chosen = Where(outside, x, a) sums = CumSum(chosen, axis) y = Tanh(sums) }"""
IN_MIL = mil_text(
    f"tensor<int32, [2]> ids, {ROWS} x",
    f"{ROWS} rows = gather(x = tensor<fp32, [4, 3]>({TABLE.tolist()}), indices = ids)",
    f"{ROWS} a = add(x = rows, y = x)",
    "tensor<bool, [2, 3]> above = greater(x = a, y = fp32(0))",
    "tensor<bool, [2, 3]> below = less(x = a, y = fp32(1))",
    "tensor<bool, [2, 3]> both = logical_and(x = above, y = below)",
    "tensor<bool, [2, 3]> outside = logical_not(x = both)",
    f"{ROWS} chosen = select(cond = outside, a = x, b = a)",
    f"{ROWS} sums = cumsum(x = chosen, axis = 1)",
    f"{ROWS} y = tanh(x = sums)",
)


def from_mil(text, folder):
    (folder / "m.mil").write_text(text)
    return anetools.load(folder / "m.mil", partition="engine")


@pytest.fixture
def twins(tmp_path):
    built = model(IN_ONNX, table=TABLE, zero=0.0, one=1.0, axis=np.int64(1))
    return anetools.load(saved(built, tmp_path)), from_mil(IN_MIL, tmp_path)


def test_one_network_has_one_partition(twins):
    inputs = {"ids": [3, 1], "x": np.linspace(-1, 1, 6).reshape(2, 3)}
    for loaded in twins:
        assert [each.layer for each in loaded.cpu_layers] == ["rows", "sums"]
        layers = [{task.layer for task in program.tasks} for program in loaded.programs]
        assert layers == [{"a", "above", "below", "both", "outside", "chosen"}, {"y"}]
    np.testing.assert_array_equal(*(anetools.run(loaded, inputs)["y"] for loaded in twins))


def test_nodes_keep_the_models_types_and_op_names(twins):
    for loaded, form, names in zip(twins, ("onnx", "mil"), (("Add", "CumSum"), ("add", "cumsum")), strict=True):
        nodes = {node.source.layer: node for node in loaded.graph.nodes}
        assert [(nodes[layer].dtype, nodes[layer].source.op) for layer in ("a", "sums")] == [
            ("float32", name) for name in names
        ]
        op = nodes["sums"].op
        assert isinstance(op, Foreign) and (op.format, op.name) == (form, names[1])


def test_a_layer_has_the_type_that_it_states(tmp_path):
    half = "tensor<fp16, [2, 3]>"
    text = mil_text(f"{ROWS} x", f'{half} h = cast(x = x, dtype = "fp16")', f"{half} y = softsign(x = h)")
    nodes = from_mil(text, tmp_path).graph.nodes
    assert {node.dtype for node in nodes if node.source.layer == "y" and node.constant is None} == {"float16"}


def test_both_formats_make_a_mask_of_truth_values_on_the_cpu(tmp_path):
    text = "(bool[2,3] keep, float[2,3] x) => (y) { m = Where(keep, zero, low) s = Add(x, m) y = Softmax(s) }"
    in_mil = mil_text(
        f"tensor<bool, [2, 3]> keep, {ROWS} x",
        f"{ROWS} m = select(cond = keep, a = fp32(0), b = fp32(-10000))",
        f"{ROWS} s = add(x = x, y = m)",
        f"{ROWS} y = softmax(x = s)",
    )
    for loaded in anetools.load(saved(model(text, zero=0.0, low=-1e4), tmp_path)), from_mil(in_mil, tmp_path):
        assert [each.layer for each in loaded.cpu_layers] == ["m"]
        assert [tensor.name for tensor in loaded.programs[0].inputs] in (["m", "x"], ["x", "m"])
