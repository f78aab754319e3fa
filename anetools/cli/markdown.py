"""Markdown for a pull-request comment."""

import re
from collections.abc import Sequence

from anetools.base.errors import printable

MAX_COMMENT_BYTES = 65_000  # GitHub's comments hold 65,536 characters, and no character is less than a byte


def byte_count(lines: Sequence[str]) -> int:
    return sum(len(line.encode(errors="backslashreplace")) + 1 for line in lines)


def code(text: str) -> str:
    """A code span, inside which nothing is markup."""
    text = printable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """With a blank line after it. Without rows there is none."""
    head, *body = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows))
    return [head, "|---" * len(header) + "|", *body, ""] if rows else []
