"""A patch builds a new immutable model, which shares every component that the patch does not invalidate."""

from dataclasses import FrozenInstanceError

import pytest

from item2vec import Recommender

COMPONENT_NAMES = ("filters", "renderer", "similar_search", "ranker", "trending", "customers", "get_title_search")


def test_a_model_is_frozen(store):
    with pytest.raises(FrozenInstanceError):
        Recommender(store).snapshot.model.catalogue = None


@pytest.mark.parametrize(
    ("change", "expected_names"),
    [
        ({"item_id": "1001", "available": False}, set()),
        ({"item_id": "1001", "attributes": {"price": 3}}, {"filters", "renderer"}),
        ({"item_id": "1001", "attributes": {"title": "Kite"}}, {"filters", "renderer", "get_title_search"}),
        ({"item_id": "new", "attributes": {"title": "Kite"}}, set(COMPONENT_NAMES) - {"trending", "customers"}),
    ],
)
def test_a_patch_rebuilds_only_the_components_that_it_invalidates(store, change, expected_names):
    recommender = Recommender(store)
    previous = recommender.snapshot.model
    recommender.update_items([change])
    model = recommender.snapshot.model
    assert {name for name in COMPONENT_NAMES if getattr(model, name) is not getattr(previous, name)} == expected_names
    assert model.base_model is previous.base_model


def test_term_locators_are_built_lazily_and_cached_until_their_columns_change(store):
    recommender = Recommender(store)
    assert not recommender.snapshot.model.has_term_locators
    locators = recommender.snapshot.model.get_term_locators()
    recommender.set_available({"1001": False})
    previous = recommender.snapshot.model
    assert previous.get_term_locators() is locators

    recommender.update_items([{"item_id": "1001", "attributes": {"title": "Kite"}}])
    assert not recommender.snapshot.model.has_term_locators
    assert previous.has_term_locators
