"""Decorators that compile functions with Numba, and low-overhead calls from Python into the compiled code."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import numba
import numpy as np

from item2vec.index.kernels.fingerprint import compute_fingerprint
from item2vec.index.kernels.numba_compat import compiler
from item2vec.index.kernels.numba_compat.intrinsics import cast_to_bytes, make_dispatcher  # noqa: F401 (re-exported)

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a function that Python and other kernels can call. It releases the GIL.

    It is compiled on the first call, and cached on disk if the cache directory is writable.
    """
    package = function.__globals__.get("__package__")
    fingerprint = compute_fingerprint(function.__module__, inspect.getfile(function), package)
    return cast(F, compiler.Kernel(function, fingerprint))


def subroutine(function: F) -> F:
    """Compile a function that is linked into each kernel that calls it. Python cannot call it."""
    return cast(F, compiler.Subroutine(function, compiler.SUBROUTINE_OPTIONS))


def inline(function: F) -> F:
    """Compile a subroutine for an inner loop. It has no reference counting, so it cannot create or return an array."""
    return cast(F, compiler.Subroutine(function, compiler.INLINE_OPTIONS))


def inline_method(function: F) -> F:
    """Let kernels call this method of a `NamedTuple`, compiled as with `inline`.

    Numba registers the name for all named tuples: no field may have it, and all methods that have it need identical
    parameter names.
    """
    compiler.declare_method(function.__name__, tuple(inspect.signature(function).parameters))
    return function


def compile_entry_point(function: F, *examples: Any) -> F:
    """Compile a kernel for the types of the arguments `examples`, and return its entry point.

    The entry point bypasses Numba's type dispatch, so every call must pass exactly those types.
    """
    return cast(F, cast(Any, function).compile(tuple(map(numba.typeof, examples))))


def cache_entry_points(
    make_leading_examples: Callable[[], tuple[Any, ...]], examples: Mapping[Any, tuple[Any, ...]]
) -> Callable[[Any], Any]:
    """Return a function from a kernel to its entry point, which it compiles or loads on first use.

    The example arguments of a kernel `function` are `make_leading_examples()`, followed by `examples[function]`.
    """
    return functools.cache(
        lambda function: compile_entry_point(function, *make_leading_examples(), *examples[function])
    )


def make_readonly(array: np.ndarray) -> np.ndarray:
    """Return a read-only view. Memory-mapped arrays are read-only, and a writable one would be another Numba type."""
    view = array.view()
    view.flags.writeable = False
    return view
