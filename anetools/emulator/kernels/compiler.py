"""How the kernels are compiled: on first use, once for all array layouts, and cached on disk."""

# mypy: disable-error-code="no-untyped-call"

import platform
import zlib
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

import numba
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock

from anetools.base.process import rare_collections
from anetools.emulator.kernels.pipeline import KernelCache, KernelCompiler, PartCompiler

Function = Callable[..., Any]

_CHOSEN_FEATURES = numba.config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = (get_host_cpu_features() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES).split(",")

CAN_COMPILE = not numba.config.DISABLE_JIT  # type: ignore[attr-defined]
"""The kernels are made of LLVM's vector instructions, so they cannot run as plain Python."""

HAS_LANE_MASKS = "+avx512bw" in _FEATURES

LANES = 64 if HAS_LANE_MASKS else 16
"""Elements in a vector. LLVM spreads one over several registers; a tile of four still fits the CPU's."""

CONVERTS_FP16 = "+f16c" in _FEATURES or platform.machine().lower() in ("arm64", "aarch64")

# Kernels never allocate, so they can do without reference counts.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINE_OPTIONS: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}


def source(dimensions: int) -> Any:
    """The type that accepts the words of any fp16 tensor, whatever its strides and flags."""
    return numba.types.Array(numba.uint16, dimensions, "A", readonly=True)


def target(dimensions: int) -> Any:
    """The type that accepts the words of any writable fp16 tensor."""
    return numba.types.Array(numba.uint16, dimensions, "A")


def dense(dtype: str, dimensions: int) -> Any:
    """The type of a C-contiguous array."""
    return numba.types.Array(getattr(numba, dtype), dimensions, "C")


PAIR = numba.types.UniTuple(numba.int64, 2)


def inline(function: Function) -> Function:
    """Compile a function as a part of the kernels that call it."""
    compiled: Function = numba.njit(pipeline_class=PartCompiler, **_INLINE_OPTIONS)(function)
    return compiled


def kernel(*argument_types: Any) -> Callable[[Function], Function]:
    """Compile a function for one signature when it is first called. It runs without the GIL."""

    def decorate(function: Function) -> Function:
        @cache
        def build() -> Any:
            # numba names cache files after the function, and would miss a change to the code it inlines.
            function.__qualname__ = f"{function.__name__}_{_source_checksum():08x}"
            with rare_collections():
                try:
                    return _compile(function, argument_types, cache=True)
                except (RuntimeError, OSError):  # no cache folder is writable
                    return _compile(function, argument_types, cache=False)

        # Threads that arrive during the build wait for it; later ones take no lock.
        compiled = cache(global_compiler_lock(build))
        return wraps(function)(lambda *arguments: compiled()(*arguments))

    return decorate


def _compile(function: Function, argument_types: tuple[Any, ...], *, cache: bool) -> Any:
    dispatcher: Any = numba.njit(nogil=True, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    if cache:
        dispatcher._cache = KernelCache(function)
    try:
        dispatcher.compile(argument_types)
    except Exception:  # unpickling a damaged cache file can raise anything; any other error comes again below
        dispatcher.recompile()  # which empties the cache's index
        dispatcher.compile(argument_types)
    dispatcher.disable_compile()
    return dispatcher


@cache
def _source_checksum() -> int:
    here = Path(__file__).parent
    files = [*sorted(here.glob("*.py")), *(here.parents[1] / "numerics" / name for name in ("mac.py", "fp16.py"))]
    return zlib.crc32(b"".join(file.read_bytes() for file in files))
