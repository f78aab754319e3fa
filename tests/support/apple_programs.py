"""Every published program whose task words are those of Apple's compiler."""

import json
import lzma
from functools import cache

import anetools
from support.common import SHARED


def apple_files():
    manifest = json.loads((SHARED / "corpus/manifest.json").read_text())
    corpus = [SHARED / "corpus" / entry["file"] for entry in manifest if entry["origin"] == "apple"]
    patterns = ("corpus/more/*.hwx", "samples/h13/*.hwx", "samples/h13/*.bin", "samples/rebuilt/*.hwx")
    return [*corpus, *(file for pattern in patterns for file in sorted(SHARED.glob(pattern)))]


@cache
def apple_programs():
    """By file name."""
    return {
        file.name: anetools.load(lzma.decompress(file.read_bytes()) if file.suffix == ".xz" else file)
        for file in apple_files()
    }
