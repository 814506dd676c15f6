"""The store's record of its event log.

A log is identified by a random id in its properties, so it may be moved or mounted at another path. The recorded
address only distinguishes a wrong `events_db` from a log that was lost.
"""

import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from item2vec.events.core.errors import EventLogError, MismatchError
from item2vec.events.core.location import SQLITE_PREFIX, LogLocation, get_default_file
from item2vec.index.core.errors import StoreError
from item2vec.index.store import replicated
from item2vec.index.store.store import Store

FILE = "event-log.json"
_LOST_MESSAGE = (
    "The event log {address} {problem}. Restore a backup of it. To continue with the log that is there now, or with "
    "a new one, run `item2vec bind log`."
)
_MISMATCH_MESSAGE = (
    "The store is bound to the event log {address}. {remedy}. To move or replace the log, run `item2vec bind log` "
    "with the new --events-db."
)


class LogRecord(BaseModel):
    log_id: str
    address: str | None  # without credentials; None for the default file beside the store
    recorded_at: float


class LogBinding:
    """Compares the log at `location` with the store's record, or else with the first log that this process opened."""

    def __init__(self, store: Store, location: LogLocation) -> None:
        self._store, self._location = store, location
        self._default_file = get_default_file(store.location)
        self._expected: LogRecord | None = None
        self._has_read_store = False

    @property
    def log_id(self) -> str | None:
        return self._expected.log_id if self._expected else None

    def refresh(self) -> None:
        """Read the record again. If the store has become unreachable, the previous record stays in effect."""
        try:
            self._expected = self._read_record() or self._expected
        except StoreError:
            if not self._has_read_store:
                raise
        self._has_read_store = True

    def clear(self) -> None:
        """Accept any log, until the next `refresh`."""
        self._expected = None

    def verify_absent(self) -> None:
        """Raise `EventLogError` if a log is expected, given that there is none at this location."""
        if self._expected:
            raise self._create_error(self._expected, "has been deleted or emptied")
        has_default_log = self._default_file is not None and self._default_file.is_file()
        if has_default_log and self._location.file != self._default_file:
            raise self._create_mismatch_error(None)

    def verify_unidentified(self) -> None:
        """Accept a log that predates log ids, such as a restored backup, only at the recorded address."""
        if self._expected and self._expected.address != self._get_address():
            raise self._create_mismatch_error(self._expected.address)

    def verify(self, log_id: str | None, is_emptied: bool) -> None:
        """Raise `EventLogError` unless the log with this id is the expected one and still has its rows."""
        if log_id is None or is_emptied:
            raise self._create_error(self._expected or self._create_record(""), "has been emptied")
        if self._expected is None:
            self._expected = self._create_record(log_id)
        elif log_id != self._expected.log_id:
            raise self._create_error(self._expected, "has been replaced by another log")
        elif self._is_superseded_default(self._expected):
            raise self._create_mismatch_error(self._expected.address)

    def record(self, replace: bool) -> None:
        """Record the verified log in the store. An existing record is kept unless `replace` is true."""
        assert self._expected is not None
        new_record, old_record = self._create_record(self._expected.log_id), self._read_record()
        if old_record is None or (
            replace and (old_record.log_id, old_record.address) != (new_record.log_id, new_record.address)
        ):
            self._expected = new_record
        else:
            new_record = old_record
        content = new_record.model_dump_json(indent=1).encode()
        if self._store.backend.read_file(FILE) != content:
            replicated.update_replicas(self._store, FILE, lambda _: content, create_directory=False)

    def _read_record(self) -> LogRecord | None:
        """Return the newest replica, since a restored store may hold an obsolete one."""
        records = []
        for content in replicated.read_replicas(self._store, FILE):
            with suppress(ValidationError):
                records.append(LogRecord.model_validate_json(content))
        return max(records, key=lambda record: record.recorded_at, default=None)

    def _create_record(self, log_id: str) -> LogRecord:
        return LogRecord(log_id=log_id, address=self._get_address(), recorded_at=time.time())

    def _get_address(self) -> str | None:
        is_default = self._location.database_url is None and self._location.file in (None, self._default_file)
        return None if is_default else self._location.get_public_address()

    def _is_superseded_default(self, expected: LogRecord) -> bool:
        """Whether this is the default file, left behind when the log was copied to the recorded file."""
        file = self._location.file
        if file is None or file != self._default_file or expected.address is None:
            return False
        recorded_file = Path(expected.address.removeprefix(SQLITE_PREFIX))
        return recorded_file.is_file() and not recorded_file.samefile(file)

    def _create_error(self, expected: LogRecord, problem: str) -> EventLogError:
        if expected.address != self._get_address():
            return self._create_mismatch_error(expected.address)
        return EventLogError(_LOST_MESSAGE.format(address=expected.address or self._default_file, problem=problem))

    def _create_mismatch_error(self, address: str | None) -> MismatchError:
        remedy = (
            "Give it as --events-db or ITEM2VEC_EVENTS_DB" if address else "Omit --events-db and ITEM2VEC_EVENTS_DB"
        )
        return MismatchError(_MISMATCH_MESSAGE.format(address=address or self._default_file, remedy=remedy))
