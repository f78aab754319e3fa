"""A shorter way through LLVM than numba's own, since a first run waits for it.

numba optimises each function three times and makes machine code for it, again at every level of calls. Here a kernel
is optimised once, after its parts are inlined. The methods that do this are private to numba: should it rename
them, a first run only gets slower.
"""

# mypy: disable-error-code="no-untyped-call"

from typing import Any

from llvmlite import binding as llvm  # type: ignore[import-untyped]
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Library(JITCodeLibrary):
    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = str(self.codegen.target_data)


class _KernelLibrary(_Library):
    def _optimize_final_module(self) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False  # the kernels use vectors already
        triple, cpu, features = self.codegen.magic_tuple()
        machine = llvm.Target.from_triple(triple).create_target_machine(cpu, features)
        builder = llvm.create_pass_builder(machine, options)
        builder.getModulePassManager().run(self._final_module, builder)


class _PartLibrary(_Library):
    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and b"alwaysinline" in function.attributes:
                function.linkage = "available_externally"  # which gets no machine code of its own


class KernelCompiler(Compiler):
    library_class: type[_Library] = _KernelLibrary

    def compile_extra(self, func: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


class PartCompiler(KernelCompiler):
    """Leaves a function as LLVM code for the kernels that call it."""

    library_class = _PartLibrary


class KernelCache(FunctionCache):
    """Before it loads anything, numba imports all that it could compile, and SciPy. A kernel needs none of that."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return self._load_overload(sig, target_context)
        except (AttributeError, OSError):
            return super().load_overload(sig, target_context)
