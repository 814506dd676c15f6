"""Add the revision of an order's rows, and count each day's distinct orders under the empty placement."""

from alembic import op
from sqlalchemy import BigInteger, Column

revision, down_revision = "3", "2"


def upgrade() -> None:
    op.add_column("item2vec_events", Column("revision", BigInteger))
    op.execute(
        """INSERT INTO item2vec_credits ("order", placement, day, revenue)
        SELECT "order", '', min(day), 0 FROM item2vec_credits GROUP BY "order" """
    )
    op.execute(
        """INSERT INTO item2vec_totals (day, placement, lists, clicks, orders, revenue)
        SELECT day, '', 0, 0, count(*), 0 FROM item2vec_credits WHERE placement = '' GROUP BY day"""
    )
