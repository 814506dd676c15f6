"""The time to read ten million CSV rows into sentences, against `pandas.read_csv(dtype=str)` alone."""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow.csv

from benchmarks.harness import measure_min_seconds, print_row, print_table_header, write_synthetic_orders
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.ingestion.orders.reader import read_events

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        wide_path = write_synthetic_orders(Path(temporary_directory, "wide.csv"), 10_000_000, 100_000)
        narrow_path = Path(temporary_directory, "narrow.csv")
        pyarrow.csv.write_csv(pyarrow.csv.read_csv(wide_path).select([0, 1]), narrow_path)
        print_table_header("Seconds for 10 million rows", "columns", "pandas", "item2vec", "ratio")
        for name, path in (("order, item", narrow_path), ("order, item, customer, time", wide_path)):
            pandas_seconds = measure_min_seconds(partial(pd.read_csv, path, dtype=str))
            seconds = measure_min_seconds(partial(read_events, path, InputSettings()))
            print_row(name, f"{pandas_seconds:.2f}", f"{seconds:.2f}", f"{pandas_seconds / seconds:.1f}x")
