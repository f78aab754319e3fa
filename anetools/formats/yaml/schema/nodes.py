"""A node of the parsed tree with its path, and the conversion of its value to the expected type.

A single value is a Python number or flag, or text that spells one: YAML and a command line give only text.
"""

import re
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from math import isinf
from typing import Any, NamedTuple, NoReturn

import numpy as np

from anetools.base.errors import AneError, issue_warning, one_of, warning_handler
from anetools.specs.fields import Field

Path = tuple[str | int, ...]

_INTEGER = re.compile(r"[-+]?(0x[0-9a-f_]{1,40}|0o[0-7_]{1,60}|0b[01_]{1,140}|[0-9][0-9_]{0,40})", re.ASCII)
_REAL = re.compile(r"[-+]?(([0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)(e[-+]?[0-9]+)?|\.?inf(inity)?|\.?nan)", re.ASCII)
_OCTAL_OR_DECIMAL = re.compile(r"[-+]?0[0-9_]*[0-9]", re.ASCII)
BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
LEFT_OUT = "left out, since "
_MAX_NUMBER_LENGTH = 400
_NOTHING = ("", "~", "null")
_KINDS: dict[type, str] = {list: "a list", dict: "a mapping", np.ndarray: "an array"}

Note = tuple[Path, str]
_notes: ContextVar[list[Note] | None] = ContextVar("notes", default=None)
Scalar = bool | int | float | str
_FORMATS = {16: "<e", 32: "<f"}


class Quoted(str):
    """Text that stands in quotes, or has to: it is never meant as a number where a name may stand."""


class Lazy(NamedTuple):
    """A task or a constant block whose values are made only on demand, since that may mean unpacking weights."""

    item: Any
    expand: Callable[[], dict[str, Any]]


def placed(path: Path, problem: str) -> str:
    name = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:100]}" for step in path).removeprefix(".")
    return f"{name}: {problem}" if name else problem


class SourceError(AneError):
    """A wrong value. Whoever has its text turns the path into a line."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(placed(path, problem))
        self.path = path


@contextmanager
def collected_warnings() -> Iterator[list[Note]]:
    """Hold the nodes' warnings back, so that one pass over the text finds all their lines."""
    notes: list[Note] = []
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


def _unambiguous(text: str) -> str:
    text = text.strip().lower()
    if _OCTAL_OR_DECIMAL.fullmatch(text) and text.strip("+-0_"):
        raise ValueError(
            f"found {text[:40]}, which YAML reads as octal or as decimal; drop the leading zero, or write 0o or 0x"
        )
    return text


def is_numeral(text: str) -> bool:
    """Whether it is meant as a number, which may yet be refused."""
    text = text.strip().lower()
    return len(text) <= _MAX_NUMBER_LENGTH and bool(_REAL.fullmatch(text) or _INTEGER.fullmatch(text))


def to_real(text: str) -> float:
    """Raises ValueError with the reason."""
    text = _unambiguous(text)
    if len(text) <= _MAX_NUMBER_LENGTH and _REAL.fullmatch(text):
        value = float(text.replace("_", "").replace(".i", "i").replace(".n", "n"))
        if isinf(value) and "inf" not in text:
            raise ValueError(f"found {text[:40]}, expected a number within a float's range, or .inf")
        return value
    if _INTEGER.fullmatch(text) and text.strip("_")[-1] not in "xo":
        return float(int(text.replace("_", ""), 0))
    hint = "; the decimal mark is a point" if re.fullmatch(r"-?\d+,\d+", text) else ""
    raise ValueError(f"found {text[:40]!r}, expected a number{hint}")


def to_integer(text: str) -> int:
    plain = _unambiguous(text)
    try:
        if _INTEGER.fullmatch(plain):
            return int(plain.replace("_", ""), 0)
        if (real := to_real(plain)).is_integer() and abs(real) < 2**53:
            return int(real)
    except ValueError:
        pass
    raise ValueError(f"found {text[:40]!r}, expected a whole number")


