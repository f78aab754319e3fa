"""Each speed and memory target beside its baseline, measured in this run with the same threads.

Name sections to run only those: python benchmarks/speed.py convolution start
"""

import compileall
import platform
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measure import Skipped
from speed_commands import pixels, start, tasks, weights
from speed_decoding import decode, decode_scaling, smollm2
from speed_models import corpus, first_run, layers, memory, networks, resnet
from speed_operations import convolution, norms, tanh

import anetools
import anetools.specs
from anetools.emulator.replay.tape import thread_count

SECTIONS = {
    section.__name__: section
    for group in (
        (tanh, convolution, norms),
        (networks, resnet, corpus, first_run, memory, layers),
        (decode, decode_scaling, smollm2),
        (start, tasks, weights, pixels),
    )
    for section in group
}


def main(names: list[str]) -> None:
    if unknown := [name for name in names if name not in SECTIONS]:
        sys.exit(f"found {', '.join(unknown)}, expected some of {', '.join(SECTIONS)}")
    warnings.simplefilter("ignore", anetools.AneWarning)
    # As an ordinary install does, and as the baselines' packages are; an editable one may lack its bytecode.
    for package in (anetools, anetools.specs):
        compileall.compile_dir(package.__path__[0], quiet=1)
    print(f"{platform.machine()}, {thread_count()} threads, Python {platform.python_version()}, NumPy {np.__version__}")
    print(f"{'work / baseline':<62}{'anetools':>12} {'baseline':>12} {'ratio':>7} {'at most':>7}")
    for name in names or SECTIONS:
        with TemporaryDirectory() as folder:
            try:
                for row in SECTIONS[name](Path(folder)):
                    print(row, flush=True)
            except Skipped as reason:
                print(f"{name}: skipped: {reason}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
