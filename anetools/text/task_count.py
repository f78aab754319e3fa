"""Too many tasks, seen before parsing, which would take many seconds to reach the limit."""

import re

from anetools._limits import enforce, limit

_FIRST_TASK = re.compile(r"^tasks:.*\n(?:[ \r]*(?:#.*)?\n)*+( *-)\s", re.MULTILINE | re.IGNORECASE)
_TOP_LEVEL_KEY = re.compile(r"\n[^\s#-]")


def enforce_task_limit(text: str) -> None:
    """This knows block lists and JSON. The parser counts any other layout as it goes."""
    if text.startswith("{"):
        if text.count("{") > limit("tasks"):
            enforce("tasks", _json_tasks(text), "tasks")
    elif text.count("\n") > limit("tasks") and (first := _FIRST_TASK.search(text)):
        following = _TOP_LEVEL_KEY.search(text, first.end())
        dashes = text.count(f"\n{first[1]}", first.start(), following.start() if following else None)
        line = text.count("\n", 0, first.start()) + 1
        enforce("tasks", dashes, f"line {line}: tasks")


def _json_tasks(text: str) -> int:
    """Each object is dropped for its `tasks` as soon as it is read, so this needs little memory."""
    import json

    try:
        tasks = json.loads(text, object_hook=lambda mapping: mapping.get("tasks"))
    except (ValueError, RecursionError):
        return 0
    return len(tasks) if isinstance(tasks, list) else 0
