"""Hit rate with and without live events: the last tenth of a shop's orders is replayed through the service.

python -m benchmarks.replay [SHOP...]
"""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
import pandas as pd

from benchmarks.harness import CLI_EXECUTABLE, get_dataset_path, print_row, print_table_header, run_training
from benchmarks.serving import run_server
from item2vec import Recommender
from tests.support.processes import find_free_port

VIEWS_PER_SESSION, MAX_SESSIONS, MAX_BATCH_ORDERS = 4, 3000, 500
MIN_REPORTED_CASES = 100
# The names of each shop's order, item, customer, time and quantity columns.
SHOP_COLUMNS: dict[str, list[str | None]] = {
    "online_retail": ["InvoiceNo", "StockCode", "CustomerID", "InvoiceDate", "Quantity"],
    "complete_journey": ["basket_id", "product_id", "household_id", "transaction_timestamp", "quantity"],
    "diginetica_train": ["session_id", "item_id", None, None, None],
}


class ReplayOrder(NamedTuple):
    id: str
    customer: str | None
    time: str | None
    items: list[str]

    @property
    def visitor_id(self) -> str:
        return f"visitor-of-order-{self.id}"


def split_orders(shop: str, directory: Path) -> list[ReplayOrder]:
    """Write the first nine tenths of the orders to `directory / "orders.csv"`, and return the last tenth."""
    order_column, item_column, customer_column, time_column, quantity_column = SHOP_COLUMNS[shop]
    lines = pd.read_csv(get_dataset_path(shop), dtype=str)
    if time_column:
        lines = lines[lines[quantity_column].astype(float) > 0].sort_values(time_column, kind="stable")
    order_ids = lines[order_column].drop_duplicates()
    held_out_mask = lines[order_column].isin(order_ids.iloc[len(order_ids) * 9 // 10 :])
    lines[~held_out_mask].to_csv(directory / "orders.csv", index=False)
    orders: dict[str, ReplayOrder] = {}
    for line in lines[held_out_mask].astype(object).where(lines.notna(), None).to_dict("records"):
        order_id = line[order_column]
        order = orders.setdefault(order_id, ReplayOrder(order_id, line.get(customer_column), line.get(time_column), []))
        if line[item_column] not in order.items:
            order.items.append(line[item_column])
    return list(orders.values())


def iter_batches(orders: list[ReplayOrder]) -> Iterator[list[ReplayOrder]]:
    """Yield consecutive orders in batches that repeat no customer, so that a batch can be replayed at once."""
    batch: list[ReplayOrder] = []
    for order in orders:
        if len(batch) == MAX_BATCH_ORDERS or (
            order.customer and any(order.customer == other.customer for other in batch)
        ):
            yield batch
            batch = []
        batch.append(order)
    yield batch


class OrderReplayer:
    """Compares the service behind `client` with `offline_recommender`, which has the same version but no events."""

    def __init__(self, client: httpx.Client, offline_recommender: Recommender) -> None:
        self.client, self.offline_recommender = client, offline_recommender
        # For each task, one (hit without events, hit with events) pair per case.
        self.hits: defaultdict[str, list[tuple[bool, bool]]] = defaultdict(list)
        self._sentinel_item, self._sentinel_count = offline_recommender.popular(1)["items"][0]["item_id"], 0
        self._remaining_sessions = MAX_SESSIONS

    def send_events(self, events: list[dict[str, Any]]) -> None:
        """Send `events`, and wait until the service has applied them.

        A sentinel view is sent last. It has been applied once its visitor's list excludes the viewed item.
        """
        if not events:
            return
        self._sentinel_count += 1
        sentinel_visitor = f"marker-{self._sentinel_count:016}"
        events = [*events, {"type": "view", "item_id": self._sentinel_item, "visitor_id": sentinel_visitor}]
        for start in range(0, len(events), 1000):
            self.client.post("/events", json={"events": events[start : start + 1000]}).raise_for_status()
        while self._sentinel_item in self.fetch_recommendations(visitor_id=sentinel_visitor):
            time.sleep(0.005)

    def fetch_recommendations(self, **parameters: Any) -> set[str]:
        return _get_item_ids(self.client.post("/recommend", json=parameters).raise_for_status().json())

    def record_hit(self, task: str, targets: list[str], offline_response: dict[str, Any], live_ids: set[str]) -> None:
        offline_ids = _get_item_ids(offline_response)
        self.hits[task].append((not offline_ids.isdisjoint(targets), not live_ids.isdisjoint(targets)))

    def evaluate_customer(self, order: ReplayOrder) -> None:
        offline_response = self.offline_recommender.recommend(user_id=order.customer)
        live_ids = self.fetch_recommendations(user_id=order.customer)
        self.record_hit("a customer's next order", order.items, offline_response, live_ids)
        if offline_response.get("unknown_user"):
            self.record_hit(
                "a customer's next order, if the model has not seen them", order.items, offline_response, live_ids
            )

    def evaluate_session(self, order: ReplayOrder) -> None:
        """Treat the lines of `order` as page views. The offline list also excludes the viewed items, for fairness."""
        *viewed_items, page_item = order.items[:VIEWS_PER_SESSION]
        self.record_hit(
            "a visit's fifth item, on the page of its fourth",
            [order.items[VIEWS_PER_SESSION]],
            self.offline_recommender.recommend([page_item], exclude=viewed_items),
            self.fetch_recommendations(items=[page_item], visitor_id=order.visitor_id),
        )
        self.record_hit(
            "a visit's fourth item, on the home page",
            [page_item],
            self.offline_recommender.recommend(exclude=viewed_items),
            self.fetch_recommendations(visitor_id=order.visitor_id),
        )

    def replay_batch(self, orders: list[ReplayOrder]) -> None:
        """Send the views of `orders`, evaluate their sessions and customers, and only then send their purchases."""
        sessions = [order for order in orders if len(order.items) > VIEWS_PER_SESSION][: self._remaining_sessions]
        self._remaining_sessions -= len(sessions)
        views = [(item, order.visitor_id) for order in sessions for item in order.items[: VIEWS_PER_SESSION - 1]]
        self.send_events([{"type": "view", "item_id": item, "visitor_id": visitor} for item, visitor in views])
        for order in sessions:
            self.evaluate_session(order)
        customer_orders = [order for order in orders if order.customer]
        for order in customer_orders:
            self.evaluate_customer(order)
        self.send_events(
            [
                {
                    "type": "purchase",
                    "item_id": item,
                    "user_id": order.customer,
                    "order_id": order.id,
                    "time": order.time,
                }
                for order in customer_orders
                for item in order.items
            ]
        )


def _get_item_ids(response: dict[str, Any]) -> set[str]:
    return {entry["item_id"] for entry in response["items"]}


def replay_shop(shop: str, directory: Path) -> None:
    orders, store = split_orders(shop, directory), directory / "store"
    run_training(directory / "orders.csv", store)
    port = find_free_port()
    command = [CLI_EXECUTABLE, "serve", "--store", store, "--port", port, "--keep-events", 36_500]
    with (
        run_server(port, *command, ITEM2VEC_API_KEY="key"),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        client.headers["authorization"] = "Bearer key"
        replayer = OrderReplayer(client, Recommender(store))
        for batch in iter_batches(orders):
            replayer.replay_batch(batch)
    for task, hits in sorted(replayer.hits.items()):
        if len(hits) < MIN_REPORTED_CASES:
            continue
        offline_rate, live_rate = np.mean(hits, axis=0)
        standard_error = np.std(np.diff(np.array(hits, float)), ddof=1) / np.sqrt(len(hits))  # of the paired difference
        gain = f"{live_rate - offline_rate:+.3f} ± {2 * standard_error:.3f}"
        print_row(shop, task, f"{len(hits):,}", offline_rate, live_rate, gain)


if __name__ == "__main__":
    print_table_header(
        "Hit rate in ten", "shop", "task", "cases", "without events", "with events", "gain, ± two standard errors"
    )
    for shop_name in sys.argv[1:] or SHOP_COLUMNS:
        with tempfile.TemporaryDirectory() as temporary_directory:
            replay_shop(shop_name, Path(temporary_directory))
