"""Compare each feature with a plain NumPy implementation of its formula, computed from the orders."""

import dataclasses

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import item2vec
from item2vec.index.catalogue.eligibility import create_mask
from item2vec.index.kernels.bfloat16 import decode_bfloat16_array
from item2vec.index.kernels.entries import NO_ROWS
from item2vec.index.ranking.features import FEATURE_NAMES, FEATURES, compute_candidate_features
from item2vec.index.ranking.history import NO_HISTORY
from item2vec.index.ranking.network import BIAS_ROW, HIDDEN_UNITS, OUTPUT_ROW, get_linear_weights
from item2vec.index.ranking.ranker import NO_MASK, Ranker
from item2vec.index.store.contents import Version
from item2vec.index.store.parts import PartDict
from tests.support.shops import make_clustered_orders

ORDER_COUNT, ITEM_COUNT = 120, 16
CART = np.array([3, 9], np.int32)
ROWS = np.arange(ITEM_COUNT, dtype=np.int32)
CUSTOMER = 0


class Shop:
    """Three customers take turns to order every second day. No pair or order is truncated from the ranker's tables."""

    def __init__(self, store, order):
        lines = make_clustered_orders(ORDER_COUNT, group_count=2)
        times = pd.Timestamp("2026-01-01") + pd.to_timedelta(2 * lines.order_id, "D")
        catalogue = pd.DataFrame({"sku": lines.sku.unique()}).assign(kind=lambda rows: rows.sku.str[:2])
        events = lines.assign(user_id="c" + (lines.order_id % 3).astype(str), time=times)
        item2vec.train(
            events.assign(position=np.arange(len(lines)) % 4), store, catalog=catalogue, order=order, threads=1
        )
        self.version = item2vec.Recommender(store).snapshot.model.version
        self.ranker, self.parts = Ranker(self.version), self.version.parts
        ids = self.parts.items["item_id"].to_pylist()
        self.kinds = np.array([item_id[:2] for item_id in ids])
        self.order_rows = lines.sku.map(ids.index).to_numpy().reshape(ORDER_COUNT, 4)
        self.order_item_matrix = np.zeros((ORDER_COUNT, ITEM_COUNT))
        np.put_along_axis(self.order_item_matrix, self.order_rows, 1, axis=1)
        self.order_age_days = 2.0 * np.arange(ORDER_COUNT)[::-1]
        self.sales_counts = self.order_item_matrix.sum(axis=0)

    def compute_decayed_orders(self, days):
        return self.order_item_matrix * 0.5 ** (self.order_age_days / days)[:, None]

    def compute_features(self, cart, history):
        """Return the ranker's features of every item, without padding."""
        _, features = compute_candidate_features(self.ranker.packed_tables, cart, history, ROWS, NO_MASK, NO_ROWS)
        return features[:, :ITEM_COUNT]

    def assert_features(self, cart, history, expected):
        features = self.compute_features(cart, history)
        for name, values in expected.items():
            if FEATURES[FEATURE_NAMES.index(name)].is_log_scaled:
                values = np.log1p(1000 * values)
            np.testing.assert_allclose(features[FEATURE_NAMES.index(name)], values, rtol=0.01, atol=0.02, err_msg=name)
        return set(expected)


@pytest.fixture(scope="module")
def baskets(tmp_path_factory):
    return Shop(tmp_path_factory.mktemp("baskets"), "set")


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    return Shop(tmp_path_factory.mktemp("visits"), "sequence")


def compute_pair_features(shop):
    off_diagonal, recent = 1 - np.eye(ITEM_COUNT), shop.compute_decayed_orders(36)
    pair_counts = shop.order_item_matrix.T @ shop.order_item_matrix * off_diagonal
    confidence = (pair_counts / 3 / (shop.sales_counts + 3)[:, None])[CART]
    recent_confidence = recent.T @ shop.order_item_matrix * off_diagonal / 3 / (recent.sum(axis=0) + 1)[:, None]
    return {
        "confidence": confidence.mean(axis=0),
        "strongest_confidence": confidence.max(axis=0),
        "recent_confidence": recent_confidence[CART].mean(axis=0),
        "count_cosine": (pair_counts / (np.sqrt(np.outer(shop.sales_counts, shop.sales_counts)) + 5))[CART].mean(
            axis=0
        ),
    }


