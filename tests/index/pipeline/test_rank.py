"""The `rank` kind, which orders the caller's candidates."""

import numpy as np
import pandas as pd
import pytest

from item2vec import InputError, Recommender, train
from tests.support.shops import get_item_ids, make_clustered_orders

CANDIDATES = [str(item) for item in np.random.default_rng(0).permutation(np.arange(1001, 1337))]


@pytest.fixture(scope="module")
def recommender(trained):
    return Recommender(trained)


@pytest.fixture(scope="module")
def catalogue(shop):
    return pd.read_csv(shop / "catalog.csv", dtype={"item_id": str}).set_index("item_id")


def test_every_eligible_candidate_is_returned_once_with_unknown_ids_last(store):
    recommender = Recommender(store)
    recommender.set_available({"1002": False, "sold out and unknown": False})
    recommender.add_rule("block", items=["1003"])
    recommender.add_rule("pin", items=["1300", "1200"])
    known_ids = [item for item in CANDIDATES if item != "1300"]
    candidates = ["b", *known_ids, "a", "sold out and unknown", "b", "excluded", *known_ids[:5]]
    response = recommender.rank(candidates, items=["1001"], user_id="7", exclude=["1004", "excluded"])
    assert sorted(get_item_ids(response)[:-2]) == sorted(set(known_ids) - {"1002", "1003", "1004"})
    assert get_item_ids(response)[0] == "1200"
    assert [(entry["item_id"], entry["source"]) for entry in response["items"][-2:]] == [
        ("b", "unknown"),
        ("a", "unknown"),
    ]


def test_candidates_in_the_carts_category_rank_first(recommender, catalogue):
    for category in ("Tea", "Garden"):
        cart = catalogue.index[catalogue.category == category][[0, 9]]
        assert set(catalogue.category[get_item_ids(recommender.rank(CANDIDATES, items=cart))[:10]]) == {category}


def test_candidates_in_the_customers_style_rank_first(recommender, catalogue):
    titles = catalogue.title[get_item_ids(recommender.rank(CANDIDATES, user_id="1"))[:10]]
    assert titles.str.startswith("Sage").sum() >= 7  # customer 1 prefers this style, which one product in eight has


def test_with_no_shopper_the_order_is_by_sales(recommender):
    response = recommender.rank(CANDIDATES)
    assert response["items"][:100] == recommender.popular(100)["items"]


def test_keep_order_interpolates_between_the_model_order_and_the_caller_order(recommender):
    def compute_correlation(keep_order):
        ranked = get_item_ids(recommender.rank(CANDIDATES, items=["1001"], keep_order=keep_order))
        return np.corrcoef(np.arange(len(ranked)), [CANDIDATES.index(item) for item in ranked])[0, 1]

    correlations = [compute_correlation(keep_order) for keep_order in (0, 0.25, 0.5, 0.75)]
    assert correlations == sorted(correlations)
    assert correlations[0] < 0.2 and correlations[-1] > 0.8
    assert get_item_ids(recommender.rank(CANDIDATES, items=["1001"], keep_order=1)) == CANDIDATES


def test_without_a_ranker_candidates_are_ordered_by_similarity(tmp_path):
    train(make_clustered_orders(), tmp_path, vectors_only=True, epochs=10, threads=1)
    response = Recommender(tmp_path).rank(["g2-1", "g1-5", "g3-1", "g1-6"], items=["g1-1"], explain=True)
    assert set(get_item_ids(response)[:2]) == {"g1-5", "g1-6"}
    assert response["items"][0]["explain"]["item_id"] == "g1-1"


def test_no_candidates_give_an_empty_list_and_too_many_are_rejected(recommender):
    assert recommender.rank([], items=["1001"], diversity=0.5, explain=True)["items"] == []
    with pytest.raises(InputError, match=r"^candidates: "):
        recommender.rank(list(map(str, range(1001))))
