"""Where things are in YAML text: the lines of paths, and the causes of syntax errors."""

import re
from collections.abc import Sequence

import yaml
from yaml import Event, MappingEndEvent, MappingStartEvent, SequenceEndEvent, SequenceStartEvent

from anetools.base.limits import enforce
from anetools.formats.yaml.schema.nodes import Path

Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_LIBYAML_DEPTH = 1000
_INDENTING_TAB = re.compile(r"[ -]*\t")


def line_of(event: Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 0


def syntax_problem(text: str, error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark
    number, column = (mark.line, mark.column) if mark else (0, 0)
    *earlier, line = text.split("\n", number + 1)[: number + 1]
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has a bound of its own
        enforce("yaml_depth", _LIBYAML_DEPTH, f"line {number + 1}: levels of nesting")
    if _INDENTING_TAB.match(line) or "tab character" in str(error.problem):
        return f"line {number + 1}: found a tab, expected spaces: YAML does not indent with tabs"
    for back, suspect in enumerate((line, *earlier[-1:])):  # a spoilt key shows only on the next line
        if "\xa0" in suspect:
            return f"line {number + 1 - back}: found a no-break space, expected an ordinary one"
    rest = line[column : column + 20].strip()
    start = f" from line {error.context_mark.line + 1}" if error.context_mark else ""
    context = f" ({error.context}{start})" if error.context else ""
    return f"line {number + 1}: {f'at {rest!r}: ' if rest else ''}{error.problem}{context}"


def lines_of(text: str, paths: Sequence[Path]) -> list[int]:
    """The line of the deepest part of each path that the text spells out. Only errors and warnings pay for this."""
    folded = [tuple(str(step).lower() for step in path) for path in paths]
    wanted = {path[:length] for path in folded for length in range(len(path) + 1)}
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
    return [next(found[path[:n]] for n in range(len(path), -1, -1) if path[:n] in found) for path in folded]
