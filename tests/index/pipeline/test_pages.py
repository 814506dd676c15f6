"""Pagination, batches of distinct lists, and `fill=False`."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from item2vec import Recommender
from tests.support.shops import get_item_ids

CANDIDATES = [str(item) for item in range(1001, 1337, 2)] + ["no such item", "nor this"]
QUERIES = [
    {"kind": "similar", "item_id": "1001"},
    {"kind": "bought-together", "item_id": "1100"},
    {"kind": "recommend", "items": ["1001", "1200"], "user_id": "7"},
    {"kind": "recommend", "user_id": "7", "purchased": "only"},
    {"kind": "rank", "items": ["1001"], "candidates": CANDIDATES, "keep_order": 0.3},
    {"kind": "popular"},
    {"kind": "trending"},
]


@pytest.fixture(scope="module", params=["no rules", "static rules", "dynamic pins"])
def recommender(request, trained, tmp_path_factory):
    recommender = Recommender(shutil.copytree(trained, tmp_path_factory.mktemp("pages") / "store"))
    if request.param != "no rules":
        recommender.add_rule("boost", where=["price<15"], factor=3)
        recommender.add_rule("bury", where=["brand=Demo Basics"])
        recommender.add_rule("pin", items=["1009", "1003", "1301"], position=12)
    if request.param == "dynamic pins":
        recommender.add_rule("pin", where=["category=Garden"], position=3, limit=2)
        recommender.add_rule("pin", where=["category=Garden", "price>30"], position=11)
    return recommender


def request_list(recommender, query, **options):
    parameters = dict(query)
    return recommender.answer(parameters.pop("kind"), **parameters, **options)


@settings(max_examples=60)
@given(
    query=st.sampled_from(QUERIES),
    k=st.integers(3, 100),
    options=st.fixed_dictionaries({}, optional={"diversity": st.just(0.5), "where": st.just("price<25")}),
)
def test_pages_neither_overlap_nor_skip(recommender, query, k, options):
    def fetch_all_pages(page_size):
        pages = (
            request_list(recommender, query, k=page_size, offset=offset, **options)
            for offset in range(0, 340, page_size)
        )
        return [entry for page in pages for entry in page["items"]]

    all_entries = fetch_all_pages(100)
    assert fetch_all_pages(k) == all_entries
    assert len({entry["item_id"] for entry in all_entries}) == len(all_entries) > 0


def test_pagination_reaches_every_eligible_product(recommender):
    pages = [get_item_ids(recommender.similar("1001", 100, offset=offset)) for offset in (0, 100, 200, 300, 400)]
    assert list(map(len, pages)) == [100, 100, 100, 35, 0]


def test_distinct_lists_share_no_product_and_keep_their_length(recommender):
    requests = [query | {"k": 20} for query in QUERIES if "purchased" not in query]
    independent, distinct = (
        [get_item_ids(result) for result in recommender.batch(requests, distinct=distinct)["results"]]
        for distinct in (False, True)
    )
    assert distinct[0] == independent[0]
    assert len(set().union(*independent)) < len(set().union(*distinct)) == 20 * len(requests)


def test_an_invalid_batch_entry_does_not_affect_the_others(recommender):
    requests = [{"kind": "popular", "item_id": "1001"}, {"kind": "newest"}, {"kind": "similar", "item_id": "x"}, 5]
    results = recommender.batch([*requests, {"kind": "popular", "item_id": None, "items": []}], distinct=True)[
        "results"
    ]
    assert [result.get("field") for result in results] == ["item_id", "kind", "item_id", "requests", None]
    assert results[-1] == recommender.popular()


@pytest.mark.parametrize("query", [*QUERIES, {"kind": "recommend", "items": ["no such item"]}], ids=str)
def test_fill_false_removes_only_the_best_sellers(recommender, query):
    filled_entries = request_list(recommender, query, k=100)["items"]
    assert request_list(recommender, query, k=100, fill=False)["items"] == [
        entry for entry in filled_entries if entry["source"] != "popular"
    ]
