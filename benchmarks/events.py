"""Throughput of `POST /events` against a plain FastAPI route, with an empty log and then with a large one.

python -m benchmarks.events [STORED_EVENT_COUNT]
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import orjson

from benchmarks.harness import (
    print_row,
    print_table_header,
    run_training,
    time_command,
    write_synthetic_orders,
)
from benchmarks.serving import run_baseline, run_item2vec
from item2vec import EventLog, Recommender
from item2vec.events import storage
from item2vec.events.core.rows import DAY, SECOND, EventKind, EventRow, get_time_microseconds
from tests.support.processes import find_free_port

SERVICE_PORT, BASELINE_PORT = find_free_port(), find_free_port()
DURATION_SECONDS, ROUND_COUNT, VISITOR_COUNT = 2, 3, 20_000
PLACEMENTS = ["home", "product-page", "cart", "search", "e-mail"]
WORKLOAD_LABELS = {"views": "views", "mixed": "a shop's mix, ids that count up", "random_ids": "the same, random ids"}
EVENT_TYPE_SHARES = {"view": 0.85, "click": 0.08, "cart": 0.04, "purchase": 0.03}
# Bodies are generated in advance. Each @ is replaced with a unique string, so that no event id is a duplicate.
# Arguments: the file of bodies, the request path and a unique id for this run.
WRK_SCRIPT = """
local bodies, n = {}, 0
function init(args)
  for line in io.lines(args[1]) do bodies[#bodies + 1] = line end
  path, run_id = args[2], args[3]
end
function request()
  n = n + 1
  local headers = {["Content-Type"] = "application/json", Authorization = "Bearer key"}
  return wrk.format("POST", path, headers, (bodies[n % #bodies + 1]:gsub("@", run_id .. "-" .. n)))
end
function done(summary)
  local failed = summary.errors.status + summary.errors.timeout + summary.errors.read
  print("RESULT", summary.requests / summary.duration * 1e6, failed)
end
"""


class LoadGenerator:
    """Generates events for the store in `directory`, and sends them with wrk or writes them directly to the log."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.rng, self.log = directory, np.random.default_rng(0), EventLog(directory / "store")
        self.item_ids = Recommender(directory / "store").snapshot.model.product_table.ids.to_pylist()
        (directory / "load.lua").write_text(WRK_SCRIPT)

    def sample_item(self) -> str:
        return self.item_ids[self.rng.integers(len(self.item_ids))]

    def sample_visitor(self) -> str:
        return f"visitor-{self.rng.integers(VISITOR_COUNT):016}"

    def make_view_event(self, _: int) -> dict[str, Any]:
        return {"type": "view", "item_id": self.sample_item(), "visitor_id": self.sample_visitor()}

    def make_mixed_event(self, event_index: int) -> dict[str, Any]:
        event = self.make_view_event(event_index) | {
            "type": self.rng.choice(list(EVENT_TYPE_SHARES), p=list(EVENT_TYPE_SHARES.values())),
            "id": f"@-{event_index}",
        }
        if event["type"] == "click":
            event["list_id"] = self.log.get_hasher().create_list_id(self.rng.choice(PLACEMENTS))
        if event["type"] == "purchase":
            event |= {"user_id": event["visitor_id"][-8:], "order_id": event["id"], "value": 9.99}
        return event | {"type": str(event["type"])}

    def make_random_id_event(self, event_index: int) -> dict[str, Any]:
        """Make an event whose id has a constant suffix, which defeats the key locality of `IdHasher.hash_event`."""
        return self.make_mixed_event(event_index) | {"id": f"@-{event_index}-end"}

    def write_bodies(self, name: str, bodies: list[dict[str, Any]]) -> None:
        (self.directory / name).write_bytes(b"\n".join(map(orjson.dumps, bodies)))

    def write_workloads(self) -> None:
        """Write a file of request bodies for each workload and batch batch_size, and two files for `/recommend`."""
        for name, make_event in (
            ("views", self.make_view_event),
            ("mixed", self.make_mixed_event),
            ("random_ids", self.make_random_id_event),
        ):
            for batch_size in (1, 100):
                self.write_bodies(
                    f"{name} {batch_size}",
                    [{"events": list(map(make_event, range(batch_size)))} for _ in range(30_000 // batch_size)],
                )
        carts = [{"items": [self.sample_item() for _ in range(5)]} for _ in range(30_000)]
        self.write_bodies("carts", carts)
        self.write_bodies("visitors' carts", [cart | {"visitor_id": self.sample_visitor()} for cart in carts])

    def measure_throughput(self, port: int, path: str, bodies_file: str) -> float:
        """POST the bodies in `bodies_file` to `path`, and return the requests per second."""
        arguments = ["-s", self.directory / "load.lua", f"http://127.0.0.1:{port}", "--", self.directory / bodies_file]
        _, output = time_command(
            "wrk", "-t1", "-c32", f"-d{DURATION_SECONDS}s", "--timeout=10s", *arguments, path, time.time_ns()
        )
        rate, failure_count = map(float, output.partition("RESULT")[2].split())
        assert not failure_count, output
        time.sleep(0.5)  # lets the service finish its background work
        return rate

    def fill_log(self, event_count: int) -> None:
        """Append `event_count` events, rounded up to a multiple of 100,000, spread over the past year."""
        start, step = get_time_microseconds() - 365 * DAY, 364 * DAY // event_count
        for first in range(0, event_count, 100_000):
            rows = []
            for event_index in range(first, first + 100_000, 100):
                rows += self._make_session_rows(start + event_index * step)
            with self.log.database.begin_write() as connection:
                storage.journal.append_rows(connection, rows)
            storage.attribution.update_attribution(self.log.database)
        self.log.close()

    def _make_session_rows(self, timestamp: int) -> list[EventRow]:
        """Make 100 rows with ids, in the proportions of `EVENT_TYPE_SHARES`. Each purchased item was clicked."""
        shopper, order, *event_ids = self.rng.integers(1, 2**63, 102).tolist()
        items = [self.item_ids[index] for index in self.rng.integers(len(self.item_ids), size=100)]
        placement = PLACEMENTS[order % len(PLACEMENTS)]
        rows = [
            EventRow(EventKind.VIEW if i < 85 else EventKind.CART, timestamp, shopper, item=items[i]) for i in range(89)
        ]
        rows += [
            EventRow(EventKind.CLICK, timestamp, shopper, None, item, item, placement=placement) for item in items[:8]
        ]
        rows += [
            EventRow(EventKind.PURCHASE, timestamp + SECOND, shopper, shopper, item, item, order, 9.99)
            for item in items[:3]
        ]
        return [row._replace(id=event_id) for row, event_id in zip(rows, event_ids, strict=True)]


def measure_workloads(generator: LoadGenerator, title: str) -> None:
    """Print the events per second of each workload, the cost of `visitor_id`, and the latency of `/results`."""
    print_table_header(
        f"{title}: the median of {ROUND_COUNT} rounds, 32 connections", "load", "a second", "compared with", "ratio"
    )
    for name, label in WORKLOAD_LABELS.items():
        targets = [(BASELINE_PORT, f"{name} 1"), (SERVICE_PORT, f"{name} 1"), (SERVICE_PORT, f"{name} 100")]
        request_rates = [
            [generator.measure_throughput(port, "/events", bodies_file) for port, bodies_file in targets]
            for _ in range(ROUND_COUNT)
        ]
        baseline_rate, single_rate, batch_rate = np.median(request_rates, axis=0) * [1, 1, 100]  # events per second
        for batch_size, rate in (("one", single_rate), ("100", batch_rate)):
            print_row(
                f"{label}, {batch_size} a request",
                f"{rate:,.0f}",
                f"{baseline_rate:,.0f} singly",
                f"{rate / baseline_rate:.1f}x",
            )
    request_rates = [
        [generator.measure_throughput(SERVICE_PORT, "/recommend", name) for name in ("carts", "visitors' carts")]
        for _ in range(ROUND_COUNT)
    ]
    rate_without, rate_with = np.median(request_rates, axis=0)
    print_row(
        "a cart with `visitor_id`",
        f"{rate_with:,.0f}",
        f"{rate_without:,.0f} without",
        f"{rate_with / rate_without:.0%}",
    )
    url, headers = f"http://127.0.0.1:{SERVICE_PORT}/results?days=400", {"authorization": "Bearer key"}
    response = httpx.get(url, headers=headers, trust_env=False, timeout=60).raise_for_status()
    order_count = sum(metrics["orders"] for metrics in response.json()["placements"].values())
    print(f"\n/results for 400 days, with {order_count:,} credited orders: {response.elapsed.total_seconds():.3f} s")


def benchmark_events(directory: Path, stored_event_count: int) -> None:
    run_training(write_synthetic_orders(directory / "orders.csv", 500_000, 20_000), directory / "store", "--epochs", 5)
    generator = LoadGenerator(directory)
    generator.write_workloads()
    with run_baseline(BASELINE_PORT, "peer_events:create_plain_app", PEER_DATABASE=str(directory / "peer.sqlite")):
        with run_item2vec(directory, port=SERVICE_PORT):
            measure_workloads(generator, "From an empty log")
        if stored_event_count:
            generator.fill_log(stored_event_count)
            with run_item2vec(directory, port=SERVICE_PORT):
                measure_workloads(generator, f"With {stored_event_count:,} more events stored")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark_events(Path(temporary_directory), int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
