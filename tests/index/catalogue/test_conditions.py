"""Conditions on lists, paths and dates, in requests and in stored rules."""

import math
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from item2vec import InputError
from item2vec.index.catalogue.conditions.filters import AttributeFilters
from item2vec.index.catalogue.conditions.rule_conditions import MatchOptions, find_condition_error, match_conditions
from item2vec.index.catalogue.eligibility import create_mask

NOW, DAY_SECONDS = datetime(2026, 12, 15, 12, tzinfo=UTC).timestamp(), 86_400
PRODUCTS = {
    "item_id": ["a", "b", "c", "d", "e"],
    "markets": ["UK|DE", "de", "UK | FR", "DEN", None],
    "category": ["Home > Lights", "Home>Lights>Desk|Sale", "Home", "Homeware > Lights", None],
    "added": ["2026-12-01", "2026-11-30", "2026-12-15", "N/A", None],
    "changed": ["2026-12-01T13:00:00+02:00", "2026-12-01 12:00:00.000000", "2026-11-30T23:30:00-01:00", None, None],
    "sizes": ["38|40", "42", "36", None, None],
    "min_age": ["18", "18+", "N/A", "3.0", None],
    "price": [1.0, 2.0, 3.0, None, None],
    "title": ["Salt|Pepper", "Salt", "A >\u00a0B", "A", None],
    "manual": ["https://x.test/?a|b", "b", None, None, None],
    "cleared": pa.nulls(5, pa.string()),
}


@pytest.fixture(scope="module")
def filters():
    return AttributeFilters(pa.table(PRODUCTS), [])


def join_ids(mask):
    return "".join(np.array(PRODUCTS["item_id"])[mask[:5]])


def filter_ids(filters, *where, now=NOW):
    return join_ids(filters.apply_clauses(create_mask(5, True), filters.compile_conditions(where, True, now)))


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (["markets=DE"], "ab"),
        (["markets=FR", "markets=DE"], "abc"),
        (["markets!=UK"], "bde"),
        (["markets=UK|DE"], "a"),
        (["category=home"], "abc"),
        (["category=Home>Lights"], "ab"),
        (["category=Sale"], "b"),
        (["category=Lights"], ""),
        (["category!=Home"], "de"),
        (["added>=2026-12-01"], "ac"),
        (["added>2026-12-01"], "c"),
        (["added>=-14d"], "ac"),
        (["added<-2w"], "b"),
        (["changed>=-14d"], "b"),
        (["changed=2026-12-01"], "abc"),
        (["changed<=2026-12-01T11:00Z"], "ac"),
        (["sizes>=40"], "ab"),
        (["title=Salt"], "b"),
        (["title=A"], "d"),
        (["title=a > b"], "c"),
        (["manual=b"], "b"),
        (["cleared>=3"], ""),
        (["cleared!=x"], "abcde"),
    ],
)
def test_a_request_and_a_rule_match_the_same_products(filters, where, expected):
    assert (
        filter_ids(filters, *where)
        == join_ids(match_conditions(filters, where, MatchOptions(is_hiding_rule=True), NOW))
        == expected
    )


@pytest.mark.parametrize("condition", ["added>=soon", "added>=2026-13-01", "price>=-14d", "markets>DE", "min_age>=18"])
def test_a_request_condition_with_a_type_mismatch_is_rejected(filters, condition):
    with pytest.raises(InputError, match="must be compared with"):
        filter_ids(filters, condition)


@pytest.mark.parametrize(
    ("attribute", "rows", "same"), [("markets", [0], "abc"), ("markets", [1, 4], "abe"), ("category", [0], "ab")]
)
def test_same_and_different_compare_list_members(filters, attribute, rows, same):
    masks = [
        filters.apply_clauses(create_mask(5, True), filters.compile_comparison(attribute, rows, must_match, True))
        for must_match in (True, False)
    ]
    assert join_ids(masks[0]) == join_ids(~masks[1]) == same


