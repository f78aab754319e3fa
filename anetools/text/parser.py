"""YAML text to plain lists, dicts and strings.

Scalars stay text until the reader knows their field, which avoids YAML 1.1's guesses (010 as octal, `no` as
false). PyYAML's own constructor is also several times slower, and has no bounds on depth or aliases.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import yaml
from yaml import (
    AliasEvent,
    Event,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
)

from anetools._limits import enforce, limit
from anetools.errors import AneError
from anetools.text.nodes import Path

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_PLAIN_TAGS = {
    None,
    "!",
    *(f"tag:yaml.org,2002:{name}" for name in ["str", "int", "float", "bool", "null", "map", "seq", "merge"]),
}


class Document(NamedTuple):
    root: Any
    text: str
    item_lines: dict[int, int]  # where each mapping in a top-level list starts, by its id


@contextmanager
def without_collector() -> Iterator[None]:
    """Building a large tree makes no cycles, yet the collector's passes over it would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def parse(text: str) -> Document:
    builder = _Builder(text)
    try:
        return Document(builder.document(), text, builder.item_lines)
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        lines = text.split("\n", number + 1)
        has_tab = number < len(lines) and lines[number].lstrip(" -").startswith("\t") or "tab" in str(error.problem)
        problem = "found a tab, expected spaces: YAML does not indent with tabs" if has_tab else error.problem
        raise AneError(
            f"line {number + 1}: {problem}" + (f" ({error.context})" if error.context and not has_tab else "")
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise AneError(f"line {line}: found a control character, expected printable text") from None
    except (UnicodeError, RecursionError) as error:
        raise AneError(f"found text that cannot be read as YAML: {error}") from None


def _line(event: Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 0


class _Builder:
    def __init__(self, text: str) -> None:
        self.next = _Loader(text).get_event
        self.anchors: dict[str, tuple[Any, int]] = {}  # each with its count of values
        self.item_lines: dict[int, int] = {}
        self.expansion, self.deepest = 0, limit("yaml_depth")

    def document(self) -> Any:
        self.next()
        if isinstance(self.next(), yaml.StreamEndEvent):
            return ""
        root = self.node(self.next(), 0)
        self.next()
        if not isinstance(event := self.next(), yaml.StreamEndEvent):
            following = self.next()
            if not isinstance(following, ScalarEvent) or following.value:
                raise AneError(f"line {_line(event)}: found a second document, expected one")
        return root

    def node(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is AliasEvent:
            if event.anchor not in self.anchors:
                raise AneError(
                    f"line {_line(event)}: found the alias *{event.anchor}, expected a finished anchor before it"
                )
            value, size = self.anchors[event.anchor]
            self.expansion += size
            enforce("yaml_expansion", self.expansion, f"line {_line(event)}: values that aliases repeat")
            return value
        if event.tag not in _PLAIN_TAGS:
            raise AneError(f"line {_line(event)}: found the tag {event.tag}, expected plain YAML")
        if depth > self.deepest:
            enforce("yaml_depth", depth, f"line {_line(event)}: levels of nesting")
        if kind is ScalarEvent:
            value = event.value
        elif kind is SequenceStartEvent:
            value, get = [], self.next
            while type(item := get()) is not SequenceEndEvent:
                is_plain = type(item) is ScalarEvent and item.anchor is None and item.tag is None
                value.append(item.value if is_plain else self.node(item, depth + 1))
        else:
            value = self.mapping(depth + 1)
            if depth == 2:
                self.item_lines[id(value)] = _line(event)
        if event.anchor is not None:
            self.anchors[event.anchor] = value, _size(value, self.deepest)
        return value

    def mapping(self, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        merged: list[Any] = []
        get = self.next
        while type(event := get()) is not MappingEndEvent:
            key = event.value if type(event) is ScalarEvent and event.anchor is None else self.node(event, depth)
            item = get()
            is_plain = type(item) is ScalarEvent and item.anchor is None and item.tag is None
            value = item.value if is_plain else self.node(item, depth)
            if type(key) is not str or key in result:
                problem = (
                    f"the key {key[:100]!r} a second time, expected each key once"
                    if type(key) is str
                    else "a key that is not text"
                )
                raise AneError(f"line {_line(event)}: found {problem}")
            if key == "<<" and not getattr(event, "style", None):
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(each, dict) for each in merged):
                    raise AneError(f"line {_line(event)}: <<: expected a mapping or a list of mappings to merge")
            else:
                result[key] = value
        for each in merged:
            result = each | result
        return result


def _size(value: Any, levels: int) -> int:
    """How many values a tree stands for. Long text counts for more, since each use converts it again."""
    if isinstance(value, str):
        return 1 + len(value) // 64
    if levels < 0:
        enforce("yaml_depth", limit("yaml_depth") + 1, "levels of nesting through aliases")
    return 1 + sum(_size(each, levels - 1) for each in (value.values() if isinstance(value, dict) else value))


def line_of(text: str, path: Path) -> int:
    """The line of the deepest part of a path that the text spells out. Only errors pay for this."""
    get = _Loader(text).get_event

    def skip(event: Event) -> None:
        depth = isinstance(event, MappingStartEvent | SequenceStartEvent)
        levels = int(depth)
        while levels:
            event = get()
            levels += isinstance(event, MappingStartEvent | SequenceStartEvent)
            levels -= isinstance(event, MappingEndEvent | SequenceEndEvent)

    get(), get()
    node = get()
    line = _line(node) if node else 1
    for step in path:
        if not isinstance(node, MappingStartEvent | SequenceStartEvent):
            break
        is_mapping, index = isinstance(node, MappingStartEvent), 0
        while not isinstance(event := get(), MappingEndEvent | SequenceEndEvent):
            node = get() if is_mapping else event
            if str(getattr(event, "value", "")).lower() == str(step).lower() if is_mapping else index == step:
                line = _line(event)
                break
            skip(node)
            index += 1
        else:
            break
    return line
