"""The cache key of a kernel's source code.

Numba compiles imported functions and constants into a kernel, but checks only the kernel's own file for changes. The
fingerprint covers every module of the package that the kernel's module imports, directly or indirectly. Imports are
read from bytecode and resolved by the import system's finders. No module is executed, so the result is independent of
the import order and of the installation's location. Dynamic imports (`importlib`, lazy attributes) are not followed.
"""

import dis
import functools
import importlib.util
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from itertools import accumulate
from modulefinder import ModuleFinder
from types import CodeType
from typing import Any, cast

from item2vec.index.kernels.numba_compat.cache import compute_digest


@functools.cache
def _find_spec(module_name: str) -> ModuleSpec | None:
    """Locate a module, or return None. Unlike `importlib.util.find_spec`, do not import its parent packages."""
    parent_name = module_name.rpartition(".")[0]
    search_path = getattr(_find_spec(parent_name), "submodule_search_locations", None) if parent_name else None
    if parent_name and search_path is None:
        return None
    return next(filter(None, (finder.find_spec(module_name, search_path) for finder in sys.meta_path)), None)


def _scan_imports(code: Any, package: str | None) -> Iterator[str]:
    """Yield the absolute names that `code` and its nested functions import. Some are attributes, not modules."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _scan_imports(constant, package)
    if dis.opmap["IMPORT_NAME"] not in code.co_code[::2]:  # most functions; decoding them would slow down start-up
        return
    for operation, operands in ModuleFinder().scan_opcodes(code):
        if operation != "store":
            level, members, name = cast(Any, operands if operation == "relative_import" else (0, *operands))
            name = importlib.util.resolve_name("." * level + name, package)
            if members is None:  # `import a.b` gives access to both `a` and `a.b`
                yield from accumulate(name.split("."), "{}.{}".format)
            else:
                yield from (name, *(f"{name}.{member}" for member in members))


@functools.cache
def _read_module(name: str, path: str, package: str | None, root_package: str) -> tuple[str, list[ModuleSpec]]:
    """Return the digest of a module's name and source, and the modules of `root_package` that it imports."""
    loader = SourceFileLoader(name, path)
    imported_names = _scan_imports(loader.get_code(name), package)  # from the .pyc file, if there is one
    specs = (_find_spec(imported) for imported in imported_names if imported.partition(".")[0] == root_package)
    return compute_digest(name, loader.get_source(name)), [spec for spec in specs if spec and spec.has_location]


@functools.cache
def compute_fingerprint(name: str, path: str, package: str | None, root_package: str = "item2vec") -> str:
    """Return a digest of the names and sources of a module and of its transitive imports within `root_package`.

    `name`, `path` and `package` are the module's `__name__`, `__file__` and `__package__`.
    """
    digests, pending = {}, [(name, path, package)]
    while pending:
        module = pending.pop()
        if module not in digests:
            digests[module], imports = _read_module(*module, root_package)
            pending += [(spec.name, str(spec.origin), spec.parent) for spec in imports]
    return compute_digest(sorted(set(digests.values())))
