"""Hash customer ids, and look customers up in a version. Ids are stored only as keyed hashes."""

import hashlib
import re
from collections.abc import Callable, Container, Iterable, Iterator

import numpy as np
import pyarrow as pa

from item2vec.index.core.errors import StoreError
from item2vec.index.store.parts import VersionParts

ID_BATCH_SIZE = 100_000  # ids converted to Python strings at a time
_HASHED_ID_PATTERN = re.compile("\0[0-9a-f]{16}")


def make_customer_hasher(secret: bytes) -> Callable[[str], int]:
    """Return a function that hashes an id to its 64-bit key. It lower-cases an e-mail address first."""
    keyed_hash = hashlib.blake2b(key=hashlib.sha256(secret).digest(), digest_size=8)

    def hash_id(user_id: str) -> int:
        digest = keyed_hash.copy()
        digest.update((user_id.lower() if "@" in user_id else user_id).strip().encode("utf-8", "surrogatepass"))
        return int.from_bytes(digest.digest())

    return hash_id


def hash_customer_ids(user_ids: Iterable[str], secret: bytes) -> np.ndarray:
    """Return a uint64 key for each id."""
    return np.fromiter(map(make_customer_hasher(secret), user_ids), np.uint64)


def encode_hashed_id(key: int) -> str:
    """Return the placeholder id of a customer whose key is known but whose id is not."""
    return f"\0{key:016x}"


def hash_customer_column(user_ids: pa.Array, secret: bytes) -> np.ndarray:
    """Return a uint64 key for each id. A placeholder from `encode_hashed_id` is decoded, not hashed again."""
    hasher = make_customer_hasher(secret)
    keys = (
        int(user_id[1:], 16) if _HASHED_ID_PATTERN.fullmatch(user_id) else hasher(user_id)
        for user_id in iter_strings(user_ids)
    )
    return np.fromiter(keys, np.uint64)


def iter_strings(column: pa.Array) -> Iterator[str]:
    for start in range(0, len(column), ID_BATCH_SIZE):
        yield from column.slice(start, ID_BATCH_SIZE).to_pylist()


def add_customer_parts(parts: VersionParts, user_ids: pa.Array, secret: bytes) -> None:
    """Add the arrays to `parts` that map a customer's key to the index of their id in `user_ids`."""
    keys = hash_customer_column(user_ids, secret)
    parts.customer_indices = np.argsort(keys).astype(np.int32)
    parts.customer_keys = keys[parts.customer_indices]
    parts.secret_check = hash_customer_ids([""], secret)


def has_customers(parts: VersionParts) -> bool:
    return "history_orders" in parts.tables and len(parts.customer_keys) > 0


def is_secret_valid(parts: VersionParts, secret: bytes) -> bool:
    """Return whether the version's customer keys were hashed with `secret`, or it has no customers."""
    if not has_customers(parts):
        return True
    return bool(parts.secret_check[0] == hash_customer_ids([""], secret)[0])


class CustomerIndex:
    def __init__(self, parts: VersionParts, secret: bytes, erased_keys: Container[int]) -> None:
        self._keys, self._indices, self._secret = parts.customer_keys, parts.customer_indices, secret
        self._order_counts = parts.tables.get("history_orders")
        self.has_valid_secret = is_secret_valid(parts, secret)
        self._erased_keys = erased_keys  # checked at each lookup, because a version is immutable

    def find_customer(self, user_id: str) -> int:
        """Return the customer's index, or -1 if they have no history. Raise `StoreError` if the secret is invalid."""
        if self._order_counts is None or not len(self._keys):
            return -1
        if not self.has_valid_secret:
            raise StoreError("The model was trained with another ITEM2VEC_USER_SECRET. Set the same value here.")
        key = hash_customer_ids([user_id], self._secret)[0]
        if int(key) in self._erased_keys:
            return -1
        position = min(int(self._keys.searchsorted(key)), len(self._keys) - 1)
        index = int(self._indices[position])
        return index if self._keys[position] == key and self._order_counts[index] else -1
