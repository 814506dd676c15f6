"""Request counters and JSON logging.

With several workers, each writes its counters to a shared directory, so that any worker can aggregate them.
"""

import secrets
import sys
import threading
import time
from bisect import bisect_left
from collections import Counter, defaultdict, deque
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson

LATENCY_BUCKET_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)
MAX_PENDING_LOG_LINES = 30_000  # at most 8 MB: if stderr stalls, lines are dropped and no request is blocked
MAX_LINES_PER_SHARED_WRITE = 16  # workers share one pipe, where only small writes are atomic
_ACCESS_LOG_TEMPLATE = (
    b'{"time":"NOW","level":"info","event":"request","request_id":"%b","method":"%b","route":"%b","status":%d,'
    b'"microseconds":%d}\n'
)

CounterKey = tuple[Any, ...]  # ("requests", route, status, bucket), ("seconds", route), or a counter's name and labels
AccessLogEntry = tuple[bytes, str, str, int, float]  # request id, method, route, status, duration in seconds


def _write_stderr(text: str) -> None:
    with suppress(OSError, ValueError):
        sys.stderr.write(text)
        sys.stderr.flush()


def _format_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def write_log(event: str, level: str = "info", **fields: Any) -> None:
    """Write one line of JSON to standard error."""
    _write_stderr(
        orjson.dumps({"time": _format_current_time(), "level": level, "event": event, **fields}).decode() + "\n"
    )


class RequestMetrics:
    """One worker's counters and buffered access log. `counts_directory` is None if it is the only worker."""

    def __init__(self, counts_directory: Path | None, access_log: bool) -> None:
        self.counts: defaultdict[CounterKey, float] = defaultdict(int, {("started", time.time()): 1})
        self._counts_file = counts_directory / f"{secrets.token_hex(8)}.json" if counts_directory else None
        self._pending_entries: deque[AccessLogEntry] = deque(maxlen=MAX_PENDING_LOG_LINES if access_log else 0)
        self._lock = threading.Lock()
        self._saved_counts = b""

    def record_request(self, request_id: bytes, method: str, route: str, status: int, seconds: float) -> None:
        """Count a request, and buffer its log line.

        `route` is the path template. The URL is never logged, because it may contain a customer id.
        """
        self.counts["requests", route, status, bisect_left(LATENCY_BUCKET_SECONDS, seconds)] += 1
        self.counts["seconds", route] += seconds
        self._pending_entries.append((request_id, method, route, status, seconds))

    def flush(self) -> None:
        with self._lock:
            lines = self._drain_log_lines()
            if self._counts_file:
                self._save_counts(self._counts_file)
        lines_per_write = MAX_LINES_PER_SHARED_WRITE if self._counts_file else MAX_PENDING_LOG_LINES
        for start in range(0, len(lines), lines_per_write):
            _write_stderr(b"".join(lines[start : start + lines_per_write]).decode())

    def _drain_log_lines(self) -> list[bytes]:
        template = _ACCESS_LOG_TEMPLATE.replace(b"NOW", _format_current_time().encode())
        entries = [self._pending_entries.popleft() for _ in range(len(self._pending_entries))]
        return [
            template % (request_id, method.encode(), route.encode(), status, 1e6 * seconds)
            for request_id, method, route, status, seconds in entries
        ]

    def _save_counts(self, file: Path) -> None:
        counts = orjson.dumps(list(self.counts.copy().items()))
        if counts != self._saved_counts:
            with suppress(OSError):
                file.with_suffix(".new").write_bytes(counts)
                file.with_suffix(".new").replace(file)
                self._saved_counts = counts

    def aggregate_counts(self) -> Counter[Any]:
        """Return the counters summed over all workers, including those that have exited."""
        if not self._counts_file:
            return Counter(self.counts.copy())
        self.flush()
        totals: Counter[Any] = Counter()
        for file in self._counts_file.parent.glob("*.json"):
            totals.update({tuple(key): count for key, count in orjson.loads(file.read_bytes())})
        return totals
