"""Whole runs: both paths, both arithmetics, traces, independence and limits."""

import numpy as np
import pytest

import anetools
from anetools.emulator import context
from anetools.emulator.session import Run, Session
from support.common import peak_under
from support.handmade import (
    CONV,
    COPY,
    UNARY,
    correlate,
    edited,
    examples,
    integers,
    output,
    pack,
    plain,
    program,
    started,
    table,
    window,
    windows,
)
from support.rule_cases import CASES

EXAMPLES, LARGE = examples(), (1, 2, 64, 64)
RAMP = table((-4, 4, -1, 1), np.linspace(-1, 1, 33) ** 3, scale=2, mode=1)


@pytest.fixture
def use_kernels(monkeypatch):
    return lambda is_used: monkeypatch.setattr(context.POLICY, "seconds_left", 0 if is_used else np.inf)


def awkward(shape, seed):
    """Ordinary numbers, among any fp16 words at all."""
    rng = np.random.default_rng(seed)
    words = rng.integers(1 << 16, size=shape, dtype=np.uint16).view(np.float16)
    return np.where(rng.random(shape) < 0.1, words, rng.normal(size=shape).astype(np.float16))


def summing(terms):
    shape, one = (1, terms, 1, 1), (1, 1, 1, 1)
    return program(plain(shape, one) | CONV, shape, one, streams=pack(np.ones(shape)))


@pytest.mark.parametrize(("value", "bits"), [(127.9375, 0x77FF), (128, 0x7C00), (-128, 0xF800), (-128.125, 0xFC00)])
@pytest.mark.parametrize("compiled", [False, True])
def test_the_accumulators_range(use_kernels, compiled, value, bits):
    use_kernels(compiled)
    assert output(summing(256), np.full((256, 1, 1), value)).view(np.uint16).item() == bits


STAGES = {"acc_bias.bias": 0.3, "post_scale.scale": 1.7}
PROGRAMS = [
    *EXAMPLES.values(),
    *(case[0] for _, case in CASES if all(tensor.dtype == "float16" for tensor in case[0].inputs)),
    *(edited(EXAMPLES["binary"], {"op": op, "bias_scale.scale": 0.3}) for op in ("add", "mul", "max", "min")),
    *(edited(EXAMPLES["unary"], {"op": op, "bias_scale.bias": -0.3}) for op in ("add", "mul", "max", "min")),
    edited(EXAMPLES["binary"], {"second_source": "negated_src2", "pre_scale.pre_scale": 3.3, "src2_relu": 1}),
    edited(EXAMPLES["conv"], STAGES | {"nonlinear_mode": "relu", "output_transpose": 1}),
    program(plain(LARGE) | COPY | STAGES | {"nonlinear_mode": "lut"}, LARGE, streams=[RAMP]),
    program(plain(LARGE) | CONV | {"nonlinear_mode": "lut"}, LARGE, streams=pack(integers(2, 2, 1, 1), head=RAMP)),
    *(program(plain(LARGE) | COPY | STAGES | {"op_mode": mode}, LARGE) for mode in ("conv", "max", "bypass")),
]


@pytest.mark.parametrize("number", range(len(PROGRAMS)))
def test_numpy_the_kernels_a_trace_and_a_replay_give_the_same_bits(use_kernels, number):
    made, found = PROGRAMS[number], set()
    inputs = {tensor.name: awkward(tensor.shape, tensor.bar) for tensor in made.inputs}
    for compiled in (False, True):
        use_kernels(compiled)
        for probed in (False, True):  # a traced task takes no short cut
            run = started(made, **inputs)
            list(run.steps(probed))
            assert run._context.compiled == compiled
            found.add((run.finish()["y"].tobytes(), repr(run.overflow)))
    run = started(made, **inputs)
    assert found == {(run.finish()["y"].tobytes(), repr(run.overflow))}


def test_ideal_arithmetic_is_float64():
    rng, shape = np.random.default_rng(0), (1, 8, 5, 5)
    x, w = rng.normal(size=shape).astype(np.float16) * 4000, rng.normal(size=(8, 8, 3, 3)).astype(np.float16)
    made = program(plain(shape) | CONV | window(3, 1, 1), shape, streams=pack(w))
    np.testing.assert_allclose(output(made, x, arithmetic="ideal")[0], correlate(x[0], w, padding=(1, 1)), rtol=1e-12)
    assert np.isinf(output(made, x)).any()


