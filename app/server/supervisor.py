"""Supervision of worker processes.

uvicorn's own supervisor kills a worker that takes 5 seconds to answer a ping. On an overloaded CPU that is every
worker, before it has finished its imports. Raising that timeout is no fix: the ping blocks, so signals and the
replacement of workers that exit would wait just as long.
"""

import sys
import time
from socket import socket
from weakref import WeakKeyDictionary

from uvicorn.config import STARTUP_FAILURE, Config
from uvicorn.supervisors.multiprocess import Multiprocess, Process

from item2vec.app.core.request_metrics import write_log

HEALTH_CHECK_TIMEOUT_SECONDS = 60


class _HealthCheck:
    """A non-blocking health check of one worker, with one ping outstanding at a time."""

    def __init__(self, worker: Process) -> None:
        self._connection, self._pid = worker.parent_conn, worker.pid
        self._has_started = False
        self._send_ping()

    def _send_ping(self) -> None:
        self._connection.send(b"ping")
        self._ping_time = time.monotonic()

    def poll_reply(self) -> None:
        """Read the worker's reply, if there is one, and ping it again. The reply says whether startup is complete."""
        if not self._connection.poll():
            return
        has_started = self._connection.recv()
        if has_started and not self._has_started:
            write_log("worker_started", pid=self._pid)
        self._has_started = has_started
        self._send_ping()

    def has_timed_out(self) -> bool:
        """Return whether the ping has timed out. Startup has no timeout: a replacement would start no faster."""
        return self._has_started and time.monotonic() - self._ping_time > HEALTH_CHECK_TIMEOUT_SECONDS


class _Supervisor(Multiprocess):
    def __init__(self, config: Config, sockets: list[socket]) -> None:
        super().__init__(config, sockets)
        self.has_startup_failed = False
        self._health_checks: WeakKeyDictionary[Process, _HealthCheck] = WeakKeyDictionary()

    def keep_subprocess_alive(self) -> None:
        """Replace workers that have exited or hung. uvicorn calls this twice a second."""
        for index, worker in enumerate(self.processes):
            if self.should_exit.is_set():
                return
            exit_code = worker.exitcode
            if exit_code == STARTUP_FAILURE:  # a replacement would fail in the same way
                write_log("worker_startup_failed", "error", pid=worker.pid)
                self.has_startup_failed = True
                self.should_exit.set()
            elif exit_code is not None:
                self._replace_worker(index, "exited")
            elif not self._check_health(worker):
                self._replace_worker(index, "unresponsive")

    def _check_health(self, worker: Process) -> bool:
        if worker not in self._health_checks:
            self._health_checks[worker] = _HealthCheck(worker)
        health_check = self._health_checks[worker]
        health_check.poll_reply()
        return not health_check.has_timed_out()

    def _replace_worker(self, index: int, reason: str) -> None:
        worker = self.processes[index]
        worker.kill()
        worker.join()
        replacement = Process(self.config, self.sockets)
        replacement.start()
        self.processes[index] = replacement
        write_log(
            "worker_replaced",
            "error",
            reason=reason,
            pid=worker.pid,
            exit_code=worker.exitcode,
            new_pid=replacement.pid,
        )


def run_workers(config: Config) -> None:
    """Run `config.workers` processes until SIGINT or SIGTERM. Exit with an error if one fails to start."""
    config.timeout_worker_healthcheck = HEALTH_CHECK_TIMEOUT_SECONDS  # for uvicorn's rolling restart on SIGHUP
    supervisor = _Supervisor(config, [config.bind_socket()])
    supervisor.run()
    if supervisor.has_startup_failed:
        sys.exit(STARTUP_FAILURE)