class ValueNode:
    __slots__ = ("path", "value")

    def __init__(self, value: Any, path: Path = ()) -> None:
        self.value, self.path = value, path

    def fail(self, problem: str) -> NoReturn:
        raise SourceError(self.path, problem)

    def warn(self, problem: str) -> None:
        if (notes := _notes.get()) is None:
            issue_warning(placed(self.path, problem))
        else:
            notes.append((self.path, problem))

    def leave_out(self, reason: str) -> None:
        """A value that the program cannot hold. An edit that states one is refused."""
        self.warn(LEFT_OUT + reason)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this place to an error or a warning that has none."""
        token = warning_handler.set(self.warn)
        try:
            yield
        except SourceError:
            raise
        except (AneError, ValueError) as error:
            self.fail(str(error))
        finally:
            warning_handler.reset(token)

    def _expect(self, kind: type, what: str) -> Any:
        if isinstance(self.value, kind):
            return self.value
        if isinstance(self.value, str) and self.value.lower() in _NOTHING:
            return kind()
        self._refuse(what)

    def _refuse(self, expected: str) -> NoReturn:
        found = _KINDS.get(type(self.value)) or repr(str(self.value)[:40])
        self.fail(f"found {found}, expected {expected}")

    def _spelt(self, what: str) -> str:
        if isinstance(self.value, str):
            return self.value
        if isinstance(self.value, int) and self.value.bit_length() > 1024:  # which Python may refuse to print
            self.fail(f"found a number of {self.value.bit_length()} bits, expected {what}")
        return str(self.value).lower() if isinstance(self.value, int | float) else self._refuse(what)

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.value, str | int | float)

    def expanded(self) -> "ValueNode":
        return ValueNode(self.value.expand(), self.path) if isinstance(self.value, Lazy) else self

    def entries(self) -> dict[str, "ValueNode"]:
        """A mapping whose keys are the user's own names."""
        return {key: ValueNode(value, (*self.path, key)) for key, value in self._expect(dict, "a mapping").items()}

    def fields(self, allowed: Collection[str], required: Collection[str] = ()) -> dict[str, "ValueNode"]:
        """A mapping with known keys, in any letter case."""
        result = {}
        for key, value in self._expect(dict, "a mapping").items():
            name = key if key in allowed else key.strip().lower()
            node = ValueNode(value, (*self.path, name))
            if name not in allowed:
                node.fail(f"unknown key: {one_of(key, allowed)}")
            if name in result:
                node.fail(f"found the key {key!r} a second time, expected each key once")
            result[name] = node
        for name in required:
            if name not in result:
                self.fail(f"found no {name!r}, which is required")
        return result

    def items(self) -> list["ValueNode"]:
        values = self.value.tolist() if isinstance(self.value, np.ndarray) else self._expect(list, "a list")
        return [ValueNode(value, (*self.path, at)) for at, value in enumerate(values)]

    def text(self) -> str:
        return str(self._spelt("text"))

    def choice(self, allowed: Collection[str]) -> str:
        name = self.text().strip().lower()
        return name if name in allowed else self.fail(one_of(self.text(), allowed))

    def flag(self) -> bool:
        return BOOLEANS[self.choice(BOOLEANS)]

    def hexadecimal(self) -> bytes:
        try:
            return bytes.fromhex(self.text())
        except ValueError:
            self.fail(f"found {self.text()[:40]!r}, expected pairs of hexadecimal digits")

    def real(self) -> float:
        with self.blamed():
            return to_real(self._spelt("a number"))

    def integer(self, low: int = 0, high: int = (1 << 64) - 1) -> int:
        with self.blamed():
            value = to_integer(self._spelt("a whole number"))
        return value if low <= value <= high else self.fail(f"found {value}, expected {low} to {high}")

    def integers(self, low: int = 0, high: int = (1 << 64) - 1) -> tuple[int, ...]:
        return tuple(item.integer(low, high) for item in self.items())


class Hex(int):
    """A number that reads best in hexadecimal."""


@lru_cache(maxsize=1 << 12)
def float_value(bits: int, width: int = 16) -> float | str:
    """The shortest decimal that gives these bits. A NaN is its bits, as text."""
    value = np.frombuffer(bits.to_bytes(width // 8, "little"), _FORMATS[width])[0]
    return Quoted(hex(bits)) if np.isnan(value) else float(np.format_float_scientific(value))


@lru_cache(maxsize=1 << 17)
def float_bits(text: str, width: int = 16) -> int:
    """Hexadecimal stands for the bits themselves. A finite number that would become infinite is refused."""
    if text.strip().lower().startswith("0x"):
        bits = to_integer(text)
        if bits >> width:
            raise ValueError(f"found {text}, expected the {width} bits of a float")
        return bits
    try:
        return int.from_bytes(struct.pack(_FORMATS[width], to_real(text)), "little")
    except OverflowError:
        raise ValueError(f"found {text[:40]}, expected a number within fp{width}'s range, or .inf") from None


def field_value(field: Field, number: int) -> Scalar:
    """What the number that `Field.get` gives stands for: a flag, a float, a mode's name or itself."""
    kind = field.kind
    if kind.name == "bool":
        return bool(number)
    if kind.name.startswith("fp"):
        return float_value(number, field.width)
    if number in kind.codes:
        return kind.codes[number]
    return Hex(number) if kind.hexadecimal else number


def field_number(field: Field, text: str) -> int:
    """The number that `Field.put` takes. Raises ValueError with what was found and what is allowed."""
    kind, name = field.kind, text.strip().lower()
    if kind.name.startswith("fp"):
        return float_bits(text, field.width)
    codes = {each: code for code, each in kind.codes.items()}
    if kind.name == "bool":
        codes = {word: int(is_on) for word, is_on in BOOLEANS.items()}
    elif "off" in codes:  # other YAML tools turn a bare `off` into false
        codes = {word: 0 for word, is_on in BOOLEANS.items() if not is_on} | codes
    if name in codes:
        return codes[name]
    if codes and not name[:1].isdigit():
        raise ValueError(one_of(text, ("true", "false") if kind.name == "bool" else kind.codes.values()))
    return to_integer(text)
