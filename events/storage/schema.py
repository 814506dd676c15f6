"""The current tables of the event log. A change here needs a migration in migrations/versions."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    SmallInteger,
    Table,
    Text,
    literal_column,
    select,
    text,
)

from item2vec.events.core.rows import EventRow

SCHEMA_REVISION = "3"
VERSION_TABLE = "item2vec_schema"

metadata = MetaData()

# The columns are the fields of `EventRow`. Views are most of the log, so only append-mostly indexes include them.
events = Table(
    "item2vec_events",
    metadata,
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("kind", SmallInteger, nullable=False),
    Column("time", BigInteger, nullable=False),
    Column("shopper", BigInteger, nullable=False),
    Column("customer", BigInteger),
    Column("item", Text, nullable=False),
    Column("product", Text),
    Column("order", BigInteger),
    Column("value", Double),
    Column("placement", Text),
    Column("keyless", SmallInteger, nullable=False),
    Column("id", BigInteger),
    Column("revision", BigInteger),
    sqlite_autoincrement=True,  # a `seq` is never reused, even after the newest rows are deleted
)
SELECT_ROWS = select(*(events.c[name] for name in EventRow._fields))


def _define_partial_index(name: str, columns: list[str], condition: str, unique: bool = False) -> None:
    predicate = text(condition)
    Index(
        name,
        *(events.c[column] for column in columns),
        unique=unique,
        sqlite_where=predicate,
        postgresql_where=predicate,
    )


# Only queries that use these `+ 0` expressions can use this index. Both query planners would otherwise choose it to
# find one shopper's rows, and scan all shoppers' rows of the period.
timeline_kind, timeline_time = (column + literal_column("0") for column in (events.c.kind, events.c.time))
Index("item2vec_events_time", timeline_kind, timeline_time)
_define_partial_index("item2vec_events_id", ["id"], "id IS NOT NULL", unique=True)
_define_partial_index("item2vec_events_shopper", ["shopper", "kind", "product", "time"], "product IS NOT NULL")
_define_partial_index("item2vec_events_order", ["order", "time"], '"order" IS NOT NULL')
_define_partial_index("item2vec_events_links", ["customer", "kind", "time"], "product = ''")

# One row. `settled` is the attribution watermark: the last `seq` that the totals and credits include.
progress = Table("item2vec_progress", metadata, Column("settled", BigInteger, nullable=False))
SELECT_WATERMARK = select(progress.c.settled)

totals = Table(
    "item2vec_totals",
    metadata,
    Column("day", Integer, primary_key=True),
    Column("placement", Text, primary_key=True),
    Column("lists", BigInteger, nullable=False),
    Column("clicks", BigInteger, nullable=False),
    Column("orders", BigInteger, nullable=False),
    Column("revenue", Double, nullable=False),
    sqlite_with_rowid=False,
)

# Each order's contribution to the totals, so that it can be subtracted when the order is attributed again.
credits = Table(
    "item2vec_credits",
    metadata,
    Column("order", BigInteger, primary_key=True),
    Column("placement", Text, primary_key=True),
    Column("day", Integer, nullable=False),
    Column("revenue", Double, nullable=False),
    sqlite_with_rowid=False,
)

experiments = Table(
    "item2vec_experiments",
    metadata,
    Column("name", Text, primary_key=True),
    Column("design", Text, nullable=False),
    Column("started", BigInteger, nullable=False),
    Column("stopped", BigInteger),
    Column("uncounted_lists", BigInteger, nullable=False, server_default="0"),  # for visitors who were not enrolled
)

# The first time that each shopper requested a list that an experiment covers.
exposures = Table(
    "item2vec_exposures",
    metadata,
    Column("experiment", Text, primary_key=True),
    Column("shopper", BigInteger, primary_key=True),
    Column("arm", Text, nullable=False),
    Column("time", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# These rows never expire. `secret` is the check value of the secret that hashed `customer`.
erased_customers = Table(
    "item2vec_forgotten",
    metadata,
    Column("customer", BigInteger, primary_key=True, autoincrement=False),
    Column("secret", BigInteger, nullable=False),
    Column("time", BigInteger, nullable=False),
)

# Settings that belong to the log itself, and not to the process that opens it.
properties = Table(
    "item2vec_properties",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)
