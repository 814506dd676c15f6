"""Subclasses of Numba's compiler that avoid redundant compilation.

By default, Numba optimises every function and generates machine code for it, repeats both steps for the copy that it
links into each caller, and recompiles a function for each literal argument. Here only a *kernel*, which Python may
call, is optimised and lowered to machine code. Its *subroutines* get a few cheap passes and are linked into it, and
other kernels call it by its symbol. Overridden names with an underscore are private to Numba; every kernel's tests
exercise them.
"""

import functools
import gc
import importlib
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

from llvmlite import binding as llvm
from numba.core import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.extending import overload_method

from item2vec.index.kernels.numba_compat.cache import KernelCache, compute_digest

# `fastmath=True` would let LLVM assume that no value is NaN or infinite.
_BASE_OPTIONS = {"fastmath": {"contract", "reassoc", "nsz", "arcp"}, "error_model": "numpy", "no_cfunc_wrapper": True}
SUBROUTINE_OPTIONS = {**_BASE_OPTIONS, "no_cpython_wrapper": True}
INLINE_OPTIONS = {**SUBROUTINE_OPTIONS, "forceinline": True, "_nrt": False}


class _Callee(NamedTuple):
    """A kernel and its argument types, as recorded in the cache entries of its callers."""

    module: str
    name: str
    argument_types: tuple[Any, ...]

    @property
    def symbol(self) -> str:
        """A stable symbol name. Numba's own differs between processes."""
        return f"item2vec_{compute_digest(self)}"

    def load_kernel(self) -> None:
        getattr(importlib.import_module(self.module), self.name).compile(self.argument_types)


class _BaseLibrary(JITCodeLibrary):
    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.callees: dict[str, _Callee] = {}  # keyed by Numba's symbol name

    def add_linking_library(self, library: Any) -> None:
        if hasattr(library, "as_callee"):
            self.callees.update(library.as_callee)
        else:
            self.callees.update(getattr(library, "callees", {}))
            super().add_linking_library(library)

    def _optimize_functions(self, module: Any) -> None:
        """Run only the passes that shrink the code to be linked, and remove most reference counting."""
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_refprune_pass()
        passes.run(module, self._codegen._pass_builder())


def _replace_linkage(module: Any, old_linkage: llvm.Linkage, new_linkage: llvm.Linkage) -> None:
    for function in module.functions:
        if function.linkage == old_linkage and not function.is_declaration:
            function.linkage = new_linkage


class _SubroutineLibrary(_BaseLibrary):
    """A library that is never added to LLVM's execution engine, so it has no address and no Numba environment."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        _replace_linkage(self._final_module, llvm.Linkage.external, llvm.Linkage.linkonce_odr)

    def _finalize_final_module(self) -> None:
        self._shared_module, self._finalized = self._final_module, True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _KernelLibrary(_BaseLibrary):
    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.enable_object_caching()

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.name in self.callees:
                function.name = self.callees[function.name].symbol
        _replace_linkage(self._final_module, llvm.Linkage.linkonce_odr, llvm.Linkage.internal)
        passes, builder = self._codegen._module_pass_manager()
        # Reference counts are local to a call, so they need no atomic operations, which took 10% of a list's time.
        passes.add_lower_atomic_pass()
        passes.run(self._final_module, builder)
        self._shared_module = self._final_module.clone()  # code generation makes the original CPU-specific
        _replace_linkage(self._shared_module, llvm.Linkage.external, llvm.Linkage.linkonce_odr)


class _KernelCompiler(Compiler):
    def _compile_bytecode(self) -> Any:
        """Compile the kernel. Treat all that it calls as subroutines, including Numba's own `np.empty` and `max`."""
        codegen = self.state.targetctx.codegen()
        self.state.library = library = _KernelLibrary(codegen, self.state.func_id.func_qualname)
        with _use_library_class(_SubroutineLibrary), _disable_gc():
            result = super()._compile_bytecode()
        result.reload_init.extend(callee.load_kernel for callee in library.callees.values())
        return result


@contextmanager
def _use_library_class(library_class: type) -> Iterator[None]:
    """Make Numba create its code libraries as `library_class`. The caller must hold the global compiler lock."""
    codegen = cpu_target.target_context.codegen()
    original, codegen.create_library = codegen.create_library, functools.partial(library_class, codegen)
    try:
        yield
    finally:
        codegen.create_library = original


@contextmanager
def _disable_gc() -> Iterator[None]:
    """Suspend garbage collection. Numba creates millions of long-lived objects, and scanning them costs 10%."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _normalize_type(numba_type: Any) -> Any:
    """Map literals and int32 to their general type, so that they share one specialisation."""
    numba_type = types.unliteral(numba_type)
    return types.int64 if numba_type == types.int32 else numba_type


class Subroutine(CPUDispatcher):
    def __init__(self, function: Any, options: dict[str, Any], compiler: type = Compiler) -> None:
        super().__init__(function, {}, {**options, "nopython": True}, compiler)

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        return super().get_call_template(tuple(map(_normalize_type, arguments)), keywords)


class Kernel(Subroutine):
    def __init__(self, function: Any, fingerprint: str) -> None:
        super().__init__(function, {**_BASE_OPTIONS, "nogil": True}, _KernelCompiler)
        self.cache = self._cache = KernelCache(function.__name__, fingerprint)

    def compile(self, signature: Any) -> Any:
        if signature in self.overloads:
            return self.overloads[signature].entry_point
        with global_compiler_lock, self.cache.lock_signature(signature):
            self.targetctx.refresh()  # the first call compiles Numba's runtime, which needs the default library class
            with _use_library_class(_KernelLibrary):
                return super().compile(signature)

    def add_overload(self, result: Any) -> None:
        callee, name = _Callee(self.__module__, self.__name__, result.signature.args), result.fndesc.llvm_func_name
        llvm.add_symbol(callee.symbol, result.library.get_pointer_to_function(name))
        result.library.as_callee = {name: callee}
        super().add_overload(result)


@functools.cache
def declare_method(name: str, parameter_names: tuple[str, ...]) -> None:
    """Register the method `name` for all named tuples. Each tuple's own Python method is its implementation."""

    def get_implementation(self: Any, *_: Any) -> Any:
        return getattr(self.instance_class, name, None)

    cast(Any, get_implementation).__signature__ = inspect.Signature(
        [inspect.Parameter(parameter, inspect.Parameter.POSITIONAL_OR_KEYWORD) for parameter in parameter_names]
    )
    overload_method(types.BaseNamedTuple, name, strict=False, jit_options=INLINE_OPTIONS)(get_implementation)
