"""The location of a shop's event log: an SQLite file or a PostgreSQL URL."""

from dataclasses import dataclass, field
from pathlib import Path

from item2vec.events.core.errors import EventLogError
from item2vec.events.core.settings import LogSettings
from item2vec.index.store.replicated import get_sibling_directory

SQLITE_PREFIX = "sqlite:///"
_PUBLIC_PARAMETERS = ("host", "port", "dbname", "options")  # of a PostgreSQL URL; others may hold credentials


def get_default_file(store: str) -> Path | None:
    """Return the default SQLite file beside `store`, or None if the store has no sibling directory."""
    directory = get_sibling_directory(store)
    return directory / "events.sqlite" if directory else None


@dataclass(frozen=True)
class LogLocation:
    """An SQLite `file` or a PostgreSQL `database_url`. If both are None, `unavailable_reason` gives the cause."""

    file: Path | None = None
    database_url: str | None = field(default=None, repr=False)  # it may hold a password
    unavailable_reason: str = ""

    @classmethod
    def from_settings(cls, settings: LogSettings) -> "LogLocation":
        if settings.events_db and settings.events_db.startswith("sqlite:"):
            return cls(file=Path(settings.events_db.removeprefix(SQLITE_PREFIX)).expanduser().absolute())
        if settings.events_db:
            return cls(database_url=settings.events_db)
        if "://" in settings.store:
            return cls(
                unavailable_reason="A store in a bucket has no event log until --events-db names a PostgreSQL database."
            )
        file = get_default_file(settings.store)
        if file is None:
            return cls(
                unavailable_reason="The store is the root of a volume, so an event log beside it would not persist. "
                "Move the store into a subdirectory of that volume, or set --events-db."
            )
        return cls(file=file)

    def get_public_address(self) -> str:
        """Return the address without its user name and password."""
        if self.database_url is None:
            return f"{SQLITE_PREFIX}{self.file}"
        import sqlalchemy

        url = sqlalchemy.make_url(self.database_url)
        query = {name: value for name, value in url.query.items() if name in _PUBLIC_PARAMETERS}
        return str(
            sqlalchemy.URL.create("postgresql", host=url.host, port=url.port, database=url.database, query=query)
        )

    def exists(self) -> bool:
        """Return whether the SQLite file exists, or a URL is set. The file is created by the first write."""
        try:
            return self.file.exists() if self.file else bool(self.database_url)
        except OSError as error:
            raise EventLogError(f"Cannot reach the event log: {error.strerror}. Check its permissions.") from None
