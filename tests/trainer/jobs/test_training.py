from itertools import product

import numpy as np
import pandas as pd
import pytest

from item2vec import InputError, QualityError, Recommender, Store, train
from tests.support.shops import get_item_ids, make_clustered_orders, measure_purity, read_store_files


def load_live_version(store):
    return Store(store).load_version(Store(store).get_live_name())


@pytest.mark.parametrize(
    ("model", "loss"), list(product(("skipgram", "cbow", "nnlm"), ("negative", "hierarchical", "softmax")))
)
def test_every_model_and_loss_learns_a_planted_pattern_and_fits_a_ranker(tmp_path, model, loss):
    orders = make_clustered_orders(order_count=12_000, group_count=30)
    report = train(orders, tmp_path, model=model, loss=loss)
    recommender = Recommender(tmp_path)
    assert measure_purity(recommender, set(orders.sku)) > 0.95
    assert measure_purity(recommender, set(orders.sku), "bought_together") > 0.99
    assert report["ranker"] == "fitted"
    assert report["training"]["loss"][-1][1] < 0.8 * report["training"]["untrained_loss"]


def test_training_is_deterministic_with_one_thread_and_a_seed(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        train(make_clustered_orders(), tmp_path / name, threads=1, seed=seed)
    a, b, c = (load_live_version(tmp_path / name).source_bundle.checksums for name in "abc")
    assert {name for name in a if a[name] != b[name]} == {"secret_check.npy"}
    assert a["centre.npy"] != c["centre.npy"]


def test_line_order_within_a_basket_does_not_affect_the_vectors(tmp_path):
    orders = make_clustered_orders()
    train(orders, tmp_path / "a", threads=1)
    train(orders.sample(frac=1, random_state=0).sort_values("order_id", kind="stable"), tmp_path / "b", threads=1)
    np.testing.assert_array_equal(*(load_live_version(tmp_path / name).parts.unit_vectors for name in "ab"))


@pytest.mark.parametrize("window", [0, 5])
def test_very_large_orders_do_not_dominate_training(tmp_path, window):
    orders = make_clustered_orders(order_count=20_000, group_count=125)
    large_orders = [pd.DataFrame({"order_id": -n, "sku": orders.sku.unique()}) for n in range(1, 6)]
    train(pd.concat([*large_orders, orders]), tmp_path, window=window, epochs=10)
    assert measure_purity(Recommender(tmp_path), orders.sku.unique()[:200]) > 0.95


def test_a_tiny_shop_gets_fixed_weights_and_sensible_lists(tmp_path):
    report = train(pd.DataFrame({"order": [1, 1, 2, 2, 3, 3, 4, 4, 5], "sku": list("ABABCDCDE")}), tmp_path)
    recommender = Recommender(tmp_path)
    assert report["ranker"] == "fixed"
    assert get_item_ids(recommender.bought_together("A"))[0] == "B"
    assert get_item_ids(recommender.recommend(["C"]))[0] == "D"
    assert {item["source"] for item in recommender.similar("E")["items"]} == {"popular"}  # E has no co-purchases


def test_sequence_model_predicts_the_next_item(tmp_path):
    starts = np.random.default_rng(0).integers(100, size=4000)
    visits = pd.DataFrame(
        [(n, step, (start + step) % 100) for n, start in enumerate(starts) for step in range(4)],
        columns=["session", "position", "item"],
    )
    train(visits, tmp_path)
    recommender = Recommender(tmp_path)
    assert [get_item_ids(recommender.recommend([str(n - 1), str(n)]))[0] for n in range(1, 99)] == [
        str(n + 1) for n in range(1, 99)
    ]


def test_purchases_outweigh_views(tmp_path):
    visits = [("A", "viewed", "view")] * 20 + [("A", "bought", "purchase")] * 12
    rows = [
        (n, *row)
        for n, (first, item, kind) in enumerate(visits[::2] + visits[1::2])
        for row in ((first, "view"), (item, kind))
    ]
    events = pd.DataFrame(rows, columns=["session", "item", "event_type"])
    train(events, tmp_path / "default")
    train(events, tmp_path / "even", event_weight={"view": 1, "purchase": 0.2})
    assert [get_item_ids(Recommender(tmp_path / name).bought_together("A"))[0] for name in ("default", "even")] == [
        "bought",
        "viewed",
    ]


@pytest.mark.parametrize(
    ("events", "settings", "message"),
    [
        ("missing.csv", {}, "no file"),
        (pd.DataFrame({"order": [1, 2], "sku": ["A", "B"]}), {}, "No order has two items"),
        (make_clustered_orders(), {"learning_rate": 50}, "diverged"),
        (make_clustered_orders(), {"learning_rate": 1e30}, "diverged"),
        (make_clustered_orders(), {"learning_rate": 1e-12}, "learnt nothing"),
        (make_clustered_orders(), {"dim": 0}, "--dim"),
        (make_clustered_orders(), {"dimensions": 3}, "no such setting"),
        (make_clustered_orders(), {"memory_limit": 0.1}, r"needs about 0\.\d GB"),
        (make_clustered_orders(), {"warm_start": True, "dim": 32}, "--dim, which is 64"),
        (
            make_clustered_orders(40_000, group_count=10**6),
            {"loss": "softmax"},
            "--loss negative or --loss hierarchical",
        ),
    ],
)
def test_invalid_input_reports_the_remedy_and_leaves_the_store_unchanged(store, tmp_path, events, settings, message):
    files_before = read_store_files(store)
    with pytest.raises(InputError, match=message):
        train(events, store, **settings)
    assert read_store_files(store) == files_before
    if "warm_start" not in settings:
        with pytest.raises(InputError):
            train(events, tmp_path / "new", **settings)
        assert not (tmp_path / "new").exists()


def _shuffle_items(orders):
    return orders.assign(sku=orders.sku.sample(frac=1, random_state=0).to_numpy())


def _permute_item_ids(orders):
    skus = orders.sku.unique()
    return orders.assign(sku=orders.sku.map(dict(zip(skus, np.random.default_rng(0).permutation(skus), strict=True))))


@pytest.mark.parametrize(
    ("corrupt", "settings", "message"),
    [
        (lambda orders: orders[: len(orders) // 2], {}, "export complete"),
        (_shuffle_items, {}, "columns mixed up"),
        (lambda orders: make_clustered_orders(20_000), {"drop_catalog": True}, "right shop and item column"),
        (_permute_item_ids, {}, "right shop"),
        (lambda orders: orders, {"vectors_only": True}, "no ranker"),
    ],
)
def test_quality_gate_rejects_a_clearly_worse_version(shop, store, corrupt, settings, message):
    orders, files_before = corrupt(pd.read_csv(shop / "orders.csv")), read_store_files(store)
    with pytest.raises(QualityError, match=message):
        train(orders, store, epochs=5, **settings)
    assert read_store_files(store) == files_before
    assert train(orders, store, epochs=5, force=True, **settings)["version"] == Store(store).get_live_name()


def test_growing_exports_and_other_seeds_pass_the_quality_gate(shop, tmp_path):
    orders = pd.read_csv(shop / "orders.csv")
    for seed, last_order_id in enumerate((1500, 1500, 1550, 1600, 19_000, 20_000)):
        assert train(orders[orders.order_id <= last_order_id], tmp_path, seed=seed, epochs=10)["status"] == "published"


def test_warm_start_adds_items_keeps_neighbours_and_does_not_inflate_the_hit_rate(data, tmp_path):
    from item2vec.index.serving.inspection.version_comparison import compare_versions

    orders = pd.read_csv(data / "online_retail.csv.gz", dtype=str)
    train(orders[:-10_000], tmp_path)
    previous_version = load_live_version(tmp_path)
    warm_report = train(orders, tmp_path, warm_start=True)
    changes = compare_versions(previous_version, load_live_version(tmp_path))
    cold_report = train(orders, tmp_path)
    assert changes["added"]["count"] > 0
    assert (
        changes["neighbours_kept"] > compare_versions(previous_version, load_live_version(tmp_path))["neighbours_kept"]
    )
    assert warm_report["quality"]["hit_rate"]["value"] == pytest.approx(
        cold_report["quality"]["hit_rate"]["value"], rel=0.04
    )
    assert {"22698", "22699"} <= set(get_item_ids(Recommender(tmp_path).similar("22697", 5)))
    assert {"POST", "DOT", "M"} <= cold_report["data"]["not_products"].keys()


def test_store_contains_no_personal_data(tmp_path, monkeypatch):
    orders = make_clustered_orders()
    orders["Email"] = "Shopper" + orders.sku.str.split("-").str[0] + "@Example.com"
    orders["Billing Name"] = "Ann Onymous"
    monkeypatch.setenv("ITEM2VEC_USER_SECRET", "pepper")
    train(orders, tmp_path / "store")
    store_bytes = b"".join(read_store_files(tmp_path / "store").values()).lower()
    assert not any(secret in store_bytes for secret in (b"example.com", b"onymous", b"pepper"))
    assert not any(path.stat().st_mode & 0o007 for path in [tmp_path / "store", *(tmp_path / "store").rglob("*")])
    assert all(path.stat().st_mode & 0o040 for path in (tmp_path / "store").rglob("*"))
    assert {
        item[:3]
        for item in get_item_ids(Recommender(tmp_path / "store").recommend(user_id="SHOPPERg3@example.COM", k=8))
    } == {"g3-"}
    with pytest.raises(Exception, match="another ITEM2VEC_USER_SECRET"):
        Recommender(tmp_path / "store", user_secret="salt").recommend(user_id="shopperg3@example.com")
