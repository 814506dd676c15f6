"""The on-disk format of an artifact: a directory of memory-mapped parts, and a manifest with their checksums."""

import hashlib
import io
import json
import math
import mmap
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import faiss
import numpy as np
import pyarrow as pa
import xxhash

from item2vec.index.core.errors import CorruptionError, StoreError
from item2vec.index.store.backends.filesystem import DirectoryLock, create_file
from item2vec.index.store.backends.local_copy import SharedCopy
from item2vec.index.store.migrations import FORMAT_VERSION
from item2vec.index.store.parts import make_missing_part_error

WRITE_THREAD_COUNT = 4  # so that hashing a part overlaps with waiting for the disk
MANIFEST_FILE = "manifest.json"
MAX_NPY_HEADER_BYTES = 2**16 + 10
Checksums = dict[str, str]  # by file name


@dataclass
class Bundle:
    """`parts` are NumPy arrays, Arrow tables or a FAISS index. Nothing is pickled."""

    manifest: dict[str, Any]
    parts: dict[str, Any]
    name: str = "unpublished"
    format_version: int = FORMAT_VERSION
    checksums: Checksums = field(default_factory=dict)
    # The directory lock, then the copy and the memory maps that the parts depend on.
    open_resources: list[Any] = field(default_factory=list, repr=False)

    def build_manifest(self) -> dict[str, Any]:
        """Return the content of manifest.json, without its list of parts and its signature."""
        return {"format": self.format_version, "version": self.name, **self.manifest, "checksums": self.checksums}

    def write_directory(self, directory: Path) -> None:
        paths = [directory / (name + _get_file_suffix(part)) for name, part in self.parts.items()]
        with ThreadPoolExecutor(WRITE_THREAD_COUNT) as executor:
            checksums = executor.map(_write_part_file, paths, self.parts.values())
            self.checksums.update(zip((path.name for path in paths), checksums, strict=True))
        with create_file(directory / MANIFEST_FILE) as file:
            file.write(_serialize_with_signature(self.build_manifest() | {"parts": list(self.parts)}))

    @classmethod
    def from_directory(cls, directory: Path, copy: bool = False) -> "Bundle":
        """Verify every checksum, then memory-map the parts, or with `copy` a private copy of them.

        The bundle locks `directory` against pruning until it is collected. Raise `CorruptionError` with a message
        that the caller prefixes with the bundle's name.
        """
        try:
            lock = DirectoryLock(directory)
            manifest = parse_manifest((directory / MANIFEST_FILE).read_bytes())
            checksums = manifest.pop("checksums", {})
            _verify_checksums(directory, checksums)
            contents, shared_copy = (
                _copy_and_map_files(directory, checksums) if copy else (_map_files(directory, checksums), None)
            )
        except OSError as error:
            raise CorruptionError(
                f"cannot be read: {Path(error.filename or directory).name}: {error.strerror}"
            ) from None
        parts = {Path(name).stem: _parse_part(name, content) for name, content in contents.items()}
        format_version = manifest.pop("format")
        manifest.pop("version", None)
        return cls(manifest, parts, directory.name, format_version, checksums, [lock, shared_copy, contents])


def parse_manifest(content: bytes) -> dict[str, Any]:
    """Parse manifest.json. Raise `CorruptionError` for a wrong signature, a newer format or a missing part."""
    try:
        manifest = dict(json.loads(content))
    except (ValueError, TypeError):
        manifest = {}
    manifest.pop("signature", None)
    if _serialize_with_signature(manifest) != content:
        raise _make_checksum_error(MANIFEST_FILE)
    if manifest["format"] > FORMAT_VERSION:
        raise CorruptionError(
            f"has format {manifest['format']}, and this release reads up to {FORMAT_VERSION}: upgrade item2vec"
        )
    # Many parts are optional, so only this list distinguishes a part that was never written from a lost one.
    for part in manifest.pop("parts", []):
        if part not in {Path(file_name).stem for file_name in manifest.get("checksums", {})}:
            raise make_missing_part_error(part)
    return manifest


def _hash_document(document: dict[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(document).encode())


def _serialize_with_signature(manifest: dict[str, Any]) -> bytes:
    return json.dumps({**manifest, "signature": _hash_document(manifest)}, indent=1).encode()


def _compute_checksum(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def _make_checksum_error(file_name: str) -> CorruptionError:
    return CorruptionError(f"is damaged: {file_name} fails its checksum")


def _write_part_file(path: Path, part: Any) -> str:
    """Write `part` to `path`, and return the file's checksum."""
    with create_file(path) as file:
        _write_part(part, file)
    return _compute_checksum(path)


def _verify_checksums(directory: Path, checksums: Checksums) -> None:
    for name, checksum in checksums.items():
        if _compute_checksum(directory / name) != checksum:
            raise _make_checksum_error(name)


def _map_files(directory: Path, checksums: Checksums) -> dict[str, np.ndarray]:
    return {name: np.asarray(np.memmap(directory / name, mode="r")) for name in checksums}


def _copy_and_map_files(directory: Path, checksums: Checksums) -> tuple[dict[str, np.ndarray], SharedCopy | None]:
    """Map a private copy of the files, so that later writes to `directory` cannot affect the returned arrays."""
    try:
        copy = SharedCopy(directory, checksums, _hash_document(checksums))
        _verify_checksums(copy.directory, checksums)
        return _map_files(copy.directory, checksums), copy
    except (OSError, StoreError):  # a full or read-only disk must not prevent a service from starting
        return {name: _read_into_memory(directory / name, checksum) for name, checksum in checksums.items()}, None


def _read_into_memory(path: Path, checksum: str) -> np.ndarray:
    with path.open("rb") as file:
        memory = mmap.mmap(-1, max(path.stat().st_size, 1))  # page-aligned, like a mapped file
        file.readinto(memory)
    if xxhash.xxh3_128_hexdigest(memory) != checksum:
        raise _make_checksum_error(path.name)
    return np.frombuffer(memoryview(memory).toreadonly(), np.uint8)


def _get_file_suffix(part: Any) -> str:
    if isinstance(part, np.ndarray):
        return ".npy"
    return ".arrow" if isinstance(part, pa.Table) else ".faiss"


def _write_part(part: Any, file: IO[bytes]) -> None:
    if isinstance(part, np.ndarray):
        part = np.ascontiguousarray(part)  # `np.save` would report a full disk without its cause
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(part))
        file.write(part.reshape(-1).view(np.uint8).data)
    elif isinstance(part, pa.Table):
        with pa.ipc.new_file(file, part.schema) as writer:
            writer.write_table(part.combine_chunks())
    else:
        faiss.write_index(part, faiss.PyCallbackIOWriter(file.write))  # its own file I/O fails on some non-ASCII paths


def _parse_part(file_name: str, content: np.ndarray) -> Any:
    """Return the array, table or FAISS index in `content` as a zero-copy view."""
    if file_name.endswith(".npy"):
        header = io.BytesIO(content[:MAX_NPY_HEADER_BYTES].tobytes())
        np.lib.format.read_magic(header)
        shape, _, dtype = np.lib.format.read_array_header_1_0(header)
        return np.frombuffer(content.data, dtype, math.prod(shape), header.tell()).reshape(shape)
    if file_name.endswith(".arrow"):
        return pa.ipc.open_file(pa.py_buffer(content)).read_all()
    return faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(content), content.size), faiss.IO_FLAG_MMAP_IFC)
