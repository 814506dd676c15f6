import pyarrow as pa
import pytest

from item2vec.index.catalogue.text.terms import Facet, ProductTerms, infer_facets


def get_term_texts(terms, row):
    return set(terms.vocabulary["text"].take(terms.term_ids[terms.offsets[row] : terms.offsets[row + 1]]).to_pylist())


@pytest.mark.parametrize(
    ("tokenizer", "cell", "expected"),
    [
        ("words", "Crème Brûlée, CRÈME-pot", {"crème", "brûlée", "pot"}),
        ("words", "Cre\u0300me \uff2d\uff35\uff27", {"crème", "mug"}),
        ("words", "हरी चाय", {"हरी", "चाय"}),
        ("words", "iPhone手机壳", {"iphone", "手", "手机", "机壳", "壳"}),
        ("words", " - ", set()),
        ("last word", "Whole Milk 16 fl oz", {"milk"}),
        ("words", "Mugs, mug & glass cups: gas", {"mug", "glass", "cup", "gas"}),
        ("last word", "Set of 3 cake tins, 500ml", {"tin"}),
        ("last word", "Oak stool, grey, tall", {"stool", "tall"}),
        ("last word", "Acme - Oak stool", {"acme", "stool"}),
        ("last word", "Oak stool (grey)", {"stool", "grey"}),
        ("last word", "Dark Chocolate WITH Almonds", {"chocolate", "almond"}),
        ("last word", "Grüner Tee mit Minze", {"tee", "minze"}),
        ("last word", "Fresh 2 in 1 anti-frizz shampoo 0,5 l", {"shampoo"}),
        ("last word", "(New) wool socks", {"sock"}),
        ("last word", "Green 3 Tea", {"tea"}),
        ("last word", "Milk", {"milk"}),
        ("first word", "2 Tasses à café", {"tasse"}),
        ("value", "Vegan | gift|", {"vegan", "gift"}),
        ("value", "Home > Kitchen > Mugs|Sale", {"home", "home > kitchen", "home > kitchen > mugs", "sale"}),
        ("number", 69.0, {"69"}),
        ("band", 9.99, {"3"}),
    ],
)
def test_each_tokenizer_extracts_the_expected_terms(tokenizer, cell, expected):
    terms = ProductTerms.from_products(pa.table({"x": [None, cell, cell]}), [Facet("x", tokenizer)])
    assert [get_term_texts(terms, row) for row in range(3)] == [set(), expected, expected]


def test_facets_are_inferred_from_column_names_and_types():
    products = {
        "item_id": ["a", "b"],
        "url": ["/a", "/b"],
        "price": [1.0, 2.0],
        "maker": [69.0, 2.0],
        "tags": ["one two three|four five six seven", "a b c d|e f g h"],
        "description": ["A mug that keeps your tea warm.", "The pot for those who like it strong."],
        "blank": pa.nulls(2, pa.string()),
        "embedding": [[1.0], [2.0]],
    }
    expected = [("price", "band"), ("maker", "number"), ("maker", "band"), ("tags", "value"), ("description", "words")]
    assert infer_facets(pa.table(products)) == expected


def test_a_new_product_gets_only_terms_in_the_existing_vocabulary():
    existing_terms = ProductTerms.from_products(
        pa.table({"title": ["Red mug", "Blue pot"], "brand": ["Acme", "Mug"], "price": [1.0, 9.0]})
    )
    new_terms = ProductTerms.from_vocabulary(
        existing_terms.vocabulary, pa.table({"title": ["Blue glass mug", None], "brand": ["Other", "ACME"]})
    )
    assert existing_terms.vocabulary.take(new_terms.term_ids).to_pydict() == {
        "column": ["title", "title", "title", "title", "brand"],
        "reading": ["words", "words", "first word", "last word", "value"],
        "text": ["mug", "blue", "blue", "mug", "acme"],
    }
    assert new_terms.offsets.tolist() == [0, 4, 5]
