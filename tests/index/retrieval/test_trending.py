"""Trends in a shop of twenty items with constant sales, and increases planted in its last days."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import power_divergence

from item2vec import Recommender, Store, train
from item2vec.index.retrieval.trending import DAY_SECONDS, LivePurchases, TrendEvidence, TrendModel, compute_z_scores
from item2vec.trainer.core.settings import InputSettings
from item2vec.trainer.corpus import trend
from item2vec.trainer.corpus.shards import Corpus
from item2vec.trainer.ingestion.orders.reader import read_events
from tests.support.shops import get_item_ids

END_TIME = pd.Timestamp("2026-06-01")


def make_orders(skus, customers, days_ago):
    """Make an order of all `skus` for each of `customers`; an empty id is a guest."""
    dates = END_TIME - pd.to_timedelta(np.broadcast_to(days_ago, len(customers)), unit="D")
    return pd.DataFrame({"sku": [skus] * len(customers), "customer_id": customers, "date": dates.round("s")})


def make_customer_ids(count, prefix="p"):
    return [f"{prefix}{n}" for n in range(count)]


def make_steady_orders(scale=200, start_days_ago=50, end_days_ago=0):
    """Make evenly spaced orders between the two ages. Item `s0` sells a tenth of what `s9` does."""
    counts = {f"s{n}": scale * (1 + n % 10) // 5 for n in range(20)}
    return pd.concat(
        make_orders(
            [sku],
            make_customer_ids(count, f"{sku}-{start_days_ago}-"),
            np.linspace(start_days_ago, end_days_ago, count),
        )
        for sku, count in counts.items()
    )


def make_export(*orders):
    return pd.concat(orders, ignore_index=True).rename_axis("order_id").reset_index().explode("sku")


class Shop:
    def __init__(self, *orders, dropped_columns=()):
        events = read_events(make_export(*orders).drop(columns=list(dropped_columns)), InputSettings())
        self.ids = events.items["item_id"].to_pylist()
        parts = trend.build_trend_parts(Corpus(events, 1), events.items["item_id"])
        self.trending = TrendModel(parts | {"timeline": events.timeline.hourly_counts})

    def get_ranked_ids(self, ranking=None):
        return [self.ids[row] for row in (ranking or self.trending.trained_ranking).rows]

    def rank_after(self, *baskets):
        """Rank after live `baskets`, each (buyer, skus, days after the export's end)."""
        lines = [(self.ids.index(sku), buyer, days) for buyer, skus, days in baskets for sku in skus]
        rows, buyers, days = map(np.array, zip(*lines, strict=True))
        return self.trending.rank_with_purchases(
            LivePurchases(rows, buyers.astype(np.uint64), END_TIME.timestamp() + DAY_SECONDS * days)
        )


TRENDING_ORDERS = (make_orders(["new"], make_customer_ids(30), 1), make_orders(["s0"], make_customer_ids(20), 2))


@pytest.fixture(scope="module")
def shop():
    return Shop(make_steady_orders(), *TRENDING_ORDERS, make_orders(["rare", "odd"], ["ann"], 1))


def get_visible_state(ranking):
    return [(row, score, ranking.get_evidence(row)) for row, score in zip(ranking.rows, ranking.scores, strict=True)]


def test_z_score_is_the_signed_root_of_the_g_statistic():
    recent, baseline = np.array([30.0, 5, 2]), np.array([40.0, 0, 60])
    statistic = power_divergence([recent, baseline], np.outer([0.2, 0.8], recent + baseline), lambda_="log-likelihood")[
        0
    ]
    np.testing.assert_allclose(compute_z_scores(recent, baseline, 1000, 4000), np.sqrt(statistic) * [1, 1, -1])


def test_items_with_increased_sales_are_listed_and_best_sellers_are_not(shop):
    assert shop.get_ranked_ids() == ["new", "s0"]
    new, old = map(shop.trending.trained_ranking.get_evidence, shop.trending.trained_ranking.rows)
    assert new == TrendEvidence(30, None)
    assert old.buyers == 25
    assert old.times_usual == pytest.approx((20 + 4) / 4 / 1.1, rel=0.2)  # it sold 4 a week, and the shop grew a tenth


def test_a_published_version_has_its_trend(tmp_path):
    baskets = make_orders(["s1", "s2"], make_customer_ids(40), np.linspace(50, 0, 40))
    report = train(make_export(make_steady_orders(), baskets, *TRENDING_ORDERS), tmp_path, epochs=1, threads=1)
    parts = Store(tmp_path).load_version(report["version"]).parts
    assert parts.items["item_id"].take(TrendModel(parts.to_dict()).trained_ranking.rows).to_pylist() == ["new", "s0"]


def test_repeat_orders_of_one_customer_do_not_enter_the_fallback_either(tmp_path):
    baskets = make_orders(["s1", "s2"], make_customer_ids(40), np.linspace(50, 0, 40))
    train(
        make_export(make_steady_orders(), baskets, make_orders(["s0", "odd"], ["ann"] * 400, 1)),
        tmp_path,
        epochs=1,
        threads=1,
    )
    recommender = Recommender(tmp_path)
    assert get_item_ids(recommender.popular(2)) == ["s0", "odd"]
    assert {"s0", "odd"}.isdisjoint(get_item_ids(recommender.trending(15)))


def test_ranking_does_not_depend_on_the_counting_group_size(shop, monkeypatch):
    monkeypatch.setattr(trend, "EVENTS_PER_GROUP", 500)
    grouped = Shop(make_steady_orders(), *TRENDING_ORDERS, make_orders(["rare", "odd"], ["ann"], 1))
    assert get_visible_state(grouped.trending.trained_ranking) == get_visible_state(shop.trending.trained_ranking)


@pytest.mark.parametrize(
    "baseline_orders",
    [
        pytest.param([make_steady_orders(), make_steady_orders(300, start_days_ago=6)], id="shop-wide increase"),
        pytest.param(
            [make_steady_orders(end_days_ago=20), make_steady_orders(30, start_days_ago=6)], id="after a holiday"
        ),
        pytest.param([make_steady_orders(start_days_ago=10)], id="ten days of orders"),
        pytest.param([make_steady_orders(), make_orders(["s1"], ["typo"], -3650)], id="an outlier date"),
    ],
)
def test_shop_wide_changes_do_not_create_trends(baseline_orders):
    assert Shop(*baseline_orders, TRENDING_ORDERS[0]).get_ranked_ids() == ["new"]


def test_false_positive_rate_is_below_one_in_a_thousand():
    rng = np.random.default_rng(0)
    rates = rng.lognormal(1, 1, 20_000)
    latest, earlier, baseline = (rng.poisson(rates * days / 7) for days in (3, 4, 28))
    table = np.column_stack([latest + earlier, latest, baseline]).astype(np.float32)
    assert len(TrendModel({"trend": table, "trend_until": np.zeros(1)}).trained_ranking.rows) < len(rates) / 1000


@pytest.mark.parametrize(
    ("customers", "expected"),
    [
        (["ann"] * 50, []),
        (make_customer_ids(4) * 10, []),
        (make_customer_ids(5), ["new"]),
        ([""] * 4, []),
        ([""] * 5, ["new"]),
    ],
)
def test_trend_requires_five_distinct_buyers(customers, expected):
    assert (
        Shop(make_steady_orders(), make_orders(["new"], customers, np.linspace(2, 0, len(customers)))).get_ranked_ids()
        == expected
    )


def test_views_are_not_sales():
    purchases, views = (
        make_steady_orders().assign(event="purchase"),
        make_orders(["seen"], make_customer_ids(40), 1).assign(event="view"),
    )
    assert Shop(purchases, views, TRENDING_ORDERS[0].assign(event="purchase")).get_ranked_ids() == ["new"]


def test_version_without_a_trend_reports_the_reason():
    reasons = {
        "no times": Shop(make_steady_orders(), *TRENDING_ORDERS, dropped_columns=["date"]).trending,
        "weeks before": Shop(make_steady_orders(start_days_ago=1)).trending,
        "Train again": TrendModel({}),
    }
    purchases = LivePurchases(np.zeros(50, int), np.arange(50, dtype=np.uint64), np.full(50, 4e9))
    for reason, trending in reasons.items():
        assert reason in trending.unavailable_reason
        assert len(trending.trained_ranking.rows) == len(trending.rank_with_purchases(purchases).rows) == 0


def test_live_purchases_create_a_trend_without_modifying_the_trained_ranking(shop):
    assert shop.get_ranked_ids(shop.rank_after(*((n, ["rare"], 0.1) for n in range(50)))) == ["rare", "new", "s0"]
    assert shop.get_ranked_ids(shop.rank_after(*((n, ["rare"], -0.1) for n in range(50)))) == [
        "new",
        "s0",
    ]  # before the export's end
    assert shop.get_ranked_ids() == ["new", "s0"]


def test_product_unsold_at_training_time_can_trend(shop):
    row, times = len(shop.ids) + 3, np.full(10, END_TIME.timestamp() + 60)
    ranking = shop.trending.rank_with_purchases(LivePurchases(np.full(10, row), np.arange(10, dtype=np.uint64), times))
    assert row in ranking.rows
    assert ranking.get_evidence(row) == TrendEvidence(10, None)


def test_live_purchases_replace_an_expired_trained_trend(shop):
    baseline = [(100 * n + m, [f"s{n}"], 9) for n in range(20) for m in range(5 * (1 + n % 10))]
    expired, rising = ([(10_000 + n, [sku], days) for n in range(20)] for sku, days in (("odd", 0.5), ("rare", 9)))
    assert shop.get_ranked_ids(shop.rank_after(*baseline, *expired, *rising)) == ["rare"]


def test_polling_after_every_order_reveals_no_single_basket(shop):
    """The ranking changes only after five new buyers, and an item's count only after five buyers of that item."""
    baskets = [(n, ["new", "rare", "odd"] if n == 7 else ["s0"], (1 + n) / 100) for n in range(12)]
    baskets += [(11, ["new", "rare"], 0.2 + n / 100) for n in range(20)]  # repeat orders by one buyer
    states = [
        get_visible_state(shop.trending.trained_ranking),
        *(get_visible_state(shop.rank_after(*baskets[: n + 1])) for n in range(len(baskets))),
    ]
    assert [n for n in range(1, len(states)) if states[n] != states[n - 1]] == [5, 10]

    baskets[7] = (7, ["s3", "s4", "s5"], 0.08)
    assert get_visible_state(shop.rank_after(*baskets)) == states[-1]
