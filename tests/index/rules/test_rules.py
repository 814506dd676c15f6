from datetime import UTC, datetime, timedelta

import pytest

from item2vec import InputError, Recommender
from item2vec.index.rules.overrides import Overrides
from item2vec.index.rules.rule import Rule
from tests.support.processes import wait_until
from tests.support.shops import get_item_ids


@pytest.fixture
def recommender(store):
    return Recommender(store)


def test_each_action_reorders_or_removes_its_items(recommender):
    baseline = get_item_ids(recommender.similar("1001", 6))
    for action, definition, expected in (
        (
            "pin",
            {"items": ["1300", baseline[4]], "position": 2},
            [baseline[0], "1300", baseline[4], baseline[1], baseline[2]],
        ),
        ("block", {"items": [baseline[0]]}, baseline[1:]),
        ("bury", {"items": [baseline[0]]}, baseline[1:]),
        ("boost", {"items": [baseline[5]], "factor": 5}, [baseline[5], *baseline[:4]]),
    ):
        rule = recommender.add_rule(action, **definition)
        assert get_item_ids(recommender.similar("1001", 5)) == expected
        recommender.delete_rule(rule.id)
    assert get_item_ids(recommender.similar("1001", 6)) == baseline


def test_a_buried_item_is_last_and_a_blocked_or_sold_out_item_is_omitted_even_if_pinned(recommender):
    options = {"where": ["category=Tea", "brand=Demo Heritage"], "k": 100}
    first, second, third, *rest = get_item_ids(recommender.popular(**options))
    recommender.add_rule("pin", items=[second, third])
    recommender.add_rule("bury", items=[first])
    recommender.add_rule("block", items=[second], lists=["popular"])
    recommender.set_available({third: False})
    assert get_item_ids(recommender.popular(**options)) == [*rest, first]


def test_an_older_pin_has_priority_for_its_position(recommender):
    recommender.add_rule("pin", items=["1300"], position=2)
    recommender.add_rule("pin", items=["1301", "1302", "1303"], position=1)
    assert get_item_ids(recommender.similar("1001", 4)) == ["1301", "1300", "1302", "1303"]


def test_a_rule_applies_only_to_its_trigger_items_and_list_kinds(recommender):
    recommender.add_rule("pin", items=["1300"], for_items=["1001"], lists=["recommend"])
    responses = (recommender.recommend(["1002", "1001"]), recommender.recommend(["1002"]), recommender.similar("1001"))
    assert [response["items"][0]["source"] for response in responses] == ["rule", "ranker", "vectors"]


def test_a_scheduled_rule_activates_and_expires_automatically(recommender):
    now, initial_hash = datetime.now(UTC), recommender.snapshot.content_hash
    recommender.add_rule("pin", items=["1300"], end=now - timedelta(days=1))
    recommender.add_rule("pin", items=["1301"], start=now + timedelta(days=1))
    assert recommender.snapshot.content_hash == initial_hash
    recommender.add_rule("pin", items=["1302"], start=now + timedelta(seconds=1), end=now + timedelta(seconds=4))
    wait_until(
        lambda: get_item_ids(recommender.popular())[0] == "1302" and recommender.snapshot.content_hash != initial_hash,
        10,
    )
    wait_until(lambda: recommender.snapshot.content_hash == initial_hash, 10)


@pytest.mark.parametrize(
    "definition",
    [
        {},
        {"items": ["typo"]},
        {"where": ["colour=red"]},
        {"items": ["1001"], "start": "2026-02-01", "end": "2026-01-01"},
    ],
)
def test_a_rule_that_can_never_match_is_rejected(recommender, definition):
    with pytest.raises(InputError):
        recommender.add_rule("block", **definition)
    assert recommender.rules() == []


def test_a_pin_with_a_limit_selects_its_best_matches_for_each_query(recommender):
    expected_by_item = {
        item_id: get_item_ids(recommender.similar(item_id, 2, where="brand=Demo Heritage"))
        for item_id in ("1001", "1200")
    }
    rule = recommender.add_rule("pin", where=["brand=Demo Heritage"], position=3, limit=2)
    for item_id, expected in expected_by_item.items():
        entries = recommender.similar(item_id)["items"]
        assert [(n, entry["item_id"]) for n, entry in enumerate(entries, 1) if entry["source"] == "rule"] == [
            (3, expected[0]),
            (4, expected[1]),
        ]
    assert rule.matches == recommender.rules()[0].matches == 84  # 2 styles of 42 product types


def test_a_pin_of_unsold_products_selects_the_one_most_similar_to_the_cart(recommender):
    product_table = recommender.snapshot.model.product_table
    unsold_ids = product_table.ids[product_table.sold_count :].to_pylist()
    recommender.add_rule("pin", items=unsold_ids, limit=1)
    for unsold_id in unsold_ids:
        category = recommender.item(unsold_id)["category"]
        cart = get_item_ids(recommender.similar(unsold_id, 3, same="category", exclude=unsold_ids))[1:]
        first = recommender.recommend(cart)["items"][0]
        assert (first["source"], first["category"]) == ("rule", category)


def test_more_than_64_boosts_multiply_and_apply_only_to_their_trigger_items(recommender):
    baseline = recommender.similar("1001", 50)["items"]
    boosted_id = baseline[-1]["item_id"]
    rules = [Rule(action="boost", items=[boosted_id], for_items=[str(1001 + n % 2)], factor=1.05) for n in range(150)]
    recommender.store.edit_document(Overrides, lambda overrides: overrides.rules.extend(rules))
    recommender.refresh()
    first, *rest = recommender.similar("1001", 50)["items"]
    assert (first["item_id"], first["score"]) == (boosted_id, pytest.approx(baseline[-1]["score"] * 1.05**75, rel=1e-3))
    assert rest == baseline[:-1]
