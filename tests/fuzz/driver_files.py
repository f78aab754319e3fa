"""Fuzz .ane files of H13 and H14: python tests/fuzz/driver_files.py -max_total_time=180 -max_len=41 -timeout=20"""

import sys
from importlib import import_module
from pathlib import Path

import atheris

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    with atheris.instrument_imports(include=["anetools"], enable_loader_override=False):
        exercise = import_module("support.driver_damage").exercise
    # Compiling a kernel would look like a hang.
    import_module("anetools.emulator.context").POLICY.seconds_left = float("inf")
    atheris.Setup(sys.argv, exercise)
    atheris.Fuzz()
