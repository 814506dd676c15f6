"""Batched lists against single requests, and the tables and exports that are built from them."""

import json
import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from item2vec import InputError, Recommender
from item2vec.index.pipeline.execution import executor
from item2vec.index.pipeline.requests.kinds import LIST_KINDS
from item2vec.index.pipeline.requests.options import FUSED_SOURCES
from tests.index.pipeline.option_examples import EXAMPLE_VALUES, patch_products
from tests.support.processes import run_cli
from tests.support.shops import get_item_ids

ITEMS = [str(item) for item in range(1001, 1337, 3)]
USERS = [*map(str, range(1, 100)), "nobody"]
# (kind, the argument of `Recommender.lists` that holds the keys) for each batch kernel.
KERNEL_CASES = [
    (name, key_argument)
    for name, kind in LIST_KINDS.items()
    if kind.primary_source in FUSED_SOURCES and not kind.has_parameter("candidates")
    for key_argument in (["items", "users"] if kind.has_cart else ["items"])
]


@pytest.fixture(scope="module")
def recommender(trained, tmp_path_factory):
    recommender = Recommender(shutil.copytree(trained, tmp_path_factory.mktemp("batch") / "store"))
    recommender.add_rule("block", where=["category=Coffee"])
    recommender.add_rule("boost", where=["price<15"], factor=3)
    recommender.add_rule("pin", items=["1004", "1301"], position=2)
    recommender.add_rule("pin", items=["1200"], for_items=["1001"])
    return recommender


@pytest.fixture(scope="module")
def patched_recommender(recommender, tmp_path_factory):
    patched = Recommender(shutil.copytree(recommender.store.location, tmp_path_factory.mktemp("patched") / "store"))
    patch_products(patched)
    return patched


@pytest.fixture
def general_steps_spy(monkeypatch):
    """A mock that is called with `(model, request, ...)` for each list that takes the general steps."""
    spy = Mock(wraps=executor.resolve_query)
    monkeypatch.setattr(executor, "resolve_query", spy)
    return spy


def compute_expected_rows(recommender, kind, key_argument, keys, options):
    """Return the rows of `Recommender.lists`, from one single request for each of `keys`."""
    rows, fields = [], [name for text in options.get("fields", ()) for name in text.split(",")]
    for key in keys:
        if key_argument == "users":
            query = {"user_id": key}
        else:
            query = {"items": [key]} if LIST_KINDS[kind].has_cart else {"item_id": key}
        entries = recommender.answer(kind, **query, **options)["items"]
        for rank, entry in enumerate(entries, options.get("offset", 0) + 1):
            score = pytest.approx(entry["score"], abs=2e-6)
            rows.append((key, rank, entry["item_id"], score, entry["source"], *(entry[name] for name in fields)))
    return rows


def get_rows(table):
    return list(table.itertuples(index=False, name=None))


@pytest.mark.parametrize(
    ("kind", "key_argument", "option"),
    [
        (kind, key_argument, option)
        for kind, key_argument in KERNEL_CASES
        for option in sorted(LIST_KINDS[kind].batched_options)
        if option != "purchased" or key_argument == "users"  # it requires a customer
    ],
)
def test_a_batched_option_reaches_the_kernel_and_matches_single_requests(
    patched_recommender, general_steps_spy, kind, key_argument, option
):
    keys, kernel_list_count = (ITEMS if key_argument == "items" else USERS)[::3], 0
    for value in EXAMPLE_VALUES[option]:
        expected = compute_expected_rows(patched_recommender, kind, key_argument, keys, {option: value})
        general_steps_spy.reset_mock()
        assert get_rows(patched_recommender.lists(kind, **{key_argument: keys, option: value})) == expected
        kernel_list_count += len(keys) - general_steps_spy.call_count
    assert kernel_list_count > 0


@pytest.mark.parametrize(
    "options",
    [{}, {"k": 30, "offset": 5, "where": "price<30", "exclude": ["1301"]}, {"fill": False}, {"diversity": 0.5}],
    ids=str,
)
@pytest.mark.parametrize("kind", ["similar", "bought-together", "recommend"])
def test_batched_item_lists_match_single_requests(recommender, kind, options):
    expected = compute_expected_rows(recommender, kind, "items", ITEMS, options)
    assert get_rows(recommender.lists(kind, items=ITEMS, **options)) == expected


@pytest.mark.parametrize(
    "options", [{}, {"purchased": "exclude"}, {"purchased": "only"}, {"where": "category=Tea"}], ids=str
)
def test_batched_customer_lists_match_single_requests(recommender, options):
    expected = compute_expected_rows(recommender, "recommend", "users", USERS, options)
    table = recommender.lists("recommend", users=USERS, **options)
    assert table.columns[0] == "user_id"
    assert get_rows(table) == expected


def test_only_unknown_customers_take_the_general_steps(recommender, general_steps_spy):
    recommender.lists("recommend", users=["7", "nobody"], purchased="exclude")
    assert [call.args[1].options.user_id for call in general_steps_spy.call_args_list] == ["nobody"]


def test_lists_accepts_a_series_and_returns_fields_and_explanations(recommender):
    table = recommender.lists("similar", items=pd.Series([1002]), fields="title,cost", explain=True)
    entries = recommender.similar("1002", fields="title,cost", explain=True)["items"]
    assert table[["title", "cost"]].to_dict("records") == [
        {"title": entry["title"], "cost": entry["cost"]} for entry in entries
    ]
    assert list(map(json.loads, table.explain)) == [entry["explain"] for entry in entries]
    assert recommender.lists("recommend", users=[]).columns.tolist() == [
        "user_id",
        "rank",
        "neighbour_id",
        "score",
        "source",
    ]


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("similar", {}),
        ("similar", {"users": ["7"]}),
        ("popular", {"items": ["1001"]}),
        ("recommend", {"users": [np.nan]}),
    ],
)
def test_invalid_keys_for_a_kind_are_rejected(recommender, kind, arguments):
    with pytest.raises(InputError):
        recommender.lists(kind, **arguments)


def test_vectors_returns_unit_vectors_that_are_close_for_similar_products(recommender):
    vectors = recommender.vectors()
    assert vectors.shape == (336, 64)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-3)
    nearest = (vectors @ vectors.loc["1001"]).nlargest(6).index
    assert {recommender.item(item)["category"] for item in nearest} == {"Tea"}


def test_export_writes_a_list_for_every_customer_in_the_orders(recommender, shop, tmp_path):
    output_path, orders = tmp_path / "mail.csv", pd.read_csv(shop / "orders.csv", dtype=str)
    options = ["--purchased", "exclude", "-k", 3, "--fields", "title", "--store", recommender.store.location]
    run_cli(
        "export",
        output_path,
        "--format",
        "neighbours",
        "--lists",
        "recommend",
        "--users",
        shop / "orders.csv",
        *options,
    )
    table = pd.read_csv(output_path, dtype=str)
    assert table.columns.tolist() == ["user_id", "rank", "neighbour_id", "score", "source", "title"]
    assert table.user_id.value_counts().to_dict() == dict.fromkeys(orders.customer_id, 3)
    assert table.merge(orders, left_on=["user_id", "neighbour_id"], right_on=["customer_id", "sku"]).empty
    assert table.neighbour_id[table.user_id == "7"].tolist() == get_item_ids(
        recommender.recommend([], "7", 3, purchased="exclude")
    )
