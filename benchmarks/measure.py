"""Time and peak memory, of a call or of a whole process."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ANE = str(Path(sys.executable).with_name("ane"))

# A child starts with its parent's peak memory, so a small process stands between.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - start, peak)
sys.exit(status > 1)
"""


class Usage(NamedTuple):
    seconds: float
    peak: int  # bytes


def best_time(call: Callable[[], object], repeats: int = 20) -> float:
    """The best of several calls, after a rest for any other library's threads to stop spinning."""
    time.sleep(0.3)
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def process(*command: object, repeats: int = 5) -> Usage:
    usages = []
    for _ in range(repeats):
        launch = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
        seconds, peak = subprocess.run(launch, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
        usages.append(Usage(float(seconds), int(peak)))
    return min(usages)
