"""One HTML file, with the style, the scripts and the content inside it."""

import base64
import hashlib
import json
from importlib.resources import files
from string import Template

from anetools.base.errors import printable
from anetools.tools.inspector.records import Record

_STYLES = ("page.css", "detail.css")
# In the order that they load. They share one scope, and only the last does anything by itself.
_SCRIPTS = ("dom.js", "program.js", "search.js", "list.js", "charts.js", "detail.js", "overview.js", "main.js")


def page(content: Record) -> bytes:
    """Its policy lets a browser run this one script and fetch nothing."""
    style, script = ("\n".join(map(_read, names)) for names in (_STYLES, _SCRIPTS))
    script = f'"use strict";\n{script}'
    policy = f"default-src 'none'; img-src data:; style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    # Without a "<", no name can end the element that holds it.
    data = json.dumps(_with_printable_text(content), separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return Template(_read("page.html")).substitute(policy=policy, style=style, script=script, content=data).encode()


def _read(name: str) -> str:
    return (files(__package__) / "web" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _with_printable_text(value: object) -> object:
    """With escapes for the characters that would hide text or turn it around."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, dict):
        return {key: _with_printable_text(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_printable_text(each) for each in value]
    return value
