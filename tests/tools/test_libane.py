import numpy as np
import pytest

import anetools
from anetools import libane


@pytest.fixture
def difference():
    builder = anetools.Builder()
    builder.output("y", builder.sub(builder.input("b", (2, 3)), builder.input("a", (2, 3))))
    return builder.build()


@pytest.mark.parametrize("form", ["hwx", "ane", "yaml"])
def test_predict_takes_and_gives_lists_in_the_order_of_the_bars(difference, form, tmp_path):
    anetools.save(difference, tmp_path / "model", format=form)
    model, first = libane.model(str(tmp_path / "model")), np.arange(6, dtype=np.float16).reshape(1, 1, 2, 3)
    for second in (first * 3, first * 0):
        (y,) = model.predict([first, second])
        assert (y.dtype, y.tolist()) == (np.float16, (first - second).tolist())


def test_several_outputs_come_in_order(tmp_path):
    builder = anetools.Builder()
    x = builder.input("x", (1,))
    for name, factor in (("z", 2), ("a", 3)):
        builder.output(name, builder.mul(x, factor))
    anetools.save(builder.build(), tmp_path / "model.ane", format="ane")
    assert [y.item() for y in libane.model(tmp_path / "model.ane").predict([[5]])] == [10, 15]


def test_a_missing_input_is_named(difference, tmp_path):
    anetools.save(difference, tmp_path / "model.hwx")
    with pytest.raises(anetools.AneError, match="found 1 arrays, expected 2: b, a"):
        libane.model(tmp_path / "model.hwx").predict([np.zeros((2, 3))])


def test_a_file_of_the_public_converter_runs(shared):
    a, b = np.arange(64).reshape(1, 64, 1, 1), np.full((1, 64, 1, 1), 2)
    (y,) = libane.model(shared / "samples" / "h13" / "add_c64.ane").predict([a, b])
    assert y.tolist() == (a + 2).tolist()
