"""Throughput and latency of the service, measured with wrk over loopback.

python -m benchmarks.serving [ITEM_COUNT...]
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import pandas as pd
import psutil

from benchmarks.harness import (
    CLI_EXECUTABLE,
    print_row,
    print_table_header,
    run_training,
    time_command,
    write_synthetic_orders,
)
from item2vec import Recommender, Store, update_catalog
from item2vec.app.server.runner import UVICORN_OPTIONS
from item2vec.index.rules.overrides import Overrides
from item2vec.index.rules.rule import Rule
from tests.support.shops import republish_version

DURATION_SECONDS, ROUND_COUNT = 2, 3
SERVICE_PORT, BASELINE_PORT, EMPTY_APP_PORT = 8701, 8702, 8703
BLOCKED_PRICE = 1  # prices are uniform from 1 to 100, so the block rule matches 1% of the items
# A request template is "METHOD PATH [BODY]". WRK_SCRIPT replaces ID and USER with random item and customer ids.
SIMILAR_REQUEST, CART_REQUEST = "GET /similar/ID", 'POST /recommend {"items":["ID","ID","ID","ID","ID"]}'
FILTERED_REQUEST, CUSTOMER_REQUEST = SIMILAR_REQUEST + "?where=price<48", "GET /recommend?user_id=USER"
RANK_REQUEST = 'POST /rank {"items":["ID","ID","ID","ID","ID"],"candidates":[' + ",".join(['"ID"'] * 200) + "]}"
LATENCY_REQUESTS = [
    SIMILAR_REQUEST,
    FILTERED_REQUEST,
    "GET /similar/ID?where=brand=rare",
    "GET /similar/ID?same=category",
    "GET /similar/ID?diversity=0.5",
    "GET /similar/ID?k=100",
    "GET /bought-together/ID",
    CART_REQUEST,
    "GET /recommend?item=ID&where=price<=50",
    "GET /recommend?item=ID&where=brand=rare",
    "GET /recommend?item=ID&user_id=7",
    "GET /recommend?item=ID&explain=true",
    RANK_REQUEST,
    "GET /popular",
    "GET /trending",
    'POST /batch {"requests":[' + ",".join(['{"kind":"similar","item_id":"ID"}'] * 10) + "]}",
    "GET /items/ID",
    "GET /items?q=ID",
    "GET /health/ready",
    "GET /model",
    "GET /metrics",
]
# Requests are generated in advance, to minimise wrk's own CPU time. Ids are sampled uniformly.
# Arguments: the file of item ids, the method, the path and an optional body.
WRK_SCRIPT = """
local requests, n = {}, 0
function init(args)
  local ids = {}
  for id in io.lines(args[1]) do ids[#ids + 1] = id end
  local function fill_template(text)
    return (text:gsub("ID", function() return ids[math.random(#ids)] end):gsub("USER", math.random(10000)))
  end
  for i = 1, #(args[4] or "") > 500 and 3000 or 100000 do
    local headers = {["Content-Type"] = args[4] and "application/json", Authorization = wrk.headers.Authorization}
    requests[i] = wrk.format(args[2], fill_template(args[3]), headers, args[4] and fill_template(args[4]))
  end
end
function request() n = n % #requests + 1; return requests[n] end
function done(summary, latency)
  local failed = summary.errors.status + summary.errors.timeout + summary.errors.read
  print("RESULT", summary.requests / summary.duration * 1e6, latency:percentile(50), latency:percentile(99), failed)
end
"""


def run_wrk(
    directory: Path, port: int, request: str, connection_count: int, seconds: int = DURATION_SECONDS
) -> tuple[float, ...]:
    """Send the template `request` for `seconds`. Return requests per second, then p50 and p99 in microseconds."""
    headers = ["-H", "Authorization: Bearer key"] if re.search("user_id|/model|/metrics", request) else []
    # Without a key, /items/ID responds with 404 for a blocked item.
    ids_path = directory / ("unblocked_ids" if "/items/" in request else "ids")
    arguments = ["-s", directory / "load.lua", f"http://127.0.0.1:{port}", "--", ids_path]
    request_fields = request.replace("<", "%3C").split()
    _, output = time_command(
        "wrk", "-t1", f"-c{connection_count}", f"-d{seconds}s", *headers, *arguments, *request_fields
    )
    *measurements, failure_count = map(float, output.partition("RESULT")[2].split())
    assert not failure_count, output
    return tuple(measurements)


@contextmanager
def run_server(port: int, *command: Any, **environment: str) -> Iterator[psutil.Process]:
    """Start `command`, and yield its process once it responds on `port` or exits. Terminate it after the block."""
    with psutil.Popen(list(map(str, command)), env=os.environ | environment, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    httpx.get(f"http://127.0.0.1:{port}/health/ready", trust_env=False)
                    break
                time.sleep(0.2)
            yield process
        finally:
            process.terminate()


def run_baseline(port: int, app_factory: str, **environment: str) -> AbstractContextManager[psutil.Process]:
    """Serve `app_factory` ("module:function", in this package) with the same uvicorn options as the service."""
    options = UVICORN_OPTIONS | {"factory": True, "port": port, "lifespan": "off"}
    code = f"import uvicorn; uvicorn.run('benchmarks.{app_factory}', **{options})"
    return run_server(port, sys.executable, "-c", code, **environment)


def run_item2vec(directory: Path, *options: Any, port: int = SERVICE_PORT) -> AbstractContextManager[psutil.Process]:
    """Run `item2vec serve` on `directory / "store"`."""
    command = CLI_EXECUTABLE, "serve", "--store", directory / "store", "--port", port
    return run_server(port, *command, *options, ITEM2VEC_ADMIN_KEY="key")


def prepare_store(directory: Path, item_count: int) -> Recommender:
    """Train and open a synthetic shop with a catalogue. Also write the input files of wrk and of the baseline."""
    orders_path = write_synthetic_orders(directory / "orders.csv", max(15 * item_count, 500_000), item_count)
    run_training(orders_path, directory / "store", "--epochs", 10)
    model = Recommender(directory / "store").snapshot.model
    ids, rng = np.array(model.product_table.ids.to_pylist()), np.random.default_rng(0)
    catalogue = pd.DataFrame(
        {"sku": ids, "title": "A product with the number " + pd.Series(ids), "category": ids.astype(int) // 1000}
    )
    brands = np.where(rng.permutation(len(ids)) < 12, "rare", "common")
    prices = rng.integers(1, 101, len(ids))
    update_catalog(catalogue.assign(brand=brands, price=prices), directory / "store")
    np.savez(directory / "vectors.npz", ids=ids, vectors=model.version.parts.unit_vectors)
    (directory / "ids").write_text("\n".join(ids))
    (directory / "unblocked_ids").write_text("\n".join(ids[prices != BLOCKED_PRICE]))
    (directory / "load.lua").write_text(WRK_SCRIPT)
    return Recommender(directory / "store")


def add_rules(recommender: Recommender) -> None:
    """Add a block, a boost and a pin that apply to every request."""
    recommender.add_rule("block", where=[f"price={BLOCKED_PRICE}"])
    recommender.add_rule("boost", where=["price>90"], factor=1.1)
    recommender.add_rule("pin", items=[recommender.popular()["items"][5]["item_id"]], position=3)


def measure_request_rates(directory: Path, *targets: tuple[int, str]) -> np.ndarray:
    """Return the median requests per second of each (port, request) in `targets`, over interleaved rounds."""
    return np.median(
        [[run_wrk(directory, port, request, 32)[0] for port, request in targets] for _ in range(ROUND_COUNT)], axis=0
    )


def benchmark_throughput(directory: Path) -> None:
    print_table_header(
        "Requests a second, 32 connections", "route", "item2vec", "plain FastAPI", "ratio", "empty reply", "share"
    )
    with (
        run_item2vec(directory),
        run_baseline(BASELINE_PORT, "peer_service:create_plain_app", PEER_VECTORS=str(directory / "vectors.npz")),
        run_baseline(EMPTY_APP_PORT, "peer_service:create_empty_app"),
    ):
        for request in (SIMILAR_REQUEST, FILTERED_REQUEST, CART_REQUEST):
            rate, baseline_rate, empty_app_rate = measure_request_rates(
                directory, (SERVICE_PORT, request), (BASELINE_PORT, request), (EMPTY_APP_PORT, request)
            )
            print_row(
                request.split()[1],
                f"{rate:,.0f}",
                f"{baseline_rate:,.0f}",
                f"{rate / baseline_rate:.1f}x",
                f"{empty_app_rate:,.0f}",
                f"{rate / empty_app_rate:.0%}",
            )


def benchmark_eager_connection(directory: Path) -> None:
    """Compare the service with one that has only `BoundedConnection`, which leaves every request to uvicorn's tasks."""
    code = (
        "from item2vec.app.server import connection, runner; from item2vec.cli.main import main; "
        "runner.EagerConnection = connection.BoundedConnection; main()"
    )
    arguments = "serve", "--store", directory / "store", "--port", BASELINE_PORT
    print_table_header("Requests a second with `EagerConnection`", "route", "with", "without", "ratio")
    with run_item2vec(directory), run_server(BASELINE_PORT, sys.executable, "-c", code, *arguments):
        for request in (SIMILAR_REQUEST, CART_REQUEST):
            rates = measure_request_rates(directory, (SERVICE_PORT, request), (BASELINE_PORT, request))
            print_cost_row(request.split()[1], *rates)


def print_cost_row(label: str, rate_without: float, rate_with: float) -> None:
    print_row(label, f"{rate_without:,.0f}", f"{rate_with:,.0f}", f"{rate_without / rate_with:.2f}x")


def copy_store_with_rules(directory: Path, name: str, rules: list[Rule]) -> Path:
    """Copy `directory / "store"` into the subdirectory `name`, replace its rules, and return the subdirectory."""
    store_path = shutil.copytree(directory / "store", directory / name / "store")
    Store(store_path).edit_document(Overrides, lambda overrides: setattr(overrides, "rules", rules))
    return directory / name


def benchmark_option_costs(directory: Path) -> None:
    """Compare the throughput of a request with and without each option, and with and without 1,000 boost rules."""
    request_pairs = {
        "/rank of 200, beside a cart of five": (CART_REQUEST, RANK_REQUEST),
        "purchased=exclude": (CUSTOMER_REQUEST, CUSTOMER_REQUEST + "&purchased=exclude"),
        "purchased=only": (CUSTOMER_REQUEST, CUSTOMER_REQUEST + "&purchased=only"),
        "explain, /similar": (SIMILAR_REQUEST, SIMILAR_REQUEST + "?explain=true"),
        "explain, a cart of five": (CART_REQUEST, CART_REQUEST.replace("]}", '],"explain":true}')),
    }
    print_table_header("Times the cost", "option", "requests a second without", "with", "ratio")
    with run_item2vec(directory):
        for label, requests in request_pairs.items():
            print_cost_row(label, *measure_request_rates(directory, *((SERVICE_PORT, request) for request in requests)))
    boosts = [Rule(action="boost", where=[f"price={i % 100}"], factor=1 + i / 10_000) for i in range(1000)]
    with (
        run_item2vec(copy_store_with_rules(directory, "no_rules", []), port=BASELINE_PORT),
        run_item2vec(copy_store_with_rules(directory, "boosted", boosts)),
    ):
        for request in (SIMILAR_REQUEST, CART_REQUEST):
            rates = measure_request_rates(directory, (BASELINE_PORT, request), (SERVICE_PORT, request))
            print_cost_row(f"1,000 boosts, {request.split()[1]}", *rates)


def benchmark_latency(directory: Path, recommender: Recommender) -> None:
    print_table_header(
        f"Microseconds, one connection, three rules, {len(recommender.snapshot.model.product_table):,} items",
        "request",
        "p50",
        "p99",
    )
    with run_item2vec(directory):
        for request in LATENCY_REQUESTS:
            if re.search("where|same|q=|explain", request):
                run_wrk(directory, SERVICE_PORT, request, 1, 1)  # warm-up: attributes and labels are indexed lazily
            print_row(" ".join(request.split()[:2]), *map(int, run_wrk(directory, SERVICE_PORT, request, 1)[1:]))
    with run_item2vec(directory, "--workers", 2) as process:
        time.sleep(3)  # for the second worker to start
        print_row("/similar, two workers", *map(int, run_wrk(directory, SERVICE_PORT, SIMILAR_REQUEST, 1)[1:]))
        print("\nPrivate MB of each process:", [child.memory_full_info().uss // 10**6 for child in process.children()])


def time_propagation(client: httpx.Client, apply_change: Callable[[], object]) -> float:
    """Call `apply_change`, and return the seconds from then until the ETag of `/popular` changes."""
    etag = client.get("/popular").headers["etag"]
    apply_change()
    start = time.perf_counter()
    while client.get("/popular").headers["etag"] == etag:
        time.sleep(0.02)
    return time.perf_counter() - start


def benchmark_change_propagation(directory: Path, recommender: Recommender) -> None:
    """Measure the time until a change or a large batch is served, and the latency of concurrent requests."""
    ids = recommender.snapshot.model.product_table.ids[:500].to_pylist()
    large_batch = {"requests": [{"kind": "recommend", "items": ids, "k": 100, "explain": True}] * 100}
    with (
        run_item2vec(directory),
        httpx.Client(base_url=f"http://127.0.0.1:{SERVICE_PORT}", timeout=60, trust_env=False) as client,
    ):
        timers: dict[str, Callable[[], float]] = {
            "an item sells out": lambda: time_propagation(client, partial(recommender.set_available, {ids[0]: False})),
            "a new version": lambda: time_propagation(client, partial(republish_version, directory / "store")),
            "a batch of 100 carts of 500": lambda: client.post("/batch", json=large_batch).elapsed.total_seconds(),
        }
        print_table_header(
            "Seconds until it is served, and microseconds of /similar meanwhile", "event", "seconds", "p50", "p99"
        )
        for label, measure_seconds in timers.items():
            with ThreadPoolExecutor() as executor:
                background_load = executor.submit(run_wrk, directory, SERVICE_PORT, SIMILAR_REQUEST, 1, 5)
                time.sleep(1)
                print_row(label, f"{measure_seconds():.2f}", *map(int, background_load.result()[1:]))


def benchmark_shop(directory: Path, item_count: int) -> None:
    recommender = prepare_store(directory, item_count)
    add_rules(recommender)
    if item_count == 100_000:
        benchmark_throughput(directory)
        benchmark_option_costs(directory)
        benchmark_eager_connection(directory)
    benchmark_latency(directory, recommender)
    if item_count >= 100_000:
        benchmark_change_propagation(directory, recommender)


if __name__ == "__main__":
    for argument in sys.argv[1:] or (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as temporary_directory:
            benchmark_shop(Path(temporary_directory), int(argument))
