"""A raw stream has no tensor table: the tasks settle the layouts, or the user does."""

from dataclasses import replace

import numpy as np
import pytest

import anetools
from anetools.program.buffers import with_inferred_tensors
from support.binary_cases import samples
from support.handmade import COPY, edited, examples, inputs_for, integers, output, plain, program


def as_raw(made):
    return replace(made, form="raw", tensors=(), scratch=0)


@pytest.mark.filterwarnings("ignore::anetools.AneWarning")
@pytest.mark.parametrize("name", examples())
def test_a_raw_stream_gives_the_same_result(name):
    made = examples()[name]
    inputs = inputs_for(made)
    by_bar = {f"bar{tensor.bar}": inputs[tensor.name].squeeze() for tensor in made.inputs}
    assert np.array_equal(anetools.run(as_raw(made), by_bar)["bar5"], anetools.run(made, inputs)["y"])


@samples("h13/*.hwx", "rebuilt/h13*")
def test_the_tasks_of_each_sample_settle_its_tensors(path):
    def layouts(tensors):
        axes = {t.bar: [(n, step) for n, step in zip(t.shape, t.strides, strict=True) if n > 1] for t in tensors}
        return axes, {tensor.bar for tensor in tensors if tensor.is_output}

    made = anetools.load(path)
    inferred = with_inferred_tensors(as_raw(made))
    assert layouts(inferred.tensors) == layouts(made.tensors)
    assert inferred.scratch <= made.scratch


def test_a_stated_layout_serves_where_the_tasks_see_only_a_part():
    raw, x = as_raw(program(plain((1, 1, 2, 8)) | COPY, (1, 1, 2, 8))), integers(4, 8)
    with pytest.raises(anetools.AneError, match=r"found shape \(4, 8\), expected \(1, 1, 2, 8\).*--layout bar4"):
        anetools.run(raw, {"bar4": x})
    stated = with_inferred_tensors(raw, {4: ((1, 1, 4, 8), None)})
    assert np.array_equal(anetools.run(stated, {"bar4": x})["bar5"].squeeze(), x[:2])


def test_a_transposed_array_is_not_taken_for_the_tensor():
    raw = as_raw(program(plain((1, 2, 3, 8)) | COPY, (1, 2, 3, 8)))
    for shape in ((3, 2, 8), (8, 6)):
        with pytest.raises(anetools.AneError, match="found shape"):
            anetools.run(raw, {"bar4": np.zeros(shape)})


def test_inputs_of_a_container():
    made, x = edited(examples()["copy"], {"nonlinear_mode": "none"}), integers(4, 4, 4)
    for given in (x.astype(">f4"), np.asfortranarray(x), x.astype(np.int8), x.tolist()):
        assert np.array_equal(output(made, given)[0], x)
    with pytest.raises(anetools.AneError, match=r"found shape \(16, 4\), expected \(1, 4, 4, 4\)"):
        output(made, x.reshape(16, 4))
    with pytest.raises(anetools.AneError, match="no array for x"):
        anetools.run(made, {})
    with pytest.warns(anetools.AneWarning, match="64 values overflow float16"):
        anetools.run(made, {"x": x + 1e6})
