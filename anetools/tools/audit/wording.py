"""For each cause: what happened, in numbers, and what to change in the model's source."""

from math import ceil, inf, log2, sqrt

import numpy as np

from anetools.base.arrays import Array
from anetools.graph.values import FP16_MAX, to_fp16
from anetools.tools.audit.measures import ACCUMULATOR_LIMIT, SMALLEST_NORMAL, span_of
from anetools.tools.audit.report import Cause, Explanation

_MARGIN = 4
_MAX_EXPONENT = 24  # fp16's least number is 2^-24
_FLOAT32 = "no scale brings this into fp16: keep the layer in float32, off the engine, as coremltools' op_selector can"
_UNDO = (
    ", with all that is added to it; undo that in the next weights, or before a norm scale its epsilon by the square"
)
_FORMULAS = {
    "gelu": "x * (0.5 * erf(x * 0.7071068) + 0.5), in this order, which is not the pattern that gets fused",
    "gelu_tanh": "x * s(1.5957691 * (x + 0.044715 * x^3)), with s(u) = exp(min(u, 0)) / (1 + exp(-|u|))",
    "gelu_sigmoid": "x * s(1.702 * x), with s(u) = exp(min(u, 0)) / (1 + exp(-|u|))",
    "sigmoid": "exp(min(x, 0)) / (1 + exp(-|x|))",
    "silu": "x * exp(min(x, 0)) / (1 + exp(-|x|))",
    "tanh": "(exp(2 * min(x, 0)) - exp(-2 * max(x, 0))) / (1 + exp(-2 * |x|))",
    "elu": "max(x, 0) + alpha * (exp(min(x, 0)) - 1)",
}
_EXPONENTIAL = "subtract the largest input before the exponential, as softmax, log_softmax and logsumexp do"


def _scaled(advice: str, ratio: float) -> str:
    """With the power of two that covers a ratio in place of {}, unless fp16 could not hold what undoes it."""
    if not 0 < ratio <= 2.0**_MAX_EXPONENT:
        return _FLOAT32
    exponent = max(ceil(log2(ratio)), 1)
    return advice.format(2**exponent if exponent <= 12 else f"2^{exponent}")


def overflow(count: int, size: int, worst: float, of_exponential: bool = False) -> Explanation:
    message = f"{count} of {size} values leave fp16's range, which ends at 65504; the largest is {worst:+.6g}"
    advice = _scaled("divide its result by {} through its weights or operands" + _UNDO, _excess(worst, FP16_MAX))
    numbers = {"values": count, "true_value": worst, "limit": FP16_MAX}
    return Explanation(Cause.RANGE, message, _EXPONENTIAL if of_exponential else advice, numbers)


def _excess(worst: float, limit: float) -> float:
    return abs(worst) * _MARGIN / limit


def constant_overflow(count: int, worst: float) -> Explanation:
    message = f"{count} of its constants lie beyond fp16's range, which ends at 65504; the largest is {worst:+.6g}"
    advice = _scaled("divide the constants by {}, and multiply its input by the same", _excess(worst, FP16_MAX))
    return Explanation(Cause.RANGE, message, advice, {"values": count, "true_value": worst, "limit": FP16_MAX})


def underflow(share: float, rms: float, peak: float, of_exponential: bool = False) -> Explanation:
    message = (
        f"{share:.0%} of its values lie under fp16's normal range, which starts at 6.1e-05, where they lose bits"
        f" or become 0; their rms is {rms:.3g}"
    )
    ratio = SMALLEST_NORMAL * 16 / rms if rms else inf
    advice = _scaled("multiply its result by {} through its weights or operands" + _UNDO, ratio)
    advice = _EXPONENTIAL if of_exponential else advice if 2 * ratio * peak < FP16_MAX else _FLOAT32
    return Explanation(Cause.RANGE, message, advice, {"share": share, "rms": rms, "limit": SMALLEST_NORMAL})


def _smaller_sums(worst: float) -> str:
    return _scaled("divide its weights and bias, or one operand, by {}" + _UNDO, _excess(worst, ACCUMULATOR_LIMIT))


def accumulator(count: int, size: int, worst: float, limit: float = ACCUMULATOR_LIMIT) -> Explanation:
    message = f"{count} of {size} sums leave the accumulator's range, which ends at {limit:.5g}"
    message += f"; the largest is {worst:+.6g}"
    numbers = {"values": count, "true_value": worst, "limit": limit}
    return Explanation(Cause.ACCUMULATOR, message, _smaller_sums(worst), numbers)


