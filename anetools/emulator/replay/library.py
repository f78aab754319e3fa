"""The kernels' machine code: built once for each machine by processes of its own, cached on disk, and loaded on use.

So a run never imports numba, and a first one reads its model while the kernels are compiled.
"""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import RLock
from typing import Any

from anetools.base.errors import warn
from anetools.emulator.replay.records import KERNELS

_CHECKSUM_BYTES = 4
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
def _folder() -> Path:
    """Where none can be written, each process builds the kernels for itself."""
    with suppress(OSError, RuntimeError):
        cache_home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(cache_home, "anetools", "kernels").absolute()
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK) or all((folder / _name(part)).exists() for part in KERNELS):
            return folder
    folder = Path(tempfile.mkdtemp(prefix="anetools-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def _name(part: str) -> str:
    here = Path(__file__).parent
    sources = [*sorted(here.with_name("kernels").glob("*.py")), here / "records.py"]
    sources += [here.parents[1] / "numerics" / name for name in ("mac.py", "fp16.py", "masks.py")]
    machine = repr((_llvm().get_process_triple(), cpu(), _llvm().llvm_version_info)).encode()
    return f"{part}-{zlib.crc32(machine):08x}-{zlib.crc32(b''.join(map(Path.read_bytes, sources))):08x}.o"


def with_checksum(code: bytes) -> bytes:
    return code + zlib.crc32(code).to_bytes(_CHECKSUM_BYTES, "little")


def _cached(part: str) -> bytes | None:
    try:
        data = (_folder() / _name(part)).read_bytes()
    except OSError:
        return None
    code = data[:-_CHECKSUM_BYTES]
    return code if code and with_checksum(code) == data else None


def is_enabled() -> bool:
    return os.environ.get("NUMBA_DISABLE_JIT", "0") in ("", "0")


def is_cached() -> bool:
    return is_enabled() and all(map(_cached, KERNELS))


def start_building() -> None:
    """Returns at once. Only what the cache lacks is built."""
    with _lock, suppress(OSError):
        for part in KERNELS if is_enabled() else ():
            if part not in _builders and not _cached(part):
                command = sys.executable, "-P", "-m", "anetools.emulator.kernels.build", part, _folder() / _name(part)
                environment = os.environ | {
                    "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
                    "OPENBLAS_NUM_THREADS": "1",
                }
                quiet = subprocess.DEVNULL  # and in a session of its own, so that a Ctrl-C that is caught spares it
                _builders[part] = subprocess.Popen(
                    command, stdin=quiet, stdout=quiet, stderr=subprocess.PIPE, env=environment, start_new_session=True
                )


@atexit.register
def _stop_building() -> None:
    for builder in _builders.values():
        with builder:
            builder.kill()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)
    os.register_at_fork(after_in_child=_builders.clear)


@cache
def _machine_code() -> dict[str, bytes]:
    """Empty if the kernels cannot be had."""
    start_building()
    said = b"".join(builder.communicate()[1] for builder in _builders.values())
    _builders.clear()
    found = {part: code for part in KERNELS if (code := _cached(part))}
    if len(found) == len(KERNELS):
        return found
    reason = (said.decode(errors="replace").strip().splitlines() or ["no process could be started"])[-1]
    warn(f"the emulator's kernels could not be compiled ({reason}); results are the same, but take far longer")
    return {}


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
