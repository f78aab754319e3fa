"""ResNet-18 as an .hwx against PyTorch in float32, on the photographs that scikit-image ships."""

import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from resnet_reference import PHOTOS, Reference, example

import anetools

warnings.simplefilter("ignore", anetools.AneWarning)
weights = example.load_weights()
with TemporaryDirectory() as folder:
    built, text, rebuilt = (Path(folder, name) for name in ("built.hwx", "built.yaml", "rebuilt.hwx"))
    anetools.save(example.build(weights), built)
    anetools.save(program := anetools.load(built), text)
    anetools.save(anetools.load(text), rebuilt)
    agrees = [built.read_bytes() == rebuilt.read_bytes()]
    print(f"{built.stat().st_size} bytes; the round trip through YAML is {'exact' if agrees[0] else 'NOT exact'}")

reference = Reference(weights)
print(f"{'photograph':<24}{'class':>6}{'PyTorch':>9}{'largest error':>15}{'relative L2':>13}")
for photo in PHOTOS:
    image = example.preprocess(photo)
    found, expected = anetools.run(program, {"image": image})["logits"].reshape(-1), reference(image)
    error = found - expected
    agrees.append(found.argmax() == expected.argmax())
    relative = np.linalg.norm(error) / np.linalg.norm(expected)
    print(f"{photo.name:<24}{found.argmax():>6}{expected.argmax():>9}{np.abs(error).max():>15.4f}{relative:>13.1e}")
sys.exit(not all(agrees))
