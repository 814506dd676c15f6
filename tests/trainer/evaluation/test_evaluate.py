import numpy as np
import pandas as pd
import pytest

from item2vec import evaluate, train
from item2vec.trainer.evaluation.cases import EvaluationCase
from item2vec.trainer.evaluation.metrics import score_ranking, summarise_metrics
from tests.support.shops import make_clustered_orders


def test_metrics_match_their_definitions():
    cases = [EvaluationCase(np.array([0]), -1, np.array([target]), n) for n, target in enumerate((5, 7, 9, 8))]
    metrics = summarise_metrics(cases, lambda case: [5, 6, 7, 8], 3, 10)
    assert [metrics[name]["value"] for name in ("hit_rate", "mrr", "ndcg")] == pytest.approx(
        [0.5, (1 + 1 / 3) / 4, 1.5 / 4], abs=1e-5
    )
    assert (metrics["coverage"], metrics["hit_rate"]["margin"]) == (0.3, pytest.approx(1.96 * 0.5 / 2))


@pytest.mark.parametrize("ranked_items", [[1, 2, 3], [9, 2, 1], [8, 9, 3], [7, 8, 9]])
@pytest.mark.parametrize("targets", [{1, 2}, {1, 2, 3}, {1, 2, 3, 4, 5}])
def test_metrics_for_several_targets_match_the_standard_formulas(ranked_items, targets):
    hits, discounts = np.isin(ranked_items, list(targets)), 1 / np.log2([2, 3, 4])
    expected = hits.sum() / len(targets), (hits / [1, 2, 3]).max(), hits @ discounts / discounts[: len(targets)].sum()
    assert score_ranking(ranked_items, targets, 3) == pytest.approx(expected)


def test_held_out_orders_do_not_leak_into_training():
    orders = pd.concat(
        [
            make_clustered_orders(2700),
            make_clustered_orders(300, prefix="new").assign(order_id=lambda rows: rows.order_id + 2700),
        ]
    )
    for task in evaluate(orders)["tasks"].values():
        assert (
            task["methods"]["item2vec"]["hit_rate"]["value"]
            == task["methods"]["vectors alone"]["hit_rate"]["value"]
            == 0
        )


def test_evaluation_compares_configurations_and_baselines(shop):
    tasks = evaluate(shop / "orders.csv", compare=["model=cbow epochs=5"], cases=2000)["tasks"]
    hit_rates = {
        task: {name: method_metrics["hit_rate"]["value"] for name, method_metrics in tasks[task]["methods"].items()}
        for task in tasks
    }
    for name in ("item2vec", "model=cbow epochs=5", "vectors alone", "association rules"):
        assert hit_rates["one item"][name] > 3 * hit_rates["one item"]["best sellers"]
    assert hit_rates["customer's next order"]["item2vec"] > hit_rates["customer's next order"]["their most bought"]


def test_ranker_beats_the_baselines_on_a_real_shop(data):
    tasks = evaluate(data / "online_retail.csv.gz")["tasks"]
    for task in tasks.values():
        model_hit_rate, *other_hit_rates = (method["hit_rate"]["value"] for method in task["methods"].values())
        assert model_hit_rate > 1.03 * max(other_hit_rates)


def test_evaluate_serves_with_the_catalogue():
    """Half of the groups are sold out, so their items cannot be recommended."""
    orders = make_clustered_orders(1500)
    catalogue = pd.DataFrame({"sku": orders.sku.unique()}).assign(available=lambda rows: rows.sku < "g5")
    methods = evaluate(orders, catalog=catalogue, threads=1)["tasks"]["one item"]["methods"]
    assert methods["item2vec"]["hit_rate"]["value"] == pytest.approx(0.5, abs=0.1)
    assert methods["association rules"]["hit_rate"]["value"] == 1


def test_hit_rates_are_reported_by_popularity_band(tmp_path):
    """Each rare item is in three random older orders, and in one of the latest orders."""
    rng = np.random.default_rng(0)
    orders = make_clustered_orders(2000)
    order_ids = np.concatenate([rng.choice(1400, (40, 3), replace=False), 1900 + np.arange(40)[:, None]], axis=1)
    rare = pd.DataFrame({"order_id": order_ids.ravel(), "sku": np.repeat([f"rare-{n}" for n in range(40)], 4)})
    orders = pd.concat([orders, rare]).sort_values("order_id")
    for bands in (evaluate(orders, threads=1)["by_sales"], train(orders, tmp_path, threads=1)["quality"]["by_sales"]):
        rare_band, frequent_band = bands[0], bands[-1]
        assert [(band["times_sold"], band["products"]) for band in (rare_band, frequent_band)] == [
            ("3-9", 40),
            ("50+", 80),
        ]
        assert rare_band["hit_rate"]["item2vec"]["value"] < 0.7 < 0.9 < frequent_band["hit_rate"]["item2vec"]["value"]
        assert frequent_band["hit_rate"]["best sellers"]["value"] < 0.3
