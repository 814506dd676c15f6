"""The backend for a local directory. Files are written atomically, and only the owner and group can access them."""

import os
import shutil
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock

from item2vec.index.core.errors import WSL_REQUIRED_MESSAGE, Item2VecError, StoreError

try:
    import fcntl
except ImportError:
    raise Item2VecError(WSL_REQUIRED_MESSAGE) from None

FILE_MODE, DIRECTORY_MODE = 0o660, 0o770  # before the umask is applied
STAGING_PREFIX = ".staging-"


@contextmanager
def create_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a new file for writing, and fsync it when the block exits."""
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, FILE_MODE)) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


class DirectoryLock:
    """A shared lock on a directory, held until this object is collected. `remove_directory` skips locked ones."""

    def __init__(self, directory: Path) -> None:
        self.descriptor = os.open(directory, os.O_RDONLY)
        self.close = weakref.finalize(self, os.close, self.descriptor)
        fcntl.flock(self.descriptor, fcntl.LOCK_SH)


def _sync_directory(directory: Path) -> None:
    lock = DirectoryLock(directory)
    os.fsync(lock.descriptor)


class FilesystemBackend:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self._lock = FileLock(self.root / ".lock", mode=FILE_MODE)

    @contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = "Check its free space and permissions, or choose another --store."
            raise StoreError(f"Cannot use the store {self.root}: {error.strerror or error}. {remedy}") from None

    @contextmanager
    def acquire_write_lock(self) -> Iterator[None]:
        """Hold the exclusive write lock. It is reentrant, and is released if its process dies."""
        with self._translate_os_errors():
            self.root.mkdir(DIRECTORY_MODE, parents=True, exist_ok=True)
            with self._lock:
                yield

    def read_file(self, key: str) -> bytes | None:
        with self._translate_os_errors(), suppress(FileNotFoundError):
            return (self.root / key).read_bytes()
        return None

    def update_file(self, key: str, transform: Callable[[bytes | None], bytes | None]) -> None:
        """Atomically replace the file's content with `transform(content)`, unless that returns None."""
        with self.acquire_write_lock():
            if (content := transform(self.read_file(key))) is None:
                return
            temporary_path = self.root / f".{key}.new"
            try:
                temporary_path.unlink(missing_ok=True)
                with create_file(temporary_path) as file:
                    file.write(content)
                temporary_path.replace(self.root / key)
            finally:
                temporary_path.unlink(missing_ok=True)
            _sync_directory(self.root)

    def overwrite_file(self, key: str, content: bytes) -> None:
        """Replace a file. If the disk is full, truncate and rewrite it instead, which may leave it empty."""
        try:
            self.update_file(key, lambda _: content)
        except StoreError:
            with self._translate_os_errors(), create_file(self.root / key) as file:
                file.write(content)

    def put_directory(self, key: str, write_files: Callable[[Path], None]) -> None:
        """Atomically create the directory `key`. `write_files` fills a staging directory, which is then renamed."""
        directory, staging_directory = self.root / key, self.root / f"{STAGING_PREFIX}{uuid.uuid4().hex}"
        with self._translate_os_errors():
            try:
                with self.acquire_write_lock():
                    directory.parent.mkdir(DIRECTORY_MODE, exist_ok=True)
                    for stale_directory in self.root.glob(STAGING_PREFIX + "*"):
                        self.remove_directory(stale_directory.name)
                    staging_directory.mkdir(DIRECTORY_MODE)
                    lock = DirectoryLock(staging_directory)
                write_files(staging_directory)
                os.fsync(lock.descriptor)
                staging_directory.rename(directory)
                _sync_directory(directory.parent)
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)

    def fetch_directory(self, key: str) -> Path:
        """Return a local path from which the directory `key` can be read."""
        return self.root / key

    def discard_local_copy(self, key: str) -> None:
        """Do nothing, because this backend's readers use the directory itself."""

    def list_directories(self, key: str) -> list[str]:
        return sorted(path.name for path in (self.root / key).glob("[!.]*"))

    def remove_directory(self, key: str) -> None:
        """Delete a directory, unless a process holds a `DirectoryLock` on it."""
        with suppress(OSError):
            lock = DirectoryLock(self.root / key)
            fcntl.flock(lock.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(self.root / key)
