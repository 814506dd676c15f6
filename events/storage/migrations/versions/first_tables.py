"""The first tables."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, SmallInteger, Text, text

revision, down_revision = "1", None


def upgrade() -> None:
    op.create_table(
        "item2vec_events",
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
        sqlite_autoincrement=True,
    )
    op.create_index("item2vec_events_time", "item2vec_events", [text("(kind + 0)"), text("(time + 0)")])
    for name, columns, only in (
        ("id", ["id"], text("id IS NOT NULL")),
        ("shopper", ["shopper", "kind", "product", "time"], text("product IS NOT NULL")),
        ("order", ["order", "time"], text('"order" IS NOT NULL')),
        ("links", ["customer", "kind", "time"], text("product = ''")),
    ):
        index = f"item2vec_events_{name}"
        op.create_index(
            index, "item2vec_events", columns, unique=name == "id", sqlite_where=only, postgresql_where=only
        )

    progress = op.create_table("item2vec_progress", Column("settled", BigInteger, nullable=False))
    op.bulk_insert(progress, [{"settled": 0}])
    op.create_table(
        "item2vec_totals",
        Column("day", Integer, primary_key=True),
        Column("placement", Text, primary_key=True),
        *(Column(name, BigInteger, nullable=False) for name in ("lists", "clicks", "orders")),
        Column("revenue", Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "item2vec_credits",
        Column("order", BigInteger, primary_key=True),
        Column("placement", Text, primary_key=True),
        Column("day", Integer, nullable=False),
        Column("revenue", Double, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "item2vec_experiments",
        Column("name", Text, primary_key=True),
        Column("design", Text, nullable=False),
        Column("started", BigInteger, nullable=False),
        Column("stopped", BigInteger),
    )
    op.create_table(
        "item2vec_exposures",
        Column("experiment", Text, primary_key=True),
        Column("shopper", BigInteger, primary_key=True),
        Column("arm", Text, nullable=False),
        Column("time", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "item2vec_forgotten",
        Column("customer", BigInteger, primary_key=True, autoincrement=False),
        Column("secret", BigInteger, nullable=False),
        Column("time", BigInteger, nullable=False),
    )
