"""The numbers behind the page's charts: histograms of arrays, and curves of tables."""

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import Refused
from anetools.isa.coefficients.known_luts import lut_name
from anetools.isa.coefficients.packing import Coefficients
from anetools.isa.operation import Kernel
from anetools.numerics.lut import Lut
from anetools.program.buffers import buffers_of
from anetools.program.model import Program
from anetools.tools.inspector.records import Record, SharedRecords, by, rounded
from anetools.tools.lut_curves import curve, domain, knots
from anetools.verify.access import Access
from anetools.verify.addressing import load_weights
from anetools.verify.validity import read_coefficients

_BINS, _SAMPLES = 48, 241
_CHARTED = ("weights", "bias", "scale")


def histogram(name: str, array: Array) -> Record:
    """Equal bins from the least finite value to the greatest."""
    values, counts = _tally(array)
    is_finite = np.isfinite(values)
    record: Record = {
        "name": name,
        "shape": f"{by(array.shape)} {array.dtype}",
        "size": array.size,
        "zeros": int(counts[values == 0].sum()),
        "infinite": int(counts[~is_finite].sum()),
        "counts": [],
    }
    values, counts = values[is_finite], counts[is_finite]
    if len(values):
        bins, _ = np.histogram(values, _BINS if values.min() < values.max() else 1, weights=counts)
        record |= {"min": rounded(values.min()), "max": rounded(values.max()), "counts": bins.tolist()}
    return record


def _tally(array: Array) -> tuple[Array, Array]:
    """The distinct values and how often each occurs. Counting the bit patterns of fp16 is far faster than sorting."""
    if array.dtype != np.float16:
        values, counts = np.unique(array, return_counts=True)
        return values.astype(np.float64), counts
    counts = np.bincount(array.reshape(-1).view(np.uint16))
    patterns = np.flatnonzero(counts)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return patterns.astype(np.uint16).view(np.float16).astype(np.float64), counts[patterns]


def table_chart(table: Lut) -> Record:
    at = knots(table)
    x = np.union1d(np.linspace(*domain(table), _SAMPLES), at)
    return {
        "name": lut_name(table),
        "mode": table.index_mode,
        "symmetry": table.symmetry,
        "points": _points(table, x),
        "knots": _points(table, at),
    }


def _points(table: Lut, x: Array) -> list[list[float | None]]:
    """None stands for an infinite result."""
    return [[rounded(a), None if np.isnan(b) else rounded(b)] for a, b in zip(x, curve(table, x), strict=True)]


class KernelCharts:
    """The charts of a program's constant coefficients."""

    def __init__(self, program: Program, tables: SharedRecords[Lut]) -> None:
        self._constants, self._tables = dict(program.constants), tables
        self._access = Access(program.chip, buffers_of(program))

    def of(self, kernel: Kernel | None) -> Record:
        coefficients = self._read(kernel) if kernel else Coefficients()
        arrays = coefficients.arrays()
        return {
            "tables": [self._tables.number(table) for table in dict.fromkeys(coefficients.tables)],
            "histograms": [histogram(name, arrays[name]) for name in _CHARTED if name in arrays],
        }

    def _read(self, kernel: Kernel) -> Coefficients:
        """What cannot be read is left out: the task's findings say why."""
        if any(self._access.kernel_faults(kernel)):
            return Coefficients()
        try:
            is_constant = kernel.packed_space in self._constants
            found = read_coefficients(kernel, self._constants) if is_constant else Coefficients()
        except Refused:
            return Coefficients()
        if kernel.layout.aligned and kernel.layout.is_matrix and kernel.space in self._constants:
            section = np.frombuffer(self._constants[kernel.space], np.uint8)
            return found._replace(weights=load_weights(section, kernel, "float16"))
        return found
