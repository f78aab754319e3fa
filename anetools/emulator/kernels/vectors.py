"""Vectors and pointers with operators, which write LLVM IR for any CPU as Python runs over them.

A scalar operand stands for a vector of the other operand's type. Integers are signed and wrap, and floating-point
operations are never fused or reordered. No address is checked.
"""

import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]

from anetools.emulator.replay.library import cpu

_FEATURES = cpu()[1].split(",")
HAS_LANE_MASKS = "+avx512bw" in _FEATURES
CONVERTS_FP16 = "+f16c" in _FEATURES or platform.machine().lower() in ("arm64", "aarch64")

BOOL, BYTE, WORD, INT32, INT64 = map(ir.IntType, (1, 8, 16, 32, 64))
HALF, FLOAT, DOUBLE = ir.HalfType(), ir.FloatType(), ir.DoubleType()
_BITS = {BOOL: 1, BYTE: 8, WORD: 16, INT32: 32, INT64: 64, HALF: 16, FLOAT: 32, DOUBLE: 64}
_LINE, _PAGE = 64, 4096

builders: list[Any] = []
"""The last one takes the instructions."""


def _emit(instruction: str, *arguments: Any, **options: Any) -> Any:
    return getattr(builders[-1], instruction)(*arguments, **options)


def _call(name: str, result: Any, *arguments: Any) -> Any:
    module = builders[-1].module
    signature = ir.FunctionType(result, [each.type for each in arguments])
    return _emit("call", module.globals.get(name) or ir.Function(module, signature, name), arguments)


def _arithmetic(name: str) -> Callable[["Vector", Any], "Vector"]:
    def operate(self: "Vector", other: Any) -> "Vector":
        a, b = alike(self, other)
        return Vector(_emit(f"f{name}" if a.is_float else name, a.value, b.value))

    return operate


def _comparison(symbol: str) -> Callable[["Vector", Any], "Vector"]:
    def compare(self: "Vector", other: Any) -> "Vector":
        a, b = alike(self, other)
        return Vector(_emit("fcmp_ordered" if a.is_float else "icmp_signed", symbol, a.value, b.value))

    return compare


class Vector:
    """Or, without lanes, a scalar."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.lanes: int = getattr(value.type, "count", 0)
        self.element = value.type.element if self.lanes else value.type
        self.is_float = not isinstance(self.element, ir.IntType)

    __add__, __sub__, __mul__ = _arithmetic("add"), _arithmetic("sub"), _arithmetic("mul")
    __and__, __or__ = _arithmetic("and_"), _arithmetic("or_")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("ashr")
    __floordiv__, __mod__ = _arithmetic("udiv"), _arithmetic("urem")  # of numbers that are not negative
    __lt__, __gt__, __ge__, __le__ = _comparison("<"), _comparison(">"), _comparison(">="), _comparison("<=")
    equals, differs = _comparison("=="), _comparison("!=")

    def __bool__(self) -> bool:
        raise TypeError("only the running kernel knows this value: use `where` or `branch`")

    def _of(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def to(self, element: Any, signed: bool = True) -> "Vector":
        """The same numbers in another type. A float becomes an integer by truncation, and must fit if it is used."""
        if element == self.element:
            return self
        is_wider = _BITS[element] > _BITS[self.element]
        instruction = {
            (True, True): "fpext" if is_wider else "fptrunc",
            (True, False): "fptosi",
            (False, True): "sitofp",
            (False, False): ("sext" if signed else "zext") if is_wider else "trunc",
        }[self.is_float, not isinstance(element, ir.IntType)]
        return Vector(_emit(instruction, self.value, self._of(element)))

    def view(self, element: Any) -> "Vector":
        """The same bits in another type."""
        lanes = self.lanes * _BITS[self.element] // _BITS[element]
        return Vector(_emit("bitcast", self.value, ir.VectorType(element, lanes) if lanes else element))

    def pick(self, lanes: Iterable[int], more: "Vector | None" = None) -> "Vector":
        """These lanes, which count on through `more`."""
        order = list(lanes)
        return Vector(
            _emit(
                "shuffle_vector",
                self.value,
                (self if more is None else more).value,
                ir.VectorType(INT32, len(order))(order),
            )
        )

    def __getitem__(self, at: "slice | int | Vector") -> "Vector":
        if isinstance(at, slice):
            return self.pick(range(self.lanes)[at])
        return Vector(_emit("extract_element", self.value, as_vector(at).value))

    def look_up(self, indexes: "Vector") -> "Vector":
        """The lane that each index names. LLVM makes one instruction of it, where the CPU has one."""
        found = ir.VectorType(self.element, indexes.lanes)(None)
        for lane in range(indexes.lanes):
            found = _emit("insert_element", found, self[indexes[lane]].value, INT32(lane))
        return Vector(found)

    def apply(self, name: str, *others: Any, result: Any = None) -> "Vector":
        """One of LLVM's intrinsics."""
        operands = alike(self, *others)
        kind = operands[0]
        suffix = f"{f'v{kind.lanes}' if kind.lanes else ''}{'f' if kind.is_float else 'i'}{_BITS[kind.element]}"
        return Vector(_call(f"llvm.{name}.{suffix}", result or kind.value.type, *(each.value for each in operands)))

    def __abs__(self) -> "Vector":
        return self.apply("fabs") if self.is_float else larger(self, self * -1)

    def across(self, name: str) -> "Vector":
        """The integer lanes' `smin`, `umax`, `or` or the like."""
        return self.apply(f"vector.reduce.{name}", result=self.element)

    def bits(self) -> "Vector":
        """The lanes in which a comparison holds, with one bit for each."""
        return Vector(_emit("zext", _emit("bitcast", self.value, ir.IntType(self.lanes)), INT64))

    def any(self) -> "Vector":
        return self.across("or")

    def lowest_bit(self) -> "Vector":
        """The position of the lowest bit that is set. There must be one."""
        return Vector(_emit("cttz", self.value, BOOL(1)))


