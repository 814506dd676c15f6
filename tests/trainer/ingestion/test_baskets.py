"""Exports with a whole basket in one cell, in numbered columns, or in one row."""

import csv
import io
import json
import random

import pandas as pd
import pytest

from item2vec import InputError
from tests.trainer.ingestion.exports import join_lines, make_workbook, read_baskets, read_export


def make_orders(names, order_count):
    rng = random.Random(order_count)
    return [rng.sample(names, 2 + n % 3 if n < 3 else rng.randint(1, 4)) for n in range(order_count)]


WORDS = ["green tea", "oat milk", "rye bread", "plum jam", "Käse", "7up"]
ORDER_SETS = {
    "a few words": make_orders(WORDS, 4),
    "many words": make_orders([f"{kind} {word}" for word in WORDS for kind in ("best", "own", "fresh", "big")], 300),
    "numbers": make_orders([str(n) for n in range(1001, 1060)], 300),
}
parametrize_orders = pytest.mark.parametrize("orders", ORDER_SETS.values(), ids=ORDER_SETS)


def format_csv(rows, **options):
    csv.writer(text := io.StringIO(), **options).writerows(rows)
    return text.getvalue()


def pad_baskets(orders, padding=""):
    return [basket + [padding] * (4 - len(basket)) for basket in orders]


def sort_baskets(orders):
    return sorted(map(sorted, orders))


CELL_NOTATIONS = {
    **{repr(separator): separator.join for separator in (",", ", ", "|", " | ", ";", "\n")},
    "Python": str,
    "JSON": json.dumps,
    "NumPy": lambda basket: "[" + " ".join(map(repr, basket)) + "]",
    "PostgreSQL": lambda basket: "{" + ",".join(f'"{item}"' if " " in item else item for item in basket) + "}",
    "records": lambda basket: json.dumps([{"qty": 1, "sku": item} for item in basket]),
    "quantity prefix": lambda basket: ", ".join(f"{n + 1}× {item}" for n, item in enumerate(basket)),
    "quantity prefix with x": lambda basket: "; ".join(f"{n + 1} x {item}" for n, item in enumerate(basket)),
    "quantity suffix": lambda basket: ", ".join(f"{item} (x{n + 1})" for n, item in enumerate(basket)),
    "BigCommerce": lambda basket: "|".join(f"Product ID: 7, Product Qty: 1, Product SKU: {item}" for item in basket),
}


@parametrize_orders
@pytest.mark.parametrize("notation", CELL_NOTATIONS)
@pytest.mark.parametrize("header", [("order_id", "product"), ("customer", "Items")])
def test_item_list_in_one_cell_is_split(write_file, orders, notation, header):
    rows = [
        (n if header[0] == "order_id" else n % 2 + 1, CELL_NOTATIONS[notation](basket))
        for n, basket in enumerate(orders)
    ]
    assert read_baskets(write_file(format_csv([header, *rows]))) == sort_baskets(orders)


NAMES_WITH_COMMAS = [
    f"{thing}, {kind}" for thing in ("Mug", "Jug", "Pot") for kind in ("large", "blue", "small, red")
] + ["Mug"]


@pytest.mark.parametrize("notation", ["'|'", "';'", "','", "Python", "JSON", "quantity prefix", "quantity suffix"])
def test_name_with_a_comma_is_not_split_within_an_item_list(write_file, notation):
    orders = make_orders(NAMES_WITH_COMMAS, 50)
    assert read_baskets(
        write_file(format_csv([("order", "items"), *enumerate(map(CELL_NOTATIONS[notation], orders))]))
    ) == sort_baskets(orders)


@pytest.mark.parametrize(
    "names",
    [
        NAMES_WITH_COMMAS,
        ["TEE|S", "TEE|M", "CAP|S", "CAP|M"],
        ["2 x 4 pine", "6 x 330ml", "10x lens", "4 x 4"],
        ["Up (2009)", "Fly, The (1986)", "Heat (1995)", "{A1}"],
    ],
)
@pytest.mark.parametrize("header", [("order", "product"), ("order", "products"), ("customer", "product")])
def test_cells_are_not_split_if_each_item_has_its_own_row(write_file, names, header):
    orders = make_orders(names, 50)
    rows = [(n + 1, item) for n, basket in enumerate(orders) for item in basket]
    assert read_baskets(write_file(format_csv([header, *rows]))) == sort_baskets(orders)


