"""One definition for each op: its attributes and their types, its shape and its meaning.

A subclass of `Op` with a keyword, in any module of this package, is an op of YAML and of the Builder.
"""

from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from anetools.graph.node import Op


def _descendants(op: type[Op]) -> Iterator[type[Op]]:
    for each in op.__subclasses__():
        yield each
        yield from _descendants(each)


@cache
def registry() -> dict[str, type[Op]]:
    """The ops that users write, by keyword."""
    modules = {import_module(f"{__name__}.{each.name}").__name__ for each in iter_modules(__path__)}
    modules.remove(f"{__name__}.boundary")
    return {op.keyword: op for op in _descendants(Op) if op.keyword and op.__module__ in modules}