def as_vector(value: Any) -> Vector:
    return value if isinstance(value, Vector) else Vector(DOUBLE(value) if isinstance(value, float) else INT64(value))


def splat(value: Any, element: Any, lanes: int) -> Vector:
    """A scalar in every lane."""
    scalar = as_vector(value).to(element)
    if not lanes:
        return scalar
    return Vector(_emit("insert_element", ir.VectorType(element, 1)(None), scalar.value, INT32(0))).pick([0] * lanes)


def alike(*values: Any) -> list[Vector]:
    """All in the type of the first vector, or else of the first that is not a constant."""
    known = [each for each in values if isinstance(each, Vector)] or [as_vector(values[0])]
    model = max(known, key=lambda each: each.lanes > 0)
    return [x if isinstance(x, Vector) and x.lanes else splat(x, model.element, model.lanes) for x in values]


def joined(pieces: Sequence[Vector]) -> Vector:
    """A power of two of vectors, end to end."""
    while len(pieces) > 1:
        pieces = [a.pick(range(2 * a.lanes), b) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]


def where(condition: Vector, chosen: Any, other: Any) -> Vector:
    return Vector(_emit("select", condition.value, *(each.value for each in alike(chosen, other))))


def smaller(a: Vector, b: Any) -> Vector:
    """A NaN in the first operand gives the second."""
    return where(a < b, a, b)


def larger(a: Vector, b: Any) -> Vector:
    return where(a > b, a, b)


def fma(a: Vector, b: Any, addend: Any) -> Vector:
    """a * b + addend, rounded once. A CPU without the instruction calls the C library."""
    return a.apply("fma", b, addend)


def first_lanes(count: Vector, lanes: int) -> Vector:
    """Whether each lane is among the first `count`, which is not negative."""
    return Vector(ir.VectorType(WORD, lanes)(list(range(lanes)))) < smaller(count, lanes)


def branch(condition: Vector, then: Callable[[], Any], otherwise: Callable[[], Any] = lambda: None) -> Any:
    """An `if` of the running kernel. Both ways give a vector, a tuple of them, or nothing."""
    ends = []
    with _emit("if_else", condition.value) as ways:
        for way, body in zip(ways, (then, otherwise), strict=True):
            with way:
                ends.append((body(), builders[-1].block))

    def merged(*values: Any) -> Any:
        if isinstance(values[0], tuple):
            return tuple(merged(*each) for each in zip(*values, strict=True))
        phi = _emit("phi", values[0].value.type)
        for value, (_, block) in zip(values, ends, strict=True):
            phi.add_incoming(value.value, block)
        return Vector(phi)

    return None if ends[0][0] is None else merged(*(result for result, _ in ends))


def switch(key: Vector, cases: Mapping[int, Callable[[], Any]]) -> Any:
    """The last case takes every other key too."""
    (first, body), *rest = cases.items()
    return branch(key.equals(first), body, lambda: switch(key, dict(rest))) if rest else body()


def repeat(goes_on: Callable[..., Vector], body: Callable[..., Sequence[Vector]], *state: Vector) -> tuple[Vector, ...]:
    """A `while` of the running kernel. Both functions take the state, and the body gives the next."""
    before = builders[-1].block
    head, inside, after = (_emit("append_basic_block") for _ in range(3))
    _emit("branch", head)
    _emit("position_at_end", head)
    current = tuple(Vector(_emit("phi", each.value.type)) for each in state)
    _emit("cbranch", goes_on(*current).value, inside, after)
    _emit("position_at_end", inside)
    for phi, first, following in zip(current, state, body(*current), strict=True):
        phi.value.add_incoming(first.value, before)
        phi.value.add_incoming(following.value, builders[-1].block)
    _emit("branch", head)
    _emit("position_at_end", after)
    return current


