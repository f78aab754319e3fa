"""Bytes in a stream's padding, which are the sign of coefficients that were written at the wrong offset."""

import numpy as np

from anetools.base.faults import Fault
from anetools.isa.coefficients.packing import Coefficients


def padding_fault(coefficients: Coefficients) -> Fault | None:
    """The cores never read the padding, so this is no reason to refuse a task."""
    if coefficients.padding is None:
        return None
    core, group, at = np.argwhere(coefficients.padding)[0]
    where = f"group {group} of core {core}" if coefficients.padding.shape[1] > 1 else f"core {core}"
    found = f"{np.count_nonzero(coefficients.padding)} non-zero bytes in the padding, "
    found += f"the first at byte {at} after the blocks of {where}"
    if coefficients.weights is not None and not coefficients.weights.any():
        found += ", while every weight is 0"
    expected = "zeros: no core reads these bytes, so the weights may have been written too late in the stream"
    return Fault("stray-coefficients", "coefficients.padding", found, expected)
