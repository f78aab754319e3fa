"""A reader of MIL text, in the dialects of versions 1.0 and 1.3."""

import re
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.files.reading import decode
from anetools.frontends.interface import Feature
from anetools.frontends.mil.keys import require_known_keys
from anetools.frontends.mil.syntax import Argument, Block, Function, Statement, Type
from anetools.frontends.mil.tokens import Tokens
from anetools.frontends.mil.weights import WeightFiles, fixed_shape

_CONTAINERS = ("state", "list", "tuple", "dict")
_TRUTHS = {"true": True, "false": False}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_MAX_DEPTH = 32


def parse(data: bytes, weights: WeightFiles) -> dict[str, Function]:
    """The program's functions, by name. `main` comes first."""
    tokens = Tokens(decode(data))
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
        return dict(sorted(functions.items(), key=lambda item: item[0] != "main"))

    def _function(self) -> Function:
        tokens, attributes = self.tokens, {}
        tokens.skip_group("<", ">")  # the opset
        inputs = self._parameters()
        for _ in tokens.items("]") if tokens.skips("[") else ():
            key = tokens.take("name")
            tokens.expect("=")
            attributes[key] = self._nested()
        features = _features(attributes.get("FlexibleShapeInformation", ()), attributes.get("InputDefaultValues", ()))
        block = self._block(inputs, 0)
        tokens.skips(";")
        return Function(*block, features)

    def _parameters(self) -> dict[str, Type]:
        tokens, inputs = self.tokens, {}
        tokens.expect("(")
        for _ in tokens.items(")"):
            kind = self._type()
            inputs[tokens.take("name")] = kind
        return inputs

    def _block(self, inputs: dict[str, Type], depth: int) -> Block:
        tokens, statements = self.tokens, []
        if depth > _MAX_DEPTH:
            tokens.fail(f"blocks at most {_MAX_DEPTH} deep")
        tokens.expect("{")
        while not tokens.skips("}"):
            statements.append(self._statement(depth))
        tokens.expect("->")
        tokens.expect("(")
        return Block(inputs, tuple(statements), tuple(tokens.take("name") for _ in tokens.items(")")))

    def _statement(self, depth: int) -> Statement:
        tokens, place, results, blocks = self.tokens, f"line {self.tokens.line}", {}, []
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
        tokens.expect("(")
        arguments = self._arguments(")")
        if tokens.skips("["):
            arguments |= self._arguments("]")
        while op in ("cond", "while_loop") and tokens.text != ";":
            if tokens.kind == "name":  # the block's own
                tokens.take()
            blocks.append(self._block(self._parameters() if tokens.text == "(" else {}, depth + 1))
            tokens.skips(",")
        statement = Statement(op, results, arguments, place, tuple(blocks))
        require_known_keys(statement)
        tokens.expect(";")
        return statement

    def _nested(self, depth: int = 0) -> Any:
        """A value of any type, with a list for each pair of brackets."""
        tokens = self.tokens
        if depth > _MAX_DEPTH:
            tokens.fail(f"a value at most {_MAX_DEPTH} deep")
        if tokens.kind == "name" and tokens.text not in _TRUTHS:
            self._type()
            tokens.expect("(")
            values = [self._nested(depth + 1) for _ in tokens.items(")")]
            return values[0] if len(values) == 1 else values
        if tokens.text in _CLOSERS:
            return [self._nested(depth + 1) for _ in tokens.items(_CLOSERS[tokens.take()])]
        return self._element()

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
        if name == "state" and tokens.skips("<"):
            tokens.expect("tensor")
            held = self._type("tensor")
            tokens.expect(">")
            return Type(name, held.shape, held)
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
        if kind.element in _CONTAINERS:  # a classifier's labels
            return np.array(list(_flat(self._nested())))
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


def _flat(value: Any) -> Iterator[Any]:
    yield from (leaf for each in value for leaf in _flat(each)) if isinstance(value, list) else [value]


def _features(information: Any, defaults: Any) -> dict[str, Feature]:
    """From FlexibleShapeInformation: pairs of a title and a dictionary, which is itself a list of pairs."""

    def integers(values: Any) -> tuple[int, ...]:
        return tuple(map(int, _flat(values)))

    try:
        sections = {title: dict(entries) for title, entries in information}
        alternatives = [dict(each) for each in sections.get("EnumeratedShapes", {}).values()]
        features = {
            name: Feature(
                default_shape=integers(shape),
                shapes=tuple(integers(each[name]) for each in alternatives if name in each),
                ranges=tuple((int(low), int(high)) for low, high in sections.get("RangeDims", {}).get(name, ())),
            )
            for name, shape in sections.get("DefaultShapes", {}).items()
        }
        return features | {name: features.get(name, Feature())._replace(fill=float(fill)) for name, fill in defaults}
    except (TypeError, ValueError, OverflowError):
        raise AneError("found other FlexibleShapeInformation or InputDefaultValues, expected them by input") from None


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