def compute_session_knn_features(shop):
    overlaps = shop.order_item_matrix[:, CART] @ (1 + shop.sales_counts[CART]) ** -0.2
    similarities = overlaps**3 * (1 + 2 * np.arange(ORDER_COUNT) / (ORDER_COUNT + 1))
    similarities[np.argsort(-similarities)[64:]] = 0
    weights = similarities / similarities.sum() / np.sqrt(4)
    return {
        "near_orders": weights @ shop.order_item_matrix,
        "recent_near_orders": weights * np.exp(-5 * shop.order_age_days / 365) @ shop.order_item_matrix,
    }


def compute_ease_features(shop):
    gram = shop.compute_decayed_orders(0.4 * 365).T @ shop.order_item_matrix / np.sqrt(4)
    inverse = np.linalg.inv(gram + np.diag(30 + 1e-3 * gram.diagonal()))
    weights = (np.eye(ITEM_COUNT) - inverse / inverse.diagonal())[CART].sum(axis=0) / np.sqrt(2)
    return {"regression": weights, "positive_regression": np.maximum(weights, 0)}


def compute_vector_features(shop):
    parts, cosines = shop.parts, shop.parts.unit_vectors[CART] @ shop.parts.unit_vectors.T
    return {
        "predicted": parts.context_vectors @ parts.centre_vectors[CART].mean(axis=0),
        "predicts": parts.centre_vectors @ parts.context_vectors[CART].mean(axis=0),
        "cosine": cosines.mean(axis=0),
        "nearest_cosine": cosines.max(axis=0),
        "last_cosine": cosines[-1],
    }


def compute_sales_features(shop):
    half_lives = {"sales": np.inf, "recent_sales": 36, "sales_lately": 7, "sales_just_now": 1.5}
    sums = {name: shop.compute_decayed_orders(days).sum(axis=0) for name, days in half_lives.items()}
    buyers = sum(shop.order_item_matrix[customer::3].any(axis=0) for customer in range(3))
    return {name: np.log((item_sums + 0.5) / (item_sums.mean() + 0.5)) for name, item_sums in sums.items()} | {
        "loyalty": (shop.sales_counts - buyers + 1) / (shop.sales_counts + 5),
        "cart_size": np.log(3),
        "cart_sales": np.log1p(shop.sales_counts[CART]).mean(),
    }


def compute_attribute_features(shop):
    """Every item has one term, its kind. The trained weights of the two terms are taken as inputs."""
    tables, rarities = shop.parts.tables, 40 / (40 + shop.sales_counts[CART])
    terms = tables["item_terms"][CART, 0]
    lifts, term_weights, _ = tables["term_weights"][terms].T
    is_same_kind = shop.kinds[CART, None] == shop.kinds
    confidences = np.zeros((2, ITEM_COUNT))
    for position, term in enumerate(terms):
        span = slice(*tables["term_offsets"][term : term + 2])
        confidences[position, tables["term_rows"][span]] = decode_bfloat16_array(tables["term_confidences"][span])
    similarities = is_same_kind * (term_weights / (1 + term_weights))[:, None]
    return {
        "term_confidence": confidences.mean(axis=0),
        "rare_term_confidence": rarities @ confidences / 2,
        "strongest_term_confidence": confidences.max(axis=0),
        "shared_lift": lifts @ is_same_kind / 2 / 1000,
        "rare_lift": lifts * rarities @ is_same_kind / 2 / 1000,
        "shared_worth": term_weights @ is_same_kind / 2,
        "likeness": similarities.mean(axis=0),
        "rare_likeness": rarities @ similarities / 2,
        "close_likeness": 0.1 * (similarities**4).mean(axis=0),
        "nearest_likeness": similarities.max(axis=0),
        "last_likeness": similarities[-1],
    }


def compute_history_features(shop):
    customer_orders, days = shop.order_item_matrix[CUSTOMER::3][::-1], shop.order_age_days[CUSTOMER::3][::-1]
    purchase_counts, decay = customer_orders.sum(axis=0), 0.75 ** np.arange(len(customer_orders))
    recent, orders_since = decay @ customer_orders / (decay.sum() + 0.5), customer_orders.argmax(axis=0)
    age, first_age = days[orders_since] / 365, (customer_orders * days[:, None]).max(axis=0) / 365
    interval = (first_age - age + 0.5 * shop.parts.tables["intervals"]) / (purchase_counts - 0.5) + 1 / 365
    latest = shop.ranker.get_history(CUSTOMER).rows[:6]
    assert sorted(orders_since[latest]) == sorted(orders_since)[:6]
    confidence = (
        shop.order_item_matrix.T
        @ shop.order_item_matrix
        * (1 - np.eye(ITEM_COUNT))
        / 3
        / (shop.sales_counts + 3)[:, None]
    )
    term_weights = shop.parts.tables["term_weights"][shop.parts.tables["item_terms"][:, 0], 1]
    return {
        "order_share": purchase_counts / (len(customer_orders) + 1),
        "recent_order_share": recent,
        "bought_lately": 1 / (1 + orders_since),
        "bought_newly": 1 / (1 + 50 * age),
        "purchase_rate": np.log(1 + 1 / interval),
        "ripeness": 4 * age / (age + interval),
        "times_bought": np.log(purchase_counts),
        "customer_orders": np.log1p(len(customer_orders)),
        "history_predicted": shop.parts.context_vectors @ (recent @ shop.parts.centre_vectors) / recent.sum(),
        "history_cosine": shop.parts.unit_vectors @ (recent @ shop.parts.unit_vectors) / recent.sum(),
        "history_confidence": recent[latest] @ confidence[latest] / np.sqrt(6),
        "history_worth": 0.02 * recent * term_weights @ (shop.kinds[:, None] == shop.kinds),
    }


