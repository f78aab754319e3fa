"""Lowerings whose tasks must not grow in step with an extent."""

import numpy as np
import pytest

from support.onnx_models import checked, model

pytestmark = pytest.mark.filterwarnings("ignore::anetools.AneWarning")

CASES = {  # the most tasks, the inputs, the op and its constants
    "reflection": (45, "[1,1,16000] x", 'Pad<mode="reflect">(x, p)', {"p": [0, 0, 256, 0, 0, 256]}),
    "reversal": (25, "[2,300,8] x", "Slice(x, a, b, c, a)", {"a": [-1], "b": [-999], "c": [1]}),
    "rows scaled": (2, "[256] x, float[256,8] z", 'Einsum<equation="a,az->az">(x, z)', {}),
    "dot products": (1, "[256,8] x, float[256,8] z", 'Einsum<equation="ab,ab->a">(x, z)', {}),
    "one right operand": (10, "[256,3,8] x, float[8,5] z", "MatMul(x, z)", {}),
    "one left operand": (15, "[3,8] x, float[256,8,5] z", "MatMul(x, z)", {}),
    "linear": (4, "[64,100,2,8] x", "MatMul(x, w)", {"w": (8, 8)}),
    "stft": (10, "[1,1,16000] x", "Conv<strides=[160]>(x, w)", {"w": (34, 1, 400)}),
    "dilation": (12, "[1,8,2000] x", "Conv<dilations=[256]>(x, w)", {"w": (8, 8, 3)}),
    "sequences": (1, "[256,3,20] x", "Conv(x, w)", {"w": (4, 3, 3)}),
    "depthwise": (1, "[64,3,8,8] x", "Conv<group=3>(x, w, b)", {"w": (3, 1, 3, 3), "b": (3,)}),
    "pool": (20, "[256,3,16,16] x", "AveragePool<kernel_shape=[7,7]>(x)", {}),
    "logic": (1, "[4] x, bool[4] a, bool[4] b", "And(a, b)", {}),
}


@pytest.mark.parametrize("case", CASES)
def test_an_op_takes_few_tasks(case, tmp_path):
    most, inputs, op, constants = CASES[case]
    constants = {name: np.array(each) if isinstance(each, list) else each for name, each in constants.items()}
    loaded = checked(model(f"(float{inputs}) => (y) {{ y = {op} }}", **constants), tmp_path)
    assert 1 <= len(loaded.tasks) <= most
