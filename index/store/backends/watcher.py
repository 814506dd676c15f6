"""Detect that one of a store's small files has been written, corrupted, deleted or restored."""

from collections.abc import Sequence
from itertools import cycle

from item2vec.index.store.backends.bucket import BucketBackend
from item2vec.index.store.backends.filesystem import FilesystemBackend


class FileWatcher:
    def __init__(self, backend: FilesystemBackend | BucketBackend, keys: Sequence[str]) -> None:
        self._backend, self._keys, self._key_cycle = backend, keys, cycle(keys)
        self._last_contents: dict[str, bytes | None] = {}

    def read_files(self) -> dict[str, bytes | None]:
        """Return each file's content, or None if it is missing. The files are read in the order of `keys`."""
        self._last_contents = {key: self._backend.read_file(key) for key in self._keys}
        return self._last_contents

    def has_changed(self) -> bool:
        """Return whether a file differs from the last `read_files`.

        A bucket charges per request, so there each call checks one file, in round-robin order.
        """
        keys = [next(self._key_cycle)] if isinstance(self._backend, BucketBackend) else self._keys
        return any(self._backend.read_file(key) != self._last_contents[key] for key in keys)
