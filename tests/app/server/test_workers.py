"""Supervision of real worker processes. SIGSTOP simulates a worker that gets no CPU time."""

import json
import sys
import time
from contextlib import contextmanager

import httpx
import psutil
import pytest

from tests.support.processes import run_service, wait_until

UVICORN_HEALTH_CHECK_SECONDS = 5
COMMAND_WITH_SHORT_TIMEOUT = [
    sys.executable,
    "-c",
    "from item2vec.app.server import supervisor; supervisor.HEALTH_CHECK_TIMEOUT_SECONDS = 2\n"
    "from item2vec.cli.main import main; main()",
]


def get_workers(client):
    children = psutil.Process(client.process.pid).children()
    return [child for child in children if child.status() != "zombie" and "spawn_main" in " ".join(child.cmdline())]


def get_log_entries(client, event):
    entries = [json.loads(line) for line in client.process.log().splitlines() if line.startswith("{")]
    return [entry for entry in entries if entry["event"] == event]


def wait_until_started(client, worker_count):
    wait_until(lambda: len(get_log_entries(client, "worker_started")) >= worker_count)


@contextmanager
def suspend_process(process):
    process.suspend()
    try:
        yield
    finally:
        if process.is_running():
            process.resume()


def test_a_slow_worker_is_kept_and_one_that_exits_meanwhile_is_replaced_and_logged(tmp_path):
    with run_service(tmp_path / "store", "--workers", 2) as client:
        wait_until_started(client, 2)  # a worker that is suspended earlier may hold a lock that the others need
        slow_worker, killed_worker = get_workers(client)
        with suspend_process(slow_worker):
            time.sleep(UVICORN_HEALTH_CHECK_SECONDS + 2)
            assert slow_worker.is_running()
            killed_worker.kill()
            (entry,) = wait_until(lambda: get_log_entries(client, "worker_replaced"), 30)
            assert (entry["pid"], entry["exit_code"], entry["reason"]) == (killed_worker.pid, -9, "exited")
            wait_until_started(client, 3)
            assert httpx.get(client.base_url.join("/health/live"), timeout=30, trust_env=False).is_success
        assert {worker.pid for worker in get_workers(client)} == {slow_worker.pid, entry["new_pid"]}


@pytest.fixture
def client_with_short_timeout(tmp_path):
    command = [*COMMAND_WITH_SHORT_TIMEOUT, "serve", "--store", tmp_path / "store", "--port", 0, "--workers", 2]
    with run_service(None, command=command) as client:
        yield client


def test_the_health_check_timeout_applies_only_after_startup(client_with_short_timeout):
    client = client_with_short_timeout
    wait_until_started(client, 2)
    hung_worker = get_workers(client)[0]
    with suspend_process(hung_worker):
        entry = wait_until(lambda: get_log_entries(client, "worker_replaced"), 30)[0]
    assert (entry["pid"], entry["reason"]) == (hung_worker.pid, "unresponsive")

    starting_worker = psutil.Process(entry["new_pid"])
    with suspend_process(starting_worker):
        time.sleep(4)
    wait_until(lambda: starting_worker.pid in [entry["pid"] for entry in get_log_entries(client, "worker_started")], 60)
