"""A numba type for vectors of LANES numbers, with operators, in LLVM IR that suits any CPU.

A scalar operand stands for a vector of the other operand's type. Integers are signed and wrap, and
floating-point operations are never fused or reordered.
"""

# mypy: disable-error-code="no-untyped-call"

import operator
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending, types
from numba.core import cgutils

from anetools.emulator.kernels.compiler import LANES, Function

Vector = Any
"""In annotations, a value of a `VectorType`. Such values exist only in compiled code."""


class VectorType(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        self.floating = isinstance(element, types.Float)
        super().__init__(f"Vector({element})")


@extending.register_model(VectorType)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def intrinsic(definition: Function) -> Function:
    """Define an operation by a function from argument types to a signature and an emitter of IR."""
    operation: Function = extending.intrinsic(definition)
    return operation


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def repeat(builder: Any, scalar: Any) -> Any:
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, ir.IntType(32)(0))
    return shuffle(builder, single, single, [0] * LANES)


def _as_vectors(context: Any, builder: Any, vector: VectorType, kinds: Any, values: Any) -> list[Any]:
    return [
        value if kind == vector else repeat(builder, context.cast(builder, value, kind, vector.element))
        for kind, value in zip(kinds, values, strict=True)
    ]


def _define_operator(function: Function, emit: Function, *, compares: bool = False) -> None:
    def result(left: Any, right: Any) -> Any:
        if isinstance(left, VectorType) and (right == left or isinstance(right, types.Number)):
            return VectorType(types.boolean) if compares else left
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = signature.args[0]
        return emit(builder, vector.floating, *_as_vectors(context, builder, vector, signature.args, values))

    extending.type_callable(function)(lambda context: result)
    extending.lower_builtin(function, VectorType, types.Any)(lower)


def _define_arithmetic(function: Function, name: str) -> None:
    def emit(builder: Any, floating: bool, left: Any, right: Any) -> Any:
        return getattr(builder, f"f{name}" if floating else name)(left, right)

    _define_operator(function, emit)


def _define_comparison(function: Function, symbol: str) -> None:
    def emit(builder: Any, floating: bool, left: Any, right: Any) -> Any:
        return (builder.fcmp_ordered if floating else builder.icmp_signed)(symbol, left, right)

    _define_operator(function, emit, compares=True)


_define_arithmetic(operator.add, "add")
_define_arithmetic(operator.sub, "sub")
_define_arithmetic(operator.mul, "mul")
_define_arithmetic(operator.and_, "and_")
_define_arithmetic(operator.or_, "or_")
_define_arithmetic(operator.lshift, "shl")
_define_arithmetic(operator.rshift, "ashr")
_define_comparison(operator.lt, "<")
_define_comparison(operator.gt, ">")
_define_comparison(operator.ge, ">=")


def _suffix(vector: VectorType) -> str:
    return f"v{LANES}{'f' if vector.floating else 'i'}{vector.element.bitwidth}"


@intrinsic
def splat(typing: Any, scalar: Any) -> Any:
    """A scalar in every lane."""
    return VectorType(scalar)(scalar), lambda context, builder, _, values: repeat(builder, values[0])


@intrinsic
def where(typing: Any, condition: Any, chosen: Any, other: Any) -> Any:
    vector = chosen if isinstance(chosen, VectorType) else other

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_as_vectors(context, builder, vector, (chosen, other), values[1:]))

    return vector(condition, chosen, other), emit


@intrinsic
def lanes_where(typing: Any, condition: Any) -> Any:
    """The set of the lanes in which a comparison holds, with one bit for each."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(condition), emit


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set. There must be one."""
    return bits(bits), lambda context, builder, _, values: builder.cttz(values[0], cgutils.true_bit)


def _choice(symbol: str) -> Function:
    def choose(typing: Any, vector: Any, other: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            left, right = _as_vectors(context, builder, vector, signature.args, values)
            compare = builder.fcmp_ordered if vector.floating else builder.icmp_signed
            return builder.select(compare(symbol, left, right), left, right)

        return vector(vector, other), emit

    return intrinsic(choose)


# A NaN in the first operand gives the second.
smaller = _choice("<")
larger = _choice(">")


@intrinsic
def convert(typing: Any, vector: Any, dtype: Any) -> Any:
    """The same numbers in another type. A float becomes an integer by truncation, and must fit."""
    result = VectorType(dtype.instance_type)
    wider = result.element.bitwidth > vector.element.bitwidth
    instruction = {
        (True, True): "fpext" if wider else "fptrunc",
        (True, False): "fptosi",
        (False, True): "sitofp",
        (False, False): "zext" if wider else "trunc",  # only unsigned words are ever extended
    }[vector.floating, result.floating]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(values[0], context.get_value_type(result))

    return result(vector, dtype), emit


@intrinsic
def view(typing: Any, vector: Any, dtype: Any) -> Any:
    """The same bits in another type."""
    result = VectorType(dtype.instance_type)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(vector, dtype), emit


@intrinsic
def from_fp16(typing: Any, words: Any) -> Any:
    """IEEE's conversion to float32. It links only where the CPU has an instruction for it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = builder.bitcast(values[0], ir.VectorType(ir.HalfType(), LANES))
        return builder.fpext(halves, ir.VectorType(ir.FloatType(), LANES))

    return VectorType(types.float32)(words), emit


@intrinsic
def to_fp16(typing: Any, vector: Any) -> Any:
    """IEEE's conversion of float32 numbers to words. Like `from_fp16`, it needs the CPU's instruction."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = builder.fptrunc(values[0], ir.VectorType(ir.HalfType(), LANES))
        return builder.bitcast(halves, ir.VectorType(ir.IntType(16), LANES))

    return VectorType(types.uint16)(vector), emit


def _lane_by_lane(name: str, vector: VectorType) -> Function:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return call_llvm(builder, f"llvm.{name}.{_suffix(vector)}", values[0].type, *values)

    return emit


@intrinsic
def magnitude(typing: Any, vector: Any) -> Any:
    return vector(vector), _lane_by_lane("fabs", vector)


@intrinsic
def truncate(typing: Any, vector: Any) -> Any:
    return vector(vector), _lane_by_lane("trunc", vector)


@intrinsic
def copy_sign(typing: Any, vector: Any, signs: Any) -> Any:
    return vector(vector, vector), _lane_by_lane("copysign", vector)


@intrinsic
def fma(typing: Any, vector: Any, factor: Any, addend: Any) -> Any:
    """vector * factor + addend, rounded once. A CPU without the instruction calls the C library."""
    return vector(vector, vector, vector), _lane_by_lane("fma", vector)


def _reduction(combine: Function) -> Function:
    def reduce(typing: Any, vector: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            (rest,) = values
            while half := rest.type.count // 2:
                low, high = (shuffle(builder, rest, rest, [*range(at, at + half)]) for at in (0, half))
                rest = combine(builder, vector.floating, low, high)
            return builder.extract_element(rest, ir.IntType(32)(0))

        return vector.element(vector), emit

    return intrinsic(reduce)


sum_lanes = _reduction(lambda builder, floating, a, b: (builder.fadd if floating else builder.add)(a, b))
largest_lane = _reduction(lambda builder, _, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
