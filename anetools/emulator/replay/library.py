"""The kernels' machine code: built once for each machine by processes of its own, cached on disk, and loaded on use.

So a run never imports numba, and a first one reads its model while the kernels are compiled.
"""

import atexit
import os
import subprocess
import sys
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import RLock
from typing import Any

from anetools.base.errors import warn
from anetools.base.files.cache import code_folder, is_trusted
from anetools.emulator.replay.records import KERNELS

_CHECKSUM_BYTES = 4
# Takes anetools, and nothing else, from the folder that this copy lies in.
_BUILD = """
import sys
from importlib import machinery, util
spec = machinery.PathFinder.find_spec("anetools", [sys.argv[1]])
sys.modules["anetools"] = util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["anetools"])
from anetools.emulator.kernels.build import main
main(*sys.argv[2:])
"""
_lock = RLock()
_builders: dict[str, "subprocess.Popen[bytes]"] = {}


def _llvm() -> Any:
    from llvmlite import binding  # type: ignore[import-untyped]

    return binding


@cache
def cpu() -> tuple[str, str]:
    """The name and the features of the CPU to compile for, as numba's variables or the machine state them."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if name == "generic" else _llvm().get_host_cpu_features().flatten()
    return name or _llvm().get_host_cpu_name(), features


def target_machine() -> Any:
    llvm = _llvm()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    reloc = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(*cpu(), opt=2, reloc=reloc, codemodel="jitdefault", jit=True)


@cache
def _folder() -> Path | None:
    """Without one, each process builds the kernels for itself."""
    stated = os.environ.get("NUMBA_CACHE_DIR")
    return code_folder("kernels", home=stated and os.path.abspath(stated))


@cache
def _name(part: str) -> str:
    here = Path(__file__).parent
    sources = [*sorted(here.with_name("kernels").glob("*.py")), here / "records.py"]
    sources += [here.parents[1] / "numerics" / name for name in ("mac.py", "fp16.py", "masks.py")]
    machine = repr((_llvm().get_process_triple(), cpu(), _llvm().llvm_version_info)).encode()
    return f"{part}-{zlib.crc32(machine):08x}-{zlib.crc32(b''.join(map(Path.read_bytes, sources))):08x}.o"


def with_checksum(code: bytes) -> bytes:
    return code + zlib.crc32(code).to_bytes(_CHECKSUM_BYTES, "little")


def _checked(data: bytes) -> bytes | None:
    code = data[:-_CHECKSUM_BYTES]
    return code if code and with_checksum(code) == data else None


def _cached(part: str) -> bytes | None:
    with suppress(Exception):  # llvmlite's too, which `_machine_code` reports
        if (folder := _folder()) and is_trusted(file := folder / _name(part)):
            return _checked(file.read_bytes())
    return None


def is_enabled() -> bool:
    return os.environ.get("NUMBA_DISABLE_JIT", "0") in ("", "0")


def is_cached() -> bool:
    return is_enabled() and all(map(_cached, KERNELS))


def start_building() -> None:
    """Returns at once. Only what the cache lacks is built."""
    with _lock, suppress(Exception):  # it is reported once the kernels are needed
        _start_builders()


def _start_builders() -> None:
    for part in KERNELS if is_enabled() else ():
        if part not in _builders and not _cached(part):
            package, folder = Path(__file__).absolute().parents[2], _folder()
            files = [folder / _name(part)] if folder else []
            _builders[part] = subprocess.Popen(
                [sys.executable, "-P", "-c", _BUILD, package.parent, part, *files],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=package,  # numba reads settings from the current folder
                env=os.environ | {"PYTHONPATH": _import_path(), "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # so that a Ctrl-C that is caught spares it
            )


def _import_path() -> str:
    """Ours without the current folder, which `python -c` and `-m` put there, and where anybody's files may lie."""
    folders = [each for each in map(str, sys.path) if os.path.isabs(each) and os.pathsep not in each]
    with suppress(FileNotFoundError):  # it may have been removed
        folders = [each for each in folders if os.path.realpath(each) != os.getcwd()]
    return os.pathsep.join(folders)


@atexit.register
def _stop_building() -> None:
    for builder in _builders.values():
        with builder:
            builder.kill()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
    os.register_at_fork(after_in_child=_builders.clear)


def _built(part: str) -> bytes:
    """A builder that cannot write to the cache prints the code, as its last line."""
    printed, said = _builders[part].communicate() if part in _builders else (b"", b"")
    if code := _cached(part):
        return code
    with suppress(ValueError):
        if code := _checked(bytes.fromhex(printed.rpartition(b"\n")[2].decode())):
            return code
    raise RuntimeError((said.decode(errors="replace").strip().splitlines() or ["their build gave no code"])[-1])


@cache
def _machine_code() -> dict[str, bytes]:
    """Empty if the kernels cannot be had."""
    try:
        _start_builders()
        found = {part: _built(part) for part in KERNELS}
        target_machine()
    except Exception as error:  # whatever numba and llvmlite lack, NumPy can do the work
        warn(f"the emulator's kernels could not be compiled ({error}); results are the same, but take far longer")
        found = {}
    _stop_building()
    _builders.clear()
    return found


def is_available() -> bool:
    """Waits for the kernels, if they are still to be built."""
    with _lock:
        return is_enabled() and bool(_machine_code())


@cache
def _addresses(part: str) -> dict[Any, int]:
    llvm = _llvm()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(_machine_code()[part]))
    engine.finalize_object()
    addresses = {record: engine.get_function_address(record.__name__) for record in KERNELS[part]}
    engine.detach()  # so that it is never freed under a thread that still runs its code
    return addresses


@cache
def address_of(record: type) -> int:
    """The kernel that takes this kind of record."""
    (part,) = (part for part, records in KERNELS.items() if record in records)
    with _lock:
        return _addresses(part)[record]
