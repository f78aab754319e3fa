"""Which bytes are text, and in what encoding."""

import codecs

from anetools.base.errors import AneError
from anetools.base.limits import enforce

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def encoding_of(data: bytes) -> str | None:
    """None for what cannot be text. Every binary form has NULs or control bytes among its first words."""
    head = data[:256]
    for bom, encoding in _BOMS.items():
        if head.startswith(bom):
            return encoding
    for encoding, high, low in (("utf-16-le", head[1::2], head[0::2]), ("utf-16-be", head[0::2], head[1::2])):
        if len(head) >= 8 and not any(high[:4]) and all(byte >= 9 for byte in low[:4]):
            return encoding
    return "utf-8-sig" if head and b"\0" not in head and not head.startswith(b"\xce\xfa") else None


def decode(data: bytes) -> str:
    enforce("yaml_size", len(data), "bytes of YAML")
    try:
        return data.decode(encoding_of(data) or "utf-8")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise AneError(
            f"line {line}: found the byte {error.object[error.start]:#x}, expected UTF-8 or UTF-16 text"
        ) from None
