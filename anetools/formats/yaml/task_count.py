"""Too many tasks, seen before parsing, which would take many seconds to reach the limit."""

import re

import numpy as np

from anetools.base.limits import enforce, limit

_FIRST_TASK = re.compile(r"^tasks:.*\n(?:[ \r]*(?:#.*)?\n)*+( *-)\s", re.MULTILINE | re.IGNORECASE)
_TOP_LEVEL_KEY = re.compile(r"\n[^\s#-]")
_FLOW_LIST = re.compile(r"""tasks["']?:\s*\[""")
_DOUBLE_QUOTED, _SINGLE_QUOTED = r'"(?<![^\s\[{,:]")(?:[^"\\]++|\\.)*+"', r"'(?<![^\s\[{,:]')[^']*+'"
_TEXT_OR_COMMENT = re.compile(rf"{_DOUBLE_QUOTED}|{_SINGLE_QUOTED}|#(?<=\s#)[^\n]*", re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def enforce_task_limit(text: str) -> None:
    """This knows the usual layouts. The parser counts any other as it goes."""
    if text.count("\n") > limit("tasks") and (first := _FIRST_TASK.search(text)):
        following = _TOP_LEVEL_KEY.search(text, first.end())
        count = text.count(f"\n{first[1]}", first.start(), following.start() if following else None)
    elif text.count("{") > limit("tasks") and (first := _FLOW_LIST.search(text)):
        count = _json_tasks(text) or _mappings_in_list(text[first.end() :])
    else:
        return
    line = text.count("\n", 0, first.start()) + 1
    enforce("tasks", count, f"line {line}: tasks")


def _json_tasks(text: str) -> int:
    """JSON quotes every key, so counting its brackets would take three times the time and the memory.

    Each object is dropped for its `tasks` as soon as it is read.
    """
    import json

    try:
        tasks = json.loads(text, object_hook=lambda mapping: mapping.get("tasks"))
    except (ValueError, RecursionError):
        return 0
    return len(tasks) if isinstance(tasks, list) else 0


def _mappings_in_list(rest: str) -> int:
    """`rest` starts inside a flow list."""
    brackets = np.frombuffer(_TEXT_OR_COMMENT.sub("", rest).encode().translate(None, _NOT_BRACKETS), np.uint8)
    opens_mapping = brackets == ord("{")
    depth = np.cumsum(np.where(opens_mapping | (brackets == ord("[")), np.int8(1), np.int8(-1)), dtype=np.int32)
    is_inside = np.logical_and.accumulate(depth >= 0)
    return int(np.count_nonzero(opens_mapping & (depth == 1) & is_inside))
