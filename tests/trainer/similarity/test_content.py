"""Content determines the neighbours of products with few sales, and each column is weighted by its evidence."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from item2vec import Recommender, train, update_catalog
from item2vec.index.catalogue.text.terms import ProductTerms
from item2vec.trainer.similarity import attribute_weights, content
from item2vec.trainer.similarity.fitting import fit_similarity_model
from item2vec.trainer.similarity.term_cooccurrence import compute_cooccurrence_embeddings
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

PRODUCTS = make_catalogue()
RNG = np.random.default_rng(1)
PRODUCT_COUNT = len(PRODUCTS)
NOISE_COLUMNS = {
    "cost": RNG.integers(100, 160, PRODUCT_COUNT) / 10,
    "stock": 1 + (PRODUCTS.number < 12) * 50 + RNG.integers(3, size=PRODUCT_COUNT),  # correlated with sales
    "updated_at": [f"2026-03-{day:02}" for day in RNG.integers(1, 29, PRODUCT_COUNT)],
    "shelf": [f"shelf {n}" for n in RNG.integers(20, size=PRODUCT_COUNT)],
    "barcode": [f"x{n}" for n in range(PRODUCT_COUNT)],
}
HAN_CHARACTERS = [chr(0x4E00 + 7 * n) for n in range(400)]
DESCRIPTIONS = {
    "title": {"title": PRODUCTS.title},
    "noun first": {"title": [" ".join(reversed(title.split())) for title in PRODUCTS.title]},
    "suffixes and plurals": {
        "title": [
            f"{first_word} {noun}{('', 's')[n % 2]}{(',', ' with', ' -')[n % 3]} {second_word}"
            for n, (first_word, second_word, noun) in enumerate(PRODUCTS.title.str.split())
        ]
    },
    "no spaces": {
        "title": [
            "".join([*RNG.choice(HAN_CHARACTERS[40:], 3), *HAN_CHARACTERS[3 * kind : 3 * kind + 3]])
            for kind in PRODUCTS.kind
        ]
    },
    "tags": {"tags": [f"new{RNG.integers(15)}|{PRODUCT_TYPES[kind]}|x{n}" for n, kind in enumerate(PRODUCTS.kind)]},
    "path": {"category": [f"Home > {PRODUCT_TYPES[kind]} > x{n}" for n, kind in enumerate(PRODUCTS.kind)]},
    "code": {"maker": PRODUCTS.kind * 37 % 101},
    "embedding": {
        "embedding": (5 + RNG.normal(size=(10, 96))[PRODUCTS.kind] + RNG.normal(size=(PRODUCT_COUNT, 96))).tolist()
    },
}


@pytest.fixture(scope="module")
def store_without_catalogue(tmp_path_factory):
    store = tmp_path_factory.mktemp("no_catalogue")
    train(make_orders(), store, threads=1, vectors_only=True)
    return store


@pytest.mark.parametrize("description", DESCRIPTIONS)
def test_catalogue_update_gives_same_type_neighbours_without_training(store_without_catalogue, tmp_path, description):
    store = shutil.copytree(store_without_catalogue, tmp_path / "store")
    assert measure_type_purity(Recommender(store), RARE_IDS) < 0.3
    update_catalog(PRODUCTS[["sku"]].assign(**DESCRIPTIONS[description], **NOISE_COLUMNS), store)
    recommender = Recommender(store)
    assert min(measure_type_purity(recommender, item_ids) for item_ids in (COMMON_IDS, RARE_IDS, UNSOLD_IDS)) > 0.95


def test_uninformative_columns_are_dropped_and_change_no_list(tmp_path):
    titled = PRODUCTS[["sku", "title"]]
    reports = [
        train(make_orders(), tmp_path / name, catalog=products, threads=1, vectors_only=True)
        for name, products in (("plain", titled), ("noisy", titled.assign(**NOISE_COLUMNS)))
    ]
    assert [list(report["column_worths"]) for report in reports] == [["title"], ["title"]]
    plain, noisy = Recommender(tmp_path / "plain"), Recommender(tmp_path / "noisy")
    assert all(get_item_ids(plain.similar(item)) == get_item_ids(noisy.similar(item)) for item in PRODUCTS.sku)


def test_titles_in_the_export_are_used_as_content(tmp_path):
    train(make_orders().merge(PRODUCTS[["sku", "title"]]), tmp_path, threads=1)
    assert measure_type_purity(Recommender(tmp_path), RARE_IDS) > 0.95


def test_sales_outweigh_a_misleading_title(store_without_catalogue, tmp_path):
    store, products = (
        shutil.copytree(store_without_catalogue, tmp_path / "store"),
        PRODUCTS[["sku", "title"]].set_index("sku"),
    )
    products.loc[["0-0", "0-29"], "title"] = "red lamp"
    update_catalog(products.reset_index(), store)
    recommender = Recommender(store)
    assert measure_type_purity(recommender, ["0-0"]) >= 0.8
    assert {other.split("-")[0] for other in get_item_ids(recommender.similar("0-29", exclude="0-0"))} == {"1"}


def test_fit_ridge_matches_the_closed_form_solution():
    rng = np.random.default_rng(0)
    features = sparse.random_array((200, 30), density=0.1, rng=rng, dtype=np.float32).tocsr()
    vectors, support = rng.normal(size=(200, 4)).astype(np.float32), rng.random(200, np.float32)
    weighted = features.toarray().T * support
    expected = np.linalg.solve(weighted @ features + content.RIDGE_PENALTY * np.eye(30), weighted @ vectors)
    np.testing.assert_allclose(content.fit_ridge(features, vectors, support), expected, atol=0.005)


def test_cooccurring_terms_are_close_although_no_product_sells_twice():
    rng, count = np.random.default_rng(0), 6000
    aisles = np.repeat(rng.integers(8, size=count // 3), 3)
    words = aisles * 10 + rng.integers(10, size=count)
    features = sparse.csr_array((np.ones(count, np.float32), words, np.arange(count + 1)))
    vectors = compute_cooccurrence_embeddings(
        features, np.ones(count, np.bool_), np.arange(count), np.arange(0, count + 1, 3)
    )[:500]
    cosines, is_same_aisle = vectors @ vectors.T, aisles[:500, None] == aisles[:500]
    assert cosines[is_same_aisle].min() > cosines[~is_same_aisle].max()


def test_unsold_term_is_embedded_near_the_terms_it_shares_a_product_with():
    rng, count = np.random.default_rng(0), 6000
    aisles = np.repeat(rng.integers(8, size=count // 3), 3)
    sold_features = np.eye(88, dtype=np.float32)[aisles * 10 + rng.integers(10, size=count)]
    new_word_only = np.eye(88, dtype=np.float32)[80:]  # a new word for each aisle
    new_and_sold_word = new_word_only + np.eye(88, dtype=np.float32)[:80:10]
    features = sparse.csr_array(np.vstack([sold_features, new_and_sold_word, new_word_only]))
    vectors = compute_cooccurrence_embeddings(
        features, np.arange(count + 16) < count, np.arange(count), np.arange(0, count + 1, 3)
    )
    cosines = vectors[-8:] @ vectors[:count].T
    is_same_aisle = np.arange(8)[:, None] == aisles
    assert cosines[is_same_aisle].min() > cosines[~is_same_aisle].max()


def test_terms_that_never_cooccur_get_zero_embeddings():
    count = 2000
    features = sparse.csr_array((np.ones(count, np.float32), np.arange(count) % 40, np.arange(count + 1)))
    vectors = compute_cooccurrence_embeddings(
        features, np.ones(count, np.bool_), np.arange(count), np.arange(count + 1)
    )
    assert not vectors.any()


def test_head_noun_has_a_higher_weight_at_any_position():
    """`red` and `mug` are equally frequent, and there is no evidence from sales."""
    terms = ProductTerms.from_products(
        pa.table({"title": ["red mug spot", *["a mug", "red b"] * 20]}),
        [attribute_weights.TITLE_WORDS, attribute_weights.TITLE_LAST_WORD],
    )
    no_evidence = attribute_weights.TermCoherence(*np.zeros((4, len(terms.vocabulary))))
    weights = attribute_weights.compute_term_weights(
        terms, no_evidence, {attribute_weights.TITLE_WORDS: 0.05, attribute_weights.TITLE_LAST_WORD: 0.05}
    )
    red, mug = (weights[terms.vocabulary["text"].to_pylist().index(word)] for word in ("red", "mug"))
    assert mug > 2 * red


def test_explanation_keeps_the_original_spelling_of_a_shared_word(store_without_catalogue, tmp_path):
    store = shutil.copytree(store_without_catalogue, tmp_path / "store")
    update_catalog(PRODUCTS[["sku"]].assign(title=[f"{PRODUCT_TYPES[kind].title()}s" for kind in PRODUCTS.kind]), store)
    assert Recommender(store).similar("0-29", explain=True)["items"][0]["explain"]["value"] == "Mugs"


def test_uninformative_content_does_not_degrade_lists_of_common_items(tmp_path):
    random_content = PRODUCTS[["sku"]].assign(title=RNG.permutation(PRODUCTS.title), **NOISE_COLUMNS)
    train(make_orders(), tmp_path, catalog=random_content, threads=1)
    assert measure_type_purity(Recommender(tmp_path), COMMON_IDS) > 0.97


CELL_STRATEGIES = {
    "title": st.sampled_from(["red mug", "mug", "7", "?", "杯", None]),
    "tags": st.sampled_from(["a|b", "|", "a > b", None]),
    "price": st.sampled_from([0, 1.5, -2, None]),
    "embedding": st.sampled_from([[0.0, 0.0], [1.0, 0.0], [1.0, 2.0], None]),
}


@settings(max_examples=150)
@given(
    st.integers(2, 9),
    st.lists(st.fixed_dictionaries(CELL_STRATEGIES), min_size=9, max_size=11),
    st.sets(st.sampled_from(list(CELL_STRATEGIES))),
    st.sampled_from([0, 1, 3, 50]),
    st.booleans(),
)
def test_minimal_shops_get_complete_sorted_lists(sold_count, cells, columns, sales, has_catalogue):
    types = {"title": pa.string(), "tags": pa.string(), "price": pa.float64(), "embedding": pa.list_(pa.float32(), 2)}
    count = len(cells) if has_catalogue else sold_count
    products = pa.Table.from_pylist(cells[:count], pa.schema({name: types[name] for name in sorted(columns)}))
    products = pa.table(
        {"item_id": list(map(str, range(count))), **dict(zip(products.column_names, products.columns, strict=True))}
    )
    version = make_untrained_version(products[:sold_count], np.random.default_rng(0).normal(size=(sold_count, 16)))
    version.parts.occurrence_counts = np.arange(sold_count)[::-1] * sales + 1
    version.parts.single_buyer_mask = version.parts.occurrence_counts < 2
    model, _ = fit_similarity_model(version, products, np.ones(count, np.bool_) if has_catalogue else None, 1)
    assert np.isfinite(model.vectors).all()
    for row in np.flatnonzero(model.known_mask):
        assert sorted([row, *model.neighbour_rows[row]]) == list(range(count))
        assert (np.diff([1.001, *model.neighbour_scores[row], -1]) <= 0).all()
