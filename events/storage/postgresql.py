"""The SQLAlchemy engine for an event log in PostgreSQL."""

import importlib.util

import sqlalchemy
from sqlalchemy.exc import ArgumentError

from item2vec.events.core.errors import EventLogError

READ_ONLY_SQLSTATE = "25006"  # read_only_sql_transaction


def _discard_pool_if_read_only(context: sqlalchemy.ExceptionContext) -> None:
    """Treat a read-only error as a disconnect, so that SQLAlchemy replaces every pooled connection.

    A primary that was demoted in a failover still answers the pool's ping.
    """
    if getattr(context.original_exception, "sqlstate", None) == READ_ONLY_SQLSTATE:
        context.is_disconnect = True


def create_engine(database_url: str, timeout_seconds: int) -> sqlalchemy.Engine:
    """Create a connection pool. `timeout_seconds` bounds the wait for a server that has stopped responding."""
    if not importlib.util.find_spec("psycopg"):
        raise EventLogError("An event log in PostgreSQL needs the `sql` extra: install item2vec[sql].")
    try:
        url = sqlalchemy.make_url(database_url).set(drivername="postgresql+psycopg")
    except (ArgumentError, ValueError):
        url = None
    if url is None or "@" in (url.host or ""):  # the driver's message would quote a part of the password
        raise EventLogError("--events-db: write it as postgresql://USER:PASSWORD@HOST/NAME, with %40 for any other @.")
    defaults = {
        "connect_timeout": 3,
        "tcp_user_timeout": 1000 * timeout_seconds,
        "keepalives_idle": timeout_seconds,
        "target_session_attrs": "read-write",  # never connect to a standby
    }
    connect_args = {name: value for name, value in defaults.items() if name not in url.query}
    # Prepared statements are session state, which PgBouncer in transaction mode does not keep between transactions.
    connect_args["prepare_threshold"] = None
    engine = sqlalchemy.create_engine(
        url,
        connect_args=connect_args,
        isolation_level="READ COMMITTED",
        pool_size=3,
        pool_pre_ping=True,
        hide_parameters=True,
    )
    sqlalchemy.event.listen(engine, "handle_error", _discard_pool_if_read_only)
    return engine
