"""A private copy of a store directory, for a service to memory-map.

A process gets SIGBUS if a file that it has mapped is truncated. `cp` truncates each file that it overwrites, and no
permission prevents root from doing so. A service therefore maps a copy, which all its workers share.
"""

import shutil
import weakref
from collections.abc import Iterable
from pathlib import Path

import platformdirs

from item2vec.index.store.backends.filesystem import DirectoryLock, FilesystemBackend

# Linux caches writes of this size in huge pages, which speeds up random access to a mapped table.
COPY_BUFFER_BYTES = 2**22


def get_cache_directory() -> Path:
    return platformdirs.user_cache_path("item2vec")


class SharedCopy:
    """The copy is deleted when no process has a `SharedCopy` of it. `digest` identifies the files' content."""

    def __init__(self, source: Path, file_names: Iterable[str], digest: str) -> None:
        def copy_files(destination: Path) -> None:
            for name in file_names:
                with (source / name).open("rb") as source_file, (destination / name).open("wb") as destination_file:
                    shutil.copyfileobj(source_file, destination_file, COPY_BUFFER_BYTES)

        cache, key = FilesystemBackend(get_cache_directory() / "served"), f"copies/{digest}"
        self.directory = cache.fetch_directory(key)
        with cache.acquire_write_lock():  # only the first worker process copies
            for name in cache.list_directories("copies"):
                cache.remove_directory(f"copies/{name}")  # left by killed processes; copies in use are locked
            if not self.directory.exists():
                cache.put_directory(key, copy_files)
            lock = DirectoryLock(self.directory)
        weakref.finalize(self, _release_copy, lock, cache, key)


def _release_copy(lock: DirectoryLock, cache: FilesystemBackend, key: str) -> None:
    lock.close()
    cache.remove_directory(key)
