"""Compiling one part of the kernels, in a process that `replay.library` starts."""

# mypy: disable-error-code="no-untyped-call"

import gc
import os
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from llvmlite import binding as llvm  # type: ignore[import-untyped]

from anetools.emulator.replay.library import target_machine, with_checksum
from anetools.emulator.replay.records import KERNELS

_MODULES = "threads", "moves", "planar", "panels", "dots"


def build(part: str) -> bytes:
    """numba only translates. A kernel is optimised once, after its parts are inlined."""
    os.environ["NUMBA_OPT"] = "0"
    numba, compiler = import_module("numba"), import_module("anetools.emulator.kernels.compiler")
    for name in _MODULES:
        import_module(f"anetools.emulator.kernels.{name}")

    machine, whole = target_machine(), llvm.parse_assembly("")
    whole.triple, whole.data_layout = machine.triple, str(machine.target_data)
    for record in KERNELS[part]:
        compiled = numba.cfunc("int64(int64, int64, int64, int64)", **compiler.OPTIONS)(compiler.SOURCES[record])
        module = llvm.parse_assembly(compiled.inspect_llvm())
        for function in module.functions:
            if function.name == compiled.native_name:
                function.name = record.__name__
            elif not function.is_declaration:
                function.linkage = "internal"
        for variable in module.global_variables:
            if not variable.is_declaration:
                variable.linkage = "internal"
        whole.link_in(module)

    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False  # the kernels use vectors already
    options.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(whole, passes)
    needed = {each.name for each in whole.functions if each.is_declaration and not each.name.startswith("llvm.")}
    assert not needed, f"a kernel may raise an exception, since it needs {needed}"
    return bytes(machine.emit_object(whole))


def _save(data: bytes, file: str) -> bool:
    """Under another name first, since several processes may build at once."""
    draft = Path(f"{file}.{os.urandom(6).hex()}")
    try:
        draft.touch(0o644, exist_ok=False)
        draft.write_bytes(data)
        draft.replace(file)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        return False
    return True


def main(part: str, file: str | None = None) -> None:
    gc.disable()
    data = with_checksum(build(part))
    if not (file and _save(data, file)):
        print(f"\n{data.hex()}", end="", flush=True)
    os._exit(0)  # a run is waiting, and numba's objects take long to free
