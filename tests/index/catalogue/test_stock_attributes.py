"""Overrides of stock and status attributes hide and show products, as the same cells do in a catalogue file."""

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from item2vec import InputError, Recommender, update_catalog
from item2vec.index.catalogue.changes.log import build_change_table, generate_change_id
from item2vec.index.catalogue.changes.patching import patch_product_table
from item2vec.index.catalogue.product_table import ProductTable
from item2vec.index.rules.overrides import CellChange
from tests.support.catalogues import build_catalogue, get_available_products
from tests.support.shops import get_item_ids

SOLD_ITEMS = pa.table({"item_id": ["A"]})


def apply_overrides(base, *cells):
    """Return the ids for sale after each (item_id, attribute, text) in `cells` is set on the catalogue `base`."""
    base_table = ProductTable.from_catalogue(SOLD_ITEMS, base)
    product_table = base_table
    for item_id, name, value in cells:
        change = CellChange(item_id=item_id, name=name, value=value, stamp=generate_change_id())
        product_table = patch_product_table(product_table, build_change_table([change]), base_table).product_table
    return set(product_table.ids.filter(product_table.compute_stock_mask()[: len(product_table)]).to_pylist())


def set_attributes(recommender, item_id, **attributes):
    return recommender.update_items([{"item_id": item_id, "attributes": attributes}])


def is_available(store, item_id):
    return Recommender(store).item(item_id)["available"]


@pytest.mark.parametrize(
    ("name", "hiding_value", "showing_value"),
    [
        ("stock", 0, 3),
        ("Variant Inventory Qty", -1, "2"),
        ("qty", "0", 1.5),
        ("in_stock", False, True),
        ("available", "false", "true"),
        ("availability", "https://schema.org/OutOfStock", "preorder"),
        ("status", "draft", "active"),
        ("visibility", "hidden", "visible"),
        ("discontinued", True, ""),
    ],
)
def test_a_stock_or_status_attribute_hides_and_shows(store, name, hiding_value, showing_value):
    recommender = Recommender(store)
    [best_seller] = get_item_ids(recommender.popular(k=1))
    set_attributes(recommender, best_seller, **{name: hiding_value})
    assert best_seller not in get_item_ids(recommender.popular()) + get_item_ids(Recommender(store).popular())
    set_attributes(recommender, best_seller, **{name: showing_value})
    assert get_item_ids(recommender.popular(k=1)) == get_item_ids(Recommender(store).popular(k=1)) == [best_seller]


def test_a_blank_count_changes_nothing_and_null_restores_the_catalogue(store):
    recommender = Recommender(store)
    for value, expected in [(0, False), ("", False), ("N/A", False), (None, True)]:
        set_attributes(recommender, "1002", stock=value)
        assert recommender.item("1002")["available"] == expected
    with pytest.raises(InputError, match="stock must be true, false or a count"):
        set_attributes(recommender, "1002", stock="lots")


def test_a_count_of_zero_clears_available_true_but_a_restock_keeps_available_false(store):
    recommender = Recommender(store)
    recommender.set_available({"1002": True, "1003": False})
    set_attributes(recommender, "1002", stock=0)
    set_attributes(recommender, "1003", stock=5)
    recommender.update_items([{"item_id": "1004", "available": True, "attributes": {"stock": 0}}])
    assert [is_available(store, item_id) for item_id in ("1002", "1003", "1004")] == [False, False, True]


def test_a_variant_has_its_own_count_until_its_cell_changes(store):
    variants = pd.DataFrame({"sku": ["S", "M"], "parent": "1002", "stock": [1, 1]})
    update_catalog(variants, store, merge=True)
    recommender = Recommender(store)
    set_attributes(recommender, "S", inventory=0)
    assert is_available(store, "1002")
    update_catalog(variants.assign(stock=[1, 0]), store, merge=True)
    assert not is_available(store, "1002")
    update_catalog(variants.assign(stock=[4, 0]), store, merge=True)
    assert is_available(store, "1002")


def test_a_count_on_a_product_applies_to_all_its_variants():
    base = build_catalogue("Handle,Title,SKU,Variant Inventory Qty\ntee,Tee,S,1\ntee,,M,1\n")
    assert apply_overrides(base, ("tee", "stock", "0")) == set()
    assert apply_overrides(base, ("tee", "stock", "0"), ("M", "stock", "2")) == {"tee"}


def test_a_status_on_a_variant_does_not_affect_its_siblings():
    base = build_catalogue("sku,parent\nS,tee\nM,tee\n")
    assert apply_overrides(base, ("S", "status", "draft")) == {"tee"}


def test_the_names_and_codes_of_the_shop_system_apply():
    assert apply_overrides(build_catalogue("sku,product_online\nA,1\nB,1\n"), ("A", "product_online", "2")) == {"B"}
    woocommerce = build_catalogue("Artikelnummer,Sichtbarkeit im Katalog,Lager\nA,visible,1\nB,visible,1\n")
    assert apply_overrides(woocommerce, ("A", "lager", "0")) == {"B"}


def test_quantity_is_an_ordinary_attribute_beside_a_stock_column():
    assert apply_overrides(build_catalogue("sku,stock,quantity\nA,0,6\nB,1,6\n"), ("A", "quantity", "12")) == {"B"}


CELL_VALUES = {"stock": ["0", "3"], "availability": ["in stock", "sold out"], "status": ["active", "draft"]}
ROWS = st.fixed_dictionaries({name: st.sampled_from([None, *values]) for name, values in CELL_VALUES.items()})
CELLS = st.sampled_from([(name, value) for name, values in CELL_VALUES.items() for value in values])


@settings(max_examples=20)
@given(st.lists(ROWS, min_size=4, max_size=4), st.lists(CELLS, min_size=4, max_size=4))
def test_an_override_is_equivalent_to_merging_a_file_with_that_cell(rows, cells):
    base = merged = build_catalogue(pd.DataFrame(rows).assign(sku=list("ABCD")))
    overrides = [(item_id, *cell) for item_id, cell in zip("ABCD", cells, strict=True)]
    for item_id, name, value in overrides:
        merged = build_catalogue(f"sku,{name}\n{item_id},{value}\n", merged, merge=True)
    assert apply_overrides(base, *overrides) == get_available_products(merged)
