"""A reader of MIL text, in the dialects of versions 1.0 and 1.3."""

import re
from math import prod
from typing import Any

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.frontends.mil.syntax import Argument, Function, Statement, Type
from anetools.frontends.mil.tokens import Tokens
from anetools.frontends.mil.weights import WeightFiles, fixed_shape

_CONTAINERS = ("state", "list", "tuple", "dict")
_TRUTHS = {"true": True, "false": False}
_CONTROL_FLOW = ("cond", "while_loop")


def parse(source: str, weights: WeightFiles) -> dict[str, Function]:
    """The program's functions, by name."""
    tokens = Tokens(source)
    try:
        return _Parser(tokens, weights).program()
    except AneError as error:
        raise AneError(f"line {tokens.line}: {error}") from None


class _Parser:
    def __init__(self, tokens: Tokens, weights: WeightFiles) -> None:
        self.tokens, self.weights = tokens, weights

    def program(self) -> dict[str, Function]:
        tokens, functions = self.tokens, {}
        tokens.expect("program")
        tokens.skip_group("(", ")")
        tokens.skip_group("[", "]")
        tokens.expect("{")
        while not tokens.skips("}"):
            tokens.expect("func")
            name = tokens.take("name")
            functions[name] = self._function()
        if tokens.kind != "end":
            tokens.fail("the end of the file")
        return functions

    def _function(self) -> Function:
        tokens, inputs, statements = self.tokens, {}, []
        tokens.skip_group("<", ">")  # the opset
        tokens.expect("(")
        for _ in tokens.items(")"):
            kind = self._type()
            inputs[tokens.take("name")] = kind
        tokens.skip_group("[", "]")
        tokens.expect("{")
        while not tokens.skips("}"):
            statements.append(self._statement())
        tokens.expect("->")
        tokens.expect("(")
        outputs = tuple(tokens.take("name") for _ in tokens.items(")"))
        tokens.skips(";")
        return Function(inputs, tuple(statements), outputs)

    def _statement(self) -> Statement:
        tokens, place, results = self.tokens, f"line {self.tokens.line}", {}
        first = tokens.take("name")
        op = first  # one without results, such as write_state
        if tokens.text != "(":
            kind = self._type(first)
            results[tokens.take("name")] = kind
            while tokens.skips(","):
                kind = self._type()
                results[tokens.take("name")] = kind
            tokens.expect("=")
            op = tokens.take("name")
        if op in _CONTROL_FLOW:
            raise AneError(f"{next(iter(results), op)}: found {op}, expected a model without control flow")
        tokens.expect("(")
        arguments = self._arguments(")")
        if tokens.skips("["):
            arguments |= self._arguments("]")
        tokens.expect(";")
        return Statement(op, results, arguments, place)

    def _arguments(self, closer: str) -> dict[str, tuple[Argument, ...]]:
        tokens, arguments = self.tokens, {}
        for _ in tokens.items(closer):
            key = tokens.take("name")
            tokens.expect("=")
            is_list = tokens.skips("(")
            arguments[key] = tuple(self._argument() for _ in tokens.items(")")) if is_list else (self._argument(),)
        return arguments

    def _argument(self) -> Argument:
        tokens = self.tokens
        if tokens.kind != "name" or tokens.text in _TRUTHS:
            return _array(self._elements(), None)
        name = tokens.take()
        return self._literal(self._type(name)) if tokens.text in ("<", "(") else name

    def _type(self, name: str | None = None) -> Type:
        tokens = self.tokens
        name = name or tokens.take("name")
        if name in _CONTAINERS:
            tokens.skip_group("<", ">")
        if name != "tensor":
            return Type(name)
        tokens.expect("<")
        element = tokens.take("name")
        tokens.expect(",")
        tokens.expect("[")
        shape = tuple(self._extent() for _ in tokens.items("]"))
        tokens.expect(">")
        return Type(element, shape)

    def _extent(self) -> int | None:
        tokens = self.tokens
        if tokens.text == "?" or tokens.kind == "name":
            tokens.take()
            return None
        if not re.fullmatch("[0-9]{1,18}", tokens.text):
            tokens.fail("an extent, or ?")
        return int(tokens.take())

    def _literal(self, kind: Type) -> Array:
        tokens = self.tokens
        if kind.element in _CONTAINERS:  # such as a classifier's labels, which no op here reads
            tokens.skip_group("(", ")")
            return np.array(kind.element)
        tokens.expect("(")
        array = self._blob(kind) if tokens.skips("BLOBFILE") else _array(self._elements(), kind)
        tokens.expect(")")
        return array

    def _blob(self, kind: Type) -> Array:
        tokens, keys = self.tokens, {}
        tokens.expect("(")
        for _ in tokens.items(")"):
            key = tokens.take("name")
            tokens.expect("=")
            is_typed = tokens.kind == "name"
            if is_typed:
                self._type()
                tokens.expect("(")
            keys[key] = self._element()
            if is_typed:
                tokens.expect(")")
        path, offset = keys.get("path"), keys.get("offset")
        if not isinstance(path, str) or not isinstance(offset, int):
            raise AneError(f"BLOBFILE: found the path {path!r} and the offset {offset!r}, expected text and a number")
        return self.weights.read(path, offset, kind)

    def _elements(self) -> Any:
        """One element, or those of a list as a flat one, however it is nested."""
        tokens, elements = self.tokens, []
        if not tokens.skips("["):
            return self._element()
        depth = 1
        while depth:
            if tokens.text in ("[", "]", ","):
                depth += {"[": 1, "]": -1, ",": 0}[tokens.take()]
            else:
                elements.append(self._element())
        return elements

    def _element(self) -> str | bool | int | float:
        tokens = self.tokens
        if tokens.kind == "string":
            return re.sub(r"\\(.)", r"\1", tokens.take()[1:-1])
        if tokens.text in _TRUTHS:
            return _TRUTHS[tokens.take()]
        if tokens.kind != "number":
            tokens.fail("a number, a string, true or false")
        text = tokens.text.lower()
        try:
            if re.fullmatch("[-+]?[0-9]{1,20}", text):
                number: int | float = int(text)
            else:
                number = float.fromhex(text) if "x" in text else float(text)
        except (ValueError, OverflowError):
            tokens.fail("a number")
        tokens.take()
        return number


@np.errstate(all="ignore")
def _array(elements: Any, kind: Type | None) -> Array:
    """Without a type, a literal has that of its elements."""
    given = np.array(elements)
    if given.dtype == object:
        raise AneError("found a whole number of over 64 bits, expected a smaller one")
    if kind is None:
        return given
    shape = fixed_shape(kind)
    if given.size and (given.dtype.kind == "U") != (kind.element == "string"):
        raise AneError(f"found {given.flat[0]!s:.40}, expected a value of type {kind.element}")
    array = given.astype(kind.numpy)
    if array.dtype.kind in "iub" and (array != given).any():
        raise AneError(f"found {given[array != given][0]}, expected a value of type {kind.element}")
    if given.ndim and given.size != prod(shape):
        raise AneError(f"found {given.size} elements, expected {prod(shape)} for the shape {list(shape)}")
    return array.reshape(shape) if given.ndim else np.broadcast_to(array, shape)
