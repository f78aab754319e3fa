"""Fuzz the protobuf of a Core ML package: python tests/fuzz/core_ml.py MODEL.mlpackage -max_total_time=60"""

import shutil
import sys
import tempfile
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).resolve().parents[1])
with atheris.instrument_imports(include=["anetools.frontends", "anetools.graph.ops"]):
    from anetools.frontends.mil import program_file
    from support import mil_cases


def main():
    with tempfile.TemporaryDirectory() as name:
        package, seeds = Path(name, "m.mlpackage"), Path(name, "seeds")
        shutil.copytree(sys.argv.pop(1), package)
        specification = program_file(package)
        seeds.mkdir()
        shutil.copy(specification, seeds)

        def exercise(data):
            specification.write_bytes(data)
            mil_cases.compiles(package)

        atheris.Setup([*sys.argv, str(seeds)], exercise)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