class Pointer:
    def __init__(self, value: Any, element: Any) -> None:
        self.value, self.element = _emit("bitcast", value, element.as_pointer()), element

    @classmethod
    def at(cls, address: Vector, element: Any) -> "Pointer":
        return cls(_emit("inttoptr", address.value, element.as_pointer()), element)

    @property
    def address(self) -> Vector:
        return Vector(_emit("ptrtoint", self.value, INT64))

    def __add__(self, elements: Any) -> "Pointer":
        return Pointer(_emit("gep", self.value, [as_vector(elements).to(INT64).value]), self.element)

    def view(self, element: Any) -> "Pointer":
        return Pointer(self.value, element)

    def __getitem__(self, index: Any) -> Vector:
        return Vector(_emit("load", (self + index).value, align=1))

    def load(self, lanes: int) -> Vector:
        return self.view(ir.VectorType(self.element, lanes))[0]

    def save(self, vector: Vector) -> None:
        _emit("store", vector.value, self.view(vector.value.type).value, align=1)

    def _masked(self, name: str, lanes: int) -> str:
        return (
            f"llvm.masked.{name}.v{lanes}{'i' if isinstance(self.element, ir.IntType) else 'f'}{_BITS[self.element]}.p0"
        )

    def _buffer(self, lanes: int) -> "Pointer":
        with builders[-1].goto_entry_block():
            room = _emit("alloca", ir.VectorType(self.element, lanes))
        return Pointer(room, self.element)

    def _copy_from(self, source: "Pointer", count: Vector) -> None:
        pointers = (each.view(BYTE).value for each in (self, source))
        _call("llvm.memcpy.p0.p0.i64", ir.VoidType(), *pointers, (count * (_BITS[self.element] // 8)).value, BOOL(0))

    def load_first(self, count: Vector, lanes: int) -> Vector:
        """The first `count` lanes, at least one, and 0 in the rest, whose memory need not exist."""
        kind, mask = ir.VectorType(self.element, lanes), first_lanes(count, lanes)
        if HAS_LANE_MASKS:
            return Vector(
                _call(self._masked("load", lanes), kind, self.view(kind).value, INT32(1), mask.value, kind(None))
            )

        def copied() -> Vector:
            buffer = self._buffer(lanes)
            buffer._copy_from(self, count)
            return buffer.load(lanes)

        # Most CPUs move masked words one at a time. A whole vector is safe to read unless it leaves the page.
        in_page = self.address & (_PAGE - 1)
        is_safe = (count >= lanes) | (in_page <= _PAGE - lanes * _BITS[self.element] // 8)
        return where(mask, branch(is_safe, lambda: self.load(lanes), copied), 0)

    def save_first(self, count: Vector, vector: Vector) -> None:
        if HAS_LANE_MASKS:
            arguments = self.view(vector.value.type).value, INT32(1), first_lanes(count, vector.lanes).value
            _call(self._masked("store", vector.lanes), ir.VoidType(), vector.value, *arguments)
            return

        def copied() -> None:
            buffer = self._buffer(vector.lanes)
            buffer.save(vector)
            self._copy_from(buffer, count)

        branch(count >= vector.lanes, lambda: self.save(vector), copied)

    def prefetch(self, elements: int = 1) -> None:
        """Start to bring so many into the cache. They need not exist."""
        for_reading, in_every_level, as_data = INT32(0), INT32(3), INT32(1)
        for line in range(0, elements * _BITS[self.element] // 8, _LINE):
            _call(
                "llvm.prefetch.p0", ir.VoidType(), (self.view(BYTE) + line).value, for_reading, in_every_level, as_data
            )

    def load_shared(self) -> Vector:
        """What another thread may have just written."""
        return Vector(_emit("load_atomic", self.value, "seq_cst", 8))

    def update_shared(self, name: str, value: Vector) -> None:
        _emit("atomic_rmw", name, self.value, value.value, "seq_cst")

    def replace_shared(self, old: Vector, new: Vector) -> Vector:
        """Whether it still held the old value."""
        return Vector(_emit("extract_value", _emit("cmpxchg", self.value, old.value, new.value, "seq_cst"), 1))


def call_at(address: Vector, *arguments: Vector | Pointer) -> Vector:
    """Call a C function that gives an integer."""
    values = [each.value for each in arguments]
    function = _emit("inttoptr", address.value, ir.FunctionType(INT64, [each.type for each in values]).as_pointer())
    return Vector(_emit("call", function, values))