@pytest.mark.parametrize("compiled", [False, True])
def test_a_trace_counts_what_brute_force_counts(use_kernels, compiled):
    use_kernels(compiled)
    rng, shape = np.random.default_rng(1), (1, 3, 6, 6)
    odds = [0.2, 0.2, 0.2, 0.2, 0.1, 0.1]
    x, w = (rng.choice([0, 2.0**-20, -(2.0**-9), 0.75, 190, -200], size, p=odds) for size in (shape, (3, 3, 3, 3)))
    fields = plain(shape) | CONV | window(3, 1, 1) | {"nonlinear_mode": "lut"}
    [step] = started(program(fields, shape, streams=pack(w, head=RAMP)), x).steps(probed=True)

    dropped = overflows = clamps = 0
    for inputs in windows(x[0], (3, 3), 1, (1, 1), (6, 6)).transpose(2, 3, 1, 0).reshape(36, 27):
        for weights in w.reshape(3, 27):
            exponents = sum(np.floor(np.log2(np.maximum(abs(each), 2.0**-14))) for each in (inputs, weights))
            partial = np.cumsum(np.where(exponents < -16, 0, inputs * weights))
            overflowed = ((partial < -32768) | (partial >= 32768)).any()
            dropped += np.count_nonzero((inputs * weights)[exponents < -16])
            overflows += overflowed
            clamps += overflowed or abs(partial[-1]) >= 4
    assert (step.probe.dropped, step.probe.overflows, step.probe.clamps) == (dropped, overflows, clamps)
    assert dropped and overflows and overflows < clamps < 108


def test_a_trace_says_where_a_sum_overflows():
    assert output(summing(32), np.full((32, 1, 1), 1000)).item() == 32000
    [step] = started(summing(33), np.full((33, 1, 1), 1000)).steps(probed=True)
    [infinity] = step.probe.infinities
    assert infinity.stage == "accumulator" and "33000 at term 33 of 33" in infinity.why


def test_runs_share_nothing_with_each_other_or_the_caller():
    shape = (1, 2, 2, 32)  # without padding, so that an array can serve as the buffer
    made, x = program(plain(shape) | UNARY, shape), integers(*shape).astype(np.float16)
    x.flags.writeable = False
    first, second = output(made, x), output(made, -x)
    assert np.array_equal(first, x) and np.array_equal(second, -x)
    assert first.flags.writeable and not np.shares_memory(first, x) and not np.shares_memory(first, second)


UNITY_SUM = {"op_mode": "conv", "kernel_mode": 1, "unicast_en": 0}


@pytest.mark.parametrize(
    ("limit", "shape", "fields"),
    [
        ("memory", (64, 64, 2048, 2048), COPY),
        ("memory", (512, 4096, 1, 1), UNITY_SUM),
        ("work", (1, 4096, 64, 1024), UNITY_SUM),
        ("work", (1, 4096, 64, 64), UNITY_SUM | {"op_mode": "max"}),
    ],
)
def test_limits_refuse_before_anything_large_is_allocated(limit, shape, fields):
    made = program(plain(shape) | fields, shape)
    limits = anetools.limits(memory=4 << 30, work=10**12)
    with limits, peak_under(4 << 20), pytest.raises(anetools.AneError, match=f"over the {limit} limit"):
        Session(made)


@pytest.mark.parametrize("fields", [UNARY | {"op": "sum_sqr"}, COPY | {"op_mode": "conv"} | window(3, 1, 1)], ids=str)
def test_working_memory_stays_near_the_size_of_the_image(use_kernels, fields):
    use_kernels(False)
    shape = (1, 1, 2048, 1024)
    made, x = program(plain(shape) | fields, shape), np.ones(shape, np.float16)
    with peak_under(4 * x.nbytes + (8 << 20)):
        output(made, x)


@pytest.mark.parametrize("arithmetic", ["exact", "ideal"])
def test_numpys_false_warnings_of_a_matrix_product_stay_inside(monkeypatch, arithmetic):
    """On recent Macs, NumPy's matmul leaves the flag of a division by zero raised."""
    matmul, calls = np.matmul, []

    def noisy(a, b):
        calls.append(np.ones(1) / np.zeros(1))
        return matmul(a, b)

    builder = anetools.Builder()
    x = builder.input("x", (2, 4), dtype="int8")
    builder.output("y", builder.linear(x, np.ones((1, 4), np.int8), weight_format="int8", dtype="float16"))
    monkeypatch.setattr(np, "matmul", noisy)
    with np.errstate(all="raise"):
        run = Run(Session(builder.build()), {"x": np.ones((2, 4), np.int8)}, arithmetic)
        assert run.finish()["y"].ravel().tolist() == [4, 4] and calls
