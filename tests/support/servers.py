"""Fixtures for PostgreSQL, PgBouncer, an S3 server and a browser."""

import json
import os
import secrets
import shlex
import shutil
import subprocess
import tempfile
import textwrap
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import obstore
import psycopg
import pytest
from playwright.sync_api import sync_playwright

from item2vec.index.kernels.numba_compat.cache import get_kernel_cache_directory
from item2vec.index.store.backends.bucket import connect_bucket
from tests.support.processes import find_free_port, run_in_background, wait_until
from tests.support.programs import require_program

SERVER_USER = "nobody" if os.geteuid() == 0 else None  # PostgreSQL and PgBouncer refuse to run as root


@contextmanager
def create_server_directory():
    with tempfile.TemporaryDirectory() as directory:
        if SERVER_USER:
            shutil.chown(directory, SERVER_USER)
        yield Path(directory)


def run_postgres_tool(directory, name, arguments):
    command = [require_program(name), *shlex.split(arguments)]
    subprocess.run(command, cwd=directory, user=SERVER_USER, check=True, capture_output=True)


def create_cluster(directory):
    """Create a PostgreSQL cluster in `directory`/data."""
    (directory / "password").write_text("hunter2")
    run_postgres_tool(directory, "initdb", "-D data -U shop -A scram-sha-256 --pwfile password -E UTF8 --no-locale -N")


@contextmanager
def run_postgres(directory, port):
    """Serve the cluster in `directory`/data, and yield its address."""
    command = [require_program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""]
    with run_in_background(command, cwd=directory, user=SERVER_USER) as server:
        wait_until(lambda: "ready to accept" in server.log())
        yield f"postgresql://shop:hunter2@127.0.0.1:{port}/postgres"


@pytest.fixture(scope="session")
def postgres():
    with create_server_directory() as directory:
        create_cluster(directory)
        with run_postgres(directory, find_free_port()) as address:
            yield address


@pytest.fixture
def pgbouncer(postgres):
    """The address of an empty database, behind PgBouncer in transaction mode with one server connection."""
    port, database = find_free_port(), f"pooled_{secrets.token_hex(4)}"
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {database}")
    configuration = f"""
        [databases]
        {database} = host=127.0.0.1 port={urlsplit(postgres).port}
        [pgbouncer]
        listen_addr = 127.0.0.1
        listen_port = {port}
        unix_socket_dir =
        auth_type = scram-sha-256
        auth_file = users.txt
        pool_mode = transaction
        default_pool_size = 1
        ; Discard session state after every transaction, as if the next one had another server connection.
        server_reset_query_always = 1
    """
    with create_server_directory() as directory:
        (directory / "users.txt").write_text('"shop" "hunter2"\n')
        (directory / "pgbouncer.ini").write_text(textwrap.dedent(configuration))
        with run_in_background(
            [require_program("pgbouncer"), "pgbouncer.ini"], cwd=directory, user=SERVER_USER
        ) as server:
            wait_until(lambda: "process up" in server.log())
            yield f"postgresql://shop:hunter2@127.0.0.1:{port}/{database}"


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("s3"), find_free_port()
    identity = {
        "name": "test",
        "credentials": [{"accessKey": "test", "secretKey": "test"}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = [
        f"-{component}.port{suffix}={find_free_port()}"
        for component in ("master", "volume", "filer", "s3")
        for suffix in ("", ".grpc")
    ]
    command = [
        require_program("weed"),
        "server",
        "-dir=.",
        "-ip=127.0.0.1",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=40",
        "-s3",
    ]
    command += [*ports, f"-s3.port={port}", "-s3.port.iceberg=0", "-s3.config=s3.json"]
    variables = {
        "ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "ALLOW_HTTP": "true",
        "REGION": "us-east-1",
    }
    with run_in_background(command, cwd=directory) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("NUMBA_CACHE_DIR", str(get_kernel_cache_directory()))
        patch.setenv("XDG_CACHE_HOME", str(directory / "cache"))

        def is_accepting_writes():
            try:
                return connect_bucket("s3://shop").put("probe", b"x")  # the first write creates the bucket
            except obstore.exceptions.BaseError:
                return False

        wait_until(is_accepting_writes)
        yield server


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_program("chromium"))
