"""Connections, transactions and schema upgrades. Dialect differences are here, in bulk.py and in postgresql.py."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from sqlalchemy import Connection, Engine, QueuePool, create_engine, inspect
from sqlalchemy.exc import SQLAlchemyError

from item2vec.events.binding.log import LogBinding
from item2vec.events.core.errors import EventLogError
from item2vec.events.core.location import LogLocation
from item2vec.events.storage import postgresql, properties
from item2vec.events.storage.schema import SCHEMA_REVISION, VERSION_TABLE
from item2vec.index.store.backends.filesystem import DIRECTORY_MODE, FILE_MODE

DATABASE_TIMEOUT_SECONDS = 8  # for a lock, or for a server that has stopped responding
_SQLITE_PRAGMAS = (
    "synchronous = FULL",
    "fullfsync = ON",
    "secure_delete = ON",  # or erased rows would stay in the file
    "cache_size = -16000",
    "wal_autocheckpoint = 8000",
    "journal_size_limit = 64000000",
)
# One lock serializes writers, so `seq` is in commit order, and a reader of "seq > last" misses no row.
_WRITE_LOCK_SQL = {
    "sqlite": "BEGIN IMMEDIATE",
    "postgresql": f"""
        SET LOCAL lock_timeout = '{DATABASE_TIMEOUT_SECONDS}s';
        SET LOCAL idle_in_transaction_session_timeout = '60s';
        SET LOCAL synchronous_commit = on;
        SET LOCAL jit = off;
        SELECT pg_advisory_xact_lock(hashtext('item2vec ' || current_schema()))
    """,
}
_REVISION_WITHOUT_ID = "1"
_SQLITE_PRIMARY_CODE_MASK = 0xFF
_SQLITE_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_POSTGRESQL_CORRUPTION_CODES = ("XX001", "XX002")  # data_corrupted, index_corrupted
_upgrade_lock = threading.Lock()  # Alembic's context is a global


class EventDatabase:
    """Creates or upgrades the tables at first use. Every failure raises `EventLogError`; the next use retries.

    Each transaction first verifies that this is the log that `binding` expects.
    """

    def __init__(self, location: LogLocation, binding: LogBinding) -> None:
        self._file, self._inode, self._is_ready = location.file, 0, False
        self._binding = binding
        self._name = f"the event log {self._file}" if self._file else "the event log in PostgreSQL"
        self._properties: dict[str, str] = {}  # as of the start of the latest transaction
        self._unsaved_corruption: dict[object, str] = {}  # by `epoch`, if the log could not record it
        if location.file:
            self._engine = _create_sqlite_engine(location.file)
        elif location.database_url:
            self._engine = postgresql.create_engine(location.database_url, DATABASE_TIMEOUT_SECONDS)
        else:
            raise EventLogError(location.unavailable_reason)

    @property
    def epoch(self) -> object:
        """A value that changes when the log is replaced, or when erasures are reapplied to it."""
        return self._inode, self._properties.get(properties.LOG_ID), self._properties.get(properties.LAST_REAPPLY_TIME)

    @property
    def last_erasure_time(self) -> str | None:
        return self._properties.get(properties.LAST_ERASURE_TIME)

    @property
    def retention_days(self) -> float:
        return float(self._properties[properties.RETENTION_DAYS])

    @property
    def corruption_message(self) -> str | None:
        """The message of the corruption error that any process has detected in this log, or None."""
        return self._properties.get(properties.CORRUPTION_MESSAGE) or self._unsaved_corruption.get(self.epoch)

    @contextmanager
    def open_connection(self) -> Iterator[Connection]:
        with self._translate_errors():
            self._ensure_schema()
            with self._engine.connect() as connection:
                self._verify(connection)
                yield connection

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        """Begin a transaction that holds the write lock, and is durably committed when the block ends."""
        with self._translate_errors():
            self._ensure_schema()
            with self._engine.connect() as connection:
                _acquire_write_lock(connection)
                self._verify(connection)
                yield connection
                connection.commit()

    def open_and_rebind(self) -> None:
        """Open or create the log at this location, make `binding` expect it, and clear any recorded corruption."""
        with self._translate_errors():
            self._detect_replacement()
            if self._file and not self._inode:
                _create_sqlite_file(self._file)
            with self._engine.connect() as connection:
                _upgrade_schema(connection, log_id=None)
                _acquire_write_lock(connection)
                if self._file and connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar() != "ok":
                    raise EventLogError(self._describe_corruption("its integrity check failed"))
                properties.write_value(connection, properties.CORRUPTION_MESSAGE, None)
                connection.commit()
                self._binding.clear()
                self._unsaved_corruption.clear()
                self._verify(connection)

    def truncate_wal(self) -> None:
        """Truncate SQLite's write-ahead log, which still contains recently deleted rows."""
        if self._file:
            with self.open_connection() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, sqlite3.Error, OSError) as error:
            self._is_ready = False
            driver_error = getattr(error, "orig", None) or error
            cause = str(getattr(driver_error, "strerror", None) or driver_error).splitlines()[0]
            if _is_corruption(driver_error):
                message = self._describe_corruption(cause)
                self._record_corruption(message)
            else:
                message = f"Cannot use {self._name}: {cause}. Check it, its free space and --events-db."
            raise EventLogError(message) from None

    def _describe_corruption(self, cause: str) -> str:
        return (
            f"Found damage in {self._name}: {cause}. Stop the service and restore a backup. To start with an empty "
            "log, delete this one and run `item2vec bind log`."
        )

    def _record_corruption(self, message: str) -> None:
        """Store `message` in the log, where other processes read it and where restoring a backup clears it."""
        if self.corruption_message:
            return
        self._engine.dispose()  # pooled connections may have cached pages of the intact file
        try:
            with self._engine.connect() as connection:
                _acquire_write_lock(connection)
                properties.write_value(connection, properties.CORRUPTION_MESSAGE, message)
                connection.commit()
            self._properties = self._properties | {properties.CORRUPTION_MESSAGE: message}
        except (SQLAlchemyError, sqlite3.Error, OSError):
            self._unsaved_corruption = {self.epoch: message}

    def _verify(self, connection: Connection) -> None:
        status = properties.read_status(connection)
        try:
            self._binding.verify(status.values.get(properties.LOG_ID), status.is_emptied)
        except EventLogError:
            self._is_ready = False
            raise
        self._properties = status.values

    def _detect_replacement(self) -> None:
        """Close the connections to a file that was deleted or truncated: they would still accept writes."""
        if self._file and (inode := _get_inode(self._file)) != self._inode:
            self._engine.dispose()
            self._inode, self._is_ready = inode, False

    def _ensure_schema(self) -> None:
        self._detect_replacement()
        if self._is_ready:
            return
        self._binding.refresh()  # before the log is inspected, since a log is recorded only after its creation
        self._detect_replacement()
        if self._file and not self._inode:
            self._binding.verify_absent()
            _create_sqlite_file(self._file)
            self._inode = _get_inode(self._file)
        with self._engine.connect() as connection:
            revision = _read_revision(connection)
            if revision is None:
                self._binding.verify_absent()
            elif revision == _REVISION_WITHOUT_ID:
                self._binding.verify_unidentified()
            if revision != SCHEMA_REVISION:
                connection.rollback()
                _upgrade_schema(connection, self._binding.log_id)
        self._is_ready = True


