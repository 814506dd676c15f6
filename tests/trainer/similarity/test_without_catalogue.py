"""Without a catalogue that lists the products on offer, rare and discontinued items are demoted."""

import numpy as np
import pandas as pd
import pytest

from item2vec import Recommender, Store, train, update_catalog
from tests.support.long_tail import COMMON_IDS, RARE_IDS, make_catalogue, make_orders
from tests.support.shops import get_item_ids

DISCONTINUED, UNTITLED, FREE = "0-0", "0-1", "0-2"


@pytest.fixture(scope="module")
def export():
    lines = make_orders().merge(make_catalogue()[["sku", "title"]]).assign(price=4.5)
    lines = lines[(lines.sku != DISCONTINUED) | (lines.order_date < lines.order_date.max() - pd.Timedelta(days=91))]
    return lines.assign(title=lines.title.mask(lines.sku == UNTITLED), price=lines.price.mask(lines.sku == FREE, 0))


@pytest.mark.parametrize("dropped_columns", [[], ["title", "price"]], ids=["titled", "untitled"])
def test_rare_items_seldom_appear_in_the_lists_of_common_items(tmp_path, dropped_columns):
    train(
        make_orders().merge(make_catalogue()[["sku", "title"]]).assign(price=1).drop(columns=dropped_columns),
        tmp_path,
        threads=1,
    )
    recommender = Recommender(tmp_path)
    assert np.isin([get_item_ids(recommender.similar(item)) for item in COMMON_IDS], RARE_IDS).mean() < 0.03


def test_discontinued_untitled_and_free_items_are_demoted_until_a_catalogue_lists_them(export, tmp_path):
    train(export, tmp_path, threads=1, vectors_only=True)
    demoted = {DISCONTINUED, UNTITLED, FREE}
    assert not demoted & {other for item in COMMON_IDS for other in get_item_ids(Recommender(tmp_path).similar(item))}
    assert {other.split("-")[0] for other in get_item_ids(Recommender(tmp_path).similar(DISCONTINUED, 5))} == {"0"}
    update_catalog(make_catalogue()[["sku", "title"]], tmp_path)
    assert demoted <= set(get_item_ids(Recommender(tmp_path).similar("0-3", 15)))


def test_plain_text_words_are_ranked_by_cosine_only(tmp_path):
    (tmp_path / "text").write_text("\n".join(make_orders().groupby("order_id").sku.agg(" ".join)))
    train(tmp_path / "text", tmp_path / "store", format="lines", threads=1, vectors_only=True)
    store = Store(tmp_path / "store")
    parts = store.load_version(store.get_live_name()).parts
    words, cosines = parts.items["item_id"].to_pylist(), parts.unit_vectors @ parts.unit_vectors[0]
    response = Recommender(tmp_path / "store").similar(words[0], 30)
    assert get_item_ids(response) == [words[row] for row in np.argsort(-cosines)[1:31]]
    assert response["items"][-1]["score"] == pytest.approx(np.sort(cosines)[-31], abs=1e-3)
