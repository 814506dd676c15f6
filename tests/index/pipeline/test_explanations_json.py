"""The JSON of the shared attribute value in a `similar` explanation."""

import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from item2vec import Recommender
from item2vec.index.catalogue.text.term_locator import build_term_locators
from item2vec.index.catalogue.text.terms import Facet, ProductTerms
from item2vec.index.kernels.entries import SOURCE_CONTENT, make_entries
from item2vec.index.kernels.jit import make_readonly
from item2vec.index.kernels.numba_compat.packing import pack_struct
from item2vec.index.pipeline.serialization.explanations import explain_similar_entries
from item2vec.index.pipeline.serialization.renderer import JsonRenderer
from item2vec.index.retrieval.similarity.scoring import ITEM_STATISTICS_DTYPE, EmbeddingSpace


def get_shared_value(cells, encoding, current_cells=None):
    """Return the value that the explanation says two products share. `current_cells` replace `cells` after training."""
    products = pa.table({"item_id": ['a"', "b"], 'the "kind"': cells})
    terms = ProductTerms.from_products(products, [Facet('the "kind"', encoding)])
    weights = np.ones(len(terms.vocabulary), np.float32)
    arrays = np.zeros((2, 16), np.float32), np.zeros(2, ITEM_STATISTICS_DTYPE), terms.offsets, terms.term_ids, weights
    space = pack_struct(EmbeddingSpace(0, *map(make_readonly, arrays), 0.0))
    (term_locator,) = build_term_locators(pa.table({'the "kind"': current_cells or cells}), [terms.vocabulary], [])
    fragments, entries = JsonRenderer(products, [], "v").fragments, make_entries(np.array([1]), 1, SOURCE_CONTENT)
    explanation = json.loads(
        explain_similar_entries(space, space, fragments, term_locator, np.zeros(1, np.int32), entries, True)
    )
    assert (explanation["item_id"], explanation.get("attribute", 'the "kind"')) == ('a"', 'the "kind"')
    return explanation.get("value")


@pytest.mark.parametrize(
    ("cells", "encoding", "value"),
    [
        (["Red mug", "Smuggler's MUGS, blue"], "words", "MUGS"),
        (["İzmir ÉCLAIR", "Ⱥ ẞ İİ Éclair"], "words", "Éclair"),  # lower-casing changes the UTF-8 length
        (["cafe\u0301", "Un Café"], "words", "Café"),
        (["Ｍｕｇ", "Ｍｕｇ"], "words", "Mug"),
        (["茶壶", "蓝茶壶盖"], "words", "茶壶"),
        (["Home > Tea", "home > Coffee"], "value", "home"),
        ([12.5, 12.5], "number", 12.5),
        ([12.5, 13.0], "band", None),
        ([None, "Mug"], "value", None),
    ],
)
def test_a_shared_term_has_the_spelling_of_the_listed_product(cells, encoding, value):
    assert get_shared_value(cells, encoding) == value


@pytest.mark.parametrize("current_cells", [[125.0, 12.0], [None, 12.0], ["12", "12"]])
def test_a_number_that_a_product_no_longer_has_is_omitted(current_cells):
    assert get_shared_value([12.0, 12.0], "number", current_cells) is None


@given(st.text(st.characters(max_codepoint=0x9F, exclude_characters="|>"), max_size=20))
def test_any_value_round_trips_through_json(text):
    assert get_shared_value([f"a{text}z"] * 2, "value") == f"a{text}z"


def test_an_explanation_reflects_a_patched_attribute(store):
    def get_explained_values():
        return {entry["explain"].get("value") for entry in recommender.similar("1001", 20, explain=True)["items"]}

    recommender = Recommender(store)
    assert "teapot" in get_explained_values()
    recommender.update_items([{"item_id": "1001", "attributes": {"title": "Kettle"}}])
    assert "teapot" not in get_explained_values()
