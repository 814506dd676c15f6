"""The Alembic environment. It runs inside the transaction that `EventDatabase` has begun."""

from alembic import context

from item2vec.events.storage.schema import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
