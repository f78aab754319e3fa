"""The preloaded library: built on first use, cached, and put into a command's environment."""

import hashlib
import os
import platform
import subprocess
from importlib.util import find_spec
from pathlib import Path

from anetools.base.errors import AneError
from anetools.base.files.cache import code_folder, is_trusted

_HERE = Path(__file__).parent
_SOURCE = _HERE / "preload.c"
_FLAGS = ("-shared", "-fPIC", "-O2")
_BINDING_NEEDS = ("anetools", "construct", "numpy", "yaml")


def is_listable(path: Path) -> bool:
    """LD_PRELOAD splits at spaces and colons, and has no escape."""
    return not set(str(path)) & set(" :")


def library(fallback: Path) -> Path:
    """`fallback` is the folder to build in where there can be no cache."""
    identity = _SOURCE.read_bytes() + repr((_FLAGS, platform.machine(), platform.libc_ver())).encode()
    name = f"preload-{hashlib.sha256(identity).hexdigest()[:16]}.so"
    path = (_cache() or fallback) / name
    if os.path.lexists(path) and not is_trusted(path):
        path = fallback / name
    if not path.exists():
        _build(path)
    return path


def _cache() -> Path | None:
    folder = code_folder()
    return folder if folder and is_listable(folder) and os.access(folder, os.W_OK) else None


def make_node_folder(private: Path) -> None:
    """What a client that lists /dev/accel is shown, beside the socket."""
    (private / "accel").mkdir()
    (private / "accel" / "accel0").symlink_to(os.devnull)


def _build(path: Path) -> None:
    """Under another name first, since several commands may start at once."""
    partial = path.with_suffix(f".{os.urandom(6).hex()}.tmp")
    try:
        command = ["cc", *_FLAGS, "-o", str(partial), str(_SOURCE), "-ldl"]
        built = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if built.returncode:
            lines = built.stderr.splitlines() or [f"status {built.returncode}"]
            first = next((line for line in lines if "error" in line), lines[-1])
            raise AneError(f"cc could not build the device's library: {first}")
        partial.chmod(0o700)
        partial.replace(path)
    except FileNotFoundError:
        raise AneError("found no C compiler, expected `cc` on the PATH to build the device's library once") from None
    finally:
        partial.unlink(missing_ok=True)


def environment(built: Path, socket: Path, key: str) -> dict[str, str]:
    """Ours, with what a command needs to find the device. What the user has set comes first."""
    origins = (spec.origin for spec in map(find_spec, _BINDING_NEEDS) if spec)
    packages = dict.fromkeys(str(Path(origin).parents[1]) for origin in origins if origin)
    settings = {"ANE_DEVICE_SOCKET": str(socket), "ANE_DEVICE_KEY": key, "ANE_DEVICE_PACKAGES": ":".join(packages)}
    added = {
        "LD_PRELOAD": str(built),
        "PYTHONPATH": str(_HERE / "python"),
        "ASAN_OPTIONS": "verify_asan_link_order=0",  # or a sanitized client refuses to start behind our library
    }
    for name, value in added.items():
        settings[name] = f"{os.environ[name]}:{value}" if os.environ.get(name) else value
    return {**os.environ, **settings}
