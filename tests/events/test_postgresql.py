"""The event log across a PostgreSQL failover, and behind PgBouncer."""

from contextlib import ExitStack, closing

import psycopg
import pytest
from sqlalchemy import text

from item2vec.events.access.handle import LogHandle
from item2vec.events.core.errors import EventLogError
from tests.support.processes import find_free_port, run_cli, wait_until
from tests.support.servers import create_cluster, create_server_directory, run_postgres, run_postgres_tool


@pytest.fixture
def open_database(tmp_path):
    """A function that opens the event database at an address, for a store that is not bound to any log."""
    return lambda address: closing(LogHandle(tmp_path / "store", events_db=address).database)


def write_row(database):
    """Commit a write, and return the port of the server that took it."""
    with database.begin_write() as connection:
        connection.execute(text("CREATE TABLE IF NOT EXISTS probe (value int)"))
        return connection.execute(text("INSERT INTO probe VALUES (1) RETURNING inet_server_port()")).scalar_one()


def build_address(ports):
    return "postgresql://shop:hunter2@/postgres?" + "&".join(f"host=127.0.0.1:{port}" for port in ports)


@pytest.fixture
def servers():
    """The addresses, by port, of a primary and its streaming standby."""
    with ExitStack() as stack:
        primary_directory, standby_directory = (stack.enter_context(create_server_directory()) for _ in range(2))
        primary_port, standby_port = find_free_port(), find_free_port()
        create_cluster(primary_directory)
        primary = stack.enter_context(run_postgres(primary_directory, primary_port))
        run_postgres_tool(standby_directory, "pg_basebackup", f"-D data -d {primary} -R -N -c fast")
        standby = stack.enter_context(run_postgres(standby_directory, standby_port))
        yield {primary_port: primary, standby_port: standby}


def make_read_only(address):
    with psycopg.connect(address, autocommit=True) as connection:
        connection.execute("ALTER SYSTEM SET default_transaction_read_only = on")
        connection.execute("SELECT pg_reload_conf()")
        wait_until(lambda: connection.execute("SHOW transaction_read_only").fetchone() == ("on",))


def test_writes_skip_a_standby_and_follow_a_failover(open_database, servers):
    primary_port, standby_port = servers
    with open_database(build_address([standby_port, primary_port])) as database:
        with database.open_connection(), database.open_connection(), database.open_connection():  # fill the pool
            pass
        assert write_row(database) == primary_port

        make_read_only(servers[primary_port])
        with psycopg.connect(servers[standby_port], autocommit=True) as connection:
            connection.execute("SELECT pg_promote()")
        with pytest.raises(EventLogError, match="read-only"):
            write_row(database)
        assert [write_row(database) for _ in range(4)] == [standby_port] * 4


def test_the_address_can_allow_a_read_only_server(open_database, postgres_log):
    with open_database(postgres_log) as database:
        write_row(database)
    read_only_address = f"{postgres_log}%20-cdefault_transaction_read_only%3Don"
    with open_database(read_only_address) as database, pytest.raises(EventLogError, match="read-only"):
        database.open_connection().__enter__()
    with (
        open_database(f"{read_only_address}&target_session_attrs=any") as database,
        database.open_connection() as connection,
    ):
        assert connection.execute(text("SELECT count(*) FROM probe")).scalar_one() == 1


def test_repeated_statements_work_behind_pgbouncer(open_database, pgbouncer):
    with open_database(pgbouncer) as database:
        for _ in range(20):  # by default, psycopg prepares a statement after 5 executions
            write_row(database)


def test_the_trainer_streams_a_query_through_pgbouncer(pgbouncer):
    query = "SELECT n / 4 AS order_id, 'sku' || mod(n, 50) AS sku FROM generate_series(1, 60000) AS n"
    assert '"rows": 60000' in run_cli("inspect", pgbouncer, "--query", query, "--json").stdout
