"""Fuzz MIL text and its weight file: python tests/fuzz/mil.py -max_total_time=60"""

import sys
import tempfile
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).resolve().parents[1])
with atheris.instrument_imports(include=["anetools.frontends", "anetools.graph.ops"]):
    import anetools.frontends.mil  # noqa: F401
    from support import mil_cases

_DIVIDER = b"\0weights\0"


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "seeds").mkdir()
        for number, seed in enumerate(mil_cases.SEEDS):
            (folder / "seeds" / str(number)).write_bytes(seed.encode() + _DIVIDER + mil_cases.WEIGHTS)

        def exercise(data):
            text, _, weights = data.partition(_DIVIDER)
            mil_cases.exercise(folder, text, weights)

        atheris.Setup([*sys.argv, str(folder / "seeds")], exercise)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
