"""What ops YAML and the options beside it mean where a spelling could mean two things."""

import pytest

import anetools


def result(tasks):
    program = anetools.load(f"inputs: {{x: [1]}}\noutputs: [y]\ntasks: [{tasks}]".encode())
    return anetools.run(program, {"x": [3]})["y"].item()


@pytest.mark.parametrize(
    ("output", "operands", "expected"),
    [("7", "7, x", 18), ("7", '"7", 7', 42), ('"7"', "7, x", 21), ('"7"', '"7", x', 18)],
)
def test_a_numeral_is_a_tensor_where_it_is_spelt_as_the_output_was(output, operands, expected):
    doubled = f"{{op: add, inputs: [x, x], output: {output}}}"
    assert result(f"{doubled}, {{op: mul, inputs: [{operands}], output: y}}") == expected


def test_a_bare_numeral_beside_an_unread_input_of_that_name_is_warned_of():
    text = b"inputs: {0: [1], x: [1]}\noutputs: [y]\ntasks: [{op: add, inputs: [0, x], output: y}]"
    with pytest.warns(anetools.AneWarning, match='write "0"'):
        anetools.load(text)