@given(
    st.sampled_from(["added", "changed"]),
    st.sampled_from([">=", ">", "<", "<=", "="]),
    st.integers(-3 * DAY_SECONDS, 20 * DAY_SECONDS),
)
def test_a_relative_date_matches_the_same_products_until_its_expiry_time(filters, attribute, operator, offset_seconds):
    condition, now = f"{attribute}{operator}-14d", NOW + offset_seconds
    expiry = filters.compute_expiry_time([condition], now)
    assert expiry > now
    assert filter_ids(filters, condition, now=now) == filter_ids(
        filters, condition, now=min(expiry - 0.5, now + 999 * DAY_SECONDS)
    )


def test_only_a_relative_date_expires(filters):
    assert filters.compute_expiry_time(["added>=-14d"], NOW) == NOW + DAY_SECONDS / 2
    assert filters.compute_expiry_time(["added>=2026-12-01", "price>1", "markets=3d", "gone>-1d"], NOW) == math.inf


def test_only_a_hiding_rule_matches_unparseable_cells(filters):
    assert join_ids(match_conditions(filters, ["min_age>=18"], MatchOptions(is_hiding_rule=True), NOW)) == "ab"
    assert join_ids(match_conditions(filters, ["min_age>=18"], MatchOptions(is_hiding_rule=False), NOW)) == "a"
    assert join_ids(match_conditions(filters, ["min_age=3"], MatchOptions(is_hiding_rule=True), NOW)) == "d"


@pytest.mark.parametrize(
    ("condition", "hidden"),
    [
        ("markets!=DE", "acde"),
        ("category!=Home", "abde"),
        ("markets=UK|DE", "a"),
        ("category=Home/Lights", "a"),
        ('markets=["UK", "DE"]', "a"),
        ("price=N/A", "de"),  # ingestion converts these placeholders to null
        ("changed=TBD", "de"),
    ],
)
def test_a_legacy_block_rule_still_matches_whole_cells(filters, condition, hidden):
    assert (
        join_ids(match_conditions(filters, [condition], MatchOptions(is_hiding_rule=True, match_whole_cells=True), NOW))
        == hidden
    )


@pytest.mark.parametrize(
    ("condition", "reason"),
    [
        ("min_age>=18", "'b' has '18+'"),
        ("markets<-1d", "'a' has 'UK|DE'"),
        ("colour=red", "no attribute 'colour'"),
        ("added=01/12/2026", "now holds dates"),
    ],
)
def test_a_condition_error_states_its_cause(filters, condition, reason):
    assert reason in find_condition_error(filters, ["price>1", "cleared>1", "added>-1d", "price=free", condition])


PRICES = st.none() | st.integers(0, 6).map(float)


@given(st.lists(PRICES, min_size=3, max_size=3), st.dictionaries(st.integers(0, 4), PRICES), st.integers(0, 6))
def test_an_updated_numeric_index_compares_the_new_values(old_prices, changes, limit):
    new_prices = [changes.get(row, price) for row, price in enumerate([*old_prices, None, None])]
    old_filters = AttributeFilters(pa.table({"item_id": list("abc"), "price": pa.array(old_prices, pa.float64())}), [])
    old_filters.get_attribute_index("price")
    products = pa.table({"item_id": list("abcde"), "price": pa.array(new_prices, pa.float64())})
    new_filters, prices = (
        old_filters.with_updated_rows(products, {"price": np.array(list(changes), np.int64)}),
        np.array(new_prices, float),
    )
    assert filter_ids(new_filters, f"price<{limit}") == join_ids(prices < limit)
    assert filter_ids(new_filters, f"price={limit}") == join_ids(prices == limit)


def test_composed_and_decomposed_accents_compare_equal():
    filters = AttributeFilters(
        pa.table({"item_id": list("abcde"), "brand": ["Caf\u00e9", "Cafe\u0301", "Cafe", None, None]}), []
    )
    assert filter_ids(filters, "brand=caf\u00e9") == "ab"
