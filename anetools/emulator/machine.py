"""A program, decoded and checked once, ready to run on many inputs."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from anetools._limits import enforce
from anetools.arrays import Array
from anetools.coefficients.packing import Coefficients
from anetools.emulator.context import POLICY, Context, Probe, rectified
from anetools.emulator.inputs import bind_inputs
from anetools.emulator.memory import IdealMemory, Memory
from anetools.emulator.neural_engine import NeuralEngine
from anetools.emulator.planar_engine import PlanarEngine
from anetools.emulator.precision import BY_NAME, EXACT
from anetools.emulator.task_manager import fetch_tasks
from anetools.errors import AneError, one_of
from anetools.faults import Fault, Refused
from anetools.isa.decode import decode_all
from anetools.isa.operation import CHANNEL, COLUMN, Kernel, Neural, Operation
from anetools.isa.strided import matrix_blocks
from anetools.program.model import Program
from anetools.program.raw_tensors import with_inferred_tensors
from anetools.verify.grades import INFERRED, RULES, Grade, grade_of, weakest
from anetools.verify.validity import Examination, read_coefficients

# Roughly what NumPy takes, to decide when the compiled kernels repay their loading.
_MULTIPLY_ADD_SECONDS, _ELEMENT_SECONDS = 15e-9, 12e-9
_LIKELY_RUNS = 10
_IDEAL_MEMORY = 5  # times that of an exact run


class Step(NamedTuple):
    """A task that has just run. Its result is valid until the next one runs."""

    task: int
    operation: Operation
    result: Array
    probe: Probe | None


class Machine:
    def __init__(self, program: Program) -> None:
        self.program = program = with_inferred_tensors(program)
        decoded = decode_all(program.chip, fetch_tasks(program))
        self.coefficients: dict[Kernel | None, Coefficients] = {}
        examination = Examination(
            program, decoded, lambda _, task, found: self.coefficients.setdefault(task.kernel, found)
        )
        for fault in examination.faults():
            raise self.refusal(fault)
        self.operations = [each for each in decoded if isinstance(each, Operation)]
        self.buffers, self.rules, self.memory_needed = examination.buffers, examination.rules, examination.memory
        self.reads_undefined = examination.reads_undefined
        self.engines = [self._fixed_engine(operation) for operation in self.operations]
        self._has_run = False
        self._numpy_seconds = sum(
            each.multiply_adds * _MULTIPLY_ADD_SECONDS + prod(each.shape) * _ELEMENT_SECONDS for each in self.operations
        )

    def expected_seconds(self) -> float:
        """What NumPy is likely to spend on this program, asked as a run starts. A second run foretells more."""
        runs, self._has_run = _LIKELY_RUNS if self._has_run else 1, True
        return runs * self._numpy_seconds

    def refusal(self, fault: Fault) -> Refused:
        return Refused(fault, "" if fault.task is None else self.program.descriptors[fault.task].origin)

    def _fixed_engine(self, operation: Operation) -> NeuralEngine | PlanarEngine | None:
        """None where the coefficients must be read when the task runs."""
        engine = operation.engine
        if not isinstance(engine, Neural):
            return PlanarEngine(operation, engine)
        kernel = engine.kernel
        if kernel and (kernel not in self.coefficients or (kernel.layout.aligned and kernel.layout.weights)):
            return None
        return NeuralEngine(operation, engine, self.coefficients[kernel] if kernel else Coefficients())


class Run:
    """One execution. Iterate over `steps()`, or call `finish()` for the outputs alone."""

    def __init__(
        self, machine: Machine, inputs: Mapping[str, ArrayLike], arithmetic: str = "exact", strict: bool = False
    ) -> None:
        if arithmetic not in BY_NAME:
            raise AneError(f"arithmetic: {one_of(arithmetic, BY_NAME)}")
        self.machine, self.strict, self.precision = machine, strict, BY_NAME[arithmetic]
        self.rules: dict[str, int] = {}  # each with the first task that uses it
        for index, rules in machine.rules.items():
            self._use(index, rules)
        is_exact = self.precision is EXACT
        memory_type, copies = (Memory, 1) if is_exact else (IdealMemory, _IDEAL_MEMORY)
        enforce("memory", machine.memory_needed * copies, "bytes of buffers and working memory")
        self.memory = memory_type(machine.buffers, machine.program.constants, machine.reads_undefined)
        for tensor, elements in bind_inputs(machine.program, inputs).items():
            self.memory.bind(tensor, elements)
        self.kernels = POLICY.kernels_for(machine.expected_seconds()) if is_exact else None
        self._done = 0

    @property
    def grade(self) -> Grade:
        return weakest(self.machine.program.chip, self.rules)

    def inferred_warning(self) -> str | None:
        """One message that names every inferred rule in use."""
        chip = self.machine.program.chip
        named = [f"{rule} (tasks[{task}])" for rule, task in self.rules.items() if grade_of(chip, rule) is INFERRED]
        if not named:
            return None
        return f"the result rests on inferred rules, which no device or compiler output confirms: {', '.join(named)}"

    def _use(self, index: int, rules: frozenset[str]) -> None:
        for rule in sorted(rules.difference(self.rules)):
            self.rules[rule] = index
            if self.strict and grade_of(self.machine.program.chip, rule) is INFERRED:
                found = f"the inferred rule {rule} ({RULES[rule].what})"
                raise self.machine.refusal(Fault("inferred", "operation", found, "none in a strict run", index))

    def steps(self, probed: bool = False) -> Iterator[Step]:
        while self._done < len(self.machine.operations):
            index, probe = self._done, Probe() if probed else None
            with np.errstate(invalid="ignore", over="ignore"):
                result = self._execute(index, Context(self.precision, self.kernels, probe))
            self._done += 1
            yield Step(index, self.machine.operations[index], result, probe)

    def finish(self) -> dict[str, Array]:
        """Run the remaining tasks, and return the outputs once the last has signalled completion."""
        for _ in self.steps():
            pass
        return {tensor.name: self.memory.collect(tensor) for tensor in self.machine.program.outputs}

    def _execute(self, index: int, context: Context) -> Array:
        operation, memory = self.machine.operations[index], self.memory
        engine = self.machine.engines[index] or self._runtime_engine(index, operation)
        written = operation.written_views
        # A task reads all of its operands before it writes, even where they share bytes.
        views = (source.view for source in operation.sources)
        fetched = [memory.load(view).copy() if any(map(view.meets, written)) else memory.load(view) for view in views]
        operands = []
        for source, elements in zip(operation.sources, fetched, strict=True):
            if source.kept:
                memory.store(source.kept, elements)
            elements = rectified(elements) if source.relu else elements
            operands.append(elements.swapaxes(CHANNEL, COLUMN) if source.transposed else elements)
            if context.probe:
                context.probe.note("input", ~np.isfinite(operands[-1]), "an operand is already infinite or NaN")

        in_place = memory.target(operation.result)
        result = np.empty(operation.result.shape, memory.dtype(operation.result)) if in_place is None else in_place
        engine(operands, result.swapaxes(CHANNEL, COLUMN) if operation.transposed else result, context)
        if in_place is None:
            memory.store(operation.result, result)
        if any(each.dtype == np.uint8 and each.max() > 1 for each in (*operands, result)):
            self._use(index, frozenset({"integer-activations"}))
        return result

    def _runtime_engine(self, index: int, operation: Operation) -> NeuralEngine:
        engine = operation.engine
        assert isinstance(engine, Neural) and engine.kernel
        try:
            return NeuralEngine(operation, engine, self._kernel_dma(engine.kernel))
        except Refused as refusal:
            raise self.machine.refusal(refusal.fault._replace(task=index)) from None

    def _kernel_dma(self, kernel: Kernel) -> Coefficients:
        layout, coefficients = kernel.layout, Coefficients()
        if layout.table or not layout.is_matrix:
            coefficients = read_coefficients(kernel, {bar: data.data for bar, data in self.memory.spaces.items()})
        if not layout.is_matrix:
            return coefficients
        weights = np.empty(
            (layout.groups, layout.outputs, layout.fan_in), np.float16 if self.precision is EXACT else np.float64
        )
        for group, outputs, view in matrix_blocks(kernel):
            weights[group, outputs] = self.memory.load(view)[0, 0, 0].T
        return coefficients._replace(weights=weights.reshape(layout.weight_shape((1, 1))))
