"""Published device probes as programs: each is built from ops, assembled, and executed from its bytes."""

import hashlib
import json
import warnings
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import anetools
from support import op_reference
from support.common import SHARED
from support.fingerprints import fingerprint
from support.programs import bytes_of
from support.running import started

GENERATIONS = {"M1": "h13", "M2": "h14", "M3": "h15", "M4": "h16", "M5": "h17", "M6": "h18"}


@cache
def published():
    paths = (SHARED / "silicon" / name for name in ("probes.json", "more-probes.json"))
    return [probe for path in paths if path.is_file() for probe in json.loads(path.read_text())["probes"]]


def chip_of(probe):
    """M1 to M6. A source that names no chip is taken to mean the M1."""
    return probe["chip"][:2] if probe["chip"][:2] in GENERATIONS else "M1"


class Chip:
    """Calling it gives `function(builder, *values)` on some arrays, by way of the program's bytes."""

    def __init__(self, name):
        self.generation, self.last_run = GENERATIONS[name], None

    def __call__(self, function, *arrays):
        builder = anetools.Builder(generation=self.generation)
        inputs = {f"x{at}": np.asarray(each) for at, each in enumerate(arrays)}
        types = {name: "int8" if each.dtype == np.int8 else "float16" for name, each in inputs.items()}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", anetools.AneWarning)  # of constants and inputs beyond fp16
            value = function(builder, *(builder.input(name, inputs[name].shape, dtype=types[name]) for name in inputs))
            builder.output("y", value)
            self.last_run = started(anetools.load(bytes_of(builder.build())), inputs)
        return self.last_run.finish()["y"].reshape(value.shape)


def halves(words):
    return np.array([int(word, 16) for word in words], np.uint16).view(np.float16)


def operand(runs):
    return np.concatenate([np.tile(halves(run["hex"]), run["repeat"]) for run in runs])


def _scaled_relu(builder, x, word):
    y = builder.activation(x, "relu")
    builder.set(y, {"ne.post_scale.scale": f"0x{word}"})
    return y


def _integer_dot(chip, setup):
    """Each row of weights lies in 1024 channels of an 8x8 kernel."""
    weights = np.repeat(np.int8(setup["b_rows"]), setup["terms_per_row"]).reshape(1, -1, 8, 8)
    x = np.full(weights.shape, setup["a"], np.int8)
    return chip(lambda b, x: b.conv(x, weights, scale=setup["scale"], weight_format="int8", dtype="float16"), x)


def result(chip, setup):
    """What a probe with operands gives."""
    op = setup["op"]
    if op == "dot_int8":
        return _integer_dot(chip, setup)
    x, *others = (operand(setup[name]) for name in "xab" if name in setup)
    match op:
        case "dot":
            bias = halves([setup["bias"]]) if "bias" in setup else None
            return chip(lambda b, x: b.linear(x, others[0], bias), x)
        case "dot_scaled":
            codes, scale = np.int8(setup["codes"]), halves([setup["scale"]])
            return chip(lambda b, x: b.linear(x, codes, scale=scale, weight_format="int8"), x)
        case "dot_each":
            return chip(lambda b, x: b.linear(x, others[0]), x[:, None])
        case "table" | "function":
            return chip(lambda b, x: b.activation(x, setup[op]), x)
        case "relu" | "copy":
            return chip(lambda b, x: b.activation(x, "relu" if op == "relu" else "none"), x)
        case "add" | "mul":
            return chip(lambda b, x, y: getattr(b, op)(x, y), x, *others)
        case "post_scale":
            return chip(lambda b, x: _scaled_relu(b, x, setup["b"][0]["hex"][0]), x)
        case "sum" if setup.get("as_column"):
            return chip(lambda b, x: b.reduce(x, "sum", (-2, -1)), x[:, None])
        case "sum":
            return chip(lambda b, x: b.reduce(x, "sum"), x)
        case "softmax":
            return chip(lambda b, x: b.softmax(x), x)
        case "concat":
            return chip(lambda b, *values: b.concat(values), *(each[:, None, None] for each in (x, *others)))
        case "slice" if setup["width_offset"] == "nonzero":
            return chip(lambda b, x: b.slice(x, "w", 1), np.pad(x, (1, 0)))
        case "slice":
            return chip(lambda b, x: b.slice(x, "w", setup["width_offset"]), x)
    raise ValueError(op)


def statistics(chip, setup):
    """A table's errors over the fp16 values of a range, as 751K's lut_err.py takes them."""
    name, (low, high) = setup["function"], setup["range"]
    x = np.unique((np.geomspace if low > 0 else np.linspace)(low, high, 1 << 19).astype(np.float16))
    if name == "inverse":  # Core ML adds an epsilon first
        found = chip(lambda b, x: b.linear(x, 1, 1e-4, activation="reciprocal"), x[:, None]).ravel()
        expected = 1 / x.astype(float)
    else:
        found, expected = chip(lambda b, x: b.activation(x, name), x), op_reference.FUNCTIONS[name](x.astype(float))
    errors = np.abs(found - expected)
    ulps = errors / np.spacing(np.abs(expected).astype(np.float16))
    smooth = np.convolve(errors, np.ones(9) / 9, "same")
    middles = smooth[9:-9]
    is_least = middles == sliding_window_view(smooth, 19).min(axis=1)
    minima = np.count_nonzero(is_least & (middles < 0.3 * smooth.max()))
    return {"max_error": errors.max(), "max_ulp": ulps.max(), "at": float(x[ulps.argmax()]), "minima": minima}


def _same_statistics(found, observed):
    """To the digits that were published. The count of minima depends on how the ends are handled."""
    same_digits = all(float(f"{found[key]:.4g}") == observed[key] for key in ("max_error", "at"))
    same_ulp = abs(found["max_ulp"] - observed["max_ulp"]) <= 0.05
    return same_digits and same_ulp and abs(found["minima"] - observed["minima"]) <= 1


def agrees(probe, chip=None):
    chip = chip or Chip(chip_of(probe))
    setup, observed = probe["setup"] | {"recipe": probe.get("recipe", "")}, probe["observed"]
    if probe["id"] == "sum-8192-plus-16":  # its source gives no layout, and a row gives 8200
        setup["as_column"] = True
    if probe["kind"] == "fingerprint":
        return abs(fingerprint(chip, setup) / observed["relative_l2_error"] - 1) <= observed["rel_tolerance"]
    if probe["kind"] == "statistics":
        return _same_statistics(statistics(chip, setup), observed)
    found = result(chip, setup).ravel()
    if "finite" in observed:
        return np.isfinite(found).all() == observed["finite"]
    if "sha256" in observed:
        return hashlib.sha256(found.astype("<f2").tobytes()).hexdigest() == observed["sha256"]
    if "approx" in observed:
        return abs(float(found[0]) - observed["approx"]) <= observed["abs_tolerance"]
    return found.tobytes() == (operand(observed["runs"]) if "runs" in observed else halves(observed["hex"])).tobytes()
