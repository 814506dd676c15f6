"""Run the command line, the service and other servers as real processes."""

import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from os import environ
from pathlib import Path
from tempfile import NamedTemporaryFile

import httpx
import psutil

REPOSITORY_ROOT = Path(__file__).parents[2]
CLI_COMMAND = [str(Path(sys.executable).with_name("item2vec"))]
KEY_ENVIRONMENT = {
    "ITEM2VEC_API_KEY": "api-secret",
    "ITEM2VEC_MONITOR_KEY": "monitor-secret",
    "ITEM2VEC_ADMIN_KEY": "admin-secret",
}
API_HEADERS, MONITOR_HEADERS, ADMIN_HEADERS = ({"authorization": f"Bearer {key}"} for key in KEY_ENVIRONMENT.values())


def run_cli(*arguments, expected_status=0, env=None, **options):
    completed = subprocess.run(
        [*CLI_COMMAND, *map(str, arguments)], capture_output=True, text=True, env=environ | (env or {}), **options
    )
    assert completed.returncode == expected_status, completed.stderr
    assert "Traceback" not in completed.stderr
    return completed


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=120):
    """Poll `condition` and return its first truthy result. `seconds` only guards against a hang."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := condition():
                return result
        except (httpx.TransportError, OSError):
            pass
        assert time.monotonic() < deadline, f"wait_until timed out after {seconds} s: {condition!r} stayed false"
        time.sleep(0.05)


@contextmanager
def run_in_background(command, env=None, **options):
    """Yield a process whose output `process.log()` returns. Terminate it and its children on exit."""
    with NamedTemporaryFile() as log:
        process = subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, env=environ | (env or {}), **options
        )
        process.log = Path(log.name).read_text
        try:
            yield process
        finally:
            children = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            for member in (process, *children):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()


@contextmanager
def run_service(store, *options, env=KEY_ENVIRONMENT, command=None, **popen_options):
    """Start the service and yield an HTTP client for it. `client.process` is the server's process."""
    with run_in_background(
        command or [*CLI_COMMAND, "serve", "--store", store, "--port", 0, *options], env, **popen_options
    ) as process:
        wait_until(lambda: "Serving on" in process.log() or process.poll() is not None, 600)
        address = re.search(r"Serving on (\S+)", process.log())
        assert address, process.log()
        with httpx.Client(base_url=address[1], timeout=60, trust_env=False) as client:
            wait_until(lambda: client.get("/health/live").is_success)
            client.process = process
            yield client


def wait_for_all_workers(client, path, condition):
    """Wait until the responses on twenty consecutive new connections satisfy `condition`."""
    wait_until(lambda: all(condition(client.get(path, headers={"connection": "close"})) for _ in range(20)), 30)


@contextmanager
def send_background_requests(client, path):
    """Request `path` from two threads during the block, yield the responses, and assert that each is a 200."""
    results, stop = [], threading.Event()

    def send_requests():
        with httpx.Client(base_url=client.base_url, timeout=60, trust_env=False) as thread_client:
            while not stop.wait(0.005):
                try:
                    results.append(thread_client.get(path))
                except httpx.TransportError as error:
                    results.append(error)

    threads = [threading.Thread(target=send_requests) for _ in range(2)]
    for thread in threads:
        thread.start()
    try:
        yield results
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert results
    assert [result for result in results if getattr(result, "status_code", None) != 200] == []
