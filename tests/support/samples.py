"""The published samples, read in place."""

import base64
import json
import zlib

import numpy as np

from support.common import SHARED

SAMPLES = SHARED / "samples"


def record_weights(stem):
    path = SAMPLES / "records" / f"{stem}.json"
    weights = json.loads(path.read_text()).get("weights", {}) if path.exists() else {}
    return {
        name: np.frombuffer(zlib.decompress(base64.b64decode(each["zlib_base64"])), "<f2").reshape(each["shape"])
        for name, each in weights.items()
    }
