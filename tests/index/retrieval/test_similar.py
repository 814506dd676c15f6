"""`/similar` as it is served: its order, its explanations, and a catalogue that is newer than the version."""

import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from item2vec import Recommender, Store, train, update_catalog
from item2vec.index.catalogue.eligibility import create_mask
from item2vec.index.catalogue.text.term_locator import build_term_locators
from item2vec.index.kernels.entries import SOURCE_CONTENT, make_entries
from item2vec.index.pipeline.requests.kinds import LIST_KINDS
from item2vec.index.pipeline.serialization.explanations import explain_similar_entries
from item2vec.index.retrieval.similarity.search import SimilarItemSearch
from item2vec.trainer.similarity.fitting import fit_similarity_model
from tests.support.long_tail import (
    COMMON_IDS,
    PRODUCT_TYPES,
    RARE_IDS,
    UNSOLD_IDS,
    make_catalogue,
    make_orders,
    make_untrained_version,
    measure_type_purity,
)
from tests.support.shops import get_item_ids

SOLD_COUNT, FITTED_COUNT, TOTAL_COUNT = (
    21_000,
    22_000,
    22_050,
)  # cumulative product counts, enough for an approximate index


@pytest.fixture(scope="module")
def large_search():
    """A search over sold, unsold and cold-start products, in 300 groups. Many have the same title."""
    rng, groups = np.random.default_rng(0), np.arange(TOTAL_COUNT) % 300
    vectors = rng.normal(size=(300, 16))[groups[:SOLD_COUNT]] + 0.4 * rng.normal(size=(SOLD_COUNT, 16))
    titles = [f"size{rng.integers(5)} thing{group}" for group in groups]
    products = pa.table({"item_id": list(map(str, range(TOTAL_COUNT))), "title": titles})
    version = make_untrained_version(products[:SOLD_COUNT], vectors)
    version.parts.occurrence_counts = 2 + 50_000 // np.arange(1, SOLD_COUNT + 1)
    model, _ = fit_similarity_model(version, products[:FITTED_COUNT], np.ones(FITTED_COUNT, np.bool_), 1)
    return SimilarItemSearch(model, version.parts.faiss_index, products, None)


def make_random_mask(eligible_fraction):
    mask = create_mask(TOTAL_COUNT, False)
    mask[:TOTAL_COUNT] = np.random.default_rng(0).random(TOTAL_COUNT) < eligible_fraction
    return mask


ROW_STRATEGY = (
    st.integers(0, SOLD_COUNT) | st.integers(SOLD_COUNT, FITTED_COUNT) | st.integers(FITTED_COUNT, TOTAL_COUNT - 1)
)


@settings(max_examples=60)
@given(st.lists(ROW_STRATEGY, min_size=1, max_size=3), st.sampled_from([1, 0.5, 0.25, 0.1, 0.001]), st.integers(1, 700))
def test_shorter_list_is_a_prefix_of_a_longer_one(large_search, query, eligible_fraction, k):
    rows, eligible_mask = np.array(query, np.int32), make_random_mask(eligible_fraction)
    longest = large_search.find_similar(rows, eligible_mask, np.sort(rows), 700)
    result_rows = longest["row"].tolist()
    assert (
        len(result_rows)
        == len(set(result_rows))
        == min(700, eligible_mask.sum() - eligible_mask[np.unique(rows)].sum())
    )
    assert eligible_mask[result_rows].all()
    assert not set(query) & set(result_rows)
    assert (np.diff(longest["score"]) <= 0).all()
    assert large_search.find_similar(rows, eligible_mask, np.sort(rows), k).tolist() == longest[:k].tolist()


@pytest.mark.parametrize("eligible_fraction", [1, 0.25, 0.01])
def test_table_and_search_match_exhaustive_scoring(large_search, eligible_fraction):
    eligible_mask, is_top_ten = make_random_mask(eligible_fraction), []
    for row in np.linspace(0, TOTAL_COUNT - 1, 40, dtype=np.int32)[:, None]:
        candidates = np.setdiff1d(np.flatnonzero(eligible_mask[:FITTED_COUNT]), row).astype(np.int32)
        tenth_score = large_search.score_candidates(row, candidates)["score"][9]
        is_top_ten += list(large_search.find_similar(row, eligible_mask, row, 10)["score"] >= tenth_score - 1e-4)
    assert np.mean(is_top_ten) > 0.98


def test_cold_start_item_has_neighbours_and_appears_in_its_proxy_list(large_search):
    cold_start_row, all_eligible = np.array([FITTED_COUNT + 7], np.int32), make_random_mask(1)
    neighbours = large_search.find_similar(cold_start_row, all_eligible, cold_start_row, 10)["row"]
    assert set(neighbours % 300) == set(large_search.proxy_rows[cold_start_row[0]] % 300) == {cold_start_row[0] % 300}
    proxy_row = large_search.proxy_rows[cold_start_row[0], :1].copy()
    assert cold_start_row[0] in large_search.find_similar(proxy_row, all_eligible, proxy_row, 30)["row"]


PRODUCTS = make_catalogue().assign(supplier=lambda rows: [f"Works {PRODUCT_TYPES[kind]}" for kind in rows.kind])
PRODUCTS = PRODUCTS[["sku", "title", "supplier"]]


