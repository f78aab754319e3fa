"""One description of a network, kept three ways: in the builder, as YAML and in NumPy."""

import json
import warnings

import numpy as np

import anetools
from anetools.verify.rules import PLACEMENT
from support import op_reference
from support.programs import bytes_of, text_of

COMPILER_LIMITS = ("extent-limit", "weight-limit", "runtime-batch", *PLACEMENT)


def execute(program, inputs):
    """Assemble, read the bytes back and run them."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", anetools.AneWarning)  # of inferred rules
        return anetools.run(anetools.load(bytes_of(program)), inputs)


def apply(function, *arrays):
    """The result of `function(builder, *values)` on these arrays."""
    builder, inputs = anetools.Builder(), {f"x{at}": np.asarray(each) for at, each in enumerate(arrays)}
    value = function(builder, *(builder.input(name, each.shape) for name, each in inputs.items()))
    builder.output("y", value)
    return execute(builder.build(), inputs)["y"].reshape(value.shape)


def operations(program):
    return program.decoded


class Model:
    def __init__(self):
        self.builder = anetools.Builder()
        self.document = {"inputs": {}, "outputs": {}, "tasks": []}
        self.inputs, self.values, self.expected = {}, {}, {}

    def input(self, array, **layout):
        name = f"x{len(self.inputs)}"
        self.document["inputs"][name] = {"shape": array.shape, **layout}
        self.values[name] = self.builder.input(name, array.shape, **layout)
        self.inputs[name], self.expected[name] = array, array.astype(float)
        return name

    def op(self, op, *operands, **options):
        """An operand is a name or a constant."""
        name = f"t{len(self.document['tasks'])}"
        self.document["tasks"].append({"op": op, "inputs": operands, "output": name, **options})
        values = [self.values[each] if isinstance(each, str) else each for each in operands]
        self.values[name] = getattr(self.builder, op)(*([values] if op == "concat" else values), **options)
        arrays = [self.expected[each] if isinstance(each, str) else np.float64(each) for each in operands]
        self.expected[name] = op_reference.OPS[op](*arrays, **options)
        assert self.values[name].shape == self.expected[name].shape
        return name

    def output(self, name, **layout):
        self.document["outputs"][name] = layout
        self.builder.output(name, self.values[name], **layout)

    def yaml(self):
        return json.dumps(self.document, default=lambda each: each.tolist()).encode()

    def verify(self, *outputs, atol=0.0, rtol=0.0, through_text=True):
        """The program is valid, survives YAML, equals the one that YAML's ops give, and computes what NumPy does."""
        for name in outputs:
            self.output(name)
        program = self.builder.build()
        faults = [each for each in anetools.check(program) if each.severity == "error" or each.rule in COMPILER_LIMITS]
        assert not faults, faults
        sizes = [each.kernel.layout.size for each in operations(program) if each.kernel]
        assert all(rows <= 29 and columns <= 13 for rows, columns in sizes)
        results = [execute(program, self.inputs)]
        if through_text:
            text = text_of(anetools.load(bytes_of(program)))
            assert bytes_of(anetools.load(text.encode())) == bytes_of(program)
            from_ops = anetools.load(self.yaml())
            assert len(from_ops.descriptors) == len(program.descriptors)
            if len(self.document["tasks"]) == 1:  # else YAML may copy an input or an output at another moment
                assert bytes_of(from_ops) == bytes_of(program)
            results.append(execute(from_ops, self.inputs))
        for name in self.document["outputs"]:
            expected = op_reference.four(self.expected[name])
            assert results[0][name].shape == expected.shape
            np.testing.assert_allclose(results[0][name].astype(float), expected, rtol, atol)
            assert results[0][name].tobytes() == results[-1][name].tobytes()
        return program
