"""Time and peak memory of each training stage, on synthetic shops of increasing size.

    python -m benchmarks.scale [SIZE...]

A size is in millions of events; the default is 3 30 "30 extremes" 100. "extremes" adds the outliers of
`write_synthetic_orders`.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.harness import measure_min_seconds, print_row, print_table_header, run_training, write_synthetic_orders
from item2vec import Recommender


def benchmark_size(directory: Path, size: str) -> None:
    event_count = int(size.split()[0]) * 10**6
    orders_path = write_synthetic_orders(
        directory / "orders.csv", event_count, event_count // 100, with_outliers="extremes" in size
    )
    seconds, report = run_training(orders_path, directory / "store")
    title = f"{size}: {event_count:,} events, {report['data']['items']:,} items, {report['settings']['epochs']} epochs"
    print_table_header(title, "stage", "seconds", "peak MB")
    for name, stage in report["stages"].items():
        print_row(name, f"{stage['seconds']:.1f}", stage["peak_mb"])
    bytes_per_event = stage["peak_mb"] * 1e6 / event_count  # the last stage's peak covers the whole run
    load_seconds = measure_min_seconds(lambda: Recommender(directory / "store"), repeat_count=1)
    print(f"\n{seconds:.0f} s, {bytes_per_event:.0f} bytes an event; opened in {load_seconds:.1f} s")
    print(report["index"], report["quality"], flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:  # a warm-up run that compiles the kernels
        warm_up_path = write_synthetic_orders(Path(temporary_directory, "orders.csv"), 500_000, 30_000)
        run_training(warm_up_path, Path(temporary_directory, "store"), "--epochs", 3)
    for argument in sys.argv[1:] or ["3", "30", "30 extremes", "100"]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            benchmark_size(Path(temporary_directory), argument)