def test_single_item_orders_are_not_split_at_commas(write_file):
    assert read_baskets(write_file(format_csv([("order", "product"), *enumerate(NAMES_WITH_COMMAS)]))) == sort_baskets(
        [name] for name in NAMES_WITH_COMMAS
    )


def test_item_separator_option_overrides_detection(write_file):
    path = write_file(join_lines("order,items", "1,a|b", "2,b|c/d"))
    assert read_baskets(path, item_separator="none") == [["a|b"], ["b|c/d"]]
    assert read_baskets(path, item_separator="/") == [["a|b"], ["b|c", "d"]]


@parametrize_orders
@pytest.mark.parametrize(
    "item_columns",
    [
        ["Item 1", "Item 2", "Item 3", "Item 4"],
        ["product0", "product1", "product2", "product3"],
        ["SKU", "SKU 2", "SKU 3", "SKU 4"],
        ["Artikel"] * 4,
        [f"items[{n}].sku" for n in range(4)],
        [f"line_items/{n}/sku" for n in range(4)],
    ],
)
@pytest.mark.parametrize("pad", [pad_baskets, list])
def test_numbered_item_columns_need_no_option(write_file, orders, item_columns, pad):
    rows = [[n, *basket] for n, basket in enumerate(pad(orders))]
    assert read_baskets(write_file(format_csv([["Order ID", *item_columns], *rows]))) == sort_baskets(orders)
    rows_with_counts = [[len(basket), *row] for basket, row in zip(orders, pad(orders), strict=True)]
    assert read_baskets(write_file(format_csv([["Item(s)", *item_columns], *rows_with_counts]))) == sort_baskets(orders)


def test_numbered_name_and_quantity_columns_are_matched_to_their_sku(write_file):
    header = [f"Product Item {n} {field}" for n in (1, 2) for field in ("Name", "SKU", "Quantity")]
    path = write_file(join_lines(",".join(["order_id", *header]), "1,Tea,tea,1,Gift wrap,,1", "2,Cup,cup,-1,Pot,pot,2"))
    assert read_baskets(path) == [["Gift wrap", "tea"], ["pot"]]
    assert read_export(path).items["title"].to_pylist() == ["Gift wrap", "Pot", "Tea"]


def test_numbered_columns_of_key_value_fields_are_parsed(write_file):
    rows = ["1,name:Tea|sku:tea|quantity:1,name:Gift wrap|sku:|quantity:1", "2,name:Pot|sku:pot|quantity:1,"]
    assert read_baskets(write_file(join_lines("order_id,line_item_1,line_item_2", *rows))) == [
        ["Gift wrap", "tea"],
        ["pot"],
    ]


@pytest.mark.parametrize("header", ["sku,sku2,x", "sku,description1,description2", "sku,isbn10,isbn13"])
def test_alternative_identifier_columns_are_not_additional_items(write_file, header):
    assert read_baskets(write_file(join_lines(f"order,{header}", "1,a,b,c", "1,d,e,f"))) == [["a", "d"]]


def test_error_in_a_numbered_column_reports_its_line_number(write_file):
    with pytest.raises(InputError, match=r"line 3.*scientific"):
        read_export(write_file(join_lines("order,item1,item2", "1,a,b", "2,c,4.01E+12")))


def make_one_hot_frame(orders, true_value, false_value):
    names = sorted({item for basket in orders for item in basket})
    return pd.DataFrame([{name: true_value if name in basket else false_value for name in names} for basket in orders])


