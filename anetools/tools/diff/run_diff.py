"""Two programs compared by what they compute on the same inputs."""

from collections.abc import Mapping

import numpy as np

from anetools.arrays import Array
from anetools.errors import AneError
from anetools.execution import run, session_for
from anetools.program.model import Program
from anetools.tensors import Tensor
from anetools.tools.comparison import Comparison, compare
from anetools.tools.diff.alignment import matched_tensors


def seeded_inputs(tensors: tuple[Tensor, ...], seed: int) -> dict[str, Array]:
    """Uniform in -4 to 4, where the tables bend; integers over their whole range."""
    generator, arrays = np.random.default_rng(seed), {}
    for tensor in sorted((each for each in tensors if not each.is_output), key=lambda each: each.name):
        if tensor.dtype == "float16":
            arrays[tensor.name] = generator.uniform(-4, 4, tensor.shape).astype(np.float16)
        else:
            limits = np.iinfo(tensor.dtype)
            arrays[tensor.name] = generator.integers(limits.min, limits.max + 1, tensor.shape).astype(tensor.dtype)
    return arrays


def _signature(tensors: tuple[Tensor, ...]) -> list[tuple[str, bool, int]]:
    return sorted((each.name, each.is_output, each.elements) for each in tensors)


def _listed(tensors: tuple[Tensor, ...]) -> str:
    return ", ".join(f"{each.name} {list(each.shape)}" for each in tensors)


def compare_runs(old: Program, new: Program, inputs: Mapping[str, Array] | None, seed: int) -> dict[str, Comparison]:
    """Each output of `new` against that of `old`. Inputs go by the names that the two sides share."""
    sides = matched_tensors(old, new)
    if _signature(sides[0]) != _signature(sides[1]):
        found, expected = _listed(sides[1]), _listed(sides[0])
        raise AneError(f"--run: found the tensors {found}, expected the first program's: {expected}")
    sessions = [session_for(old), session_for(new)]  # which refuse what is too large, before inputs are drawn
    inputs = seeded_inputs(sides[0], seed) if inputs is None else inputs
    results = []
    for program, session, side in zip((old, new), sessions, sides, strict=True):
        own = {shared.name: tensor.name for shared, tensor in zip(side, session.program.tensors, strict=True)}
        outputs = run(program, {own.get(name, name): array for name, array in inputs.items()})
        results.append({shared: outputs[name] for shared, name in own.items() if name in outputs})
    return {name: compare(results[1][name].reshape(expected.shape), expected) for name, expected in results[0].items()}
