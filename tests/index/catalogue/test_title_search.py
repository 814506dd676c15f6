import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from item2vec.index.catalogue.text.title_search import TitleSearch


def build_search(titles, include_titles=True):
    products = pa.table({"item_id": list(map(str, range(len(titles)))), "title": pa.array(titles, pa.string())})
    return TitleSearch(products, None, include_titles)


@given(
    titles=st.lists(st.none() | st.text("aAbЖж茶 ", max_size=40), min_size=1, max_size=30),
    copies=st.sampled_from([1, 100]),
    text=st.text("abBЖ茶12 ", max_size=8),
    k=st.integers(1, 2000),
)
def test_search_returns_the_first_items_that_contain_every_word(titles, copies, text, k):
    titles = titles * copies
    visible_mask = np.arange(len(titles)) % 5 != 4
    labels = [f"{row} {title or ''}".lower() for row, title in enumerate(titles)]
    matching_rows = [row for row, label in enumerate(labels) if all(word in label for word in text.lower().split())]
    assert (
        build_search(titles).find_rows(text, visible_mask, k).tolist()
        == [row for row in matching_rows if visible_mask[row]][:k]
    )


@pytest.mark.parametrize(
    ("title", "text"),
    [
        ("Cafetière", "cafetiere"),
        ("CAFETIERE", "cafetie\u0300re"),
        ("PAPER CHAIN 50'S", "50’s"),
        ("Fifties, 50’s", "50s"),
        ("Straßenkarte", "STRASSE"),
        ("Smørrebrød", "smorre"),
        ("ΚΑΦΈΣ", "καφες"),
        ("抹茶ラテの粉", "ラテ"),
        ("ﾗﾃ ＸＬ", "ラテ xl"),
        ("ชาเขียวมัทฉะ", "เขียว"),
    ],
)
def test_search_ignores_case_accents_quotes_and_character_width(title, text):
    assert build_search(["other", title]).find_rows(text, np.ones(2, np.bool_), 5).tolist() == [1]


def test_a_private_title_and_a_query_of_only_a_quote_match_nothing():
    visible_mask = np.ones(1, np.bool_)
    assert len(build_search(["secret"], include_titles=False).find_rows("secret", visible_mask, 5)) == 0
    assert len(build_search(["secret"]).find_rows("’", visible_mask, 5)) == 0
