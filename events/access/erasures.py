"""Synchronizes erasures between the store and the log, so that either can be restored from an older backup."""

import threading

from item2vec.events import storage
from item2vec.events.core.keys import to_signed, to_unsigned
from item2vec.events.core.rows import get_time_microseconds
from item2vec.index.store.erased_customers import UNKNOWN_TIME, Erasure, add_erased_key, read_erased_keys
from item2vec.index.store.store import Store


def read_logged_erasures(database: "storage.database.EventDatabase") -> dict[int, Erasure]:
    """Return the log's erasures in the store's representation."""
    with database.open_connection() as connection:
        rows = storage.erasure.read_erased_customers(connection)
    return {to_unsigned(customer): Erasure(time, to_unsigned(check)) for customer, check, time in rows}


def _find_missing(source: dict[int, Erasure], target: dict[int, Erasure]) -> dict[int, Erasure]:
    """Return the erasures of `source` that `target` lacks, or has with an earlier time."""
    return {key: erasure for key, erasure in source.items() if key not in target or target[key].time < erasure.time}


class ErasureSynchronizer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._synchronized_state: object = None

    def update_log(self, database: "storage.database.EventDatabase") -> None:
        """Apply the store's erasures that the log lacks. One with no recorded time takes effect as of now."""
        with self._lock:
            stored = read_erased_keys(self._store)
            # The final read also refreshes `database.epoch`, which makes log consumers reload.
            while stored and (missing := _find_missing(stored, read_logged_erasures(database))):
                for key, erasure in missing.items():
                    time = get_time_microseconds() if erasure.time == UNKNOWN_TIME else erasure.time
                    storage.erasure.reapply_erasure(database, to_signed(key), to_signed(erasure.secret_check), time)
                database.truncate_wal()

    def update_log_if_changed(self, database: "storage.database.EventDatabase") -> None:
        """Call `update_log` only if the log may have been restored, since reading a remote store is slow."""
        state = database.epoch, database.last_erasure_time
        if state != self._synchronized_state:
            self.update_log(database)
            self._synchronized_state = state

    def update_store(self, database: "storage.database.EventDatabase") -> None:
        """Add the log's erasures, and their times, that the store lacks."""
        if missing := _find_missing(read_logged_erasures(database), read_erased_keys(self._store)):
            add_erased_key(self._store, missing)
