"""The part of the event log that the writer, the consumer, training and `EventLog` share."""

import os
import threading
from contextlib import suppress
from typing import Any, Self

from item2vec.events import storage
from item2vec.events.access.erasures import ErasureSynchronizer, read_logged_erasures
from item2vec.events.binding.log import LogBinding
from item2vec.events.binding.secret import SecretBinding
from item2vec.events.core.errors import EventLogError, MismatchError
from item2vec.events.core.keys import IdHasher
from item2vec.events.core.location import LogLocation
from item2vec.events.core.settings import LogSettings, LogVisibilitySettings
from item2vec.index.core.errors import StoreError
from item2vec.index.store import erased_customers
from item2vec.index.store.store import Store

_NO_SECRET_HASHER = IdHasher(b"")


class LogHandle:
    """A store's event log: its database, the hasher of ids, and the checks that both belong to the store.

    `settings` are those of `LogVisibilitySettings`. Nothing is opened or created until it is needed, and SQLAlchemy is
    first imported by `database`.
    """

    def __init__(self, store: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self._settings = LogVisibilitySettings.load(store=store, **settings)
        self.store, self.location = Store(self._settings.store), LogLocation.from_settings(self._settings)
        self.erasures = ErasureSynchronizer(self.store)
        self._secret_binding, self._log_binding = SecretBinding(self.store), LogBinding(self.store, self.location)
        self._hasher: IdHasher | None = None
        self._database: storage.database.EventDatabase | None = None
        self._lock = threading.Lock()

    @classmethod
    def from_settings(cls, settings: LogSettings) -> Self:
        return cls(**settings.model_dump(include=set(LogVisibilitySettings.model_fields)))

    @property
    def database(self) -> "storage.database.EventDatabase":
        with self._lock:
            if self._database is None:
                self._database = storage.database.EventDatabase(self.location, self._log_binding)
            return self._database

    @property
    def corruption_message(self) -> str | None:
        return self._database.corruption_message if self._database else None

    def get_hasher(self, create: bool = True) -> IdHasher:
        """Return the hasher of ids. `create` generates a missing secret, since events may precede any training."""
        if self._hasher is None:
            configured_secret = self._settings.user_secret
            secret = self.store.get_user_secret(configured_secret)
            if create and not secret:
                secret = self.store.get_user_secret(configured_secret, create=True)
            if not secret:
                return _NO_SECRET_HASHER  # not kept in `_hasher`, since another process may create the secret
            self._hasher = IdHasher(secret)
        return self._hasher

    def reload_secret(self) -> None:
        with suppress(StoreError):
            if secret := self.store.get_user_secret(self._settings.user_secret):
                self._hasher = IdHasher(secret)

    def close(self) -> None:
        if self._database:
            self._database.close()

    def has_rows(self) -> bool:
        """Verify the binding and apply missing erasures. Every query of the log begins with this."""
        self.verify_secret()
        if self._verify_log():
            self.erasures.update_log(self.database)
            return True
        if self.location.unavailable_reason:
            raise EventLogError(self.location.unavailable_reason)
        return False

    def exists(self) -> bool:
        """Return whether a log exists or is expected, without reading the store."""
        return bool(self._log_binding.log_id) or self.location.exists()  # the next transaction verifies a bound log

    def verify_secret(self, latest_only: bool = False) -> None:
        """Raise `MismatchError` if the store is bound to another secret."""
        self._secret_binding.verify(self.store.get_user_secret(self._settings.user_secret), latest_only)

    def _verify_log(self) -> bool:
        """Return whether there is a log. Raise `EventLogError` if it is not the store's, or is lost."""
        self._log_binding.refresh()
        if not self.location.exists():
            self._log_binding.verify_absent()
            return False
        with self.database.open_connection():
            return True

    def verify_binding(self, latest_only: bool = False) -> None:
        """Raise `MismatchError` for a wrong secret or log. Other errors are left to the operations that they affect."""
        try:
            self.verify_secret(latest_only)
            self._verify_log()
        except MismatchError:
            raise
        except (EventLogError, StoreError):
            pass

    def record_secret(self) -> None:
        """Bind the store to this secret unless it has a record or is read-only."""
        with suppress(StoreError, MismatchError):
            if secret := self.store.get_user_secret(self._settings.user_secret):
                self._secret_binding.verify(secret)
                self._secret_binding.record(secret)

    def record_log(self, update_address: bool = False) -> None:
        """Bind the store to this log, if that exists, unless the store has a record or is read-only."""
        with suppress(StoreError):
            if self._verify_log():
                self._log_binding.record(replace=update_address)
                self.erasures.update_store(self.database)

    def update_attribution(self) -> None:
        """Attribute the newest events. Errors are ignored, so that a read-only log reports its existing totals."""
        with suppress(EventLogError):
            storage.guests.detach_guests(self.database, self.get_hasher(create=False).hash_guest_ids())
            storage.attribution.update_attribution(self.database)

    def read_erased_keys(self) -> dict[int, int]:
        """Map each erased customer's unsigned key to the check value of the secret that hashed it."""
        erasures = erased_customers.read_erased_keys(self.store)
        if self._settings.events_db and self._verify_log():
            erasures |= read_logged_erasures(self.database)
        return {key: erasure.secret_check for key, erasure in erasures.items()}