ROW_LAYOUTS = {
    "ragged": format_csv,
    "ragged, with semicolons": lambda orders: format_csv(orders, delimiter=";"),
    "ragged, with spaces after commas": lambda orders: join_lines(*map(", ".join, orders)),
    "padded": lambda orders: format_csv(pad_baskets(orders)),
    "padded with NaN": lambda orders: format_csv(pad_baskets(orders, "NaN"), delimiter="\t"),
    "as pandas writes them": lambda orders: pd.DataFrame(pad_baskets(orders)).to_csv(index=False),
    "under V1, V2": lambda orders: format_csv([["V1", "V2", "V3", "V4"], *pad_baskets(orders)]),
    "after an order id": lambda orders: format_csv(
        [["TID", "items"], *([n, *basket] for n, basket in enumerate(orders))]
    ),
    "after a bare number": lambda orders: format_csv([n, *basket] for n, basket in enumerate(orders)),
    "after a date": lambda orders: format_csv(["2026-03-01", *basket] for basket in orders),
    "each in quotes": lambda orders: format_csv([",".join(basket)] for basket in orders),
    "a JSON list per line": lambda orders: join_lines(*map(json.dumps, orders)),
    "a JSON list of lists": lambda orders: json.dumps(orders, indent=1),
    "a sheet": lambda orders: make_workbook(pd.DataFrame(pad_baskets(orders)), header=False),
    "one-hot": lambda orders: make_one_hot_frame(orders, 1, 0).to_csv(index=False),
    "one-hot, with an index": lambda orders: make_one_hot_frame(orders, True, False).to_csv(),
    "one-hot, with blanks": lambda orders: make_one_hot_frame(orders, "x", "").to_csv(index_label="Invoice No."),
    "one-hot, as Weka writes it": lambda orders: make_one_hot_frame(orders, "t", "?").to_csv(index=False),
    "one-hot, in Parquet": lambda orders: make_one_hot_frame(orders, True, False).to_parquet(),
    "one-hot, in a sheet": lambda orders: make_workbook(make_one_hot_frame(orders, 1, None)),
    "counts": lambda orders: make_one_hot_frame(orders, 12.0, 0.0).to_csv(index_label="Vorgang"),
}


@parametrize_orders
@pytest.mark.parametrize("layout", ROW_LAYOUTS)
def test_one_basket_per_row_requires_format_baskets(write_file, orders, layout):
    path = write_file(ROW_LAYOUTS[layout](orders))
    with pytest.raises(InputError, match="--format baskets"):
        read_export(path)
    assert read_baskets(path, format="baskets") == sort_baskets(orders)


def test_first_basket_of_ids_0_1_2_is_not_a_header(write_file):
    assert read_baskets(write_file(join_lines("0 1 2", "3 4", "2 5 1 7")), format="baskets") == [
        ["0", "1", "2"],
        ["1", "2", "5", "7"],
        ["3", "4"],
    ]


def test_baskets_from_different_files_are_not_merged(write_file):
    assert read_baskets([write_file("a,b\n", "one"), write_file("c,d\n", "two")], format="baskets") == [
        ["a", "b"],
        ["c", "d"],
    ]


@pytest.mark.parametrize("preamble", ["", "sep=,\n", "Sales report\n\n", "# Exported: today\nDetails,,Values,,\n"])
def test_titles_and_totals_around_a_one_hot_table_are_ignored(write_file, preamble):
    rows = join_lines("Vorgang,tea,cup,pot,Total", "a,1,1,0,2", "b,0,1,#N/A,1", "c,0,1,1,2", "Total,1,3,1,5")
    assert read_baskets(write_file(preamble + rows), format="baskets") == [["cup"], ["cup", "pot"], ["cup", "tea"]]


@pytest.mark.parametrize(
    "rows", [["a,b,c", "x,y,z", "x,y,"], ["product1,product2", "product3,product4,product5"], ["0,1", "1,2"]]
)
def test_items_that_look_like_flags_or_headers_are_items(write_file, rows):
    assert read_baskets(write_file(join_lines(*rows)), format="baskets") == sort_baskets(
        row.strip(",").split(",") for row in rows
    )


def test_rare_item_list_among_single_item_orders_is_split(write_file):
    orders = [[f"P{n % 9}"] for n in range(100)] + [["P1", "P2"]]
    assert read_baskets(write_file(format_csv([("order", "sku"), *enumerate(map(",".join, orders))]))) == sort_baskets(
        orders
    )
