"""Applying a catalogue file to the current catalogue, by replacement or by merging."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from item2vec import InputError
from item2vec.index.store.contents import Catalogue
from item2vec.index.store.manifest import CatalogueManifest
from item2vec.index.store.parts import CatalogueParts
from tests.support.catalogues import build_catalogue, get_available_products, get_column, get_parents

CATALOGUE_CSV = """sku,title,category,price,stock,status,parent
mug,Mug,Kitchen,4,3,active,
knife,Knife,Blades,9,0,active,
draft,Draft,Kitchen,5,8,draft,
shirt,Shirt,Clothes,,,active,
S,Shirt S,,20,0,active,shirt
M,Shirt M,,22,2,active,shirt
coat,Coat,Clothes,,,draft,
L,Coat L,,80,4,active,coat
"""
PRICES_CSV = "sku,price\nmug,5\nknife,10\ndraft,6\nS,21\nM,23\nL,81\nnew,1\n"


def convert_to_format_1(catalogue):
    """Return `catalogue` as format 1 stored it: without flags or the `variants` part."""
    entries = catalogue.parts.entries.select(["item_id", "product", "available"])
    return Catalogue(CatalogueManifest(id="old"), CatalogueParts(entries=entries, products=catalogue.parts.products))


@pytest.fixture(params=[lambda catalogue: catalogue, convert_to_format_1], ids=["current", "format 1"])
def build_previous(request):
    """Return a function that builds the previous catalogue from text, in each storage format."""
    return lambda text: request.param(build_catalogue(text))


def test_a_column_that_the_file_lacks_keeps_its_values(build_previous):
    updated = build_catalogue(PRICES_CSV, build_previous(CATALOGUE_CSV))
    assert get_available_products(updated) == {"mug", "shirt", "new"}
    assert get_parents(updated) == {"S": "shirt", "M": "shirt", "L": "coat"}
    assert get_column(updated, "price") == {"mug": 5, "knife": 10, "draft": 6, "shirt": 21, "coat": 81, "new": 1}
    assert (get_column(updated, "category")["knife"], get_column(updated, "title")["shirt"]) == ("Blades", "Shirt")


def test_stock_does_not_publish_and_publishing_does_not_restock(build_previous):
    assert get_available_products(
        build_catalogue("sku,stock\nknife,1\ndraft,1\nL,1\nmug,0\n", build_previous(CATALOGUE_CSV))
    ) == {"knife"}
    assert get_available_products(
        build_catalogue("sku,status\nknife,active\ndraft,active\n", build_previous(CATALOGUE_CSV))
    ) == {"draft"}


def test_an_empty_column_clears_its_values(build_previous):
    updated = build_catalogue(
        "sku,category,stock,status,parent,Variant Price\nknife,,,,,\ndraft,,,,,\nS,,,,,\n",
        build_previous(CATALOGUE_CSV),
    )
    assert get_available_products(updated) == {"knife", "draft", "S"}
    assert {*get_column(updated, "category").values(), *get_column(updated, "price").values()} == {None}


def test_status_that_overrode_the_count_also_overrides_the_next_count(build_previous):
    previous = build_previous("sku,available,stock\nrecalled,no,9\npreorder,yes,0\nout,no,0\nin,yes,1\n")
    assert get_available_products(build_catalogue("sku,stock\nrecalled,8\npreorder,0\nout,5\nin,0\n", previous)) == {
        "preorder",
        "out",
    }


def test_status_column_absent_from_the_new_file_still_applies(build_previous):
    previous = build_previous("sku,status,published\nA,active,false\nB,active,true\n")
    assert get_available_products(build_catalogue("sku,status\nA,active\nB,active\n", previous)) == {"B"}


def test_variants_inherit_product_values_from_a_removed_first_row():
    previous = build_catalogue("Handle,Title,SKU,Status\ncap,Cap,S,draft\ncap,,M,\ntee,Tee,T1,active\ntee,,T2,\n")
    updated = build_catalogue("sku,price\nM,3\nT2,4\n", previous)
    assert (get_available_products(updated), get_column(updated, "title")) == ({"tee"}, {"cap": "Cap", "tee": "Tee"})


def test_description_is_the_title_only_without_a_title_column():
    assert get_column(build_catalogue("sku,description\nmug,Holds tea\n", build_catalogue(CATALOGUE_CSV)), "title") == {
        "mug": "Mug"
    }
    described = build_catalogue("sku,description\nmug,Mug\n")
    assert get_column(build_catalogue("sku,description\nmug,Cup\n", described), "title") == {"mug": "Cup"}


def test_a_merge_changes_only_its_rows(build_previous):
    updated = build_catalogue(
        "sku,price,stock\nknife,12,4\nM,22,0\nnew,1,1\n", build_previous(CATALOGUE_CSV), merge=True
    )
    assert get_available_products(updated) == {"mug", "knife", "new"}
    assert get_column(updated, "price") == {"mug": 4, "knife": 12, "draft": 5, "shirt": 20, "coat": 80, "new": 1}


@pytest.mark.parametrize("placeholder", ["", "N/A"])
@pytest.mark.parametrize("column_name", ["stock", "available", "status"])
def test_a_merged_blank_leaves_stock_and_status_unchanged(build_previous, column_name, placeholder):
    rows = "".join(f"{item_id},7,{placeholder}\n" for item_id in ("mug", "knife", "draft"))
    merged = build_catalogue(f"sku,price,{column_name}\n{rows}", build_previous(CATALOGUE_CSV), merge=True)
    assert get_available_products(merged) == {"mug", "shirt"}
    assert (get_column(merged, "stock")["knife"], get_column(merged, "status")["draft"]) == (0, "draft")


def test_merged_count_applies_if_availability_is_blank(build_previous):
    previous = build_previous("sku,available,stock\nA,yes,1\nB,no,0\nC,no,0\n")
    assert get_available_products(build_catalogue("sku,available,stock\nA,,0\nB,,2\nC,,\n", previous, merge=True)) == {
        "B"
    }


@pytest.mark.parametrize("price", ["-5", "(4.50)", "-€3", "inf", "-Infinity"])
def test_negative_or_infinite_price_is_rejected_or_skipped(price):
    text = f"sku,price\nB,{price}\nA,0\n"
    with pytest.raises(InputError, match=r"price of 'B'.*--skip-bad-rows"):
        build_catalogue(text)
    skipped = build_catalogue(text, skip_bad_rows=True)
    assert (get_column(skipped, "price"), skipped.manifest.left_out) == ({"A": 0}, {"malformed": 1})


def test_merged_column_is_numeric_if_all_its_cells_are():
    mixed = build_catalogue("sku,age\nA,18+\n", build_catalogue("sku,age\nA,18\nB,3.5\n"), merge=True)
    assert get_column(mixed, "age") == {"A": "18+", "B": "3.5"}
    assert get_column(build_catalogue("sku,age\nC,1.10\n", mixed, merge=True), "age")["C"] == "1.10"
    assert get_column(build_catalogue("sku,age\nA,16\n", mixed, merge=True), "age") == {"A": 16, "B": 3.5}


ROW_STRATEGY = st.fixed_dictionaries(
    {
        "title": st.sampled_from([None, "Mug", "Cup"]),
        "price": st.sampled_from([None, "1", "2.5"]),
        "stock": st.sampled_from([None, "0", "3"]),
        "status": st.sampled_from([None, "active", "draft"]),
    }
)


@settings(max_examples=25)
@given(st.lists(ROW_STRATEGY, min_size=5, max_size=5), st.dictionaries(st.integers(0, 4), ROW_STRATEGY, min_size=1))
def test_merge_equals_replacement_with_the_whole_changed_file(cells, changes):
    before = pd.DataFrame(cells).assign(sku=list("ABCDE"), parent=[None, "A", "A", "top", None])
    after = pd.DataFrame([changes.get(n, row) for n, row in enumerate(cells)]).assign(**before[["sku", "parent"]])
    merged = build_catalogue(after.iloc[list(changes)].drop(columns="parent"), build_catalogue(before), merge=True)
    expected = build_catalogue(
        after.assign(**{name: after[name].combine_first(before[name]) for name in ("stock", "status")})
    )
    assert get_available_products(merged) == get_available_products(expected)
    assert merged.parts.products.to_pylist() == expected.parts.products.to_pylist()


@pytest.mark.parametrize("rows", ["A,B\nB,A", "A,B\nB,C\nC,A", "X,A\nA,B\nB,C\nC,D\nD,A"])
def test_parent_cycle_is_rejected(rows):
    with pytest.raises(InputError, match=r"circle: .*'A'"):
        build_catalogue(f"sku,parent\n{rows}\n")


def test_a_chain_of_parents_of_any_length_is_one_product():
    chain = pd.DataFrame({"sku": range(1, 3000), "parent": range(2, 3001)})
    assert set(get_parents(build_catalogue(chain)).values()) == {"3000"}
