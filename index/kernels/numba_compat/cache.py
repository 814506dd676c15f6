"""The disk cache of compiled kernels: the user's directory, and the one that `item2vec compile` installs.

It replaces Numba's cache, which must be writable to be read, serves one CPU model, and relies on file modification
times, which container images do not preserve.
"""

import hashlib
import os
import pickle
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numba
import platformdirs
import xxhash
from filelock import FileLock
from llvmlite.binding import get_process_triple
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

INSTALLED_CACHE_DIRECTORY = Path(sys.prefix, "share", "item2vec")
IS_BITCODE_PORTABLE = get_process_triple().startswith("x86_64")  # ARM bitcode may use CPU-specific vector types
FILE_FORMAT = 2  # a checksum, then a pickle; hashed into the directory name, so formats never share a file
CHECKSUM_BYTES = 8


def get_kernel_cache_directory() -> Path:
    return Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("item2vec"))


def compute_digest(*values: Any) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of `repr(values)`."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _get_cpu_digest() -> str:
    return compute_digest(cpu_target.target_context.codegen().magic_tuple())


def _strip_machine_code(library: tuple[str, str, tuple[bytes, bytes]]) -> tuple[str, str, bytes]:
    """Keep only a serialised library's bitcode. LLVM lowers it for this CPU in a tenth of the compilation time."""
    name, _, (_, bitcode) = library
    return name, "bitcode", bitcode


def _read_verified(path: Path) -> bytes | None:
    """Return the file's payload, or None if it is unreadable or fails its checksum.

    Damage inside the machine code is invisible to pickle, and would crash the process or change its results.
    """
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, payload = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
    return payload if xxhash.xxh3_64_digest(payload) == checksum else None


class KernelCache(NullCache):
    """The cache of one kernel. `fingerprint` is a digest of all the source code that is compiled into it."""

    def __init__(self, name: str, fingerprint: str) -> None:
        self._name, self._fingerprint = name, fingerprint

    def _get_directory(self, root: Path) -> Path:
        toolchain = numba.__version__, sys.implementation.cache_tag, get_process_triple()
        return root / compute_digest(FILE_FORMAT, self._fingerprint, toolchain)

    def _get_path(self, root: Path, signature: Any) -> Path:
        return self._get_directory(root) / f"{self._name}-{_get_cpu_digest()}-{compute_digest(signature)}.nbc"

    def _find_installed_files(self, signature_digest: str = "*") -> list[Path]:
        """Return the installed files that this CPU can use, exact matches first."""
        cpu_pattern = "*" if IS_BITCODE_PORTABLE else _get_cpu_digest()
        paths = self._get_directory(INSTALLED_CACHE_DIRECTORY).glob(
            f"{self._name}-{cpu_pattern}-{signature_digest}.nbc"
        )
        return sorted(paths, key=lambda path: _get_cpu_digest() not in path.name)

    def needs_compilation(self) -> bool:
        """Return whether no signature of the kernel is cached yet, and the cache directory is writable."""
        directory = self._get_directory(get_kernel_cache_directory())
        if any(directory.glob(f"{self._name}-{_get_cpu_digest()}-*.nbc")) or self._find_installed_files():
            return False
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
        return os.access(directory, os.W_OK)

    @contextmanager
    def lock_signature(self, signature: Any) -> Iterator[None]:
        """Hold an inter-process lock, so that one process compiles `signature` and the others load the result."""
        path = self._get_path(get_kernel_cache_directory(), signature)
        with ExitStack() as stack:
            with suppress(OSError):  # on a read-only file system, every process compiles
                path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(path.with_suffix(".lock")))
            yield

    def load_overload(self, signature: Any, context: Any) -> Any:
        user_path = self._get_path(get_kernel_cache_directory(), signature)
        for path in (user_path, *self._find_installed_files(compute_digest(signature))):
            payload = _read_verified(path)
            if payload is None:
                continue
            library, *rest = pickle.loads(payload)
            if path.name == user_path.name:
                return CompileResult._rebuild(context, library, *rest)
            result = CompileResult._rebuild(context, _strip_machine_code(library), *rest)
            self.save_overload(signature, result)
            return result
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        assert not result.library.has_dynamic_globals, (
            f"{self._name} cannot be cached: it embeds an address or a large array"
        )
        path = self._get_path(get_kernel_cache_directory(), signature)
        temporary_path = path.with_suffix(f".{secrets.token_hex(8)}")
        payload = dumps(result._reduce())
        with suppress(OSError):
            temporary_path.write_bytes(xxhash.xxh3_64_digest(payload) + payload)
            temporary_path.replace(path)
