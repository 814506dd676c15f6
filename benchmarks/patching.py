"""Latency of a one-item `PATCH /admin/items` and of concurrent reads, with few and with many existing overrides.

python -m benchmarks.patching [ITEM_COUNT]
"""

import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import pandas as pd

from benchmarks.harness import print_row, print_table_header, run_training, write_synthetic_orders
from item2vec import Recommender
from tests.support.processes import run_service, wait_until

PATCH_COUNT = 120  # per kind of change; enough to include a compaction of the change log
ADMIN_KEY = "the-benchmarks-admin-key"
CHANGE_FACTORIES: dict[str, Callable[[str, int], dict[str, Any]]] = {
    "stock": lambda item_id, i: {"item_id": item_id, "available": i % 2 == 0},
    "price": lambda item_id, i: {"item_id": item_id, "attributes": {"price": i + 0.5}},
    "new product": lambda _, i: {"item_id": f"new-{i}", "attributes": {"title": f"Thing {i}", "category": "c7"}},
}


def write_store(directory: Path, item_count: int) -> list[str]:
    """Train a synthetic shop with a catalogue into `directory / "store"`, and return its item ids."""
    indices = np.arange(item_count)
    ids = [str(1_000_000 + i) for i in indices]
    columns = {"title": [f"Thing {i}" for i in indices], "category": [f"c{i // 50}" for i in indices]}
    pd.DataFrame({"sku": ids, **columns, "price": indices % 100 + 0.99}).to_csv(directory / "catalog.csv", index=False)
    orders = write_synthetic_orders(directory / "orders.csv", 8 * item_count, item_count)
    run_training(orders, directory / "store", "--catalog", directory / "catalog.csv", "--epochs", 1)
    return ids


@contextmanager
def measure_concurrent_reads(client: httpx.Client, path: str) -> Iterator[list[float]]:
    """GET `path` repeatedly on another connection during the block. Yield the list of latencies in milliseconds."""
    read_latencies, stop = list[float](), threading.Event()

    def send_reads() -> None:
        with httpx.Client(base_url=client.base_url, trust_env=False) as read_client:
            while not stop.wait(0.001):
                read_latencies.append(1000 * read_client.get(path).raise_for_status().elapsed.total_seconds())

    reader = threading.Thread(target=send_reads)
    reader.start()
    try:
        yield read_latencies
    finally:
        stop.set()
        reader.join()


def time_patch(client: httpx.Client, change: dict[str, Any]) -> float:
    """Send `change`, and return the latency in milliseconds."""
    response = client.patch("/admin/items", json={"items": [change]}, headers={"Authorization": f"Bearer {ADMIN_KEY}"})
    return 1000 * response.raise_for_status().elapsed.total_seconds()


def measure_patches(store: Path, ids: list[str], override_count: int) -> None:
    """Store `override_count` overrides, half of stock and half of prices, then time each kind of change."""
    Recommender(store).update_items(
        CHANGE_FACTORIES[("stock", "price")[i % 2]](ids[i], i // 2) for i in range(override_count)
    )
    with run_service(store, env={"ITEM2VEC_ADMIN_KEY": ADMIN_KEY}) as client:
        wait_until(lambda: client.get("/health/ready").is_success)
        with measure_concurrent_reads(client, f"/similar/{ids[0]}") as read_latencies:
            time.sleep(1)
        print_row(f"{override_count:,}", "none", "", "", *np.percentile(read_latencies, [50, 99, 100]))
        for name, make_change in CHANGE_FACTORIES.items():
            with measure_concurrent_reads(client, f"/similar/{ids[0]}") as read_latencies:
                patch_latencies = [time_patch(client, make_change(ids[i], i)) for i in range(PATCH_COUNT)]
            read_percentiles = np.percentile(read_latencies, [50, 99, 100])
            print_row(
                f"{override_count:,}", name, np.median(patch_latencies), np.mean(patch_latencies), *read_percentiles
            )


def main(item_count: int) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        ids = write_store(directory, item_count)
        columns = ("overrides", "PATCH", "median", "mean", "reads: median", "p99", "longest")
        print_table_header(f"{item_count:,} items, in milliseconds", *columns)
        for override_count in (10, item_count):
            measure_patches(
                shutil.copytree(directory / "store", directory / f"store-{override_count}"), ids, override_count
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