@pytest.fixture(scope="module")
def trained_store(tmp_path_factory):
    store = tmp_path_factory.mktemp("trained") / "store"
    train(make_orders(), store, catalog=PRODUCTS, threads=1)
    return store


@pytest.fixture
def store_copy(trained_store, tmp_path):
    return shutil.copytree(trained_store, tmp_path / "store")


def test_entry_reports_its_source_and_a_shared_term(trained_store):
    recommender, attributes = Recommender(trained_store), PRODUCTS.set_index("sku")
    for item, source in ((COMMON_IDS[0], "vectors"), (RARE_IDS[0], "content"), (UNSOLD_IDS[0], "content")):
        entries = recommender.similar(item, 5, explain=True)["items"]
        assert entries[0]["source"] == source
        for entry in entries:
            explanation = entry["explain"]
            assert (explanation["signal"], explanation["item_id"]) == (entry["source"], item)
            assert all(
                explanation["value"] in cell
                for cell in attributes.loc[[item, entry["item_id"]], explanation["attribute"]]
            )


def test_explanation_names_only_public_attributes_that_are_still_shared(trained_store):
    model = Recommender(trained_store).snapshot.model
    search, products = model.similar_search, model.product_table.products
    query_rows = model.product_table.id_index.get_known_rows(["0-0"])
    entries = make_entries(model.product_table.id_index.get_known_rows(["0-1"]), 1, SOURCE_CONTENT)

    def get_explained_term(products, public_columns):
        (locator,) = build_term_locators(products, [search.similarity_model.term_vocabulary], public_columns)
        explanation = json.loads(
            explain_similar_entries(*search.spaces, model.renderer.fragments, locator, query_rows, entries, False)
        )
        return explanation.get("attribute"), explanation.get("value")

    assert get_explained_term(products, ["supplier"]) == ("supplier", "Works mug")
    assert get_explained_term(products, ["title"]) == ("title", "mug")
    assert get_explained_term(products, []) == (None, None)
    changed = pa.table({"supplier": [f"Other {row}" for row in range(len(products))]})
    assert get_explained_term(changed, ["supplier"]) == (None, None)


def test_single_buyer_item_has_the_list_of_an_identical_unsold_product(store_copy):
    single_buyer_item, twin = "0-12", PRODUCTS[PRODUCTS.sku == "0-12"].assign(sku="twin")
    update_catalog(pd.concat([PRODUCTS, twin]), store_copy)
    recommender, options = Recommender(store_copy), {"k": 100, "exclude": [single_buyer_item, "twin"]}
    assert recommender.similar(single_buyer_item, **options) == recommender.similar("twin", **options)
    assert {other.split("-")[0] for other in get_item_ids(recommender.bought_together(single_buyer_item, 5))} == {"0"}


def test_stock_only_catalogue_update_keeps_the_lists_and_stores_no_model(store_copy):
    before = Recommender(store_copy).similar(UNSOLD_IDS[0], exclude="9-0")
    update_catalog(PRODUCTS.assign(available=PRODUCTS.sku != "9-0"), store_copy)
    assert Recommender(store_copy).similar(UNSOLD_IDS[0]) == before
    assert Store(store_copy).load_catalogue().manifest.likeness_for is None


def test_rollback_restores_the_lists_and_serves_newer_products_as_cold_start(store_copy):
    recommender, new_product = Recommender(store_copy), pd.DataFrame({"sku": ["3-new"], "title": ["red trowel"]})
    before = [get_item_ids(recommender.similar(item, exclude=[*UNSOLD_IDS, "3-new"])) for item in COMMON_IDS]
    train(make_orders(), store_copy, catalog=pd.concat([new_product, PRODUCTS[::-1]]), threads=1, seed=1, epochs=10)
    Store(store_copy).rollback()
    recommender.refresh()
    assert [get_item_ids(recommender.similar(item, exclude=[*UNSOLD_IDS, "3-new"])) for item in COMMON_IDS] == before
    assert measure_type_purity(recommender, ["3-new", *UNSOLD_IDS]) > 0.95


def test_held_training_keeps_the_model_fitted_by_a_catalogue_update(store_copy):
    update_catalog(PRODUCTS.assign(supplier="One"), store_copy)
    before = [Recommender(store_copy).similar(item) for item in RARE_IDS]
    Store(store_copy).rollback(Store(store_copy).get_live_name(), hold=True)
    assert train(make_orders(), store_copy, threads=1, epochs=10)["status"] == "held"
    assert [Recommender(store_copy).similar(item) for item in RARE_IDS] == before


def test_private_attribute_is_explained_only_with_an_api_key(store_copy):
    update_catalog(PRODUCTS.assign(title=None), store_copy)
    snapshot = Recommender(store_copy).snapshot
    request = LIST_KINDS["similar"].build_request(item_id=UNSOLD_IDS[0], explain=True)
    responses = [
        snapshot.render_list(snapshot.compute_list(request, has_key), request.options, has_key)
        for has_key in (True, False)
    ]
    assert b'"attribute":"supplier","value":"Works mug"' in responses[0]
    assert b"supplier" not in responses[1]
    assert b"Works" not in responses[1]
