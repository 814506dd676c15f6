"""Shared benchmark code: data sets, timing, part selection and Markdown tables."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

CLI_EXECUTABLE = str(Path(sys.executable).with_name("item2vec"))


def run_selected_parts(parts: Mapping[str, Callable[[Path], None]]) -> None:
    """Run the `parts` named on the command line, or all if none is named, each in a new temporary directory."""
    for name, run_part in parts.items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as temporary_directory:
                run_part(Path(temporary_directory))


def get_dataset_path(name: str) -> Path:
    return Path(os.environ["ITEM2VEC_DATA"]) / f"{name}.csv.gz"


def time_command(*command: Any) -> tuple[float, str]:
    """Run `command`, and return its duration in seconds and its stdout. If it fails, exit with its stderr."""
    start = time.perf_counter()
    completed = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if completed.returncode:
        sys.exit(completed.stderr)
    return time.perf_counter() - start, completed.stdout


def measure_min_seconds(function: Callable[[], object], repeat_count: int = 3) -> float:
    """Call `function` `repeat_count` times, and return the shortest duration."""
    durations = []
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def run_training(events: Path, store: Path, *options: Any) -> tuple[float, dict[str, Any]]:
    """Run `item2vec train --force`, and return its duration in seconds and its JSON report."""
    seconds, output = time_command(CLI_EXECUTABLE, "train", events, "--store", store, "--force", "--json", *options)
    return seconds, json.loads(output)


def print_row(*cells: Any) -> None:
    """Print a row of a Markdown table. Floats get three decimals."""
    texts = (f"{cell:.3f}" if isinstance(cell, float | np.floating) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def print_table_header(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|")


def compute_geometric_mean(values: Iterable[float]) -> float:
    return float(np.exp(np.log(list(values)).mean()))


def sample_zipf(rng: np.random.Generator, value_count: int, sample_count: int, exponent: float = 1) -> np.ndarray:
    """Sample from `range(value_count)`, where i has a probability proportional to `(i + 1) ** -exponent`."""
    cumulative_weights = np.cumsum(np.arange(1, value_count + 1) ** -float(exponent))
    return np.searchsorted(cumulative_weights, rng.random(sample_count) * cumulative_weights[-1])


def write_synthetic_orders(
    path: Path, event_count: int, item_count: int, seed: int = 0, with_outliers: bool = False
) -> Path:
    """Write a CSV export of `event_count` order lines that spans one year, and return `path`.

    An order has 2 to 12 lines, and there is one customer per 5 orders. Items form groups of 50, and 20 groups form an
    aisle. 70% of the lines come from the order's group, 20% from its aisle, and 10% from any group. With
    `with_outliers`, the first order has a million lines, and one item is in every order.
    """
    rng, group_count, first_order_id = np.random.default_rng(seed), item_count // 50, 0
    schema = pa.schema({"order_id": "int64", "sku": "int64", "customer_id": "int64", "order_date": "timestamp[s]"})
    with pyarrow.csv.CSVWriter(path, schema) as writer:
        for start in range(0, event_count, 1_000_000):
            line_count = min(1_000_000, event_count - start)
            lengths = np.array([line_count]) if with_outliers and not start else rng.integers(2, 13, line_count // 2)
            orders = np.repeat(np.arange(len(lengths)), lengths)[:line_count]
            groups, draws = sample_zipf(rng, group_count, orders[-1] + 1, 0.7)[orders], rng.random(line_count)
            groups = np.where(draws < 0.2, groups // 20 * 20 + rng.integers(20, size=line_count), groups)
            groups = np.where((draws > 0.9) | (orders[-1] == 0), sample_zipf(rng, group_count, line_count, 0.7), groups)
            skus = 1_000_000 + np.minimum(groups, group_count - 1) * 50 + sample_zipf(rng, 50, line_count, 0.7)
            if with_outliers:
                skus[np.diff(orders, prepend=-1) > 0] = 999
            customers = 1 + rng.integers(event_count // 35, size=orders[-1] + 1)[orders]
            # The year starts on 2026-01-01 (Unix seconds), and an order has 7 lines on average.
            times = 1_767_225_600 + (first_order_id + orders) * 31_536_000 * 7 // event_count
            writer.write_table(pa.table([first_order_id + orders, skus, customers, times], schema.names).cast(schema))
            first_order_id += orders[-1] + 1
    return path
