"""YAML text to plain lists, dicts and strings.

Scalars stay text until the reader knows their field, which avoids YAML 1.1's guesses (010 as octal, `no` as
false). PyYAML's own constructor is also several times slower, and has no bounds on depth or aliases.
"""

import re
from collections.abc import Sequence
from sys import intern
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

from anetools.base.errors import AneError, one_of
from anetools.base.files.reading import TEXT_ENCODINGS, decode
from anetools.base.limits import enforce, limit
from anetools.formats.yaml.schema.nodes import Path, Quoted, placed

Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_LIBYAML_DEPTH = 1000
_INDENTING_TAB = re.compile(r"[ -]*\t")
_TASK_LIST = re.compile(rb"^tasks:\s*\n(?: *#.*\n)*+( *- ).*(?:\n(?![^\s#-]).*)*+", re.MULTILINE)
_PLAIN_TAGS = {
    None,
    "!",
    *(f"tag:yaml.org,2002:{name}" for name in ["str", "int", "float", "bool", "null", "map", "seq", "merge"]),
}
_TEXT_TAG = "tag:yaml.org,2002:str"


class Document(NamedTuple):
    root: Any
    text: bytes
    item_lines: dict[int, int]  # where each mapping in a top-level list starts, by its id


def parse(text: bytes) -> Document:
    enforce("yaml_size", len(text), "bytes of YAML")
    _count_tasks_ahead(text)
    try:
        builder = _Builder(text)
        return Document(builder.document(), text, builder.item_lines)
    except yaml.MarkedYAMLError as error:
        raise AneError(_syntax_problem(decode(text), error)) from None
    except yaml.reader.ReaderError:
        raise AneError(_character_problem(decode(text))) from None
    except (UnicodeError, RecursionError) as error:
        raise AneError(f"found text that cannot be read as YAML: {error}") from None


def _count_tasks_ahead(text: bytes) -> None:
    """In a block list, as `disasm` writes. Parsing up to the limit would take seconds."""
    if found := _TASK_LIST.search(text):
        line = text.count(b"\n", 0, found.start()) + 1
        enforce("tasks", text.count(b"\n" + found[1], *found.span()), f"line {line}: tasks")


def _character_problem(text: str) -> str:
    found = yaml.reader.Reader.NON_PRINTABLE.search(text)
    line = text.count("\n", 0, found.start() if found else 0) + 1
    return f"line {line}: found a control character, expected printable text in {TEXT_ENCODINGS}"


