"""The cases of one `ane run`: each input's run, its report, and the files that it leaves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

import numpy as np

from anetools.base.arrays import Array
from anetools.base.errors import AneError
from anetools.base.files import ArchiveWriter, Outputs, is_replaceable, write_npy
from anetools.base.tensors import Tensor
from anetools.cli.array_arguments import Arrays, Case
from anetools.cli.common import refuse_terminal
from anetools.cli.run_report import Report, step_report
from anetools.emulator.inputs import shaped_inputs, to_buffer
from anetools.program.buffers import with_inferred_tensors
from anetools.runtime.executable import Executable, StateArrays
from anetools.runtime.execution import Basis, Execution, Options, task_name
from anetools.runtime.storage import naming
from anetools.tools.comparison import Tolerance, compare, statistics
from anetools.tools.tracing import follow


def save_arrays(files: Outputs, path: Path, arrays: Mapping[str, Array], is_archive: bool = False) -> None:
    """An .npz by its name or for several arrays, or else the one array alone."""
    with files.writing(path) as stream:
        if is_archive or path.suffix.lower() == ".npz" or len(arrays) > 1:
            with ArchiveWriter(stream) as archive:
                for name, array in arrays.items():
                    archive.add(name, array)
        else:
            write_npy(stream, *arrays.values())


def _buffer_file(folder: Path, tensor: str) -> Path:
    return folder / f"{quote(tensor, safe='@')}.bin"  # a tensor's name must not lead out of the folder


@dataclass
class Destination:
    """Where `-o` puts the outputs."""

    files: Outputs
    path: Path
    is_folder: bool  # with a file for each case
    is_stacked: bool
    raw: Mapping[str, Tensor]  # where it takes a device's padded bytes, the tensors
    _results: list[Arrays] = field(default_factory=list)

    def require_room_for(self, names: Sequence[str]) -> None:
        refuse_terminal(self.path)
        is_stream = not is_replaceable(self.path) and not self.path.is_dir()
        if self.is_folder or (self.raw and len(names) > 1):
            if is_stream or self.path.is_file():
                raise AneError(f"-o: found {str(self.path)!r}, expected a folder, since there are several files")
        elif len(names) > 1 and not is_stream and self.path.suffix.lower() != ".npz":
            raise AneError(f"-o: found {str(self.path)!r}, expected an .npz for: {', '.join(names)}")

    def add(self, case: Case, outputs: Arrays) -> None:
        if not self.is_folder:
            self._results.append(outputs)
            return
        suffixes = (".bin", "") if self.raw else (".npy", ".npz")
        self.files.make_folder(self.path)
        self._save(self.path / f"{case.name}{suffixes[len(outputs) > 1]}", outputs)

    def finish(self) -> None:
        if self.is_stacked:
            self._save(self.path, {name: np.stack([each[name] for each in self._results]) for name in self._results[0]})
        elif self._results:
            self._save(self.path, self._results[0])

    def _save(self, path: Path, outputs: Arrays) -> None:
        if not self.raw:
            save_arrays(self.files, path, outputs)
            return
        if len(outputs) > 1:
            self.files.make_folder(path)
        for name, elements in outputs.items():
            with self.files.writing(_buffer_file(path, name) if len(outputs) > 1 else path) as stream:
                stream.write(to_buffer(self.raw[name], elements).data)


@dataclass
class CaseRunner:
    options: Options
    files: Outputs
    show_trace: bool
    drift: bool
    stop_on: str | None
    dump: Path | None
    input_folder: Path | None  # for the inputs as a device's buffers
    tolerance: Tolerance | None
    basis: Basis = field(default_factory=Basis)  # of every case so far
    state: StateArrays = field(default_factory=dict)  # which carries on through the cases
    source: Executable | None = None  # of the latest case

    def __call__(self, source: Executable, case: Case) -> tuple[Report, Arrays]:
        """The report, and the outputs unless the run was stopped."""
        execution = Execution(source, case.inputs, self.options, self.basis, self.state)
        if self.input_folder:
            self._save_inputs(self.input_folder / (case.name or ""), source, case)
        self.source = source
        report: Report = {"outputs": {}} if case.name is None else {"case": case.name, "outputs": {}}
        if self.show_trace or self.stop_on or self.dump:
            report |= self._follow(execution, case)
        if "stopped" in report:
            return report, {}
        outputs = execution.finish()
        if execution.overflow:
            report["overflow"] = execution.overflow
        for name, y in outputs.items():
            report["outputs"][name] = {"dtype": y.dtype.name, "shape": list(y.shape)} | statistics(y)._asdict()
        for name, reference in case.references.items():
            with naming(f"--expect {name}"):
                report.setdefault("expect", {})[name] = compare(outputs[name], reference, self.tolerance)
        return report, outputs

    def _save_inputs(self, folder: Path, source: Executable, case: Case) -> None:
        self.files.make_folder(folder)
        for tensor, elements in shaped_inputs(with_inferred_tensors(source.program), case.inputs).items():
            with self.files.writing(_buffer_file(folder, tensor.name)) as stream:
                stream.write(to_buffer(tensor, elements).data)

    def _follow(self, execution: Execution, case: Case) -> Report:
        report: Report = {"trace": []} if self.show_trace else {}
        for step in follow(execution, self.drift):
            if self.show_trace:
                report["trace"].append(step_report(step))
            if self.dump:
                folder = self.dump / (case.name or "")
                self.files.make_folder(folder)
                save_arrays(self.files, folder / f"{task_name(step.task)}.npy", {"result": step.result})
            if self.stop_on == "inf" and step.first_inf:
                return report | {"stopped": step_report(step)}
            if self.stop_on == "overflow" and step.overflow:
                return report | {"stopped": step_report(step), "overflow": step.overflow}
        return report
