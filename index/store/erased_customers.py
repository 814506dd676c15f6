"""The list of erased customers. Versions are immutable, so every reader checks this list instead.

Entries are never removed. A directory store has a replica outside it, which a restore of the store does not affect.
"""

import re
from contextlib import nullcontext, suppress
from typing import NamedTuple

from item2vec.index.core.errors import StoreError
from item2vec.index.store import replicated
from item2vec.index.store.state import StoreState
from item2vec.index.store.store import Store

ERASED_CUSTOMERS_FILE = "forgotten"
UNKNOWN_TIME = 0  # earlier releases recorded no time
_LINE_PATTERN = re.compile(rb"([0-9a-f]{16}) ([0-9a-f]{16})(?: (\d+))?")


class Erasure(NamedTuple):
    time: int  # of the customer's latest erasure, in microseconds since 1970
    secret_check: int  # of the secret that hashed the customer's id


def _merge_erasures(erasures: dict[int, Erasure], content: bytes | None) -> dict[int, Erasure]:
    """Merge `erasures` with those in a file's `content`, keeping the latest for each customer."""
    merged = dict(erasures)
    for key_digits, check_digits, time_digits in _LINE_PATTERN.findall(content or b""):
        key, erasure = int(key_digits, 16), Erasure(int(time_digits or UNKNOWN_TIME), int(check_digits, 16))
        merged[key] = max(erasure, merged.get(key, erasure))
    return merged


def read_erased_keys(store: Store) -> dict[int, Erasure]:
    """Return the erasures by customer key."""
    return _merge_erasures({}, b"\n".join(replicated.read_replicas(store, ERASED_CUSTOMERS_FILE)))


def add_erased_key(store: Store, erasures: dict[int, Erasure]) -> None:
    """Add `erasures` to every replica. Raise `StoreError` only if none can be written."""
    known_erasures = _merge_erasures(erasures, b"\n".join(replicated.read_replicas(store, ERASED_CUSTOMERS_FILE)))

    def merge_into_file(content: bytes | None) -> bytes:
        merged = _merge_erasures(known_erasures, content)
        return b"".join(b"%016x %016x %d\n" % (key, check, time) for key, (time, check) in merged.items())

    is_fully_written = replicated.update_replicas(store, ERASED_CUSTOMERS_FILE, merge_into_file)
    if store.get_live_name():
        with nullcontext() if is_fully_written else suppress(StoreError):
            # Readers watch state.json, and reload this list when it changes.
            store.edit_document(StoreState, lambda state: None)