def line_of(event: Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 0


def _syntax_problem(text: str, error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark
    number, column = (mark.line, mark.column) if mark else (0, 0)
    *earlier, line = text.split("\n", number + 1)[: number + 1]
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has a bound of its own
        enforce("yaml_depth", _LIBYAML_DEPTH, f"line {number + 1}: levels of nesting")
    if "invalid Unicode character escape" in str(error.problem):
        return f"line {number + 1}: found a surrogate escape, as JSON has for an emoji; expected the character itself"
    if _INDENTING_TAB.match(line) or "tab character" in str(error.problem):
        return f"line {number + 1}: found a tab, expected spaces: YAML does not indent with tabs"
    for back, suspect in enumerate((line, *earlier[-1:])):  # a spoilt key shows only on the next line
        if "\xa0" in suspect:
            return f"line {number + 1 - back}: found a no-break space, expected an ordinary one"
    rest = line[column : column + 20].strip()
    start = f" from line {error.context_mark.line + 1}" if error.context_mark else ""
    context = f" ({error.context}{start})" if error.context else ""
    return f"line {number + 1}: {f'at {rest!r}: ' if rest else ''}{error.problem}{context}"


def lines_of(text: bytes, paths: Sequence[Path]) -> list[int]:
    """The line of the deepest part of each path that the text spells out. Only errors and warnings pay for this."""
    lowered = [tuple(str(step).lower() for step in path) for path in paths]
    wanted = {path[:length] for path in lowered for length in range(len(path) + 1)}
    get = Loader(text).get_event

    def walk(start: Event, path: tuple[str, ...]) -> None:
        if not isinstance(start, MappingStartEvent | SequenceStartEvent):
            return
        is_mapping, index = isinstance(start, MappingStartEvent), 0
        while wanted and not isinstance(event := get(), MappingEndEvent | SequenceEndEvent):
            inner = (*path, getattr(event, "value", "").lower() if is_mapping else str(index))
            if inner in wanted:
                wanted.remove(inner)
                found[inner] = line_of(event)
            walk(get() if is_mapping else event, inner)
            index += 1

    get(), get()  # the starts of the stream and of the document
    root = get()
    found: dict[tuple[str, ...], int] = {(): line_of(root) if root else 1}
    wanted.discard(())
    walk(root, ())
    return [next(found[path[:n]] for n in range(len(path), -1, -1) if path[:n] in found) for path in lowered]


def _where(event: Event, path: Path, problem: str) -> str:
    return f"line {line_of(event)}: {placed(path, problem)}"


class _Extent(NamedTuple):
    """How many values an alias stands for, and how deep they go."""

    value: Any
    size: int
    depth: int


class _Builder:
    def __init__(self, text: bytes) -> None:
        self.next = Loader(text).get_event
        self.anchors: dict[str, Any] = {}
        self.extents: dict[int, _Extent] = {}  # by id, of what is or may be repeated
        self.item_lines: dict[int, int] = {}
        self.expansion, self.max_depth = 0, limit("yaml_depth")

    def document(self) -> Any:
        self.next()
        if isinstance(self.next(), yaml.StreamEndEvent):
            return ""
        root = self.node(self.next(), ())
        self.next()
        while not isinstance(start := self.next(), yaml.StreamEndEvent):
            content = self.next()
            if not isinstance(content, ScalarEvent) or content.value:  # an empty one is only a closing ---
                raise AneError(f"line {line_of(start)}: found a second document, expected one")
            self.next()
        return root

    def node(self, event: Any, path: Path) -> Any:
        kind = type(event)
        if kind is AliasEvent:
            return self.alias(event, path)
        if event.tag not in _PLAIN_TAGS:
            raise AneError(_where(event, path, f"found the tag {event.tag}, expected plain YAML"))
        if len(path) > self.max_depth:
            enforce("yaml_depth", len(path), f"line {line_of(event)}: levels of nesting")
        if kind is MappingStartEvent:
            value: Any = self.mapping(path)
            if len(path) == 2:
                self.item_lines[id(value)] = line_of(event)
        elif kind is SequenceStartEvent:
            value = self.sequence(path)
        else:
            value = Quoted(event.value) if event.style or event.tag == _TEXT_TAG else event.value
        if event.anchor is not None:
            self.anchors[event.anchor] = value
        return value

    def alias(self, event: Any, path: Path) -> Any:
        if event.anchor not in self.anchors:
            raise AneError(_where(event, path, f"alias: {one_of(event.anchor, self.anchors)}"))
        value, size, depth = self.extent(self.anchors[event.anchor])
        if len(path) + depth > self.max_depth:
            enforce("yaml_depth", len(path) + depth, _where(event, path, "levels of nesting"))
        self.expansion += size
        if self.expansion > limit("yaml_expansion"):
            enforce("yaml_expansion", self.expansion, _where(event, path, "values that aliases repeat"))
        return value

    def extent(self, value: Any) -> _Extent:
        if isinstance(value, str):  # long text counts for more, since each use converts it again
            return _Extent(value, 1 + len(value) // 64, 0)
        if id(value) not in self.extents:
            inner = [self.extent(each) for each in (value.values() if isinstance(value, dict) else value)]
            depth = max((each.depth + 1 for each in inner), default=0)
            self.extents[id(value)] = _Extent(value, 1 + sum(each.size for each in inner), depth)
        return self.extents[id(value)]

    def sequence(self, path: Path) -> list[Any]:
        result: list[Any] = []
        get, is_tasks = self.next, len(path) == 1 and str(path[0]).lower() == "tasks"
        while type(item := get()) is not SequenceEndEvent:
            is_plain = type(item) is ScalarEvent and item.anchor is None and item.tag is None and not item.style
            result.append(item.value if is_plain else self.node(item, (*path, len(result))))
            if is_tasks:
                enforce("tasks", len(result), f"line {line_of(item)}: tasks")
        return result

    def mapping(self, path: Path) -> dict[str, Any]:
        result: dict[str, Any] = {}
        get = self.next
        merged = None
        while type(event := get()) is not MappingEndEvent:
            key = intern(event.value) if type(event) is ScalarEvent and event.anchor is None else self.key(event, path)
            if key in result:
                problem = f"found the key {key[:100]!r} a second time, expected each key once"
                raise AneError(_where(event, (*path, key), problem))
            item = get()
            is_plain = type(item) is ScalarEvent and item.anchor is None and item.tag is None and not item.style
            value = item.value if is_plain else self.node(item, path + (key,))
            if key == "<<" and not getattr(event, "style", None):
                merged = _merge(merged or {}, value, event, path)
            else:
                result[key] = value
        return merged | result if merged else result

    def key(self, event: Any, path: Path) -> str:
        key = self.node(event, (*path, "?"))
        if not isinstance(key, str):
            raise AneError(_where(event, path, "found a list or a mapping as a key, expected text"))
        return key


def _merge(merged: dict[str, Any], value: Any, event: Event, path: Path) -> dict[str, Any]:
    """Of several mappings, the first that has a key gives it."""
    for mapping in value if isinstance(value, list) else [value]:
        if not isinstance(mapping, dict):
            raise AneError(_where(event, path, "found no mapping after <<, expected one or a list of them"))
        for key, each in mapping.items():
            merged.setdefault(key, each)
    return merged
