"""Time and peak memory, of a call or of a whole process, and the row that reports one beside its baseline."""

import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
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


class Row(NamedTuple):
    work: str
    found: float
    baseline: float
    unit: str  # s or B
    target: float  # the most that found / baseline may be

    def __str__(self) -> str:
        scale, unit = (1e3, "ms") if self.unit == "s" else (1e-6, "MB")
        ratio = self.found / self.baseline
        figures = (
            f"{self.found * scale:9.1f} {unit} {self.baseline * scale:9.1f} {unit} {ratio:7.2f} {self.target:7.2f}"
        )
        return f"{self.work:<62}{figures}  {'met' if ratio <= self.target else 'MISSED'}"


class Skipped(Exception):
    """A section cannot run here, for this reason."""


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


def process(*command: object, repeats: int = 5, environment: Mapping[str, str] | None = None) -> Usage:
    usages = []
    for _ in range(repeats):
        launch = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
        seconds, peak = subprocess.check_output(launch, env=environment, text=True).split()
        usages.append(Usage(float(seconds), int(peak)))
    return min(usages)
