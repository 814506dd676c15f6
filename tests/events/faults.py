"""Backing up, restoring and losing an event log, as an operator does with each database's own tools."""

import shutil
import sqlite3
from contextlib import closing

import psycopg

from item2vec.events.storage import schema


def execute_sql(location, statement):
    if location.file:
        with closing(sqlite3.connect(location.file)) as connection:
            connection.executescript(statement)
    else:
        with psycopg.connect(location.database_url) as connection:
            connection.execute(statement)


def back_up_log(location):
    if location.file:
        execute_sql(location, f"VACUUM INTO '{location.file.parent.parent}/backup.sqlite'")
    else:
        for table in schema.metadata.tables:
            execute_sql(location, f"CREATE TABLE backup_{table} AS TABLE {table}")


def restore_log(location):
    """Restore in place, so that a running worker keeps its connections."""
    if location.file:
        backup_file = location.file.parent.parent / "backup.sqlite"
        with closing(sqlite3.connect(backup_file)) as backup, closing(sqlite3.connect(location.file)) as log:
            backup.backup(log)
    else:
        statements = (f"DELETE FROM {name}; INSERT INTO {name} TABLE backup_{name}" for name in schema.metadata.tables)
        execute_sql(location, ";".join(statements))


def delete_log(location):
    """Delete the log's directory, or drop its schema and create an empty one."""
    if location.file:
        shutil.rmtree(location.file.parent)
    else:
        with psycopg.connect(location.database_url) as connection:
            (name,) = connection.execute("SELECT current_schema()").fetchone()
            connection.execute(f"DROP SCHEMA {name} CASCADE; CREATE SCHEMA {name}")


def delete_events(location):
    execute_sql(location, "DELETE FROM item2vec_events")


def delete_all_rows(location):
    execute_sql(location, ";".join(f"DELETE FROM {name}" for name in schema.metadata.tables))
