"""What joins numba's loops to the vectors inside them.

numba is slow to compile, so it gets only the control flow. A `traced` function is plain Python, run on `Vector` and
`Pointer` while the kernel is compiled: its own loops unroll, and it cannot ask what a value is.
"""

# mypy: disable-error-code="no-untyped-call"

import inspect
import operator
from collections.abc import Callable, Iterator
from itertools import count
from typing import Annotated, Any, get_args, get_origin

import numba
from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending, types

from anetools.emulator.kernels import vectors
from anetools.emulator.kernels.vectors import BOOL, BYTE, DOUBLE, FLOAT, INT32, INT64, WORD, Pointer, Vector

Function = Callable[..., Any]

# Kernels never allocate, so they can do without reference counts.
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True}
SOURCES: dict[type, Function] = {}

_SCALARS = {BOOL: types.boolean, INT64: types.int64, FLOAT: types.float32, DOUBLE: types.float64}
_ELEMENTS = {"uint8": BYTE, "uint16": WORD, "int32": INT32, "int64": INT64, "float32": FLOAT, "float64": DOUBLE}


class _Native(types.Type):
    """numba's type for a vector, or with an `element` for a pointer."""

    def __init__(self, kind: Any, element: Any = None) -> None:
        self.kind, self.element = kind, element
        super().__init__(f"Native({kind}, {element})")


@extending.register_model(_Native)
class _NativeModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, native: _Native) -> None:
        super().__init__(manager, native, native.kind)


def _wrapped(kind: Any, value: Any = None) -> Any:
    """One of numba's values for a traced function; without a value, a stand-in of its type."""
    if isinstance(kind, types.BaseTuple):
        members: Any = kind
        parts = [
            _wrapped(each, value and vectors.builders[-1].extract_value(value, n)) for n, each in enumerate(members)
        ]
        return members.instance_class(*parts) if isinstance(kind, types.BaseNamedTuple) else tuple(parts)
    if isinstance(kind, _Native):
        return Pointer(value or kind.kind(None), kind.element) if kind.element else Vector(value or kind.kind(None))
    (scalar,) = (scalar for scalar, each in _SCALARS.items() if each == types.unliteral(kind))
    return Vector(value or scalar(0))


def _unwrapped(result: Any, context: Any = None) -> tuple[Any, Any]:
    """numba's type for what a traced function gave, and with a context its value."""
    if result is None:
        return types.none, context and context.get_dummy_value()
    if isinstance(result, tuple):
        kinds, values = zip(*(_unwrapped(each, context) for each in result), strict=True)
        kind = types.BaseTuple.from_types(kinds, None if type(result) is tuple else type(result))
        return kind, context and context.make_tuple(vectors.builders[-1], kind, values)
    if isinstance(result, Pointer):
        return _Native(result.value.type, result.element), result.value
    if result.lanes:
        return _Native(result.value.type), result.value
    scalar = result if result.element in _SCALARS else result.to(INT64)
    return _SCALARS[scalar.element], scalar.value


def _result_type(function: Function, kinds: tuple[Any, ...]) -> Any:
    draft = ir.Function(ir.Module(), ir.FunctionType(INT64, []), "draft")
    vectors.builders.append(ir.IRBuilder(draft.append_basic_block()))
    return _unwrapped(function(*map(_wrapped, kinds)))[0]


def _emitter(function: Function) -> Function:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors.builders.append(builder)
        return _unwrapped(function(*map(_wrapped, signature.args, values)), context)[1]

    return emit


def traced(function: Function) -> Function:
    """Make a function of vectors callable from numba's code."""

    def definition(typing: Any, *kinds: Any) -> Any:
        return _result_type(function, kinds)(*kinds), _emitter(function)

    first = inspect.Parameter("typing", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    definition.__signature__ = inspect.Signature([first, *inspect.signature(function).parameters.values()])  # type: ignore[attr-defined]
    compiled: Function = extending.intrinsic(definition)
    return compiled


def _define_for_pointers(function: Function) -> None:
    def result(pointer: Any, index: Any) -> Any:
        return _result_type(function, (pointer, index)) if isinstance(pointer, _Native) else None

    extending.type_callable(function)(lambda context: result)
    extending.lower_builtin(function, _Native, types.Integer)(_emitter(function))


_define_for_pointers(operator.add)
_define_for_pointers(operator.getitem)


def inline(function: Function) -> Function:
    """Compile a function as a part of the kernels that call it."""
    options: dict[str, Any] = OPTIONS | {"forceinline": True, "no_cfunc_wrapper": True}
    compiled: Function = numba.njit(**options)(function)
    return compiled


def _field(annotation: Any, words: Pointer, places: Iterator[int]) -> Any:
    if annotation in (int, float):
        return words.view(INT64 if annotation is int else DOUBLE)[next(places)]
    if get_origin(annotation) is Annotated:
        return Pointer.at(words[next(places)], _ELEMENTS[get_args(annotation)[1]])
    if get_origin(annotation) is tuple:
        return tuple(_field(each, words, places) for each in get_args(annotation))
    return annotation(*(_field(each, words, places) for each in annotation.__annotations__.values()))


def reader(record: type) -> Function:
    """A function from an address to the record that lies there."""
    return traced(lambda address: _field(record, Pointer.at(address, INT64), count()))


def kernel(record: type) -> Callable[[Function], Function]:
    """A kernel gets its record's address, its first job and its stop, and the address of its thread's scratch."""
    return lambda function: SOURCES.setdefault(record, function)


def rooms(*sizes: tuple[Any, int]) -> Function:
    """A function from a scratch's address to pointers into it: one for each element type and count."""

    def divide(scratch: Vector) -> tuple[Pointer, ...]:
        pointers, free = [], Pointer.at(scratch, BYTE)
        for element, elements in sizes:
            pointers.append(free.view(element))
            free = (pointers[-1] + elements + -elements % 64).view(BYTE)
        return tuple(pointers)

    return traced(divide)


least = traced(vectors.smaller)
"""`min`, which numba would compile as a function of its own."""


@traced
def put(pointer: Pointer, value: Vector) -> None:
    pointer.save(value.to(pointer.element))
