"""Training on a real three-node Ray cluster on loopback. As under KubeRay, the head node offers no CPUs."""

import threading

import numpy as np
import pandas as pd
import psutil
import pytest

from item2vec import EventLog, InputError, Recommender, Store, train
from item2vec.index.kernels.bfloat16 import decode_bfloat16_array
from item2vec.index.ranking.signals.pairs import CONFIDENCE
from item2vec.trainer.core.progress import Progress
from item2vec.trainer.distributed.local_cluster import use_offline_environment
from tests.support.processes import run_cli
from tests.support.shops import make_clustered_orders, measure_purity


@pytest.fixture(scope="module")
def cluster():
    with use_offline_environment():
        from ray.cluster_utils import Cluster

        node_options = {"object_store_memory": 200_000_000}
        ray_cluster = Cluster(
            initialize_head=True, head_node_args={**node_options, "num_cpus": 0, "include_dashboard": False}
        )
        try:
            for _ in range(2):
                ray_cluster.add_node(**node_options, num_cpus=1)
            assert ray_cluster.address.startswith("127.0.0.1:")
            yield ray_cluster
        finally:
            ray_cluster.shutdown()


class WorkerKiller(Progress):
    """Kills one of this cluster's workers half-way through training."""

    def __init__(self, cluster):
        super().__init__()
        self.raylets = [
            psutil.Process(node.all_processes["raylet"][0].process.pid) for node in cluster.list_all_nodes()
        ]
        self.has_killed = threading.Event()
        self.workers_by_node = []

    def advance(self, fraction, loss=None):
        if fraction > 0.5 and not self.has_killed.is_set():
            self.workers_by_node = [
                [child for child in raylet.children(recursive=True) if "ray::ShardWorker" in " ".join(child.cmdline())]
                for raylet in self.raylets
            ]
            self.workers_by_node[-1][0].kill()
            self.has_killed.set()


def sum_confidences(parts):
    confidences = decode_bfloat16_array(parts["pair_values"][:, CONFIDENCE])
    return np.add.reduceat(confidences, parts["pair_offsets"][:-1])


def compute_late_loss(report):
    """Return the mean loss over the second half of training. One point covers about 100 windows and varies by 5%."""
    return np.mean([loss for fraction, loss in report["training"]["loss"] if fraction > 0.5])


def test_cluster_training_matches_local_training_after_a_worker_restart(cluster, shop, tmp_path):
    (tmp_path / "parts").mkdir()
    orders = pd.read_csv(shop / "orders.csv")
    for n in range(3):  # an order's lines are in different files
        orders[n::3].to_csv(tmp_path / "parts" / f"{n}.csv", index=False)
    local_report = train(tmp_path / "parts", tmp_path / "local", epochs=12)
    cluster_report = train(
        tmp_path / "parts",
        tmp_path / "cluster",
        epochs=12,
        ray=cluster.address,
        ray_workers=4,
        progress=(killer := WorkerKiller(cluster)),
    )

    on_head, *on_others = map(len, killer.workers_by_node)
    assert (on_head, sum(on_others)) == (0, 4)
    statistics = cluster_report["data"].pop("cluster")
    assert (statistics["workers"], statistics["restarts"]) == (4, 1)
    assert cluster_report["data"] == local_report["data"] | {
        "newest_event": pytest.approx(local_report["data"]["newest_event"], abs=1)
    }
    assert compute_late_loss(cluster_report) == pytest.approx(compute_late_loss(local_report), rel=0.1)
    assert cluster_report["quality"]["hit_rate"]["value"] == pytest.approx(
        local_report["quality"]["hit_rate"]["value"], abs=0.04
    )
    parts = [
        Store(tmp_path / name).load_version(report["version"]).parts.to_dict()
        for name, report in (("local", local_report), ("cluster", cluster_report))
    ]
    np.testing.assert_array_equal(*(np.sort(version_parts["history_orders"]) for version_parts in parts))
    np.testing.assert_array_equal(*(version_parts["timeline"] for version_parts in parts))
    trends = [
        version_parts["trend"][np.argsort(version_parts["items"]["item_id"].to_pylist())] for version_parts in parts
    ]
    np.testing.assert_array_equal(*trends)
    # Each item keeps its top 100 of up to 340 rules. Ties may be broken differently, but the sums must agree.
    totals = [
        dict(zip(version_parts["items"]["item_id"].to_pylist(), sum_confidences(version_parts), strict=True))
        for version_parts in parts
    ]
    assert totals[1] == pytest.approx(totals[0], rel=0.005)
    recommended_ids = [
        {item["item_id"] for item in Recommender(tmp_path / name).recommend(user_id="7")["items"]}
        for name in ("local", "cluster")
    ]
    assert len(recommended_ids[0] & recommended_ids[1]) >= 7


def test_input_error_on_a_worker_is_reported_as_in_local_training(cluster, tmp_path):
    (tmp_path / "bad.csv").write_text("order,sku\n1,a\n1,b,c\n2,d\n")
    with pytest.raises(InputError, match=r"^\S+bad.csv, line 3"):
        train(tmp_path / "bad.csv", tmp_path / "store", ray=cluster.address)


def test_ray_local_starts_a_cluster_and_excludes_erased_customers(tmp_path):
    orders = make_clustered_orders().assign(customer_id=lambda lines: 1 + lines.order_id % 300)
    orders.to_csv(tmp_path / "orders.csv", index=False)
    Store(tmp_path / "item2vec-store").get_user_secret(create=True)
    EventLog(tmp_path / "item2vec-store").forget("7")
    result = run_cli("train", "orders.csv", "--ray", "local", "--ray-workers", 2, "--epochs", 10, cwd=tmp_path)
    assert "40 customer asked for erasure" in result.stdout
    assert measure_purity(Recommender(tmp_path / "item2vec-store"), set(orders.sku)) > 0.95


def test_shard_without_purchases_does_not_count_views_as_sales(cluster, tmp_path):
    export = make_clustered_orders(200, group_count=2).assign(user_id=lambda rows: rows.order_id % 30 + 1)
    export["event"] = np.where(export.order_id == 7, "purchase", "view")
    export.to_csv(tmp_path / "events.csv", index=False)
    train(tmp_path / "events.csv", tmp_path / "store", epochs=3, ray=cluster.address, ray_workers=2)
    recommender, expected = Recommender(tmp_path / "store"), set(export.sku[export.order_id == 7])
    assert {item["item_id"] for item in recommender.popular(100)["items"] if item["score"]} == expected
    assert {item["item_id"] for item in recommender.popular(100, user_id="8", purchased="only")["items"]} == expected