def partial_sums(peak: float, bound: float, limit: float = ACCUMULATOR_LIMIT) -> Explanation:
    message = (
        f"its sums end within {peak:.6g} of 0, but on the way they leave the accumulator's range, which ends at"
        f" {limit:.5g}; the terms' magnitudes add up to {bound:.6g}"
    )
    numbers = {"true_value": peak, "bound": bound, "limit": limit}
    return Explanation(Cause.ACCUMULATOR, message, _smaller_sums(bound), numbers)


def of_integer_weights(explanation: Explanation, worst: float, limit: float) -> Explanation:
    """The sum is over their codes, so a smaller scale lowers the limit with the values."""
    advice = _scaled("divide its input by {}, and multiply its weights' scale by that", _excess(worst, limit))
    message = f"{explanation.message}. The limit follows the scale of its integer weights"
    return explanation._replace(message=message, advice=f"{advice}; or keep its weights in fp16")


def dropped(share: float, terms: int, rms: float) -> Explanation:
    message = (
        f"about {share:.0%} of its products are too small to reach the accumulator, and the rest are rounded to its"
        f" step of 1.5e-05; the sums, of {terms} terms each, have an rms of only {rms:.3g}"
    )
    advice = _scaled(
        "multiply its weights and bias, or one operand, by {}" + _UNDO, sqrt(terms) / 64 / rms if rms else inf
    )
    return Explanation(Cause.DROPPED, message, advice, {"share": share, "terms": terms, "rms": rms})


def _other_formula(function: str) -> str:
    if function in _FORMULAS:
        return f"write {function} out as {_FORMULAS[function]}"
    return _EXPONENTIAL if function in ("exp", "exp2") else "move its inputs to where the table is accurate"


def softplus(explanation: Explanation) -> Explanation:
    message = f"Apple's softplus is log(1 + exp(x)), which gives 0 from x = 10.4 on: {explanation.message}"
    return explanation._replace(message=message, advice="write softplus out as max(x, 0) + log(1 + exp(-|x|))")


def table_error(function: str, worst: float, at: float, rms: float) -> Explanation:
    message = (
        f"the {function} table joins 33 points by straight lines, and is off by up to {worst:.3g} (at {at:.4g}),"
        f" while the results have an rms of {rms:.3g}"
    )
    return Explanation(Cause.TABLE_ERROR, message, _other_formula(function), {"max_abs": worst, "at": at, "rms": rms})


def table_range(function: str, share: float, bounds: tuple[float, float], at: float, true: float) -> Explanation:
    low, high = bounds
    message = (
        f"{share:.0%} of its inputs lie outside the {function} table's range of {low:.4g} to {high:.4g}, where it only"
        f" continues a line or a constant; at {at:.4g} the true value is {true:.3g}"
    )
    numbers = {"share": share, "low": low, "high": high, "at": at, "true_value": true}
    return Explanation(Cause.TABLE_RANGE, message, _other_formula(function), numbers)


def epsilon(true: float, kept: float) -> Explanation:
    message = f"its epsilon of {true:.3g} is {kept:.3g} on the chip, and the values beside it are no larger"
    advice = "multiply the norm's input by {} and its epsilon by the square of that, which keeps its result"
    advice = _scaled(advice, sqrt(SMALLEST_NORMAL * _MARGIN / abs(true)))
    return Explanation(Cause.EPSILON, message, advice, {"epsilon": true, "on_chip": kept})


def tiny_weights(weights: Array) -> Explanation:
    tiny = weights[(np.abs(weights) < SMALLEST_NORMAL) & (weights != 0)].astype(np.float64)
    subnormal, rms = int(np.count_nonzero(to_fp16(tiny))), span_of(tiny).rms
    zeros = tiny.size - subnormal
    message = (
        f"{zeros} of its {weights.size} weights round to 0 in fp16, and {subnormal} more lose bits under 6.1e-05;"
        f" their rms is {rms:.3g}"
    )
    advice = "multiply the weights by {}, and divide its input or its result by that"
    ratio = SMALLEST_NORMAL * 64 / rms
    if 2 * ratio * span_of(weights).peak > FP16_MAX:
        advice = "multiply only these weights by {}, and divide by that the inputs that they meet, or their results"
    advice = _scaled(advice, ratio)
    return Explanation(Cause.WEIGHTS, message, advice, {"zeros": zeros, "subnormal": subnormal, "rms": rms})


