"""Fuzz `run` and `check`: python tests/fuzz/run.py -max_total_time=60 -max_len=42 -timeout=20"""

import sys
from importlib import import_module
from pathlib import Path

import atheris

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    with atheris.instrument_imports(include=["anetools.isa", "anetools.emulator", "anetools.verify"]):
        exercise = import_module("support.mutation").exercise
        import_module("anetools.verify.checker")
    # Compiling a kernel would look like a hang; other tests hold the two paths equal.
    import_module("anetools.emulator.context").POLICY.seconds_left = float("inf")
    atheris.Setup(sys.argv, exercise)
    atheris.Fuzz()