def compute_sequence_features(shop, visit):
    """In a sequence, a pair is weighted by 1 / distance, and later items of the visit weigh more."""
    confidence, forward, pair_counts = np.zeros((3, ITEM_COUNT, ITEM_COUNT))
    for first, second in np.ndindex(4, 4):
        if first != second:
            indices, distance = (shop.order_rows[:, first], shop.order_rows[:, second]), second - first
            np.add.at(pair_counts, indices, 1)
            np.add.at(confidence, indices, 1 / abs(distance))
            np.add.at(forward, indices, distance**-2 if distance > 0 else 0)
    confidence, forward = confidence / (shop.sales_counts + 3)[:, None], forward / (shop.sales_counts + 3)[:, None]
    cosine = pair_counts / (np.sqrt(np.outer(shop.sales_counts, shop.sales_counts)) + 5)
    weights = np.array([3, 2, 1]) ** -0.7
    recency = np.zeros(ITEM_COUNT)
    recency[visit] = 1 / 3, 1 / 2, 1
    return {
        "confidence": weights @ confidence[visit] / weights.sum(),
        "follows": weights @ forward[visit] / weights.sum(),
        "last_confidence": confidence[visit[-1]],
        "follows_last": np.maximum(0.1 * forward, cosine)[visit[-1]],
        "times_seen": np.bincount(visit, minlength=ITEM_COUNT),
        "seen_lately": recency,
    }


def test_every_feature_has_the_value_of_its_formula(baskets, visits):
    tested = set()
    for compute_expected in (
        compute_pair_features,
        compute_session_knn_features,
        compute_ease_features,
        compute_vector_features,
        compute_sales_features,
        compute_attribute_features,
    ):
        tested |= baskets.assert_features(CART[::-1].copy(), NO_HISTORY, compute_expected(baskets))
    tested |= baskets.assert_features(CART[:0], baskets.ranker.get_history(CUSTOMER), compute_history_features(baskets))
    visit = np.array([5, 2, 5], np.int32)
    tested |= visits.assert_features(visit, NO_HISTORY, compute_sequence_features(visits, visit))
    assert sorted(tested) == sorted(FEATURE_NAMES)


def test_weights_are_matched_by_name_and_a_version_may_lack_a_signal(baskets):
    """The version stores five features in a different order, and lacks the attribute and repurchase tables."""
    names = ["sales", "order_share", "confidence", "cosine", "regression"]
    stored = np.random.default_rng(0).normal(0, 0.3, (len(names) + 3, HIDDEN_UNITS)).astype(np.float32)
    tables = {name: table for name, table in baskets.parts.tables.items() if "term" not in name and name != "intervals"}
    tables |= {"network": stored, "features": pa.table({"name": names})}
    ranker = Ranker(Version(baskets.version.manifest, dataclasses.replace(baskets.parts, tables=PartDict(tables))))
    history = ranker.get_history(CUSTOMER)

    x = baskets.compute_features(CART, history)[[FEATURE_NAMES.index(name) for name in names]].T
    bias, outputs = stored[len(names)], stored[len(names) + OUTPUT_ROW - BIAS_ROW]
    exponentials = np.exp(
        x @ get_linear_weights(stored, len(names)) + np.maximum(x @ stored[: len(names)] + bias, 0) @ outputs
    )
    entries = ranker.recommend_items(CART, history, create_mask(ITEM_COUNT, True), CART[:0], ITEM_COUNT)
    np.testing.assert_allclose(entries["score"], exponentials[entries["row"]] / exponentials.sum(), rtol=1e-3)
    assert len(entries) == ITEM_COUNT