def _is_corruption(error: BaseException) -> bool:
    sqlite_code = getattr(error, "sqlite_errorcode", 0) & _SQLITE_PRIMARY_CODE_MASK
    return sqlite_code in _SQLITE_CORRUPTION_CODES or getattr(error, "sqlstate", None) in _POSTGRESQL_CORRUPTION_CODES


def _acquire_write_lock(connection: Connection) -> None:
    connection.exec_driver_sql(_WRITE_LOCK_SQL[connection.dialect.name])


def _get_inode(file: Path) -> int:
    """Return 0 for a file that is missing or empty."""
    with suppress(FileNotFoundError):
        status = file.stat()
        return status.st_ino if status.st_size else 0
    return 0


def _create_sqlite_file(file: Path) -> None:
    """Create the file atomically in write-ahead mode, since a later switch does not wait for other connections."""
    file.parent.mkdir(DIRECTORY_MODE, parents=True, exist_ok=True)
    with FileLock(file.with_name(f".{file.name}.lock"), mode=FILE_MODE):
        if file.exists():
            return
        temporary_file = file.with_name(f".{file.name}.new")
        temporary_file.touch(FILE_MODE)
        connection = sqlite3.connect(temporary_file)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.close()
        for suffix in ("-wal", "-shm"):  # left by a file that was deleted while in use
            file.with_name(file.name + suffix).unlink(missing_ok=True)
        temporary_file.rename(file)


def _create_sqlite_engine(file: Path) -> Engine:
    def connect() -> sqlite3.Connection:
        uri = f"{file.as_uri()}?mode=rw"
        connection = sqlite3.connect(
            uri, DATABASE_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        if connection.execute("PRAGMA journal_mode").fetchone()[0] != "wal":  # a restored backup
            connection.execute("PRAGMA journal_mode = WAL")
        for pragma in _SQLITE_PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    return create_engine("sqlite://", creator=connect, poolclass=QueuePool, pool_size=3, hide_parameters=True)


def _read_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    return connection.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()


def _upgrade_schema(connection: Connection, log_id: str | None) -> None:
    """Migrate the tables. A log that has no id gets `log_id`, or a random one."""
    from alembic import command, config, util

    alembic_config = config.Config(attributes={"connection": connection})
    alembic_config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    with _upgrade_lock:
        _acquire_write_lock(connection)
        try:
            command.upgrade(alembic_config, SCHEMA_REVISION)
        except util.CommandError:
            raise EventLogError("The event log was written by a newer item2vec. Upgrade item2vec.") from None
        properties.initialize(connection, log_id)
        connection.commit()
