"""Add the log's properties, and each experiment's count of lists for visitors who could not be enrolled."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text

revision, down_revision = "2", "1"


def upgrade() -> None:
    op.create_table(
        "item2vec_properties", Column("name", Text, primary_key=True), Column("value", Text, nullable=False)
    )
    op.add_column("item2vec_experiments", Column("uncounted_lists", BigInteger, nullable=False, server_default="0"))
