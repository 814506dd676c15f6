"""Quality and cost of training on a local three-node Ray cluster, against a single machine.

python -m benchmarks.cluster [SHOP...]
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import print_row, print_table_header
from benchmarks.quality import compute_hit_rate, load_backtest
from item2vec import Store, train
from item2vec.trainer.distributed.local_cluster import use_offline_environment
from item2vec.trainer.jobs.backtest import Backtest

# The divisors that convert the report's cluster statistics to milliseconds and megabytes.
COST_UNITS = {"compute_seconds": 1e-3, "merge_seconds": 1e-3, "bytes_from_workers": 1e6, "bytes_to_workers": 1e6}
SEED_COUNT = 3  # the single-machine baseline is the mean over this many seeds


def measure_training(backtest: Backtest, directory: Path, **settings: Any) -> tuple[np.ndarray, list[str]]:
    """Return the hit rates with and without the ranker and, on a cluster, the formatted costs per round."""
    report = train(directory / "train.parquet", directory / "store", force=True, **settings)
    version, totals = Store(directory / "store").load_version(report["version"]), report["data"].get("cluster")
    rates = [
        np.mean([compute_hit_rate(backtest, task, predictor) for task in list(backtest.tasks)[:2]])
        for predictor in (backtest.make_served_predictor(version), backtest.make_vector_predictor(version))
    ]
    return np.array(rates), [
        f"{totals[name] / totals['rounds'] / unit:.1f}" for name, unit in COST_UNITS.items() if totals
    ]


def compare_with_single_machine(shop: str, address: str, directory: Path) -> None:
    backtest = load_backtest(shop)
    order_lines = {
        "order_id": np.repeat(np.arange(len(backtest.train_sentences)), backtest.train_sentences.lengths),
        "sku": np.array(backtest.item_ids)[backtest.train_sentences.items],
    }
    pd.DataFrame(order_lines).to_parquet(directory / "train.parquet")
    baseline_rates = np.mean(
        [measure_training(backtest, directory, seed=seed)[0] for seed in range(SEED_COUNT)], axis=0
    )
    print_row(shop, "one machine", *(f"{rate:.4f}" for rate in baseline_rates))
    for worker_count in (4, 8):
        rates, costs = measure_training(backtest, directory, ray=address, ray_workers=worker_count)
        cells = (f"{rate:.4f} ({ratio:.1%})" for rate, ratio in zip(rates, rates / baseline_rates, strict=True))
        print_row(shop, worker_count, *cells, *costs)


if __name__ == "__main__":
    with use_offline_environment(), tempfile.TemporaryDirectory() as temporary_directory:
        from ray.cluster_utils import Cluster

        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=1)
            columns = "shop", "workers", "HR@10", "vectors alone", "compute ms", "merge ms", "MB up", "MB down"
            print_table_header("Costs are for one round, all workers together", *columns)
            for name in sys.argv[1:] or ("online_retail", "belgian_retail"):
                compare_with_single_machine(name, cluster.address, Path(temporary_directory))
        finally:
            cluster.shutdown()
