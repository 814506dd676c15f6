"""Key-value properties that are stored in the log itself, and so are backed up and restored with it."""

import logging
import secrets
from typing import NamedTuple

from sqlalchemy import Connection, Text, cast, delete, func, insert, literal, select, union_all

from item2vec.events.core.rows import DAY, EventKind, get_time_microseconds
from item2vec.events.core.settings import DEFAULT_RETENTION_DAYS, MAX_RETENTION_DAYS
from item2vec.events.storage import journal
from item2vec.events.storage.schema import (
    SELECT_WATERMARK,
    events,
    progress,
    properties,
    timeline_kind,
    timeline_time,
    totals,
)

LOG_ID = "log_id"
RETENTION_DAYS = "retention_days"
EMPTY_AT_SEQ = "empty_at_seq"  # the highest `seq` so far, when the events table was last legitimately empty
LAST_ERASURE_TIME = "last_erasure_time"
LAST_REAPPLY_TIME = "last_reapply_time"  # when erasures that the log lacked were last applied from the store
CORRUPTION_MESSAGE = "damage"

_EXPIRY_LAG_DAYS = 1  # how far expiry may be behind in a log that had the default retention
_WATERMARK, _LAST_SEQ = "watermark", "last_seq"
_SELECT_STATUS = union_all(
    select(properties.c.name, properties.c.value),
    select(literal(_WATERMARK), cast(progress.c.settled, Text)),
    select(literal(_LAST_SEQ), cast(func.max(events.c.seq), Text)),
)


class LogStatus(NamedTuple):
    values: dict[str, str]
    is_emptied: bool  # whether something other than expiry deleted all events


def read_status(connection: Connection) -> LogStatus:
    """Read the status in one statement, since every transaction begins with it."""
    values = {row.name: row.value for row in connection.execute(_SELECT_STATUS)}
    watermark, last_seq = values.pop(_WATERMARK, None), values.pop(_LAST_SEQ)
    if watermark is None:
        return LogStatus(values, is_emptied=True)
    return LogStatus(values, is_emptied=last_seq is None and int(watermark) > int(values.get(EMPTY_AT_SEQ, 0)))


def write_value(connection: Connection, name: str, value: object | None) -> None:
    """Set a property, or delete it if `value` is None. The caller holds the write lock."""
    connection.execute(delete(properties).where(properties.c.name == name))
    if value is not None:
        connection.execute(insert(properties).values(name=name, value=str(value)))


def initialize(connection: Connection, log_id: str | None) -> None:
    """Add the properties that are missing, and accept the log's current content as complete."""
    values = read_status(connection).values
    if LOG_ID not in values:
        write_value(connection, LOG_ID, log_id or secrets.token_hex(16))
    if RETENTION_DAYS not in values:
        write_value(connection, RETENTION_DAYS, _infer_retention_days(connection))
    watermark = connection.execute(SELECT_WATERMARK).scalar()
    if watermark is None:
        connection.execute(insert(progress).values(settled=0))
    elif journal.get_last_seq(connection) == 0:
        write_value(connection, EMPTY_AT_SEQ, watermark)


def _infer_retention_days(connection: Connection) -> int:
    """Return the default, unless the log has data that the default would have deleted."""
    cutoff = get_time_microseconds() - (DEFAULT_RETENTION_DAYS + _EXPIRY_LAG_DAYS) * DAY
    old_events = select(events.c.seq).where(
        timeline_kind.in_([int(kind) for kind in EventKind]), timeline_time < cutoff
    )
    old_totals = select(totals.c.day).where(totals.c.day < cutoff // DAY)
    if not any(connection.execute(query.limit(1)).first() for query in (old_events, old_totals)):
        return DEFAULT_RETENTION_DAYS
    logging.getLogger("item2vec").warning(
        "The event log has data older than %d days and no recorded retention. Nothing expires until "
        "`item2vec serve` is given --keep-events.",
        DEFAULT_RETENTION_DAYS,
    )
    return MAX_RETENTION_DAYS
