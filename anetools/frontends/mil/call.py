"""One statement of MIL as its converter sees it, and the table of converters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.limits import ELEMENT_WORK, enforce, spend
from anetools.frontends.mil.syntax import Statement, Type
from anetools.graph.control_flow import OBJECT
from anetools.graph.node import Node
from anetools.graph.ops.boundary import Foreign
from anetools.graph.values import Shape

DATA_DEPENDENT = "found a data-dependent shape, expected fixed ones"
_SHAPING_KEYS = """shape reps size k start end step pad split_sizes one_hot_vector_size output_shape crops paddings
    scale_factor_height scale_factor_width target_size_height target_size_width"""


class Call:
    """Each getter takes a key, and a default where the key is optional."""

    def __init__(
        self, statement: Statement, arguments: Mapping[str, Sequence[Node]], types: Mapping[str, Type]
    ) -> None:
        self.op, self.results = statement.op, list(statement.results.values())
        self._statement, self._arguments, self._types = statement, arguments, types

    def is_boolean(self, key: str) -> bool:
        """As MIL has it: on the engine, truth values are numbers like any other."""
        given = self._statement.arguments[key][0]
        return bool((self._types[given].numpy if isinstance(given, str) else given.dtype) == np.bool_)

    def has(self, key: str) -> bool:
        return bool(self._arguments.get(key))

    def has_text(self, key: str) -> bool:
        return any(x.constant is not None and x.constant.dtype.kind == "U" for x in self._arguments.get(key, ()))

    def argument(self, key: str) -> Node:
        """Numbers or text."""
        if not self.has(key):
            raise AneError(f"found no {key}, which {self.op} requires")
        return self._arguments[key][0]

    def nodes(self, key: str) -> Sequence[Node]:
        self.argument(key)
        if self.has_text(key):
            raise AneError(f"{key}: found text, expected numbers")
        if key not in ("ls", "loop_vars") and any(each.dtype == OBJECT for each in self._arguments[key]):
            raise AneError(f"{key}: found a list, expected a tensor")
        return self._arguments[key]

    def node(self, key: str = "x") -> Node:
        return self.nodes(key)[0]

    def array(self, key: str, default: ArrayLike | None = None) -> Array:
        if default is not None and not self.has(key):
            return np.asarray(default)
        return self._constant(key, self.node(key))

    def _constant(self, key: str, node: Node) -> Array:
        if node.constant is None and key in _SHAPING_KEYS.split():
            raise AneError(f"{DATA_DEPENDENT}: only a run decides the {key} of {self.op}")
        if node.constant is None:
            raise AneError(f"{key}: found a value that depends on the data, expected a constant for {self.op}")
        return node.constant

    def optional(self, key: str) -> Array | None:
        return self.array(key) if self.has(key) else None

    def integers(self, key: str, default: ArrayLike | None = None) -> tuple[int, ...]:
        """Those of a tensor, or of a tuple of scalars."""
        if len(self._arguments.get(key, ())) > 1:
            return tuple(int(self._constant(key, each).item()) for each in self.nodes(key))
        return tuple(map(int, self.array(key, default).ravel().tolist()))

    def number(self, key: str, default: float | None = None) -> float:
        array = self.array(key, default)
        if array.size != 1:
            raise AneError(f"{key}: found shape {list(array.shape)}, expected one number")
        return float(array.item())

    def integer(self, key: str, default: int | None = None) -> int:
        return int(self.number(key, default))

    def flag(self, key: str, default: bool = False) -> bool:
        return bool(self.number(key, default))

    def word(self, key: str, default: str = "") -> str:
        value = self._arguments[key][0].constant if self.has(key) else np.array(default)
        if value is None or value.dtype.kind != "U" or value.size != 1:
            raise AneError(f"{key}: found numbers, expected a string")
        return str(value.item())

    @property
    def dtype(self) -> str:
        """Of the first result, as a node has it."""
        return self.results[0].numpy.name

    @property
    def is_real(self) -> bool:
        return self.results[0].numpy.kind == "f"

    def on_cpu(
        self,
        function: Callable[..., Any],
        *operands: Node,
        shape: Shape | None = None,
        result: int = 0,
        dtype: str = "",
        multiply_adds: int = 0,
    ) -> Node:
        """Without a shape, the function is tried on zeros to find it: its result is no larger than its operands."""
        if shape is None:
            elements = sum(each.size for each in operands)
            enforce("memory", 8 * elements, "bytes of operands and results")
            spend("work", ELEMENT_WORK * elements, "work to find shapes")
            with np.errstate(all="ignore"):
                shape = np.shape(function(*map(_placeholder, operands)))
        dtype = dtype or self.results[result].numpy.name
        given = {key: each[0] for key, each in self._arguments.items() if each and key != "name"}
        attributes = {key: x.constant for key, x in given.items() if x.constant is not None and x not in operands}
        return Foreign("mil", self.op, attributes, shape, dtype, function, multiply_adds)(*operands)


def _placeholder(node: Node) -> Array:
    dtype = np.float32 if node.is_real else np.dtype(node.dtype)
    return np.broadcast_to(np.zeros((), dtype), node.shape) if node.constant is None else node.constant


Converter = Callable[[Call], Node | Sequence[Node]]
CONVERTERS: dict[str, Converter] = {}


def converts(*ops: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(ops, converter))
        return converter

    return register
