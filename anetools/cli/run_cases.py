"""The cases of one `ane run`: each input's run, its report, and the files that it leaves."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from anetools.arrays import Array
from anetools.cli.array_arguments import Case
from anetools.cli.run_report import Report, traced_report
from anetools.emulator.machine import Machine, Run
from anetools.files import ArchiveWriter, Outputs, write_npy
from anetools.storage import naming
from anetools.tools.comparison import Tolerance, compare, statistics
from anetools.tools.tracing import trace


def save_arrays(files: Outputs, path: Path, arrays: Mapping[str, Array]) -> None:
    """An .npz by name, or else the one array alone."""
    if path.suffix.lower() == ".npz":
        with ArchiveWriter(files.open(path)) as archive:
            for name, array in arrays.items():
                archive.add(name, array)
    else:
        write_npy(files.open(path), *arrays.values())
    files.close()


@dataclass
class CaseRunner:
    machine: Machine
    files: Outputs
    arithmetic: str
    strict: bool
    show_trace: bool
    drift: bool
    stop_on_inf: bool
    dump: Path | None
    tolerance: Tolerance | None
    last: Run | None = None  # has the rules of every case so far

    def __call__(self, case: Case) -> tuple[Report, dict[str, Array]]:
        """The report, and the outputs unless the run was stopped."""
        run = Run(self.machine, case.inputs, self.arithmetic, self.strict)
        run.rules |= self.last.rules if self.last else {}
        self.last = run
        report: Report = {"outputs": {}} if case.name is None else {"case": case.name, "outputs": {}}
        if self.show_trace or self.stop_on_inf or self.dump:
            report |= self._follow(run, case)
        if "stopped" in report:
            return report, {}
        outputs = run.finish()
        for name, y in outputs.items():
            report["outputs"][name] = {"dtype": y.dtype.name, "shape": list(y.shape)} | statistics(y)._asdict()
        for name, reference in case.references.items():
            with naming(f"--expect {name}"):
                report.setdefault("expect", {})[name] = compare(outputs[name], reference, self.tolerance)
        return report, outputs

    def _follow(self, run: Run, case: Case) -> Report:
        other_arithmetic = "ideal" if self.arithmetic == "exact" else "exact"
        report: Report = {"trace": []} if self.show_trace else {}
        for each in trace(run, Run(self.machine, case.inputs, other_arithmetic) if self.drift else None):
            report.get("trace", []).append(traced_report(each))
            if self.dump:
                folder = self.dump / (case.name or "")
                folder.mkdir(parents=True, exist_ok=True)
                save_arrays(self.files, folder / f"task_{each.task:04}.npy", {"result": each.result})
            if self.stop_on_inf and each.infinity:
                return report | {"stopped": traced_report(each)}
        return report
