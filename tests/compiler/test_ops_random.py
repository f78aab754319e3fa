"""Random ops, shapes and weights against NumPy. ANE_SEEDS=500 draws more."""

import os

import numpy as np
import pytest

from support import op_reference
from support.op_models import Model

SEEDS = int(os.environ.get("ANE_SEEDS", 8))
OPS = list(op_reference.OPS)
ARITHMETIC = ("add", "sub", "mul", "max", "min")


class Draw:
    """Adds random ops to a model. With `whole`, all numbers are small integers, so results are exact."""

    def __init__(self, seed, whole):
        self.rng, self.model, self.whole = np.random.default_rng(seed), Model(), whole

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def some(self, **options):
        return {key: value for key, value in options.items() if self.rng.random() < 0.35}

    def array(self, *shape):
        return (self.rng.integers(-1, 2, shape) if self.whole else self.rng.uniform(-1, 1, shape)).astype(np.float16)

    def input(self, rank=None):
        shape = self.pick(1, 1, 2, 3), self.pick(1, 2, 3, 6, 17), self.pick(1, 2, 5, 8), self.pick(1, 3, 7, 32, 37, 70)
        return self.model.input(self.array(*shape[-(rank or self.pick(1, 2, 3, 4, 4)) :]))

    def axes(self, shape):
        return self.rng.permutation(len(shape))[: self.rng.integers(len(shape)) + 1].tolist()

    def filter(self, shape, outputs):
        options = self.some(bias=self.array(outputs), activation="relu", input_relu=True, sparse=self.pick(True, False))
        weights = self.array(*shape)
        if self.whole:
            return {"weights": weights, **options}
        options |= self.some(scale=self.pick(0.75, self.array(outputs)), right_shift=2, bias_shift=1)
        form, bits = self.pick("float16", "float16", "int8", "uint8"), self.pick(0, 0, 4, 8)
        if form != "float16":
            weights = self.rng.integers(np.iinfo(form).min, np.iinfo(form).max + 1, shape)
        if bits:
            weights = self.rng.choice(weights.ravel()[: 1 << bits], shape)
        return {"weights": weights, "weight_format": form, "palette_bits": bits, **options}

    def groups(self, channels):
        return self.pick(1, *(count for count in range(1, channels + 1) if channels % count == 0))

    def conv(self, x, shape):
        groups, padding = self.groups(shape[1]), self.rng.integers(0, 3, 4).tolist()
        room, dilation = (shape[2] + sum(padding[:2]), shape[3] + sum(padding[2:])), self.pick(1, 1, 2)
        size = [min(self.pick(1, 2, 3, 3, 5, 15), (extent - 1) // dilation + 1) for extent in room]
        outputs = groups * self.pick(1, 1, 2, 3, 19)
        return [x], {
            "groups": groups,
            "padding": padding,
            "dilation": dilation,
            "stride": self.pick(1, 1, 2, 2, 3, 4, [1, 2], [5, 1]),
            **self.some(padding_mode="replicate", batch_as_depth=True),
            **self.filter((outputs, shape[1] // groups, *size), outputs),
        }

    def conv_transpose(self, x, shape):
        groups, stride, size, outputs = (
            self.groups(shape[1]),
            self.pick(1, 2, 3),
            self.pick(1, 2, 3, 4),
            self.pick(1, 5),
        )
        geometry = {
            "stride": stride,
            "padding": self.pick(0, (size - 1) // 2),
            "output_padding": self.pick(0, stride - 1),
        }
        return [x], {"groups": groups, **geometry, **self.filter((shape[1], outputs, size, size), outputs * groups)}

    def linear(self, x, shape):
        outputs = self.pick(1, 5, 16, 47)
        return [x], self.filter((outputs, shape[-1]), outputs)

    def matmul(self, x, shape):
        batch = [self.pick(1, extent) for extent in shape[:-2]]
        return [x, self.model.input(self.array(*batch, shape[-1], self.pick(1, 4, 35)))], {}

    def arithmetic(self, x, shape):
        other = self.array(*[self.pick(1, extent) for extent in shape][self.rng.integers(len(shape)) :])
        kind = self.pick("tensor", "tensor", "array", "number", "itself")
        operand = self.model.input(other) if kind == "tensor" else {"array": other, "number": -2.0, "itself": x}[kind]
        options = self.some(activation=self.pick("relu", "relu6"), input_relu=isinstance(operand, str))
        return self.pick([x, operand], [operand, x]), options

    def activation(self, x, shape):
        return [x], {"function": self.pick("relu", "relu6", "none" if self.whole else "leaky_relu")}

    def pool(self, x, shape):
        size = [min(self.pick(1, 2, 3, 5), extent) for extent in shape[2:]]
        function = self.pick("max", "min", "sum", "max" if self.whole else "average")
        padding = [self.pick(0, extent // 2) for extent in size]
        return [x], {
            "function": function,
            "size": size,
            **self.some(stride=self.pick(1, 2), padding=padding, count_padding=False),
        }

    def upsample(self, x, shape):
        return [x], {"factor": [self.pick(1, 2, 3, 4), self.pick(1, 2, 6)]}

    def reduce(self, x, shape):
        return [x], {
            "function": self.pick("sum", "max", "min", "max" if self.whole else "mean"),
            "axes": self.axes(shape),
        }

    def softmax(self, x, shape):
        return [x], {"axis": self.axes(shape)[0]}

    def layer_norm(self, x, shape):
        axes = self.axes(shape)
        kept = [extent if axis in axes else 1 for axis, extent in enumerate(shape)]
        return [x], {"axes": axes, "epsilon": 0.125, **self.some(weights=self.array(*kept), bias=self.array(*kept))}

    def concat(self, x, shape):
        axis = self.axes(shape)[0]
        other = self.model.input(self.array(*shape[:axis], self.pick(1, 3, 32), *shape[axis + 1 :]))
        return self.pick([x, other], [other, x, x]), {"axis": axis}

    def slice(self, x, shape):
        axis = self.axes(shape)[0]
        start, last = sorted(self.rng.integers(shape[axis], size=2).tolist())
        return [x], {"axis": axis, "start": start, "stop": last + 1, "step": self.pick(1, 1, 2, 3)}

    def transpose(self, x, shape):
        return [x], {"axes": self.rng.permutation(len(shape)).tolist()}

    def reshape(self, x, shape):
        return [x], {"shape": self.pick([-1], [shape[-1], -1], [-1, shape[-1]], self.rng.permutation(shape).tolist())}

    def op(self, op, x):
        operands, options = getattr(self, "arithmetic" if op in ARITHMETIC else op)(x, self.model.values[x].shape)
        return self.model.op(op, *operands, **options)


OF_IMAGES = ("conv", "conv_transpose", "pool", "upsample")
# Products are rounded to 2^-16, sums of four lose up to 2^-11 of their largest, and exp is a table.
ATOL = {
    "conv": 4e-3,
    "conv_transpose": 2e-3,
    "linear": 2e-3,
    "matmul": 5e-4,
    "reduce": 0.05,
    "softmax": 2e-3,
    "layer_norm": 4e-3,
}


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("op", [*OPS, "conv", "conv"])
def test_one_op(op, seed, request):
    draw = Draw([seed, *request.node.name.encode()], whole=False)
    y = draw.op(op, draw.input(4 if op in OF_IMAGES else None))
    only_moves = op in ("concat", "slice", "transpose", "reshape", "upsample")
    draw.model.verify(y, atol=0 if only_moves else ATOL.get(op, 1e-5), rtol=0 if only_moves else 1.5e-3)


@pytest.mark.parametrize("seed", range(3 * SEEDS))
def test_a_chain_with_branches_is_exact_on_integers(seed):
    draw = Draw(seed, whole=True)
    model, names = draw.model, [draw.input(4)]
    for _ in range(7):
        x = draw.pick(names[-1], names[-1], draw.pick(*names))
        fitting = [op for op in OPS if model.expected[x].ndim == 4 or op not in OF_IMAGES]
        op = draw.pick(*(op for op in fitting if op not in ("softmax", "layer_norm")))
        y = draw.op(op, x)
        if np.abs(model.expected[y]).max() > 40:  # so that the next product stays whole in fp16
            y = model.op("activation", y, function="relu6")
        names.append(y)
        if model.expected[y].size > 20_000 or max(model.expected[y].shape) > 300:
            break
    model.verify(*dict.fromkeys([names[-1], draw.pick(*names[1:])]))
