"""A cache with a limit in bytes, for keys that come from requests and so have no bound on their number or size."""

from collections.abc import Hashable
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

ENTRY_OVERHEAD_BYTES = 1024  # an upper estimate for an entry's Python objects
KEY_BYTES_PER_CHARACTER = 16  # of the key's repr: a pair of small integers takes 120 bytes and 8 characters


class ByteCache(dict[Key, Value]):
    """Reads are plain dict reads, and are thread-safe. When the cache is full, all entries are evicted."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._used_bytes = 0

    def put(self, key: Key, value: Value, value_bytes: int = 0) -> Value:
        """Store and return `value`, whose size is `value_bytes`. The size of `key` is estimated and added."""
        entry_bytes = value_bytes + ENTRY_OVERHEAD_BYTES + KEY_BYTES_PER_CHARACTER * len(repr(key))
        if self._used_bytes + entry_bytes > self._max_bytes:
            self.clear()
            self._used_bytes = 0
        if entry_bytes <= self._max_bytes:
            self._used_bytes += entry_bytes
            self[key] = value
        return value
