import numpy as np
import pytest

import anetools
from anetools import libane
from support.driver_clients import difference_file, hanging, two_step_file
from support.programs import text_of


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


def test_it_has_the_real_bindings_arguments_and_attributes(tmp_path):
    (path := tmp_path / "model.ane").write_bytes(difference_file())
    model = libane.Model(str(path), dev_id=0, lib_path="/usr/lib/libane_python.so")
    assert (model.src_count, model.dst_count) == (2, 1)
    assert (model.src_nchw, model.dst_nchw) == (((1, 1, 1, 3, 64, 64),) * 2, ((1, 1, 1, 3, 64, 64),))
    (first,) = model.predict([[5, 6, 7], [1, 1, 1]])
    model.predict([[2, 3, 4], [1, 1, 1]])
    assert np.frombuffer(model.outputs[0], np.float16).tolist() == [1, 2, 3]
    assert first.tolist() == [[[[4, 5, 6]]]]
    with pytest.raises(AssertionError, match="found shape"):
        model.predict([[1, 2], [1, 2]])
    for arguments in ((path, 1), (tmp_path / "absent",)):
        with pytest.raises(RuntimeError, match="driver error"):
            libane.model(*arguments)


@pytest.mark.filterwarnings("error")
def test_both_payload_offsets_load():
    usual = difference_file()
    for data in (usual, usual[:0x800] + usual[0x1000:]):
        assert libane.model(data).predict([[5, 6, 7], [1, 2, 4]])[0].ravel().tolist() == [4, 4, 3]


@pytest.mark.parametrize("version", [7, 9])
def test_tasks_that_write_another_bar_give_0_as_on_a_device(shared, version):
    with pytest.warns(anetools.AneWarning, match=r"another result than `ane run`.*\[driver-output-bar\]"):
        model = libane.model(shared / f"samples/h13/mul_c64_v{version}.ane")
        (y,) = model.predict([np.full((1, 64, 1, 1), value, np.float16) for value in (3, 2)])
    assert y.shape == (1, 64, 1, 1) and not y.any()


def test_it_tiles_as_libane_does_and_warns_where_that_is_wrong():
    net = anetools.Builder()
    net.output("y", net.activation(net.input("x", (1, 3, 2, 40), strides=(960, 320, 128, 2)), "relu"))
    data = text_of(net.build()).replace("format: hwx", "format: ane").encode()
    x = np.arange(1, 241, dtype=np.float16).reshape(1, 3, 2, 40)
    with pytest.warns(anetools.AneWarning, match=r"\[driver-tiling\]"):
        (y,) = libane.model(data).predict([x])
    buffer = np.zeros(480, np.float16)
    for c, h, w in np.ndindex(3, 2, 40):
        buffer[(c * (320 // 128) + h) * 64 + w] = x[0, c, h, w]
    assert y[0].tolist() == [[buffer[160 * c + 64 * h :][:40].tolist() for h in range(2)] for c in range(3)]
    assert y.tolist() != x.tolist()


def test_a_hang_is_ignored_with_a_warning():
    with pytest.warns(anetools.AneWarning) as caught:
        (y,) = libane.model(hanging(two_step_file())).predict([[1, 2, 3]])
    said = " ".join(str(each.message) for each in caught)
    assert not y.any() and "tile_height" in said and "libane ignores that" in said


def test_yaml_that_no_driver_file_can_hold_still_runs():
    net = anetools.Builder()
    net.output("y", net.activation(net.input("x", (2, 1, 1, 1), strides=(256, 64, 64, 2)), "relu"))
    with pytest.warns(anetools.AneWarning, match="no file for libane can hold it"):
        model = libane.model(text_of(net.build()).replace("format: hwx", "format: ane").encode())
    assert model.predict([np.reshape([-1, 2], (2, 1, 1, 1))])[0].ravel().tolist() == [0, 2]