def rounding(peak: float, rms: float) -> Explanation:
    message = f"fp16 keeps 11 bits of each number; its values reach {peak:.4g}, and have an rms of {rms:.3g}"
    advice = (
        "if large parts cancel here or later, as an offset does under a norm or a softmax, take them out sooner;"
        " else run this layer off the engine"
    )
    return Explanation(Cause.ROUNDING, message, advice, {"peak": peak, "rms": rms})


def moved_bound(count: int, true: float, kept: float) -> Explanation:
    message = f"its bound of {true:.8g} is {kept:.8g} in fp16, which changes {count} of its answers"
    advice = "choose a bound that fp16 holds, or compare integers, which stay on the CPU"
    return Explanation(Cause.ROUNDING, message, advice, {"values": count, "true_value": true, "on_chip": kept})


def changed_codes() -> Explanation:
    message = "fp16's rounding tips values over the step of a quantised activation, whose codes then differ by one"
    advice = "expect noise of the quantiser's own size: use --against to see whether the chip is further from the truth"
    return Explanation(Cause.ROUNDING, message, advice, {})


def power(count: int, base: float) -> Explanation:
    message = f"pow goes through log2, which has no right value for {count} of its bases, such as {base:.6g}"
    advice = "clip the base, or take its magnitude and restore the sign; write a whole exponent as a constant"
    return Explanation(Cause.POW, message, advice, {"values": count, "base": base})


def not_finite(infinite: int, undefined: int, is_input: bool) -> Explanation:
    message = (
        f"{'this input' if is_input else 'its true result'} has {infinite} infinite values and {undefined} NaNs;"
        " the chip goes on with 65536 for infinity, and has no NaN"
    )
    advice = "keep its operands where the op is defined, with an epsilon or a clip"
    advice = "replace them before they reach the model" if is_input else advice
    return Explanation(Cause.NOT_FINITE, message, advice, {"infinite": infinite, "nan": undefined})


def lost_integers(description: str) -> Explanation:
    advice = "keep them in an integer type, which stays on the CPU, until they are under 2048"
    return Explanation(Cause.INTEGERS, f"integers pass 2048 on the engine: {description}", advice, {"limit": 2048})


def wrong_integers(output: str, is_wrong: Array) -> Explanation:
    count, first = int(is_wrong.sum()), np.argwhere(is_wrong)[0].tolist()
    message = f"{count} of {is_wrong.size} integers in {output} differ with no near tie to explain it, first at {first}"
    advice = "repair the layer ahead that errs most, or make it an output to see its error"
    return Explanation(Cause.WRONG_INTEGER, message, advice, {"values": count})


def carried(error: float) -> Explanation:
    message = f"earlier steps have left this state wrong by {error:.3g}"
    advice = "repair the layers that write it; if it only drifts, keep the running sum in the app, in float32"
    return Explanation(Cause.CARRIED, message, advice, {"error": error})


def borrowed(function: str) -> str:
    return f"no case fits function {function}, so it ran on the others' arrays, repeated or cut to its shapes"


def followed_ties() -> str:
    return "where an activation lies within fp16's rounding of a tie between two codes, the reference takes the chip's"


def compiler_fault(error: float) -> Explanation:
    message = (
        f"the same tasks are wrong by {error:.3g} in float64 too, and no table or weight explains it: the fault is"
        " ours, in how this layer or a move next to it is compiled, and says nothing about the chip"
    )
    return Explanation(Cause.COMPILER, message, "report it as a bug of anetools, with the model", {"ideal": error})


def hazard(message: str) -> Explanation:
    advice = "`ane check` names the fields to mend"
    return Explanation(Cause.HAZARD, f"a device would hang or corrupt the result: {message}", advice, {})


def quantisation(weights: float, levels: int, of_input: bool) -> Explanation:
    message = f"its weights, with {levels} levels in a channel, are {weights:.2g} from the float model's"
    message += ", and its input is quantised too" if of_input else ""
    advice = "keep this layer at more bits, or give it a scale or a palette for fewer weights"
    return Explanation(Cause.QUANTISATION, message, advice, {"weight_error": weights, "levels": levels})
