"""What `ane run` runs: a program, or a model that is compiled for the shapes of each case's arrays."""

import re
from collections.abc import Sequence
from pathlib import Path

from anetools.base.errors import AneError
from anetools.cli.array_arguments import Case, Ports, with_names
from anetools.cli.common import load, load_any, naming
from anetools.emulator.state import refuse_unbound
from anetools.formats.yaml.schema.nodes import ValueNode
from anetools.isa.operation import Shape
from anetools.program.buffers import with_inferred_tensors
from anetools.program.declared import four_axes
from anetools.program.model import Program
from anetools.runtime.executable import Executable, StateArrays
from anetools.runtime.execution import REFERENCE, Options, last_task, session_for, task_name
from anetools.runtime.model_files import expect_run, is_model
from anetools.runtime.state import State
from anetools.runtime.storage import executable_of


class Loader:
    def __init__(self, path: Path, layouts: Sequence[str], options: Options, raw: bool) -> None:
        """A program is refused here, before any array is read."""
        self._path, self._options = path, options
        self._source: Executable | None = None
        self._compiled_for: tuple[str | None, dict[str, Shape]] | None = None  # a model's function and shapes
        self._state: tuple[StateArrays, Path | None] | None = None  # still to be filled
        self.ports = Ports(None, None)
        if is_model(path):
            if raw or layouts:
                option = "--raw" if raw else "--layout"
                raise AneError(f"{option}: found a model, expected a program with buffers; `ane asm` makes one")
            return
        program: Program = load(path)
        with naming(path):
            refuse_unbound([tensor.name for tensor in program.tensors if tensor.is_state])
            program = _with_layouts(program, layouts)
            self._source = executable_of(program)
            if options.arithmetic == REFERENCE or options.hardware:
                program = with_inferred_tensors(program)
            else:
                program = session_for(program, options.assume_idle, self._last_task(self._source)).program
            tensors = {tensor.name: tensor for tensor in program.tensors} if raw else {}
            self.ports = Ports(
                [tensor.name for tensor in program.inputs], self.output_names(executable_of(program)), tensors
            )

    def takes_state(self, arrays: StateArrays, path: Path | None, is_needed: bool) -> None:
        """Fill `arrays` from that file, or with 0, once the model is compiled."""
        if is_needed and not is_model(self._path):
            raise AneError("--state: found a program, expected a model that has a state")
        self._state = (arrays, path) if is_needed else None

    def _fill_state(self, model: Executable, arrays: StateArrays, path: Path | None) -> None:
        assert model.source
        state = State(model.source.file.functions)
        if not state.arrays:
            raise AneError("--state: found a model without a state, expected one that has one")
        saved = Ports(None, None).read([(None, path)], list(state.arrays), "--state") if path else {}
        for name, array in saved.items():
            state.write_state(name, array)
        arrays |= state.arrays

    def bind(self, case: Case, function: str | None = None) -> tuple[Executable, Case]:
        """What runs a case, and its arrays by that one's names."""
        if self._source and not is_model(self._path):
            return self._source, case
        shapes = {name: array.shape for name, array in case.inputs.items()}
        if self._source is None or (function, shapes) != self._compiled_for:
            expect_run(self._path)
            self._source = load_any(self._path, shapes=shapes, function=function)
            self._compiled_for = function, shapes
        if self._state:
            self._fill_state(self._source, *self._state)
            self._state = None
        inputs = with_names(case.inputs, [port.name for port in self._source.inputs], "--input")
        references = with_names(case.references, self.output_names(self._source), "--expect")
        return self._source, Case(case.name, inputs, references)

    def output_names(self, source: Executable) -> Sequence[str]:
        if self.ports.outputs is not None:
            return self.ports.outputs
        last = self._last_task(source)
        return [port.name for port in source.outputs] if last is None else [task_name(last)]

    def _last_task(self, source: Executable) -> int | None:
        until = self._options.until
        return None if until is None else last_task(source.programs, until)


def _with_layouts(program: Program, layouts: Sequence[str]) -> Program:
    if layouts and program.form != "raw":
        raise AneError(
            f"--layout: found a program in {program.form} form, which has its own tensors; expected a raw stream"
        )
    return with_inferred_tensors(program, dict(map(_layout, layouts))) if layouts else program


def _layout(text: str) -> tuple[int, tuple[Shape, Shape | None]]:
    """The BAR, with its shape and any strides."""
    name, *lists = re.split("[=:]", text)
    numbers = [ValueNode(re.split("[, ]+", each.strip("[] ")), ("--layout",)).integers() for each in lists]
    lengths = [len(each) for each in numbers]
    has_strides = lengths == [4, 4]
    is_shape_alone = len(lengths) == 1 and 1 <= lengths[0] <= 4
    if not re.fullmatch(r"bar([4-9]|[1-3]\d)", name) or not (has_strides or is_shape_alone):
        raise AneError(f"--layout: found {text!r}, expected barN=N,C,H,W from bar4 up, and perhaps :four byte strides")
    return int(name.removeprefix("bar")), (four_axes(numbers[0]), numbers[1] if has_strides else None)
