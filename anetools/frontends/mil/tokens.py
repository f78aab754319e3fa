"""MIL text as a stream of tokens."""

import re
from collections.abc import Iterator
from typing import NoReturn

from anetools.base.errors import AneError

_TOKEN = re.compile(
    r"""(?:\s|//[^\n]*+|/\*.*?(?:\*/|\Z))*+
    (?: (?P<string>"(?:[^"\\]|\\.)*+")
      | (?P<number>[-+]?(?:0[xX][0-9a-fA-F.]++(?:[pP][-+]?\d++)?|(?:\d[\d.]*+|\.\d++)(?:[eE][-+]?\d++)?|inf\b|nan\b))
      | (?P<name>[A-Za-z_][\w@.]*+)
      | (?P<mark>->|\S)
      | (?P<end>\Z) )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)


class Tokens:
    def __init__(self, source: str) -> None:
        self._source, self._at, self._counted = source, 0, 0
        self._line = 1
        self.kind = self.text = ""
        self.take()

    @property
    def line(self) -> int:
        """Of the next token."""
        start = self._at - len(self.text)
        self._line += self._source.count("\n", self._counted, start)
        self._counted = start
        return self._line

    def take(self, kind: str | None = None) -> str:
        """The next token, which must be of this kind: string, number or name."""
        if self.kind == "end" or (kind and self.kind != kind):
            self.fail(f"a {kind}" if kind else "more")
        taken, found = self.text, _TOKEN.match(self._source, self._at)
        assert found and found.lastgroup
        self.kind, self.text, self._at = found.lastgroup, found[found.lastgroup], found.end()
        return taken

    def skips(self, text: str) -> bool:
        """Take the next token if it is this one."""
        return self.text == text and bool(self.take())

    def expect(self, text: str) -> None:
        if not self.skips(text):
            self.fail(repr(text))

    def items(self, closer: str) -> Iterator[None]:
        """Yields once for each item of a list with commas, and takes its closing mark."""
        while not self.skips(closer):
            yield
            if not self.skips(",") and self.text != closer:
                self.fail(f"',' or {closer!r}")

    def skip_group(self, opener: str, closer: str) -> None:
        """Pass over a group in brackets, if one comes next."""
        depth = int(self.skips(opener))
        while depth:
            if self.kind == "end":
                self.fail(repr(closer))
            depth += {opener: 1, closer: -1}.get(self.take(), 0)

    def fail(self, expected: str) -> NoReturn:
        found = "the end of the file" if self.kind == "end" else repr(self.text[:40])
        raise AneError(f"found {found}, expected {expected}")
